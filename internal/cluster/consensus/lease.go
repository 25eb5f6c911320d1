package consensus

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"holdfast/internal/api/clock"
)

const leasePollInterval = 10 * time.Millisecond

var errNoLease = errors.New("this member is not sure that it still leads its cluster")

// Lease says when a leader may write to the upstreams, which know nothing of Raft.
//
// Each of its entries that is committed renews it, from the moment of the proposal
// and for four fifths of its length. A successor waits for the whole length from when it
// applied the last such entry. The commit lies between those two moments, so the
// two never overlap, unless one clock runs a quarter faster than the other.
type Lease struct {
	epoch uint64
	// These are readings of clock.SinceBoot, which counts through a suspend.
	notBefore time.Duration
	deadline  atomic.Int64
	revoked   atomic.Bool
}

// Check reads the clock itself, so it is right even in the first moment after a freeze.
func (l *Lease) Check() error {
	if now := clock.SinceBoot(); l.revoked.Load() || now < l.notBefore || now >= time.Duration(l.deadline.Load()) {
		return errNoLease
	}
	return nil
}

// Wait returns when Check would pass, or ctx ends.
func (l *Lease) Wait(ctx context.Context) error {
	for l.Check() != nil && ctx.Err() == nil {
		time.Sleep(leasePollInterval)
	}
	return ctx.Err()
}

func (l *Lease) renew(committed header) {
	if committed.Epoch == l.epoch {
		l.deadline.Store(committed.SentNs + committed.LeaseMs*int64(time.Millisecond)/5*4)
	}
}
