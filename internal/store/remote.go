package store

import (
	"context"
	"errors"

	"holdfast/internal/api"
)

// OpenRemote returns a store that another process has open.
func OpenRemote(name string, served api.LedgerStore) *Store {
	return &Store{backend: remote{served}, name: name}
}

// Entries returns the values with a prefix as of one moment, for a remote store.
func (s *Store) Entries(ctx context.Context, prefix string) (map[string]api.LedgerEntry, error) {
	found, err := s.list(ctx, prefix)
	if errors.Is(err, ErrNeverWritten) {
		err = nil
	}
	entries := make(map[string]api.LedgerEntry, len(found))
	for key, e := range found {
		entries[key] = api.LedgerEntry{Value: e.value, Revision: e.revision}
	}
	return entries, err
}

type remote struct{ served api.LedgerStore }

func (r remote) get(ctx context.Context, key string) (entry, error) {
	entries, err := r.list(ctx, key)
	return entries[key], err
}

func (r remote) list(ctx context.Context, prefix string) (map[string]entry, error) {
	found, err := r.served.Entries(ctx, prefix)
	entries := make(map[string]entry, len(found))
	for key, e := range found {
		entries[key] = entry{value: e.Value, revision: e.Revision}
	}
	return entries, err
}

func (r remote) swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (int64, error) {
	return r.served.Swap(ctx, expect, write)
}

func (remote) create(context.Context) error { return nil }
func (remote) close()                       {}
