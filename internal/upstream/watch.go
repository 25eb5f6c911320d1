package upstream

import (
	"context"
	"time"

	"holdfast/internal/upstream/machine"
)

// ledgerPrefix starts the store's key of every ledger record.
const ledgerPrefix = "ledger/"

// watchedStore tells of changes, so that no session has to poll its record.
type watchedStore interface {
	Changed(prefix string) <-chan struct{}
}

// watchLedger tells every session when any record may have changed.
func (all *Sessions) watchLedger(ctx context.Context, store watchedStore) {
	for {
		changed := store.Changed(ledgerPrefix)
		for _, s := range all.list() {
			s.notify(func(m *machine.Machine, _ time.Time) { m.Stale() })
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
