package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
	"holdfast/internal/upstream/classify"
	"holdfast/internal/upstream/link"
	"holdfast/internal/upstream/machine"
	"holdfast/lease"
	"holdfast/ledger"
	"holdfast/router"
)

// bench is an intake between a scripted sink and log. Its ledger has the wanted
// filter a/#, with identifier 1, and the removed filter old/#, with 2.
type bench struct {
	Sink
	*intake

	lock   sync.Mutex
	room   int
	got    []string
	levels []durability.Level
	// synced, if set, holds up each wait for the log.
	synced chan error
	acked  atomic.Int64
	failed atomic.Bool
	lapsed atomic.Bool
	record bool
}

func newBench(tb testing.TB, policy config.ReplayPolicy) *bench {
	b := &bench{room: 1 << 30, record: true}
	c := &settings{Session: config.DefaultSession(), routes: []router.Route{{Name: "a", Filter: "a/#", To: router.Local, QoS: 1}}}
	c.OnPinnedReplay = policy
	s := &session{options: Options{Log: b, Sink: b}, logger: hclog.NewNullLogger(), machine: machine.New(c.forMachine(), machine.Options{})}
	s.settings.Store(c)
	s.unmatchedLog.limit.Interval = unmatchedLogInterval
	var record ledger.Record
	_ = record.Want(append(slices.Clone(c.routes), router.Route{Name: "old", Filter: "old/#", To: router.Local, QoS: 1}))
	s.notify(func(m *machine.Machine, now time.Time) { m.Loaded(now, record, nil) })
	b.intake = newIntake(s, func(acks []link.Ack) error {
		b.acked.Add(int64(len(acks)))
		return nil
	}, func() error {
		if b.lapsed.Load() {
			return lease.ErrLost
		}
		return nil
	}, func(error) { b.failed.Store(true) })
	b.start()
	tb.Cleanup(func() { b.settle(nil) })
	return b
}

func (b *bench) Deliver(_ string, batch []dispatch.Inbound) (dispatch.Receipt, error) {
	b.lock.Lock()
	defer b.lock.Unlock()
	receipt := dispatch.Receipt{Position: 1}
	for i := range batch {
		inbound := &batch[i]
		if b.room == 0 && inbound.Message.QoS > 0 {
			break
		}
		b.room -= int(inbound.Message.QoS)
		receipt.Accepted++
		if b.record {
			b.got = append(b.got, inbound.Message.Topic+string(inbound.Message.Payload)+inbound.Park)
		}
	}
	return receipt, nil
}

func (b *bench) HasRoom(string) bool { return true }

func (b *bench) Wait(_ durability.Position, level durability.Level) error {
	b.lock.Lock()
	if b.record {
		b.levels = append(b.levels, level)
	}
	synced := b.synced
	b.lock.Unlock()
	if synced != nil {
		return <-synced
	}
	return nil
}

func (b *bench) setRoom(messages int) {
	b.lock.Lock()
	defer b.lock.Unlock()
	b.room = messages
}

func (b *bench) expect(t *testing.T, acked int64, got ...string) {
	t.Helper()
	time.Sleep(10 * roomPollInterval) // on the bubble's clock
	synctest.Wait()
	b.lock.Lock()
	defer b.lock.Unlock()
	if b.acked.Load() != acked || !slices.Equal(b.got, got) {
		t.Fatalf("acknowledged %d of %q, want %d of %q", b.acked.Load(), b.got, acked, got)
	}
}

func delivery(topic string, qos byte, ids ...uint32) link.Delivery {
	return link.Delivery{Message: router.Message{Topic: topic, QoS: qos}, SubscriptionIDs: ids}
}

func TestAcknowledgementWaitsForTheSyncAndTheReaderDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayFailClosed)
		b.synced = make(chan error)
		b.receive([]link.Delivery{delivery("a/1", 1, 1)})
		b.expect(t, 0, "a/1")
		b.receive([]link.Delivery{delivery("a/2", 1, 1), delivery("a/3", 0, 1)})
		b.expect(t, 0, "a/1", "a/2", "a/3")
		b.synced <- nil
		b.expect(t, 1, "a/1", "a/2", "a/3")
		b.synced <- errors.New("fsync failed")
		b.expect(t, 1, "a/1", "a/2", "a/3")
		if !b.failed.Load() || b.levels[0] != durability.Synced {
			t.Fatalf("failed %v after waits for %v", b.failed.Load(), b.levels)
		}
	})
}

func TestAckAfterWriteDoesNotWaitForTheSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayFailClosed)
		b.session.settings.Load().AckAfter = config.AckAfterWrite
		b.receive([]link.Delivery{delivery("a/1", 1, 1)})
		b.expect(t, 1, "a/1")
		if b.levels[0] != durability.Written {
			t.Fatalf("waited for %v", b.levels)
		}
	})
}

func TestNothingIsAcknowledgedFromAHeldReplayOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayFailClosed)
		b.receive([]link.Delivery{delivery("a/1", 1, 1), delivery("old/1", 1, 2), delivery("a/2", 1, 1), delivery("old/2", 0, 2)})
		b.receive([]link.Delivery{delivery("a/3", 1, 1)})
		b.expect(t, 1, "a/1", "old/2")
		if !b.session.machine.Terminal() {
			t.Fatal("the session is not terminal")
		}
	})
}

func TestQoS0ThatFindsNoLeaseIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayFailClosed)
		b.lapsed.Store(true)
		b.receive([]link.Delivery{delivery("a/1", 1, 1), delivery("a/lost", 0, 1)})
		b.expect(t, 0)
		if lost := b.session.counts.discarded.Load(); lost != 1 {
			t.Fatalf("%d counted as discarded", lost)
		}
	})
}

func TestWorkThatFindsNoLeaseEndsTheConnection(t *testing.T) {
	for name, work := range map[string]func(*bench){
		"a delivery": func(b *bench) { b.receive([]link.Delivery{delivery("a/2", 1, 1)}) },
		"a PUBREL":   func(b *bench) { b.release([]uint16{1}) },
		"a retry":    func(b *bench) { b.retryOnce() },
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBench(t, config.ReplayFailClosed)
			b.lapsed.Store(true)
			if work(b); !b.failed.Load() {
				t.Errorf("%s was passed over, and the connection goes on", name)
			}
			b.lapsed.Store(false)
			b.receive([]link.Delivery{delivery("a/3", 1, 1)})
			b.expect(t, 0)
		})
	}
}

func TestDeliveriesWaitForRoomInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayFailClosed)
		b.setRoom(1)
		batch := []link.Delivery{delivery("a/1", 1, 1), delivery("a/2", 1, 1), delivery("a/now", 0, 1)}
		batch[1].Message.Payload = []byte("x")
		b.receive(batch)
		batch[1].Message.Payload[0] = '!' // the reader reuses its buffer
		b.expect(t, 1, "a/1", "a/now")
		b.setRoom(10)
		b.receive([]link.Delivery{delivery("a/3", 1, 1)})
		b.expect(t, 3, "a/1", "a/now", "a/2x", "a/3")
		if b.blocked.Load() != nil {
			t.Fatal("still blocked")
		}
	})
}

func TestHalfAcceptedDeliveryIsParkedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayDeadLetter)
		b.session.table.Store(classify.NewTable([]classify.Filter{
			{Filter: "#", Routes: []router.Route{{Name: "all"}}}, {Filter: "a/#", Removed: true},
		}, classify.Park, "", true))
		b.setRoom(1)
		b.receive([]link.Delivery{delivery("a/", 1)})
		b.expect(t, 0, "a/pinned_replay")
		b.setRoom(10)
		b.expect(t, 1, "a/pinned_replay", "a/")
	})
}

func TestUnfitDeliveriesAreParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayFailClosed)
		large := delivery("a/", 1, 1)
		large.Oversize = true
		b.receive([]link.Delivery{large, delivery("a/\xff", 1, 1)})
		b.expect(t, 2, "a/too_large", "a/\xffinvalid_topic")
	})
}

func TestRetainedMessageIsSparedOnlyWhileItIsTheLatest(t *testing.T) {
	one, two := router.Route{Name: "one"}, router.Route{Name: "two"}
	var filter retainedFilter
	for i, step := range []struct {
		payload      string
		retain       bool
		routes, want []router.Route
	}{
		{"a", true, []router.Route{one}, []router.Route{one}},
		{"a", true, []router.Route{one}, nil},
		{"a", true, []router.Route{one, two}, []router.Route{two}},
		{"b", true, []router.Route{one}, []router.Route{one}},
		{"c", false, []router.Route{one}, []router.Route{one}},
		{"b", true, []router.Route{one}, []router.Route{one}},
	} {
		got := filter.unseen(&router.Message{Topic: "t", Payload: []byte(step.payload), Retain: step.retain}, step.routes)
		if !slices.Equal(got, step.want) {
			t.Errorf("step %d: got %v", i, got)
		}
	}
}

func fullRead() (batch []link.Delivery) {
	for i := range 200 {
		batch = append(batch, delivery(fmt.Sprintf("a/line%d/level", i), 1, 1))
		batch[i].Message.Payload = make([]byte, 256)
	}
	return batch
}

func TestIntakeDoesNotAllocatePerMessage(t *testing.T) {
	b, batch := newBench(t, config.ReplayFailClosed), fullRead()
	b.record = false
	if allocations := testing.AllocsPerRun(100, func() { b.receive(batch) }); allocations > 5 {
		t.Fatalf("%v allocations for %d messages", allocations, len(batch))
	}
}

func BenchmarkIntake(tb *testing.B) {
	b, batch := newBench(tb, config.ReplayFailClosed), fullRead()
	b.record = false
	for sent := int64(0); tb.Loop(); sent += int64(len(batch)) {
		for sent-b.acked.Load() > 4096 { // Receive Maximum
			time.Sleep(time.Microsecond)
		}
		b.receive(batch)
	}
	tb.ReportMetric(float64(tb.Elapsed().Nanoseconds())/float64(tb.N*len(batch)), "ns/message")
}

func TestUnmatchedTopicsAreLoggedWithoutFlooding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, config.ReplayFailClosed)
		var log strings.Builder
		b.session.logger = hclog.New(&hclog.LoggerOptions{Output: &log})
		b.receive([]link.Delivery{delivery("stray/1", 1), delivery("stray/2", 1)})
		time.Sleep(unmatchedLogInterval)
		b.receive([]link.Delivery{delivery("stray/3", 1)})
		for text, want := range map[string]int{"stray/1": 1, "stray/2": 0, "stray/3": 1, "not_logged_since_last=1": 1} {
			if got := strings.Count(log.String(), text); got != want {
				t.Errorf("%s is logged %d times, want %d:\n%s", text, got, want, log.String())
			}
		}
	})
}
