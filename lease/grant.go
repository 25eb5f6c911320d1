package lease

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// Grant is one term as a lease's holder. Once over, it never becomes valid again.
type Grant struct {
	keeper   *Keeper
	token    uint64
	lost     chan struct{}
	timer    *time.Timer
	deadline atomic.Int64 // an instant; 0 once the term is over
}

// Token is the fencing token, which is greater than that of any earlier term.
func (g *Grant) Token() uint64 { return g.token }

// Valid reports whether the holder may still act. It takes no lock and reads
// the clock itself, so it is right even in the first moment after a freeze.
// Call it before each write to the upstream.
func (g *Grant) Valid() bool { return g.keeper.now() < instant(g.deadline.Load()) }

// Lost is closed when the term is over. Without a renewal, that is a fifth of
// the TTL before anyone else can take the lease.
func (g *Grant) Lost() <-chan struct{} { return g.lost }

// Check makes a Grant a ledger.Fence. It returns ErrLost unless the store
// still has this term's token.
func (g *Grant) Check(ctx context.Context) (key string, revision int64, err error) {
	k := g.keeper
	r, revision, err := read(ctx, k.store, k.name)
	if err != nil {
		return "", 0, err
	}
	if !g.Valid() || r.Token != g.token || r.Instance != k.machine.instance || r.Released {
		return "", 0, ErrLost
	}
	return keyPrefix + k.name, revision, nil
}

// Abandon ends the term and stops renewing, without releasing: others wait out the TTL.
func (g *Grant) Abandon() {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.grant == g {
		k.endGrant()
	}
}

// Release ends the term and frees the lease for a standby at once, so
// disconnect first. If it fails, the lease runs out by itself.
func (g *Grant) Release(ctx context.Context) error {
	g.Abandon()
	k := g.keeper
	for pending := true; pending; {
		err := k.round(ctx, func(now instant) (w write, _ bool) {
			w, pending = k.machine.release(g.token, now)
			return w, pending
		})
		if err != nil {
			return fmt.Errorf("release the lease: %w", err)
		}
	}
	return nil
}

// syncGrant makes k.grant say what the machine says. The caller holds mu.
func (k *Keeper) syncGrant() {
	now, m := k.now(), &k.machine
	if k.closed || !m.holds(now) {
		if k.grant != nil {
			k.logger.Warn("lost the lease", "token", k.grant.token, "stored_token", m.seen.Token, "stored_owner", m.seen.Owner)
		}
		k.endGrant()
		return
	}
	if k.grant == nil {
		k.grant = &Grant{keeper: k, token: m.token, lost: make(chan struct{})}
		// A timer of its own, because the watcher may be stuck in the store.
		k.grant.timer = time.AfterFunc(m.deadline-now, k.checkDeadline)
		k.logger.Info("took the lease", "token", m.token)
	}
	k.grant.deadline.Store(int64(m.deadline))
	k.grant.timer.Reset(m.deadline - now)
}

func (k *Keeper) checkDeadline() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.syncGrant()
}

// endGrant ends the term in progress, if any. The caller holds mu.
func (k *Keeper) endGrant() {
	k.machine.resign()
	if g := k.grant; g != nil {
		g.deadline.Store(0)
		g.timer.Stop()
		close(g.lost)
		k.grant = nil
	}
}
