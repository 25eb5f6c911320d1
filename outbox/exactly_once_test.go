package outbox

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/durability"
	"holdfast/internal/files/faultfs"
	"holdfast/router"
)

var seeds = flag.Int("seeds", 15, "how many seeds each simulation runs")

func eachSeed(t *testing.T, run func(*testing.T, uint64, *rand.Rand)) {
	for seed := range uint64(*seeds) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { run(t, seed, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func once(name string) router.Route { return router.Route{Name: name, ExactlyOnce: true} }

func (f *fixture) queueOnce(payloads ...string) {
	f.setPolicy("r", Policy{ExactlyOnce: true})
	for _, payload := range payloads {
		f.add(once("r"), router.Message{Topic: "t", Payload: []byte(payload), QoS: 1})
	}
}

func TestExactlyOnceThroughPowerCuts(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		b := &broker{t: t, window: []int{0, 1, 5, 20, 300}[random.IntN(5)], oneWay: 2 * time.Millisecond, bytesPerSecond: 50_000, onRelease: seed%2 == 0}
		refuses, liveFirst := seed%3 == 0, seed%5 == 0
		if refusals := rand.New(rand.NewPCG(seed, 2)); refuses {
			b.judge = func(_ *wire, m *router.Message) (v verdict) {
				if m.Topic != "" && refusals.IntN(40) == 0 {
					v.outcome = Retry
				}
				return v
			}
		}
		disk, acknowledged, number := newDisk(seed), map[string]bool{}, 0
		start := func() *fixture {
			f := onDisk(t, disk)
			f.setPolicy("a", Policy{ExactlyOnce: true, LiveFirst: liveFirst})
			f.setPolicy("b", Policy{ExactlyOnce: true})
			return f
		}
		for range 30 {
			f := start()
			w := f.connect(b)
			if random.IntN(2) == 0 {
				disk.FailAfter(random.IntN(80), faultfs.ErrDead)
			}
			for range random.IntN(12) {
				for range random.IntN(12) {
					route := []router.Route{once("a"), once("b"), once("a"), {Name: "plain"}}[random.IntN(4)]
					number++
					payload := strconv.Itoa(number)
					acknowledged[payload] = f.store(route, router.Message{Topic: route.Name, Payload: []byte(payload)}) == nil
				}
				if time.Sleep(time.Duration(random.IntN(9000)) * time.Microsecond); random.IntN(8) == 0 {
					w.cut()
					b.failingWrite = random.IntN(12)
					w = f.connect(b)
				}
			}
			f.crash(disk, w, random.IntN(4) > 0)
			f.expectFate(InDoubt, 0)
		}
		f := start()
		b.failingWrite = 0
		f.drain(b, time.Hour)
		copies, last := map[string]int{}, map[string]int{}
		for _, got := range b.arrivals() {
			payload := string(got.Payload)
			number, _ := strconv.Atoi(payload)
			if copies[payload]++; got.Topic == "plain" {
				continue
			}
			if copies[payload] > 1 || number < last[got.Topic] && !refuses && (!liveFirst || got.Topic != "a") {
				t.Fatalf("copy %d of message %d came after message %d", copies[payload], number, last[got.Topic])
			}
			last[got.Topic] = number
		}
		for payload, acknowledged := range acknowledged {
			if acknowledged && copies[payload] == 0 {
				t.Fatalf("message %s is lost; %d are queued", payload, f.Len())
			}
		}
		if f.Len() > 0 || len(b.held) > 0 {
			t.Fatalf("%d are queued, and the broker holds %d", f.Len(), len(b.held))
		}
	})
}

func TestARoundThatTheLinkCutsShortLeavesTheLogInStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, b := newDisk(0), &broker{t: t, window: 9, failingWrite: 1}
		f := onDisk(t, disk)
		f.queueOnce("once")
		f.queue("plain", "plain")
		f.connect(b).cut()
		b.judge = func(_ *wire, m *router.Message) verdict { return verdict{ignore: m.Topic == ""} }
		w := f.connect(b)
		clear(b.held) // the PUBREL has arrived, and only its PUBCOMP is lost
		f.crash(disk, w, false)
		f, b.judge = onDisk(t, disk), nil
		f.drain(b, time.Minute)
		expect(t, "delivered", slices.DeleteFunc(b.payloads(), func(p string) bool { return p == "plain" }), []string{"once"})
	})
}

func TestAMessageFromAfterExactlyOnceWasTurnedOffKeepsItsPlace(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.add(once("r"), router.Message{Topic: "t", Payload: []byte("CLOSED"), QoS: 1, Retain: true})
		f.add(router.Route{Name: "r"}, router.Message{Topic: "t", Payload: []byte("OPEN"), QoS: 1, Retain: true})
		b := &broker{t: t, window: 9, oneWay: time.Millisecond, onRelease: true}
		f.drain(b, time.Minute)
		expect(t, "delivered", b.payloads(), []string{"CLOSED", "OPEN"})
	})
}

func TestAbandonedMessagesLeaveNothingBehind(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queueOnce("a", "b")
		b, heal := withholding(t)
		f.connect(b).cut()
		if _, err := f.Abandon(t.Context()); err != nil {
			t.Fatal(err)
		}
		f.expectLetters("abandoned:a", "abandoned:b")
		f.expectFate(InDoubt, 2)
		tx := f.log.Begin()
		f.Prune(tx, func(*Lane) bool { return false })
		if tx.Commit(); len(f.Lanes()) > 0 {
			t.Fatal("the lane stays")
		}
		heal()
		f.queueOnce("c")
		f.drain(b, time.Minute)
		expect(t, "delivered", b.payloads(), []string{"a", "b", "c"})
	})
}

func TestThePacketIDOfAVanishedEntrySwallowsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queueOnce("vanishes", "refused")
		b := &broker{t: t, window: 9, judge: func(_ *wire, m *router.Message) verdict {
			return map[string]verdict{"vanishes": {ignore: true}, "refused": {outcome: Retry}}[string(m.Payload)]
		}}
		f.connect(b).cut()
		b.judge, b.held[FirstQoS2PacketID] = nil, router.Message{}
		lane := f.lane("r")
		tx := f.log.Begin()
		tx.Remove(lane.queue, 1) // as salvage may
		tx.Commit()
		f.drain(b, time.Minute)
		expect(t, "delivered", b.payloads(), []string{"refused"})
	})
}

func TestExactlyOnceSyncsOncePerRound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := onDisk(t, newDisk(0))
		for i := range 40 {
			f.add(once(strconv.Itoa(i)), router.Message{Topic: "t", QoS: 1})
		}
		before := f.log.Stats().Fsyncs
		f.connect(&broker{t: t, window: 100, oneWay: time.Second})
		if syncs := f.log.Stats().Fsyncs - before; syncs > 2 {
			t.Fatalf("%d syncs for a connection and one round of 40 routes", syncs)
		}
	})
}

// withholding is a broker whose PUBRELs are lost until heal is called.
func withholding(t *testing.T) (b *broker, heal func()) {
	b = &broker{t: t, window: 4, onRelease: true}
	b.judge = func(_ *wire, m *router.Message) verdict { return verdict{ignore: m.Topic == ""} }
	return b, func() { b.judge = nil }
}

func TestBegunMessageIsNeitherExpiredNorTrimmed(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queueOnce(numbers(0, 5)...)
		b, heal := withholding(t)
		f.connect(b).cut()
		f.lane("r").SetLimits(Limits{MessageTTL: time.Minute, MaxBytes: 2, Overflow: DropOldest})
		f.queueOnce("5")
		f.expectFate(Overflowed, 2)
		time.Sleep(time.Hour)
		if err := f.Expire(time.Now()); err != nil {
			t.Fatal(err)
		}
		f.expectFate(Expired, 1)
		heal()
		f.drain(b, time.Minute)
		expect(t, "delivered", b.payloads(), numbers(0, 3))
	})
}

func TestLostSessionLosesNothingAndCountsTheDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newDisk(0)
		f := onDisk(t, disk)
		f.queueOnce(numbers(0, 10)...)
		b, heal := withholding(t)
		w := f.connect(b)
		w.cut()
		heal()
		// The connection that learns of the loss ends unserved, and the next finds a session again.
		b.loseSession()
		if err := f.Connected("broker", false); err != nil {
			t.Fatal(err)
		}
		b.hasSession = true
		f.crash(disk, w, true)
		f = onDisk(t, disk)
		f.drain(b, time.Minute)
		expect(t, "delivered", b.payloads(), numbers(0, 10))
		f.expectFate(InDoubt, 3)
	})
}

func TestPacketIDsThatTheLogDoesNotKnowSwallowNothing(t *testing.T) {
	for _, restored := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			disk, b := newDisk(0), &broker{t: t, window: 20, hasSession: !restored}
			f := onDisk(t, disk)
			if restored {
				f.queueOnce()
				w := f.connect(b)
				w.cut()
				f.queueOnce("old")
				_ = f.log.Wait(f.log.End(), durability.Synced)
				f.crash(disk, w, false)
				if _, err := disk.Create(durability.RewoundMarker); err != nil {
					t.Fatal(err)
				}
				f = onDisk(t, disk)
				f.expectFate(InDoubt, 1)
			} else {
				f.queueOnce("old")
			}
			b.held = map[uint16]router.Message{FirstQoS2PacketID: {}, FirstQoS2PacketID + 1: {}, 65535: {}}
			f.queueOnce("new")
			f.drain(b, time.Minute)
			expect(t, "delivered", b.payloads(), []string{"old", "new"})
			if len(b.held) > 0 {
				t.Fatalf("the broker still holds %v", b.held)
			}
		})
	}
}

func TestBrokerWithoutQoS2MeansAtLeastOnce(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queueOnce("a", "b")
		b := &broker{t: t, window: 9, noQoS2: true, ackDelay: time.Second}
		f.connect(b).cut()
		f.expectTrouble("at_least_once")
		f.expectFate(InDoubt, 0)
		f.drain(b, time.Minute)
		expect(t, "delivered", b.payloads(), []string{"a", "b", "a", "b"})
		f.expectFate(InDoubt, 2)
	})
}

func TestBrokerThatCannotSayThatItLacksQoS2(t *testing.T) {
	for name, v := range map[string]verdict{"silent": {ignore: true}, "hangs up": {hangUp: true}} {
		for _, hasSession := range []bool{false, true} {
			t.Run(fmt.Sprint(name, hasSession), func(t *testing.T) {
				simulate(t, func(t *testing.T, f *fixture) {
					f.Configure(Settings{ConfirmTimeout: 30 * time.Second})
					f.queueOnce(numbers(0, 50)...)
					b := &broker{t: t, hasSession: hasSession, judge: func(_ *wire, m *router.Message) verdict {
						return map[byte]verdict{2: v}[m.QoS]
					}}
					f.drain(b, 3*time.Minute)
					expect(t, "delivered", b.payloads(), numbers(0, 50))
					f.expectLetters()
					f.expectTrouble("at_least_once")
				})
			})
		}
	}
}

func TestParkedMessageLeavesNoPacketIDBehind(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queueOnce("denied on its second try", "b")
		b := &broker{t: t, window: 9, ackDelay: time.Second}
		f.connect(b).cut()
		b.judge = func(_ *wire, m *router.Message) (v verdict) {
			if len(m.Payload) > 1 {
				v.outcome = Refused
			}
			return v
		}
		f.queueOnce("c")
		f.drain(b, time.Minute)
		f.expectLetters("refused:denied on its second try")
		f.expectFate(InDoubt, 1)
		if expect(t, "delivered", b.payloads()[1:], []string{"b", "c"}); len(b.held) > 0 || f.lane("r").hasExchanges() {
			t.Fatalf("the broker holds %v", b.held)
		}
	})
}

func TestOvertakenRetainedMessageDoesNotReplaceTheNewer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newDisk(0)
		f := onDisk(t, disk)
		for _, state := range []string{"old", "new"} {
			f.add(once("r"), router.Message{Topic: "t", Payload: []byte(state), QoS: 1, Retain: true})
		}
		b := &broker{t: t, window: 9, judge: func(_ *wire, m *router.Message) (v verdict) {
			if string(m.Payload) == "old" {
				v.outcome = Retry
			}
			return v
		}}
		f.crash(disk, f.connect(b), true)
		f, b.judge = onDisk(t, disk), nil
		f.drain(b, time.Minute)
		if expect(t, "delivered", b.payloads(), []string{"new", "old"}); b.retained["t"] != "new" || len(f.lane("r").newerRetained) > 0 {
			t.Fatalf("retained %q", b.retained["t"])
		}
	})
}

func TestExactlyOnceFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newDisk(0)
		f := onDisk(t, disk)
		f.queueOnce("released", "released", "refused", "published")
		b := &broker{t: t, window: 9, judge: func(_ *wire, m *router.Message) verdict {
			return map[string]verdict{"": {ignore: true}, "refused": {outcome: Retry}, "published": {ignore: true}}[string(m.Payload)]
		}}
		w := f.connect(b)
		w.cut()
		var stored []byte
		tx := f.log.Begin()
		for _, queue := range []*durability.Queue{f.peerQueue, f.Lanes()[0].queue} {
			for key, value := range tx.Attributes(queue) {
				stored = fmt.Appendf(stored, "%s %s %q\n", queue.Name(), key, value)
			}
		}
		tx.Put(f.Lanes()[0].queue, exchangesKey, []byte{exchangesVersion + 1})
		_ = f.log.Wait(tx.Commit(), durability.Synced)
		if golden, err := os.ReadFile("testdata/exactly-once-v1.txt"); err != nil || !bytes.Equal(stored, golden) {
			t.Errorf("stored:\n%s%v", stored, err)
		}
		f.crash(disk, w, false)
		if w = onDisk(t, disk).connect(b); !errors.Is(w.err, errUnknownFormat) {
			t.Fatalf("a newer format gave %v", w.err)
		}
	})
}

func FuzzExchanges(f *testing.F) {
	f.Add(encodeExchanges([]*exchange{{index: 1, state: exchangeReleased, packetID: 65535}, {index: 2, state: exchangeDoubted}}))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		exchanges, err := decodeExchanges(encoded)
		if err != nil {
			return
		}
		again, err := decodeExchanges(encodeExchanges(exchanges))
		if err != nil || !slices.EqualFunc(exchanges, again, func(a, b *exchange) bool { return *a == *b }) {
			t.Fatalf("does not survive a round trip: %v", err)
		}
	})
}
