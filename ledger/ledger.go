// Package ledger records the exact filters of each upstream session.
//
// A broker keeps a persistent session's filters, and MQTT cannot list them.
// So a filter is stored here, with its routes, before SUBSCRIBE is sent, and
// stays as a tombstone after it is removed.
package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
)

// Store is a durable map with an atomic compare-and-swap. A store that may be
// damaged returns an error, never an absent key.
type Store interface {
	// Get returns a key's value and revision. An absent key has revision 0.
	Get(ctx context.Context, key string) (value []byte, revision int64, err error)
	// Keys lists the keys with a prefix, sorted.
	Keys(ctx context.Context, prefix string) ([]string, error)
	// Swap makes every write if every key in expect has that revision, and
	// otherwise none. A nil value deletes. It returns the revision of the keys
	// written, or 0 if the comparison failed.
	Swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (revision int64, err error)
}

// Fence ties writes to a lease. A *lease.Grant is one.
type Fence interface {
	// Check fails unless the stored lease still has the holder's token. The
	// write then commits only if key still has that revision.
	Check(ctx context.Context) (key string, revision int64, err error)
}

// ErrNoRecord means that the store is sound and has no record of the session.
var ErrNoRecord = errors.New("the ledger has no record")

// MovedError means that a record now stands under another broker URL. The
// session must not connect to the old one.
type MovedError struct{ From, To Identity }

func (e *MovedError) Error() string {
	return fmt.Sprintf("the ledger record of %s was moved to %s: set the session's url to that", e.From, e.To.Broker)
}

const (
	keyPrefix   = "ledger/"
	maxAttempts = 100
)

var errContended = errors.New("the ledger record keeps changing under this write: try again")

// Ledger reads and writes records. It keeps nothing in memory, so any number
// of goroutines and processes can use one store.
type Ledger struct {
	store Store
	fence Fence
}

// New returns the ledger in a store.
func New(store Store) *Ledger { return &Ledger{store: store} }

// Fenced returns the same ledger, with fence checked in the transaction of every write.
func (l *Ledger) Fenced(fence Fence) *Ledger { return &Ledger{store: l.store, fence: fence} }

func keyOf(id Identity) string { return keyPrefix + id.Key() }

// Load returns a session's record, ErrNoRecord or a *MovedError. Any other
// error means that nothing is known.
//
// A fenced ledger checks its fence after the read. Connect only on a record
// loaded that way: a move can end a lease's term and bring a record in one step.
func (l *Ledger) Load(ctx context.Context, id Identity) (Record, error) {
	record, err := l.load(ctx, id)
	if l.fence != nil && err == nil {
		if _, _, err := l.fence.Check(ctx); err != nil {
			return Record{}, err
		}
	}
	return record, err
}

func (l *Ledger) load(ctx context.Context, id Identity) (Record, error) {
	record, err := l.read(ctx, keyOf(id))
	if errors.Is(err, ErrNoRecord) {
		err = fmt.Errorf("%w of %s", err, id)
	}
	return record, err
}

// read sets Revision with a *MovedError too.
func (l *Ledger) read(ctx context.Context, key string) (Record, error) {
	data, revision, err := l.store.Get(ctx, key)
	if err != nil {
		return Record{}, err
	}
	if revision == 0 {
		return Record{}, ErrNoRecord
	}
	record, err := decode(data)
	record.Revision = revision
	switch {
	case asMoved(err) != nil:
		return record, err
	case err != nil:
		return Record{}, fmt.Errorf("cannot read the record %s: %w", key, err)
	case keyOf(record.Identity) != key:
		return Record{}, fmt.Errorf("cannot read the record %s: it is that of %s", key, record.Identity)
	}
	return record, nil
}

func asMoved(err error) *MovedError {
	moved, _ := errors.AsType[*MovedError](err)
	return moved
}

// List returns every record, sorted by identity.
func (l *Ledger) List(ctx context.Context) ([]Record, error) {
	keys, err := l.store.Keys(ctx, keyPrefix)
	if err != nil {
		return nil, err
	}
	var records []Record
	for _, key := range keys {
		switch record, err := l.read(ctx, key); {
		case err == nil:
			records = append(records, record)
		case asMoved(err) == nil && !errors.Is(err, ErrNoRecord):
			return nil, err
		}
	}
	return records, nil
}

// Update applies change to the stored record and returns the result once it
// is durable. If another writer got in between, change runs again on the newer
// record. A change that alters nothing writes nothing. After an error from the
// store the write may or may not have happened.
func (l *Ledger) Update(ctx context.Context, id Identity, change func(*Record) error) (Record, error) {
	return l.update(ctx, id, false, change)
}

// Baseline is Update that starts from an empty record if there is none. It is
// right only when the broker reports no session, or on an operator's word.
func (l *Ledger) Baseline(ctx context.Context, id Identity, change func(*Record) error) (Record, error) {
	return l.update(ctx, id, true, change)
}

func (l *Ledger) update(ctx context.Context, id Identity, create bool, change func(*Record) error) (Record, error) {
	for range maxAttempts {
		held, err := l.load(ctx, id)
		if create && errors.Is(err, ErrNoRecord) {
			held, err = Record{Identity: id}, nil
		}
		if err != nil {
			return Record{}, err
		}
		next := held.Clone()
		if err := change(&next); err != nil {
			return Record{}, err
		}
		next.Identity = id
		if next.Revision, err = l.replace(ctx, held, next); err != nil {
			return Record{}, err
		}
		if next.Revision != 0 {
			return next, nil
		}
	}
	return Record{}, errContended
}

// replace returns the revision under which next is stored, or 0 if held is stale.
func (l *Ledger) replace(ctx context.Context, held, next Record) (int64, error) {
	before, err := encode(held)
	if err != nil {
		return 0, err
	}
	after, err := encode(next)
	if err != nil {
		return 0, err
	}
	key := keyOf(held.Identity)
	expect := map[string]int64{key: held.Revision}
	if err := l.addFence(ctx, expect); err != nil {
		return 0, err
	}
	if held.Revision != 0 && bytes.Equal(before, after) {
		return held.Revision, nil
	}
	return l.store.Swap(ctx, expect, map[string][]byte{key: after})
}

func (l *Ledger) addFence(ctx context.Context, expect map[string]int64) error {
	if l.fence == nil {
		return nil
	}
	key, revision, err := l.fence.Check(ctx)
	if err != nil {
		return fmt.Errorf("the ledger write was not made: %w", err)
	}
	expect[key] = revision
	return nil
}
