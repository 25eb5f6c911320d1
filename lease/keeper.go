package lease

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options configure a Keeper.
type Options struct {
	Store Store
	// Name is the same for all who compete: ledger.Identity.Key.
	Name string
	// Owner is the node ID that others see.
	Owner string
	TTL   time.Duration
	// Logger may be nil.
	Logger hclog.Logger
}

// Status is a keeper's latest view of its lease.
type Status struct {
	// Owner is empty while the lease is free. After the TTL it names the last holder.
	Owner string
	Token uint64
	// Remaining is above zero while someone, here or elsewhere, may be at work.
	Remaining time.Duration
	// Held is set while this keeper has a valid grant.
	Held bool
	// Err is why the store last failed, or nil once it works again.
	Err error
}

// Keeper watches one lease, takes it on request and renews it while it is held.
type Keeper struct {
	store  Store
	name   string
	logger hclog.Logger
	now    func() instant
	stop   context.CancelFunc
	done   chan struct{}
	// turn admits one read-decide-write round at a time, so that the machine
	// sees results in the store's order.
	turn chan struct{}

	mu      sync.Mutex // guards the rest; never held across a store call
	machine machine
	grant   *Grant // not nil exactly while the machine holds a term, as of the last syncGrant
	err     error
	closed  bool
}

var errClosed = errors.New("the lease keeper is closed")

// NewKeeper starts watching a lease. Close stops it.
func NewKeeper(options Options) (*Keeper, error) { return newKeeper(options, monotonicNow) }

func newKeeper(options Options, now func() instant) (*Keeper, error) {
	if options.Store == nil || options.Name == "" || options.Owner == "" {
		return nil, errors.New("a lease keeper needs a store, a name and an owner")
	}
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	k := &Keeper{
		store: options.Store, name: options.Name, logger: options.Logger, now: now,
		done: make(chan struct{}), turn: make(chan struct{}, 1),
		machine: machine{owner: options.Owner, instance: rand.Text()},
	}
	if err := k.SetTTL(options.TTL); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	k.stop = stop
	go k.watch(ctx)
	return k, nil
}

// SetTTL changes the TTL from the next write on.
func (k *Keeper) SetTTL(ttl time.Duration) error {
	if ttl < MinTTL {
		return fmt.Errorf("a lease TTL is at least %s, not %s", MinTTL, ttl)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.machine.ttl = min(ttl, maxTTL)
	return nil
}

// Close stops watching and renewing. It ends any grant and never releases.
func (k *Keeper) Close() {
	k.mu.Lock()
	k.closed = true
	k.endGrant()
	k.mu.Unlock()
	k.stop()
	<-k.done
}

// Status does no I/O.
func (k *Keeper) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, m := k.now(), &k.machine
	status := Status{Token: m.seen.Token, Remaining: m.remaining(now), Held: m.holds(now), Err: k.err}
	if !m.seen.free() {
		status.Owner = m.seen.Owner
	}
	return status
}

// Acquire waits as a standby, through any store failure, until the lease is
// this keeper's or ctx ends. It returns the current grant if there is one.
func (k *Keeper) Acquire(ctx context.Context) (*Grant, error) {
	return k.acquire(ctx, func(error) error { return nil })
}

// TryAcquire is Acquire for someone who is waiting for an answer. It waits out
// a dead holder, but fails with a *HeldError when it sees the holder renew,
// and with the store's error when that fails.
func (k *Keeper) TryAcquire(ctx context.Context) (*Grant, error) {
	first := int64(-1)
	return k.acquire(ctx, func(err error) error {
		m := &k.machine
		if err == nil && first >= 0 && m.revision != first && !m.seen.free() && m.seen.Instance != "" && m.seen.Instance != m.instance {
			return &HeldError{Owner: m.seen.Owner, Token: m.seen.Token}
		}
		first = m.revision
		return err
	})
}

// acquire calls giveUp, with mu held, after each round that brought no grant.
func (k *Keeper) acquire(ctx context.Context, giveUp func(roundErr error) error) (*Grant, error) {
	for {
		changed := k.changed()
		err := k.round(ctx, k.machine.acquire)
		k.mu.Lock()
		grant, pause := k.grant, 2*pollInterval
		if changed != nil && err == nil {
			pause = max(pause, k.machine.remaining(k.now()))
		}
		if err = giveUp(err); k.closed {
			err = errClosed
		}
		k.mu.Unlock()
		if grant != nil {
			return grant, nil
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-time.After(pause):
		case <-changed:
		case <-k.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (k *Keeper) watch(ctx context.Context) {
	defer close(k.done)
	for {
		changed, pause := k.changed(), pollInterval
		if err := k.round(ctx, k.machine.renew); err == nil && changed != nil { // Status and the log report a failure
			pause = k.untilRenewal()
		}
		select {
		case <-time.After(pause):
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// changed is nil for a store that cannot tell of changes, and has to be polled.
func (k *Keeper) changed() <-chan struct{} {
	if store, ok := k.store.(interface{ Changed(string) <-chan struct{} }); ok {
		return store.Changed(keyPrefix + k.name)
	}
	return nil
}

// untilRenewal rounds up to a grid, so that the keepers of a process renew together, in one write.
func (k *Keeper) untilRenewal() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	now, m := k.now(), &k.machine
	if !m.holds(now) {
		return m.ttl / 4 // a term that begins meanwhile is not due before then
	}
	grid := m.ttl / 16
	return max(m.renewAt, now).Truncate(grid) + grid - now
}

// round reads the lease, asks propose for a write, and makes it.
func (k *Keeper) round(ctx context.Context, propose func(instant) (write, bool)) error {
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := k.exchange(ctx, propose)
	if ctx.Err() == nil {
		k.report(err)
	}
	return err
}

func (k *Keeper) exchange(ctx context.Context, propose func(instant) (write, bool)) error {
	r, revision, err := read(ctx, k.store, k.name)
	if err != nil {
		return err
	}
	k.mu.Lock()
	k.machine.observe(r, revision, k.now())
	w, wanted := propose(k.now())
	wanted = wanted && (!k.closed || w.record.Released)
	k.syncGrant()
	k.mu.Unlock()
	if !wanted {
		return nil
	}

	w.record = w.record.stamped(time.Now())
	data, err := json.Marshal(w.record)
	if err != nil {
		return err
	}
	key := keyPrefix + k.name
	revision, err = k.store.Swap(ctx, map[string]int64{key: w.revision}, map[string][]byte{key: data})
	if err != nil || revision == 0 {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.machine.confirm(w, revision, k.now())
	k.syncGrant()
	return nil
}

func (k *Keeper) report(err error) {
	k.mu.Lock()
	failedBefore := k.err != nil
	k.err = err
	k.mu.Unlock()
	switch {
	case err != nil && !failedBefore:
		k.logger.Warn("cannot use the lease store", "error", err)
	case err == nil && failedBefore:
		k.logger.Info("the lease store works again")
	}
}
