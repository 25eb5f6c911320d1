package dispatch

import (
	"errors"
	"strings"
	"testing"

	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

func TestDeliveryParkedOnTwoRoutesRepeatsNoLetter(t *testing.T) {
	const routes = `
routes:
  - {name: one, from: a, filter: "in/#", to: local, add_prefix: one/, on_no_subscriber: dead_letter}
  - {name: two, from: a, filter: "in/#", to: local, add_prefix: two/, on_no_subscriber: dead_letter}
  - {name: across, from: a, filter: "in/#", to: b}`
	f := start(t, "dead_letters: {max_bytes: 1500}"+routes)
	large := strings.Repeat("x", 1000)
	for range 3 {
		if receipt := f.deliver("a", message("in/1", large)); receipt.Accepted != 0 || !errors.Is(receipt.Refusal, outbox.ErrDeadLettersFull) {
			t.Fatalf("got %+v", receipt)
		}
	}
	f.expectLetters()
	f.expectRetained()
	f.expectRoutes("one 0/0/0", "two 0/0/0", "across 0/0/0")

	f.reload(sessions + "dead_letters: {max_bytes: 3000}" + routes)
	f.deliver("a", message("in/1", large))
	f.expectLetters("one no_subscriber "+large[:listedPayloadBytes], "two no_subscriber "+large[:listedPayloadBytes])
	f.expectRoutes("one 1/0/0", "two 1/0/0", "across 1/0/1")
}

func TestFormsOfOneMessageShareTheLimits(t *testing.T) {
	f := start(t, `
broker: {max_retained_bytes: 3500}
routes:
  - {name: one, from: a, filter: "#", to: local, add_prefix: one/}
  - {name: two, from: a, filter: "#", to: local, add_prefix: two/}
  - {name: onward, from: local, filter: "#", to: b, max_queued_bytes: 3500}`)
	large := strings.Repeat("x", 1000)
	receipt := f.deliver("a", message("1", large), message("2", large))
	if _, full := errors.AsType[fullError](receipt.Refusal); receipt.Accepted != 1 || !full {
		t.Fatalf("got %+v", receipt)
	}
	f.expectRetained("one/1="+large, "two/1="+large)
	f.expectLetters()
	if queued := f.Queued("b"); queued != 2 {
		t.Fatalf("%d queued", queued)
	}
}

func TestRoutingAllocatesNothing(t *testing.T) {
	// Queues that drop the newest keep the log's own allocations out of the count.
	f := start(t, `
routes:
  - {name: in, from: a, filter: "in/#", to: local}
  - {name: out, from: local, filter: "in/#", to: b, max_queued_bytes: 1, overflow: drop_newest}`)
	m := router.Message{Topic: "in/1", Payload: []byte("x"), QoS: 1, ArrivedUnixMs: 1}
	batch := []Inbound{{Message: m, Routes: f.config.RoutesFrom("a")}}
	if allocations := testing.AllocsPerRun(100, func() {
		_, _ = f.Deliver("a", batch)
		b := f.broker.Begin()
		_, _ = f.Enter(b, broker.Publisher{}, &m)
		_, _ = f.Enter(b, broker.Publisher{}, &unrouted[0])
		b.Commit()
	}); allocations > 0 {
		t.Fatalf("%v allocations", allocations)
	}
}
