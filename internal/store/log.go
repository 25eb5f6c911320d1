package store

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"

	"holdfast/durability"
)

// In a cluster the store is the attributes of a queue, with numbers big-endian:
//
//	"entry/" + key -> revision (8) | value
//	"manifest"     -> format version (1) | last revision (8)
const ledgerQueue, entryPrefix = "holdfast/ledger", "entry/"

// InLog returns the store that a cluster keeps in its log, so that it is replicated with all else.
func InLog(log *durability.Log) *Store {
	return &Store{backend: inLog{log}, name: "in the cluster's log"}
}

// MoveIntoLog makes the log's store a copy of another, if that was ever written.
func MoveIntoLog(ctx context.Context, from *Store, log *durability.Log) error {
	values, err := from.Dump(ctx)
	if errors.Is(err, ErrNeverWritten) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = InLog(log).Swap(ctx, nil, values)
	return err
}

// DeleteFromLog removes the log's store, once a single node has taken it over.
func DeleteFromLog(tx *durability.Tx) {
	tx.DeleteQueue(tx.CreateQueue(ledgerQueue, durability.KeepAttributes))
}

type inLog struct{ log *durability.Log }

// use returns once what visit saw, and what it changed, is sure to last.
func (b inLog) use(ctx context.Context, visit func(tx *durability.Tx, q *durability.Queue, entries map[string]entry, last int64)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	tx := b.log.Begin()
	q := tx.CreateQueue(ledgerQueue, durability.KeepAttributes)
	entries, last, err := loadAttributes(tx, q)
	if err == nil {
		visit(tx, q, entries, last)
	}
	tx.Commit()
	if err != nil {
		return err
	}
	return b.log.Wait(b.log.End(), durability.Synced)
}

func loadAttributes(tx *durability.Tx, q *durability.Queue) (entries map[string]entry, last int64, err error) {
	entries = map[string]entry{}
	for name, value := range tx.Attributes(q) {
		key, isEntry := strings.CutPrefix(name, entryPrefix)
		switch {
		case isEntry && len(value) >= revisionBytes:
			entries[key] = entry{value[revisionBytes:], int64(binary.BigEndian.Uint64(value))}
		case !isEntry && len(value) > 0 && value[0] > formatVersion:
			return nil, 0, newer(int(value[0]))
		case !isEntry && len(value) == manifestHeadBytes:
			last = int64(binary.BigEndian.Uint64(value[1:]))
		default:
			err = damaged(errors.New("an entry has no revision"))
		}
	}
	return entries, last, err
}

// version spares a watcher the round trip to the other members.
func (b inLog) version(context.Context) (string, error) {
	tx := b.log.Begin()
	defer tx.Commit()
	for name, value := range tx.Attributes(tx.CreateQueue(ledgerQueue, durability.KeepAttributes)) {
		if name == string(manifestKey) {
			return string(value), nil
		}
	}
	return "", nil
}

func (b inLog) get(ctx context.Context, key string) (entry, error) {
	entries, err := b.list(ctx, key)
	return entries[key], err
}

func (b inLog) list(ctx context.Context, prefix string) (map[string]entry, error) {
	found := map[string]entry{}
	err := b.use(ctx, func(_ *durability.Tx, _ *durability.Queue, entries map[string]entry, _ int64) {
		for _, key := range keysWithPrefix(entries, prefix) {
			found[key] = entry{append([]byte{}, entries[key].value...), entries[key].revision}
		}
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

func (b inLog) swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (revision int64, err error) {
	err = b.use(ctx, func(tx *durability.Tx, q *durability.Queue, entries map[string]entry, last int64) {
		if !revisionsMatch(entries, expect) {
			return
		}
		revision = last + 1
		for key, value := range write {
			if value == nil {
				tx.Delete(q, entryPrefix+key)
			} else {
				tx.Put(q, entryPrefix+key, append(binary.BigEndian.AppendUint64(nil, uint64(revision)), value...))
			}
		}
		tx.Put(q, string(manifestKey), binary.BigEndian.AppendUint64([]byte{formatVersion}, uint64(revision)))
	})
	if err != nil {
		return 0, err
	}
	return revision, nil
}

func (inLog) create(context.Context) error { return nil }
func (inLog) close()                       {}
