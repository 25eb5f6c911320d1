package admin

import (
	"context"
	"net/http"

	"holdfast/internal/api"
)

const ledgerEntriesPath, ledgerSwapPath = "/api/v1/ledger/entries", "/api/v1/ledger/swap"

// HandleLedger lets the ledger commands reach a store that they cannot open themselves.
func (routes *Routes) HandleLedger(store api.LedgerStore) {
	routes.Handle("POST "+ledgerEntriesPath, JSON(func(r *http.Request) (map[string]api.LedgerEntry, error) {
		query, err := Body[api.LedgerQuery](r)
		if err != nil {
			return nil, err
		}
		return store.Entries(r.Context(), query.Prefix)
	}))
	routes.Handle("POST "+ledgerSwapPath, JSON(func(r *http.Request) (int64, error) {
		swap, err := Body[api.LedgerSwap](r)
		if err != nil {
			return 0, err
		}
		return store.Swap(r.Context(), swap.Expect, swap.Write)
	}))
}

// Ledger returns the store that HandleLedger serves.
func (c *Client) Ledger() api.LedgerStore { return ledgerClient{c} }

type ledgerClient struct{ client *Client }

func (l ledgerClient) Entries(ctx context.Context, prefix string) (map[string]api.LedgerEntry, error) {
	return Post[map[string]api.LedgerEntry](ctx, l.client, ledgerEntriesPath, api.LedgerQuery{Prefix: prefix})
}

func (l ledgerClient) Swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (int64, error) {
	return Post[int64](ctx, l.client, ledgerSwapPath, api.LedgerSwap{Expect: expect, Write: write})
}
