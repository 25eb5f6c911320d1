package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
	"holdfast/internal/upstream/link"
)

// acker acknowledges one connection's deliveries in order, each only once what
// it caused is as safe as ack_after demands. The reader goes on meanwhile.
type acker struct {
	session  *session
	send     func([]link.Ack) error
	complete func(packetIDs []uint16) error
	disk     diskWait

	// mu guards pending and closed.
	mu      sync.Mutex
	pending ackQueue
	closed  bool
	wake    chan struct{}

	// unacked counts the acknowledgements added and not yet sent. waitingSince is
	// nil unless run is waiting. Each is read alone, without mu.
	unacked      atomic.Int64
	waitingSince atomic.Pointer[time.Time]
}

type ackQueue struct {
	acks    []link.Ack
	batches []ackBatch
	// releases are the packet IDs whose PUBCOMP waits for the batches' receipts.
	releases []uint16
}

// ackBatch lets the acks before end go once its receipt is safe.
type ackBatch struct {
	receipt dispatch.Receipt
	end     int
}

func (a *acker) add(receipt dispatch.Receipt, acks []link.Ack) {
	a.unacked.Add(int64(len(acks)))
	a.mu.Lock()
	q := &a.pending
	q.acks = append(q.acks, acks...)
	q.batches = append(q.batches, ackBatch{receipt, len(q.acks)})
	a.mu.Unlock()
	a.signal()
}

// addReleases returns how many now wait for their turn.
func (a *acker) addReleases(receipt dispatch.Receipt, packetIDs []uint16) int {
	defer a.signal()
	a.mu.Lock()
	defer a.mu.Unlock()
	q := &a.pending
	q.releases = append(q.releases, packetIDs...)
	q.batches = append(q.batches, ackBatch{receipt, len(q.acks)})
	return len(q.releases)
}

// close makes run return once everything added so far is acknowledged.
func (a *acker) close() {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	a.signal()
}

func (a *acker) signal() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// waited is how long the oldest acknowledgement has been held back.
func (a *acker) waited(now time.Time) time.Duration {
	if since := a.waitingSince.Load(); since != nil {
		return now.Sub(*since)
	}
	return 0
}

// run ends at the first error, since a later acknowledgement would be out of order.
func (a *acker) run(ctx context.Context) error {
	var q ackQueue
	for closed := false; !closed; {
		<-a.wake
		a.mu.Lock()
		q, a.pending, closed = a.pending, ackQueue{q.acks[:0], q.batches[:0], q.releases[:0]}, a.closed
		a.mu.Unlock()
		if err := a.acknowledge(ctx, q); err != nil {
			return err
		}
	}
	return nil
}

func (a *acker) acknowledge(ctx context.Context, q ackQueue) error {
	defer a.waitingSince.Store(nil)
	a.waitingSince.Store(new(time.Now()))
	after := a.session.settings.Load().AckAfter
	level := durability.Synced
	if after == config.AckAfterWrite {
		level = durability.Written
	}
	// One wait covers all that was added during the previous one.
	var position durability.Position
	for _, batch := range q.batches {
		if position = max(position, batch.receipt.Position); batch.receipt.MustSync {
			level = durability.Synced
		}
	}
	var err error
	if a.disk.during(a.session, func() { err = a.session.options.Log.Wait(position, level) }); err != nil {
		return err
	}
	if len(q.releases) > 0 {
		if err := a.complete(q.releases); err != nil {
			return err
		}
	}
	if after != config.AckAfterDestination {
		return a.release(q.acks)
	}
	start := 0
	for _, batch := range q.batches {
		if err := batch.receipt.WaitForDestinations(ctx); err != nil {
			return err
		}
		if err := a.release(q.acks[start:batch.end]); err != nil {
			return err
		}
		start = batch.end
	}
	return nil
}

func (a *acker) release(acks []link.Ack) error {
	a.unacked.Add(-int64(len(acks)))
	return a.send(acks)
}
