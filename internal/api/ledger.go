package api

import "context"

// LedgerEntry is one value of the ledger's store.
type LedgerEntry struct {
	Value    []byte `json:"value"`
	Revision int64  `json:"revision"`
}

// LedgerQuery selects the keys with a prefix.
type LedgerQuery struct {
	Prefix string `json:"prefix"`
}

// LedgerSwap makes every write if every key in Expect has that revision. A null value deletes.
type LedgerSwap struct {
	Expect map[string]int64  `json:"expect"`
	Write  map[string][]byte `json:"write"`
}

// LedgerStore is how commands reach a cluster's ledger, which only its leader has open.
type LedgerStore interface {
	Entries(ctx context.Context, prefix string) (map[string]LedgerEntry, error)
	// Swap returns the revision of the keys written, or 0 if the comparison failed.
	Swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (int64, error)
}
