package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"
)

const (
	formatVersion = 1
	keyPrefix     = "lease/"
)

// record is a lease as JSON in the store. The zero record was never taken.
type record struct {
	Version int    `json:"version"`
	Token   uint64 `json:"token"`
	Owner   string `json:"owner"`
	// Instance tells keepers apart, since a cloned or restarted host has the
	// same Owner. It is empty after a transfer: nobody can renew that lease.
	Instance string `json:"instance"`
	TTLMs    int64  `json:"ttl_ms"`
	// Renewals makes every write differ from the one before.
	Renewals uint64 `json:"renewals"`
	Released bool   `json:"released,omitempty"`
	// WrittenUnixMs is the writer's wall clock. It is only ever shown.
	WrittenUnixMs int64 `json:"written_unix_ms"`
}

func (r record) ttl() time.Duration { return time.Duration(r.TTLMs) * time.Millisecond }

func (r record) free() bool { return r.Token == 0 || r.Released }

// stamped is r as it is stored.
func (r record) stamped(wall time.Time) record {
	r.Version, r.WrittenUnixMs = formatVersion, wall.UnixMilli()
	return r
}

func decode(data []byte) (record, error) {
	var r record
	err := json.Unmarshal(data, &r)
	switch {
	case r.Version > formatVersion: // before err: a newer format may have other types
		return record{}, fmt.Errorf("it has format %d and this Holdfast reads only %d: run the newer Holdfast that wrote it", r.Version, formatVersion)
	case err != nil:
		return record{}, fmt.Errorf("it is damaged: %w", err)
	case r.Version != formatVersion, r.Token == 0, r.Token == math.MaxUint64, r.TTLMs <= 0, r.TTLMs > maxTTL.Milliseconds():
		return record{}, errors.New("it is damaged: its version, token or TTL is out of range")
	}
	return r, nil
}

func read(ctx context.Context, store Store, name string) (record, int64, error) {
	data, revision, err := store.Get(ctx, keyPrefix+name)
	if err != nil || revision == 0 {
		return record{}, 0, err
	}
	r, err := decode(data)
	if err != nil {
		return record{}, 0, fmt.Errorf("cannot read the lease %s: %w", name, err)
	}
	return r, revision, nil
}
