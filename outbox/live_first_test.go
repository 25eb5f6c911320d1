package outbox

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/router"
)

// publish queues "topic=payload", which is retained if the topic starts with "state".
func (f *fixture) publish(route router.Route, messages ...string) {
	for _, message := range messages {
		topic, payload, _ := strings.Cut(message, "=")
		f.add(route, router.Message{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: strings.HasPrefix(topic, "state")})
	}
}

// story shows each arrival as its payload, with ! if it is retained and ~ if it is backfill.
func (b *broker) story() (told []string) {
	for _, got := range b.arrivals() {
		_, late := got.Properties.User(BackfillKey)
		told = append(told, string(got.Payload)+map[bool]string{true: "!"}[got.Retain]+map[bool]string{true: "~"}[late])
	}
	return told
}

func TestLiveFirstOrder(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		r := router.Route{Name: "r"}
		f.setPolicy("r", Policy{LiveFirst: true})
		f.publish(r, "t=1", "state/a=a1", "state/b=b1", "state/c=c1", "t=2", "state/a=a2", "t=3")
		arrived := time.Now().UnixMilli()
		time.Sleep(time.Hour)
		b := &broker{t: t, window: 1, ackDelay: time.Second}
		f.connect(b)
		f.publish(r, "t=4", "state/c=c2", "state/d=d1")
		time.Sleep(time.Minute)
		f.publish(r, "t=5")
		expect(t, "sent", b.story(), []string{"b1!", "4", "c2!", "d1!", "a2!", "1~", "a1~", "c1~", "2~", "a2!", "3~", "c2!", "5"})
		if mark, _ := b.arrivals()[5].Properties.User(BackfillKey); mark != strconv.FormatInt(arrived, 10) {
			t.Errorf("the mark is %q, want %d", mark, arrived)
		}
		time.Sleep(time.Minute)
		f.expectFate(Delivered, 11)
	})
}

func TestLiveFirstKeepsRetainedMessagesInPlaceIfExactlyOnce(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.setPolicy("r", Policy{LiveFirst: true, ExactlyOnce: true})
		f.publish(once("r"), "t=1", "state=a", "t=2")
		b := &broker{t: t, window: 1, ackDelay: time.Second}
		f.connect(b)
		f.publish(once("r"), "state=b", "t=3")
		time.Sleep(time.Minute)
		expect(t, "sent", b.story(), []string{"1~", "3", "a!~", "2~", "b!"})
	})
}

func TestBacklogIsNotStarvedByMoreThanTheLinkCarries(t *testing.T) {
	for _, window := range []int{0, 1} {
		simulate(t, func(t *testing.T, f *fixture) {
			f.setPolicy("r", Policy{LiveFirst: true})
			f.readings("r", 1000)
			b := thinLink(t)
			b.window = window
			f.connect(b)
			for range 600 {
				f.readings("r", 12)
				time.Sleep(100 * time.Millisecond)
			}
			story := b.story()
			all := len(story)
			if late := len(slices.DeleteFunc(story, func(s string) bool { return !strings.HasSuffix(s, "~") })); late < all/10 || late > all/4 {
				t.Fatalf("%d of %d were from the backlog", late, all)
			}
		})
	}
}

func TestFlappingLinkRepeatsNoCurrentValue(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.setPolicy("r", Policy{LiveFirst: true})
		f.queue("r", numbers(0, 30)...)
		f.publish(router.Route{Name: "r"}, "state=on")
		b := &broker{t: t, window: 1, ackDelay: time.Second}
		for f.Len() > 0 {
			f.drain(b, 2500*time.Millisecond)
		}
		if payloads := b.payloads(); payloads[0] != "on" || slices.Contains(payloads[1:], "on") {
			t.Fatalf("sent %q", payloads)
		}
	})
}

func TestLimitsApplyToAnOvertakenBacklog(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.setPolicy("r", Policy{LiveFirst: true})
		f.queue("r", numbers(10, 20)...)
		lane := f.lane("r")
		lane.SetLimits(Limits{MaxBytes: lane.Bytes(), Overflow: DropOldest, MessageTTL: time.Hour})
		b := &broker{t: t, window: 1, ackDelay: time.Second}
		w := f.connect(b)
		f.queue("r", "20")
		time.Sleep(1500 * time.Millisecond)
		f.queue("r", "21", "22", "23")
		w.cut()
		expect(t, "sent", b.payloads(), []string{"10", "20"})
		if head, _ := lane.head(); string(head.Message.Payload) != "14" {
			t.Fatalf("the oldest is %s", head.Message.Payload)
		}
		time.Sleep(time.Hour)
		if err := f.Expire(time.Now()); err != nil || f.Len() > 0 {
			t.Fatalf("%d are left: %v", f.Len(), err)
		}
	})
}

func TestLiveFirstLosesNothingAndEndsOnTheNewestState(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		b := &broker{t: t, window: []int{0, 1, 8}[random.IntN(3)], oneWay: 5 * time.Millisecond, bytesPerSecond: 4000}
		refuses := seed%3 == 0
		if refusals := rand.New(rand.NewPCG(seed, 2)); refuses {
			b.judge = func(*wire, *router.Message) verdict { return map[int]verdict{0: {outcome: Retry}}[refusals.IntN(30)] }
		}
		disk, route, newest, count := newDisk(seed), router.Route{Name: "r"}, map[string]string{}, 0
		var f *fixture
		start := func() {
			f = onDisk(t, disk)
			f.setPolicy("r", Policy{LiveFirst: true})
		}
		publish := func(messages int) {
			for range messages {
				m := router.Message{Topic: fmt.Sprint("t", random.IntN(12)), Payload: []byte(strconv.Itoa(count))}
				if count++; len(m.Topic) == 2 {
					m.Retain, newest[m.Topic] = true, string(m.Payload)
				}
				if err := f.store(route, m); err != nil {
					t.Fatal(err)
				}
			}
		}
		start()
		for round := range 24 {
			publish(random.IntN(25))
			w := f.connect(b)
			for range random.IntN(15) {
				publish(random.IntN(3))
				time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			}
			if round%4 == 3 {
				time.Sleep(10 * time.Minute)
				last := map[string]string{}
				for _, got := range b.arrivals() {
					last[got.Topic] = string(got.Payload)
				}
				for topic, want := range newest {
					if b.retained[topic] != want || last[topic] != want {
						t.Fatalf("%s retains %s, and its subscribers end on %s; want %s", topic, b.retained[topic], last[topic], want)
					}
				}
				if expectAllArrived(t, b, numbers(0, count)); f.Len() > 0 {
					t.Fatalf("%d are left", f.Len())
				}
			}
			if w.cut(); random.IntN(3) == 0 {
				f.crash(disk, w, random.IntN(2) == 0)
				start()
			}
		}
	})
}
