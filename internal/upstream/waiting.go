package upstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"holdfast/internal/dispatch"
	"holdfast/internal/upstream/link"
	"holdfast/internal/upstream/machine"
	"holdfast/router"
)

const (
	maxWaitingBytes    = 16 << 20
	maxWaitingMessages = 1 << 16
	retryBatch         = 256
	roomPollInterval   = 10 * time.Millisecond
)

var errNoRoom = errors.New("a queue is full")

// waitQueue holds the deliveries that found no room, and those behind them. The
// broker stops at Receive Maximum, so it is usually enough to slow the broker
// down without a reconnect. intake.mu guards it.
type waitQueue struct {
	deliveries []link.Delivery
	bytes      int // the sum of their sizes
	// overflowed means that deliveries were discarded, which only a reconnect brings back.
	overflowed bool
	// headParked means that the first delivery's dead letter is written, and only its routes found no room.
	headParked bool
	// retained has the topics of the retained deliveries since the queue was last empty.
	retained map[string]bool
	filled   chan struct{}
}

// noteRefusal notes that the delivery at an index of the batch found no room.
func (in *intake) noteRefusal(d *link.Delivery, index int, receipt dispatch.Receipt) {
	in.session.retained.forget() // it counts the refused deliveries as seen
	if d.Message.QoS == 0 {
		if in.inbound[receipt.Accepted].MayWait {
			in.blocked.Store(new(cmp.Or(receipt.Refusal, errNoRoom)))
		}
		return
	}
	start := 0
	if index > 0 {
		start = in.outcomes[index-1].end
	}
	in.waiting.headParked = in.waiting.headParked || receipt.Accepted > start
	in.blocked.Store(new(cmp.Or(receipt.Refusal, errNoRoom)))
}

func storesQoS0(routes []router.Route, topic string) bool {
	return slices.ContainsFunc(routes, func(r router.Route) bool { return r.MinQoS > 0 && !r.Exclude.Match(topic) })
}

// waitsItsTurn reports whether a QoS 0 delivery must not pass those that wait:
// a route keeps it in order, or it would be overwritten by an older retained value.
func (in *intake) waitsItsTurn(d *link.Delivery) bool {
	if in.discarding {
		return false
	}
	in.classifier.Reset()
	routes := in.classifier.Classify(in.session.table.Load(), &d.Message, d.SubscriptionIDs).Routes
	return storesQoS0(routes, d.Message.Topic) || d.Message.Retain && in.waiting.retained[d.Message.Topic]
}

// keepWaiting keeps a delivery for later or, past the bound, discards it unacknowledged.
func (in *intake) keepWaiting(d *link.Delivery) {
	b := &in.waiting
	if in.discarding {
		return
	}
	in.blocked.CompareAndSwap(nil, &errNoRoom)
	if b.overflowed = b.overflowed || b.bytes >= maxWaitingBytes || len(b.deliveries) >= maxWaitingMessages; b.overflowed {
		in.session.counts.discarded.Add(1)
		return
	}
	kept := *d
	kept.Message, kept.SubscriptionIDs = d.Message.Clone(), slices.Clone(d.SubscriptionIDs)
	b.deliveries, b.bytes = append(b.deliveries, kept), b.bytes+kept.Message.Size()
	if kept.Message.Retain {
		if b.retained == nil {
			b.retained = map[string]bool{}
		}
		b.retained[kept.Message.Topic] = true
	}
	in.session.counts.waitingBytes.Store(int64(b.bytes))
	select {
	case b.filled <- struct{}{}:
	default:
	}
}

// discard gives up the waiting deliveries and all later deliveries that need an acknowledgement.
func (in *intake) discard() {
	in.discarding = true
	in.countLost(in.waiting.deliveries)
	in.waiting.deliveries, in.waiting.bytes, in.waiting.overflowed = nil, 0, false
	in.session.counts.waitingBytes.Store(0)
}

// countLost counts those of the discarded deliveries that will not come again.
func (in *intake) countLost(discarded []link.Delivery) {
	for i := range discarded {
		if !needsAck(discarded[i]) {
			in.session.counts.discarded.Add(1)
		}
	}
}

func (in *intake) retry(ctx context.Context) {
	for {
		select {
		case <-in.waiting.filled:
		case <-ctx.Done():
			return
		}
		for progress, done := false, false; !done; progress, done = in.retryOnce() {
			if progress {
				continue
			}
			select {
			case <-time.After(roomPollInterval):
			case <-ctx.Done():
				return
			}
		}
	}
}

// retryOnce dispatches some waiting deliveries if there is room. After an overflow
// it ends by reconnecting, for the broker to send the rest again.
func (in *intake) retryOnce() (progress, done bool) {
	s, b := in.session, &in.waiting
	if !s.options.Sink.HasRoom(s.name) {
		return false, false
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.discarding || !in.holdsLease():
		return false, true
	case len(b.deliveries) == 0 && b.overflowed:
		in.discard()
		s.notify(func(m *machine.Machine, _ time.Time) { m.Reconnect() })
		return false, true
	case len(b.deliveries) == 0:
		b.deliveries, b.retained = nil, nil
		in.blocked.Store(nil)
		return false, true
	}
	taken := in.deliver(b.deliveries[:min(len(b.deliveries), retryBatch)])
	if in.discarding {
		return false, true
	}
	for i := range b.deliveries[:taken] {
		b.bytes -= b.deliveries[i].Message.Size()
	}
	clear(b.deliveries[:taken])
	b.deliveries = b.deliveries[taken:]
	s.counts.waitingBytes.Store(int64(b.bytes))
	return taken > 0, false
}
