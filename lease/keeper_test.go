package lease

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"holdfast/internal/store"
	"holdfast/ledger"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ttl = 15 * time.Second

// node is a keeper on synctest's clock, with a link to the store that can hang.
type node struct {
	*Keeper
	Store
	hung  atomic.Bool
	slept atomic.Int64 // time that passed with no timer firing
}

func (n *node) Get(ctx context.Context, key string) ([]byte, int64, error) {
	for n.hung.Load() && ctx.Err() == nil {
		time.Sleep(time.Second)
	}
	return n.Store.Get(ctx, key)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func join(t *testing.T, s Store, name, owner string) *node {
	n, origin := &node{Store: s}, time.Now().Add(-time.Hour)
	var err error
	n.Keeper, err = newKeeper(Options{Store: n, Name: name, Owner: owner, TTL: ttl}, func() instant {
		return time.Since(origin) + time.Duration(n.slept.Load())
	})
	must(t, err)
	t.Cleanup(n.Close)
	return n
}

// take fails the test unless acquiring takes from least to most.
func (n *node) take(t *testing.T, least, most time.Duration) *Grant {
	t.Helper()
	start := time.Now()
	grant, err := n.Acquire(t.Context())
	must(t, err)
	if took := time.Since(start); took < least || took > most {
		t.Fatalf("acquiring took %s, want %s to %s", took, least, most)
	}
	return grant
}

// withOwner runs a test in which a has long held the lease that b watches.
func withOwner(t *testing.T, test func(t *testing.T, s *store.Memory, a, b *node, held *Grant)) {
	synctest.Test(t, func(t *testing.T) {
		s := &store.Memory{}
		a, b := join(t, s, "session", "a"), join(t, s, "session", "b")
		held := a.take(t, 0, 0)
		time.Sleep(4 * ttl)
		test(t, s, a, b, held)
	})
}

func TestRenewedLeaseIsNeverTaken(t *testing.T) {
	withOwner(t, func(t *testing.T, _ *store.Memory, a, b *node, held *Grant) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*ttl)
		defer cancel()
		if _, err := b.Acquire(ctx); !errors.Is(err, context.DeadlineExceeded) || !held.Valid() {
			t.Fatalf("the standby got %v; the owner is valid: %t", err, held.Valid())
		}
		if s := b.Status(); s.Owner != "a" || s.Token != 1 || s.Held || s.Remaining < ttl/2 || !a.Status().Held {
			t.Fatalf("the standby sees %+v and the owner %+v", s, a.Status())
		}
		_, err := b.TryAcquire(t.Context())
		if holder, ok := errors.AsType[*HeldError](err); !ok || holder.Owner != "a" {
			t.Fatalf("TryAcquire gave %v", err)
		}
	})
}

func TestReleaseHandsOverAtOnce(t *testing.T) {
	withOwner(t, func(t *testing.T, _ *store.Memory, _, b *node, held *Grant) {
		must(t, held.Release(t.Context()))
		next := b.take(t, 0, 0)
		must(t, held.Release(t.Context())) // must not free the successor's
		time.Sleep(ttl)
		if held.Valid() || !next.Valid() || next.Token() != 2 {
			t.Fatalf("valid: %t and %t, token %d", held.Valid(), next.Valid(), next.Token())
		}
	})
}

func TestClosedKeeperIsWaitedOut(t *testing.T) {
	withOwner(t, func(t *testing.T, _ *store.Memory, a, b *node, held *Grant) {
		a.Close()
		<-held.Lost()
		if _, err := a.Acquire(t.Context()); err == nil {
			t.Fatal("a closed keeper acquired")
		}
		b.take(t, ttl*2/3, ttl+time.Second)
	})
}

func TestRestartUnderTheSameNameWaitsTheWholeTTL(t *testing.T) {
	withOwner(t, func(t *testing.T, s *store.Memory, a, _ *node, _ *Grant) {
		a.Close()
		join(t, s, "session", "a").take(t, ttl, ttl+time.Second)
	})
}

func TestAbandonedLeaseIsRetakenAtOnceOrWaitedOut(t *testing.T) {
	withOwner(t, func(t *testing.T, _ *store.Memory, a, b *node, held *Grant) {
		held.Abandon()
		again := a.take(t, 0, 0)
		if held.Valid() || again.Token() != 2 {
			t.Fatalf("the old grant is valid: %t; token %d", held.Valid(), again.Token())
		}
		again.Abandon()
		time.Sleep(time.Second)
		start := time.Now()
		_, err := b.TryAcquire(t.Context())
		if took := time.Since(start); err != nil || took < ttl-time.Second {
			t.Fatalf("TryAcquire took %s: %v", took, err)
		}
	})
}

func TestOwnerStuckInTheStoreLosesEarlyAndBecomesAStandby(t *testing.T) {
	withOwner(t, func(t *testing.T, _ *store.Memory, a, b *node, held *Grant) {
		a.hung.Store(true)
		<-held.Lost()
		next := b.take(t, ttl/5, ttl/5+time.Second)
		a.hung.Store(false)
		time.Sleep(ttl)
		if s := a.Status(); s.Owner != "b" || held.Valid() {
			t.Fatalf("the former owner sees %+v", s)
		}
		must(t, next.Release(t.Context()))
		a.take(t, 0, time.Second)
	})
}

func TestOwnerThatWakesFromAFreezeIsInvalidBeforeAnyTimerFires(t *testing.T) {
	withOwner(t, func(t *testing.T, _ *store.Memory, a, _ *node, held *Grant) {
		a.slept.Store(int64(ttl))
		if held.Valid() {
			t.Fatal("still valid")
		}
		<-held.Lost()
	})
}

func TestShortOutageIsReportedAndCostsNothing(t *testing.T) {
	withOwner(t, func(t *testing.T, s *store.Memory, _, b *node, held *Grant) {
		s.Fail(store.ErrLocked)
		time.Sleep(ttl / 2)
		if _, err := b.TryAcquire(t.Context()); !errors.Is(err, store.ErrLocked) || !errors.Is(b.Status().Err, store.ErrLocked) {
			t.Fatalf("TryAcquire gave %v, with status %+v", err, b.Status())
		}
		s.Fail(nil)
		time.Sleep(ttl)
		if !held.Valid() || b.Status().Err != nil {
			t.Fatalf("valid: %t; status %+v", held.Valid(), b.Status())
		}
	})
}

func TestTransferEndsTheOldTermBeforeTheNewBegins(t *testing.T) {
	withOwner(t, func(t *testing.T, s *store.Memory, a, _ *node, held *Grant) {
		a.hung.Store(true) // it does not even hear of the move
		expect, write, err := Transfer(t.Context(), s, "session", "moved")
		must(t, err)
		_, err = s.Swap(t.Context(), expect, write)
		must(t, err)
		if next := join(t, s, "moved", "c").take(t, ttl, ttl+time.Second); held.Valid() || next.Token() <= held.Token() {
			t.Fatalf("the old grant is valid: %t; token %d after %d", held.Valid(), next.Token(), held.Token())
		}
	})
}

func TestStaleTokenCannotWriteTheLedger(t *testing.T) {
	withOwner(t, func(t *testing.T, s *store.Memory, _, b *node, held *Grant) {
		id := ledger.Identity{Broker: "mqtt://broker.example:1883", ClientID: "edge-1"}
		seed := func(grant *Grant, filter string) error {
			_, err := ledger.New(s).Fenced(grant).Baseline(t.Context(), id, func(r *ledger.Record) error { return r.Seed(filter) })
			return err
		}
		must(t, seed(held, "a"))
		b.slept.Store(int64(ttl)) // a clock fault that the timing cannot cover
		next := b.take(t, 0, 2*ttl)
		if err := seed(held, "b"); !errors.Is(err, ErrLost) {
			t.Fatalf("the former owner's write gave %v", err)
		}
		if _, err := ledger.New(s).Fenced(held).Load(t.Context(), id); !errors.Is(err, ErrLost) {
			t.Fatalf("the former owner's read gave %v", err)
		}
		must(t, seed(next, "c"))
	})
}

func TestDeletedLeaseIsWaitedOutAndItsTokenPassed(t *testing.T) {
	withOwner(t, func(t *testing.T, s *store.Memory, a, b *node, held *Grant) {
		a.hung.Store(true)
		_, err := s.Swap(t.Context(), nil, map[string][]byte{keyPrefix + "session": nil})
		must(t, err)
		if next := b.take(t, ttl, ttl+time.Second); held.Valid() || next.Token() != 2 {
			t.Fatalf("the old grant is valid: %t; token %d", held.Valid(), next.Token())
		}
	})
}
