// Package lease decides which process owns an exclusive session.
//
// A lease is one key in a compare-and-swap store, with a TTL and a fencing
// token that grows with every term. No decision reads a wall clock: the holder
// rewrites the key, and others may take it once they have themselves watched
// it stay unchanged for the TTL.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Store is a durable map with an atomic compare-and-swap, as in package ledger.
type Store interface {
	Get(ctx context.Context, key string) (value []byte, revision int64, err error)
	Swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (revision int64, err error)
}

// MinTTL is the shortest TTL that leaves time to renew on a slow disk.
const MinTTL = 2 * time.Second

const (
	maxTTL       = 100 * 365 * 24 * time.Hour // keeps sums of instants from overflowing
	pollInterval = 200 * time.Millisecond
)

// ErrLost means that a grant's term is over.
var ErrLost = errors.New("the lease is no longer held")

// HeldError names a holder that was seen to renew the lease.
type HeldError struct {
	Owner string
	Token uint64
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("node %q holds the lease and is renewing it (token %d)", e.Owner, e.Token)
}

// Info is a lease as stored. The zero Info was never taken. An owner that has
// not released may be dead: only watching tells.
type Info struct {
	Owner    string
	Token    uint64
	TTL      time.Duration
	Released bool
	// Written is the last writer's wall clock, fit only for display.
	Written time.Time
}

// Inspect reads a lease once.
func Inspect(ctx context.Context, store Store, name string) (Info, error) {
	r, revision, err := read(ctx, store, name)
	if revision == 0 {
		return Info{}, err
	}
	return Info{Owner: r.Owner, Token: r.Token, TTL: r.ttl(), Released: r.Released, Written: time.UnixMilli(r.WrittenUnixMs)}, nil
}

// WaitOut watches a lease without taking it. It returns nil once the lease is
// free or has gone unrenewed for its TTL, and a *HeldError if it is renewed.
func WaitOut(ctx context.Context, store Store, name string) error {
	var watcher machine
	for {
		askedAt := monotonicNow()
		r, revision, err := read(ctx, store, name)
		if err != nil {
			return err
		}
		if watcher.known && revision != watcher.revision && !r.free() && r.Instance != "" {
			return &HeldError{Owner: r.Owner, Token: r.Token}
		}
		watcher.observe(r, revision, monotonicNow())
		if watcher.remaining(askedAt) == 0 {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Transfer prepares the Store.Swap that moves a lease to another name. It ends
// any term under either name at its next renewal, and leaves both leases held
// by nobody, so that whoever comes next waits until those terms are over.
func Transfer(ctx context.Context, store Store, from, to string) (expect map[string]int64, write map[string][]byte, err error) {
	source, sourceRevision, err := read(ctx, store, from)
	if err != nil {
		return nil, nil, err
	}
	target, targetRevision, err := read(ctx, store, to)
	if err != nil {
		return nil, nil, err
	}
	expect = map[string]int64{keyPrefix + from: sourceRevision, keyPrefix + to: targetRevision}
	if sourceRevision == 0 && targetRevision == 0 {
		return expect, nil, nil
	}
	data, err := json.Marshal(transferred(source, target).stamped(time.Now()))
	if err != nil {
		return nil, nil, err
	}
	return expect, map[string][]byte{keyPrefix + from: data, keyPrefix + to: data}, nil
}

func transferred(source, target record) record {
	owner := source.Owner
	if source.free() && !target.free() {
		owner = target.Owner
	}
	return record{
		Token:    max(source.Token, target.Token) + 1,
		Owner:    owner,
		TTLMs:    max(source.TTLMs, target.TTLMs),
		Released: source.free() && target.free(),
	}
}
