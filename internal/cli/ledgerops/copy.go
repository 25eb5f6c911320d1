package ledgerops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"holdfast/internal/store"
	"holdfast/lease"
	"holdfast/ledger"
)

const leaseKeyPrefix = "lease/"

// Copied is the outcome of Copy.
type Copied struct {
	From    string `json:"from"`
	To      string `json:"to"`
	Records int    `json:"records"`
	// Written counts the records, leases and forwarding notes that the target lacked.
	Written int `json:"written"`
}

// Copy adds one store's records and leases to another. It replaces nothing and
// leaves the source as it is, so it can be interrupted and run again. It
// refuses while a lease in the source is being renewed, because the two stores
// would then each have an owner.
func Copy(ctx context.Context, from, to *store.Store, progress func(string)) (Copied, error) {
	result := Copied{From: from.String(), To: to.String()}
	if result.From == result.To {
		return result, fmt.Errorf("the source and the target are both %s", from)
	}
	if err := waitOutLeases(ctx, from, progress); err != nil {
		return result, err
	}
	values, err := from.Dump(ctx)
	if errors.Is(err, store.ErrNeverWritten) {
		return result, fmt.Errorf("there is no ledger store at %s", from)
	}
	if err != nil {
		return result, err
	}
	records, err := ledger.New(from).List(ctx) // also refuses what a newer Holdfast wrote
	if err != nil {
		return result, err
	}
	result.Records = len(records)
	missing, err := missingKeys(ctx, values, to)
	if err != nil {
		return result, err
	}
	for _, key := range missing {
		revision, err := to.Swap(ctx, map[string]int64{key: 0}, map[string][]byte{key: values[key]})
		if err != nil {
			return result, err
		}
		if revision == 0 {
			return result, fmt.Errorf("something else is writing to %s: stop it and copy again", to)
		}
		result.Written++
	}
	if after, err := from.Dump(ctx); err != nil || !maps.EqualFunc(values, after, bytes.Equal) {
		return result, errors.Join(err, fmt.Errorf("%s may have changed during the copy: stop every Holdfast that uses it, and copy again to an empty store", from))
	}
	return result, nil
}

// missingKeys lists leases before records, so that no record is ever there without its lease.
func missingKeys(ctx context.Context, values map[string][]byte, to *store.Store) ([]string, error) {
	held, err := to.Dump(ctx)
	if err != nil && !errors.Is(err, store.ErrNeverWritten) {
		return nil, err
	}
	var leases, records []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		isLease := strings.HasPrefix(key, leaseKeyPrefix)
		switch value, present := held[key]; {
		case !present && isLease:
			leases = append(leases, key)
		case !present:
			records = append(records, key)
		case !isLease && !bytes.Equal(value, values[key]):
			return nil, fmt.Errorf("%s already has a different record %s, so nothing was copied: copy to a new path or prefix", to, key)
		}
	}
	return append(leases, records...), nil
}

func waitOutLeases(ctx context.Context, source *store.Store, progress func(string)) error {
	keys, err := source.Keys(ctx, leaseKeyPrefix)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var watchers sync.WaitGroup
	for _, key := range keys {
		name := strings.TrimPrefix(key, leaseKeyPrefix)
		info, err := lease.Inspect(ctx, source, name)
		if err != nil {
			fail(err)
			break
		}
		if info.Released {
			continue
		}
		progress(fmt.Sprintf("Watching the unreleased lease of node %q for up to %s.", info.Owner, info.TTL))
		watchers.Go(func() {
			if err := lease.WaitOut(ctx, source, name); err != nil {
				fail(fmt.Errorf("%w: stop every Holdfast that uses %s, standbys first, and copy again", err, source))
			}
		})
	}
	watchers.Wait()
	return context.Cause(ctx)
}
