package dispatch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

func TestEachMatchingRouteGetsAMessageOnce(t *testing.T) {
	f := start(t, `
routes:
  - {name: wide, from: local, filter: "x/#", to: a}
  - {name: narrow, from: local, filter: "x/+/z", to: b}
  - {name: loose, from: local, filter: "x/y/z", to: a, qos: 0}`)
	for _, topic := range []string{"x/y/z", "x/y/z", "other", "x"} {
		if err := f.publish(message(topic, "1")); err != nil {
			t.Fatal(err)
		}
	}
	f.expectRoutes("wide 3/0/3", "narrow 2/0/2", "loose 2/1/0")
}

func TestInboundTakesLocalRoutesButNeverGoesBack(t *testing.T) {
	f := start(t, `
routes:
  - {name: in, from: a, filter: "site/#", to: local, strip_prefix: site/, add_prefix: plant/}
  - {name: across, from: a, filter: "site/#", to: b}
  - {name: back, from: local, filter: "plant/#", to: a}
  - {name: onward, from: local, filter: "plant/#", to: b}`)
	receipt := f.deliver("a", message("site/x", "1"))
	f.expectRetained("plant/x=1")
	f.expectRoutes("in 1/0/0", "across 1/0/1", "back 0/0/0", "onward 1/0/1")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := receipt.WaitForDestinations(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("with the message queued, waiting gave %v", err)
	}
}

func TestOverflowPolicies(t *testing.T) {
	f := start(t, `
routes:
  - {name: oldest, from: local, filter: "#", to: a, max_queued_bytes: 2500, overflow: drop_oldest}
  - {name: newest, from: local, filter: "#", to: a, max_queued_bytes: 2500, overflow: drop_newest}
  - {name: reject, from: local, filter: "#", to: a, max_queued_bytes: 3500}`)
	for i := range 4 {
		err := f.publish(message(fmt.Sprint(i), strings.Repeat("x", 1000)))
		if (err != nil) != (i == 3) {
			t.Fatalf("message %d: %v", i, err)
		}
	}
	f.expectRoutes("oldest 3/1/2", "newest 3/1/2", "reject 3/0/3")
	if total := f.log.RetainedSnapshot().Len(); total != 3 {
		t.Fatalf("the refused message left a trace: %d retained", total)
	}
}

func TestQoS0TakesItsRoutesThoughItCannotBeRetained(t *testing.T) {
	f := start(t, `
broker: {max_retained_bytes: 10}
routes: [{name: up, from: local, filter: "#", to: a}]`)
	if err := f.publish(router.Message{Topic: "t", Payload: make([]byte, 100), Retain: true}); err == nil {
		t.Fatal("it was retained")
	}
	if route := f.status().Routes[0]; route.Messages != 1 || route.RetainedPending != 1 {
		t.Fatalf("route %+v", route)
	}
}

func TestFullRouteStopsTheBatchAndNoOtherRouteGetsTheMessage(t *testing.T) {
	f := start(t, `
routes:
  - {name: in, from: a, filter: "#", to: local}
  - {name: across, from: a, filter: "#", to: b, max_queued_bytes: 1500}`)
	large := strings.Repeat("x", 1000)
	receipt := f.deliver("a", message("1", large), message("2", large), message("3", "small"))
	if receipt.Accepted != 1 || receipt.Refusal == nil || f.HasRoom("a") || !f.HasRoom("b") {
		t.Fatalf("got %+v", receipt)
	}
	f.expectRoutes("in 1/0/0", "across 1/0/1")
	if _, err := f.Outbox("b").Abandon(t.Context()); err != nil || !f.HasRoom("a") {
		t.Fatalf("no room in an empty queue: %v", err)
	}
}

func TestWhatWaitingCannotCureIsParked(t *testing.T) {
	f := start(t, `
broker: {max_retained_bytes: 100}
routes:
  - {name: bare, from: a, filter: "bare/#", to: local, strip_prefix: bare}
  - {name: kept, from: a, filter: "kept", to: local}
  - {name: tight, from: a, filter: "tight", to: b, max_queued_bytes: 100}`)
	large := strings.Repeat("x", 200)
	if receipt := f.deliver("a", message("bare", "1"), message("kept", large), message("tight", large)); receipt.Accepted != 3 {
		t.Fatalf("got %+v", receipt)
	}
	gone := Inbound{Message: message("t", "2"), Routes: []router.Route{{Name: "old", From: "a", To: "gone", QoS: 1}}}
	if _, err := f.Deliver("a", []Inbound{gone}); err != nil {
		t.Fatal(err)
	}
	f.expectLetters("bare invalid_topic 1", "kept refused "+large, "tight too_large "+large, "old no_destination 2")
}

func TestFullDeadLettersWithholdTheAcknowledgement(t *testing.T) {
	f := start(t, `
dead_letters: {max_bytes: 1500}
routes: [{name: in, from: a, filter: "in/#", to: local, on_no_subscriber: dead_letter}]`)
	large := strings.Repeat("x", 1000)
	receipt := f.deliver("a", message("in/1", large), message("stray", large), message("in/2", large))
	if receipt.Accepted != 2 || !errors.Is(receipt.Refusal, outbox.ErrDeadLettersFull) || f.HasRoom("a") {
		t.Fatalf("got %+v", receipt)
	}
	if _, err := f.Letters().DeleteLetters(t.Context(), ids("1")); err != nil || !f.HasRoom("a") {
		t.Fatalf("no room after a delete: %v", err)
	}
}

func TestLoopGuardStopsReturnsAndLongTrails(t *testing.T) {
	f := start(t, `
max_hops: 2
routes:
  - {name: in, from: a, filter: "in/#", to: local}
  - {name: out, from: local, filter: "out/#", to: b}`)
	via := func(m router.Message, nodes ...string) router.Message {
		for _, node := range nodes {
			m.Properties = router.NewLoopGuard(node).Mark(nil, &m, m.Topic)
		}
		return m
	}
	f.deliver("a", via(message("in/back", "1"), "edge"), via(message("in/far", "2"), "x", "y"), via(message("in/near", "3"), "x"))
	_, _ = f.publish(via(message("out/back", "4"), "edge")), f.publish(via(message("out/far", "5"), "x", "y"))
	f.expectRetained("in/near=3", "out/far=5")
	f.expectRoutes("in 3/2/0", "out 2/2/0")
	if returned, far := f.counts.returned.Load(), f.counts.overHopLimit.Load(); returned != 2 || far != 2 {
		t.Fatalf("counted %d returns and %d over the hop limit", returned, far)
	}
}

func TestRewrittenFilterCoversWhatTheRouteProduces(t *testing.T) {
	for _, c := range []struct{ filter, strip, add, topic string }{
		{"site/+/x", "site/", "plant/", "site/1/x"},
		{"#", "site/", "plant/", "site/1"},
		{"#", "", "pre", "fix"},
		{"+/x", "si", "a/b", "site/x"},
	} {
		r := router.Route{Filter: c.filter, StripPrefix: c.strip, AddPrefix: c.add}
		if filter := r.DestinationFilter(); !router.Match(filter, r.Rewrite(c.topic)) {
			t.Errorf("%+v: %q misses %q", c, filter, r.Rewrite(c.topic))
		}
	}
}

func TestReloadDiscardsNothing(t *testing.T) {
	f := start(t, `routes: [{name: up, from: local, filter: "#", to: a, message_ttl: 1s}]`)
	_ = f.publish(message("t", "1"))
	f.reload(sessions + `routes: [{name: up, from: local, filter: "#", to: b}]`)
	_ = f.publish(message("t", "2"))
	f.sweep(time.Now())
	f.expectRoutes("up 2/0/1", "up 0/0/1")
	if problems, err := testutil.CollectAndLint(f.Collector()); err != nil || len(problems) > 0 {
		t.Fatal(problems, err)
	}

	f.reload("{}")
	if warnings := f.status().Warnings; len(warnings) != 2 || f.Queued("a") != 1 {
		t.Fatalf("%d queued, and the warnings %q", f.Queued("a"), warnings)
	}
	_, _ = f.Outbox("a").Abandon(t.Context())
	f.sweep(time.Now())
	f.expect("outboxes in the log", outbox.Sessions(f.log), []string{"b"})
}

type recordingArchive struct{ feed *durability.Queue }

func (a *recordingArchive) Stamp(tx *durability.Tx, _ *router.Message, _ bool) (durability.Target, bool) {
	a.feed = tx.CreateQueue("archive", durability.KeepAll)
	return durability.Target{Queue: a.feed}, true
}

func TestEachEnteringMessageIsArchivedOnce(t *testing.T) {
	archive := &recordingArchive{}
	f := start(t, `
routes:
  - {name: across, from: a, filter: "in/#", to: b}
  - {name: one, from: a, filter: "in/1", to: local, add_prefix: one/}
  - {name: two, from: a, filter: "in/1", to: local, add_prefix: two/}`, archive)
	f.deliver("a", message("in/1", "x"), message("in/2", "x"), message("stray", "x"))
	_ = f.publish(message("here", "x"))
	entries, _ := archive.feed.Peek(durability.ReadOptions{}, nil)
	var topics []string
	for _, entry := range entries {
		topics = append(topics, entry.Message.Topic)
	}
	f.expect("archived", topics, []string{"one/in/1", "in/2", "stray", "here"})
}

func thousandRoutes(t testing.TB) *fixture {
	text := "routes:\n"
	for i := range 1000 {
		text += fmt.Sprintf("  - {name: r%[1]d, from: local, filter: \"plant/%[1]d/#\", to: a}\n", i)
	}
	return start(t, text)
}

var unrouted = []router.Message{{Topic: "plant/x/1", QoS: 1}, {Topic: "plant/y/2", QoS: 1}}

func TestMatchingAllocatesNothing(t *testing.T) {
	f := thousandRoutes(t)
	if allocations := testing.AllocsPerRun(100, func() {
		f.table.match(unrouted[0].Topic)
		f.table.match("plant/7/x")
	}); allocations > 0 {
		t.Fatalf("%v allocations", allocations)
	}
}

// BenchmarkGate shows what 1,000 routes that do not match add to a publish.
func BenchmarkGate(b *testing.B) {
	f := thousandRoutes(b)
	batch := f.broker.Begin()
	defer batch.Commit()
	for _, topics := range []int{1, 2} {
		b.Run(fmt.Sprintf("topics=%d/broker alone", topics), func(b *testing.B) {
			for i := range b.N {
				_, _ = f.enterUnrouted(batch, broker.Publisher{}, &unrouted[i%topics])
			}
		})
		b.Run(fmt.Sprintf("topics=%d/through the gate", topics), func(b *testing.B) {
			b.ReportAllocs()
			for i := range b.N {
				_, _ = f.Enter(batch, broker.Publisher{}, &unrouted[i%topics])
			}
		})
	}
}
