package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Companion prepares more of a transaction, in the terms of Store.Swap. It
// runs again whenever the transaction is retried.
type Companion func(ctx context.Context) (expect map[string]int64, write map[string][]byte, err error)

// Move files a record under another identity and leaves a forwarding note, in
// one transaction with the writes of lease, which may be nil. A record already
// there is merged in. Repeating a move that has happened changes nothing.
func (l *Ledger) Move(ctx context.Context, from, to Identity, lease Companion) (Record, error) {
	if from == to {
		return Record{}, fmt.Errorf("the old and the new address are both %s", to.Broker)
	}
	for range maxAttempts {
		record, err := l.load(ctx, from)
		if moved := asMoved(err); moved != nil && moved.To == to {
			return l.load(ctx, to)
		}
		if err != nil {
			return Record{}, err
		}
		if record, err = l.move(ctx, record, to, lease); err != nil || record.Revision != 0 {
			return record, err
		}
	}
	return Record{}, errContended
}

// move returns a record with revision 0 if another writer got in between.
func (l *Ledger) move(ctx context.Context, record Record, to Identity, lease Companion) (Record, error) {
	target, err := l.load(ctx, to)
	if err != nil && asMoved(err) == nil && !errors.Is(err, ErrNoRecord) {
		return Record{}, err
	}
	from, fromRevision := record.Identity, record.Revision
	if record, err = merged(record, target); err != nil {
		return Record{}, err
	}
	record.Identity = to
	expect := map[string]int64{keyOf(from): fromRevision, keyOf(to): target.Revision}
	write := make(map[string][]byte)
	if write[keyOf(to)], err = encode(record); err != nil {
		return Record{}, err
	}
	if write[keyOf(from)], err = encodeMoved(from, to); err != nil {
		return Record{}, err
	}
	if lease != nil {
		alsoExpect, alsoWrite, err := lease(ctx)
		if err != nil {
			return Record{}, err
		}
		maps.Copy(expect, alsoExpect)
		maps.Copy(write, alsoWrite)
	}
	if err := l.addFence(ctx, expect); err != nil {
		return Record{}, err
	}
	if record.Revision, err = l.store.Swap(ctx, expect, write); err != nil {
		return Record{}, err
	}
	return record, nil
}

// merged joins two records of one broker session. The Subscription Identifiers
// that count are those sent last: the target's, if it was ever subscribed.
func merged(source, target Record) (Record, error) {
	base, other := source, target
	if slices.ContainsFunc(target.Filters, func(f Filter) bool { return !f.Seeded }) {
		base, other = target, source
	}
	base.LastSubscriptionID = max(base.LastSubscriptionID, other.LastSubscriptionID)
	for _, f := range other.Filters {
		switch held := base.Find(f.Filter); {
		case held == nil:
			if err := base.add(f); err != nil {
				return Record{}, err
			}
		case held.Seeded && !f.Seeded:
			f.SubscriptionID = held.SubscriptionID
			*held = f
		}
	}
	return base, nil
}

// Remove deletes a record, if there is one, and the forwarding notes that lead
// to it. It is right only once the broker session has ended.
func (l *Ledger) Remove(ctx context.Context, id Identity) error {
	for range maxAttempts {
		record, err := l.load(ctx, id)
		if errors.Is(err, ErrNoRecord) {
			return nil
		}
		if err != nil {
			return err
		}
		expect, err := l.notesLeadingTo(ctx, id)
		if err != nil {
			return err
		}
		expect[keyOf(id)] = record.Revision
		write := make(map[string][]byte)
		for key := range expect {
			write[key] = nil
		}
		if err := l.addFence(ctx, expect); err != nil {
			return err
		}
		if revision, err := l.store.Swap(ctx, expect, write); err != nil || revision != 0 {
			return err
		}
	}
	return errContended
}

// notesLeadingTo returns the keys and revisions of the notes whose trail ends at id.
func (l *Ledger) notesLeadingTo(ctx context.Context, id Identity) (map[string]int64, error) {
	keys, err := l.store.Keys(ctx, keyPrefix)
	if err != nil {
		return nil, err
	}
	sources, revisions := make(map[string][]string), make(map[string]int64)
	for _, key := range keys {
		note, err := l.read(ctx, key)
		if moved := asMoved(err); moved != nil {
			sources[keyOf(moved.To)] = append(sources[keyOf(moved.To)], key)
			revisions[key] = note.Revision
		} else if err != nil && !errors.Is(err, ErrNoRecord) {
			return nil, err
		}
	}
	notes := make(map[string]int64)
	for trail := sources[keyOf(id)]; len(trail) > 0; trail = trail[1:] {
		if key := trail[0]; notes[key] == 0 {
			notes[key] = revisions[key]
			trail = append(trail, sources[key]...)
		}
	}
	return notes, nil
}
