package archive

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"
)

func TestQueryApartIsBounded(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	table, err := n.QueryApart(t.Context(), countForever+`SELECT i, 'a', x'ff', NULL, 1e999 FROM n`, 2)
	if rows, _ := json.Marshal(table.Rows); err != nil || len(table.Rows) != 2 || !table.Truncated || !strings.HasPrefix(string(rows), `[[1,"a",{"base64":"/w==","bytes":1},null,"+Inf"]`) {
		t.Errorf("%s, %v", rows, err)
	}
	table, err = n.QueryApart(t.Context(), countForever+`SELECT zeroblob(300000) FROM n`, MaxTableRows)
	if whole, _ := json.Marshal(table); err != nil || !table.Truncated || len(whole) > 2*maxTableBytes {
		t.Errorf("%d bytes, %v", len(whole), err)
	}
	for statement, want := range map[string]string{
		countForever + `SELECT zeroblob(1000000) || i FROM n ORDER BY i DESC`: "MiB of memory",
		`DELETE FROM msg`: "read-only",
	} {
		if _, err := n.QueryApart(t.Context(), statement, 10); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", statement, err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := n.QueryApart(ctx, countForever+`SELECT i FROM n WHERE i = 1`, 10); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}
