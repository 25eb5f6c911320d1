package archive

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"

	"holdfast/router"
)

const (
	// MaxPageRows is the largest Selection.Limit.
	MaxPageRows  = 10_000
	maxPageBytes = 32 << 20
	// recentRows is how many of the newest rows a wildcard search tries before it turns to the topic index.
	recentRows = 20_000
	// afterEverything sorts behind any UTF-8 text.
	afterEverything = "\xff"
)

// Selection says which rows List returns. A row must meet every field that is set.
type Selection struct {
	// Filter is an MQTT topic filter.
	Filter string
	// Since is the first moment wanted, and Until the first that is not.
	Since, Until time.Time
	// Prefix is the start of a ULID.
	Prefix string
	// Before is the Next of the previous page.
	Before string
	Limit  int
}

// Page is a part of a listing, newest first.
type Page struct {
	Rows []Row `json:"messages"`
	// Next is the Before of the next page, or "" on the last.
	Next string `json:"next"`
}

// span is the ULIDs from low up to, but not including, high.
type span struct{ low, high string }

func (s Selection) span() (span, error) {
	prefix := strings.ToUpper(strings.TrimSpace(s.Prefix))
	if len(prefix) > ulid.EncodedSize || strings.Trim(prefix, ulid.Encoding) != "" {
		return span{}, fmt.Errorf("%w ULID prefix %q: use up to 26 digits and letters other than I, L, O and U", ErrInvalid, s.Prefix)
	}
	if !s.Since.IsZero() && !s.Until.IsZero() && s.Until.Before(s.Since) {
		return span{}, fmt.Errorf("%w time range: since is later than until; swap them", ErrInvalid)
	}
	within := span{prefix, prefix + afterEverything}
	if !s.Since.IsZero() {
		within.low = max(within.low, firstULIDAt(s.Since))
	}
	if !s.Until.IsZero() {
		within.high = min(within.high, firstULIDAt(s.Until))
	}
	if s.Before != "" {
		before, err := parseULID(s.Before)
		if err != nil {
			return span{}, err
		}
		within.high = min(within.high, before)
	}
	return within, nil
}

func (s Selection) validate() (span, error) {
	if s.Limit < 1 || s.Limit > MaxPageRows {
		return span{}, fmt.Errorf("%w limit %d: use 1 to %d", ErrInvalid, s.Limit, MaxPageRows)
	}
	if err := router.ValidateFilter(s.Filter); s.Filter != "" && err != nil {
		return span{}, fmt.Errorf("%w filter %q: %w", ErrInvalid, s.Filter, err)
	}
	return s.span()
}

// List returns the newest rows of a selection. A page of large payloads can be
// shorter than the limit and still have a Next.
func (r Reader) List(ctx context.Context, selection Selection) (Page, error) {
	within, err := selection.validate()
	if err != nil {
		return Page{}, err
	}
	db, err := r.open(ctx)
	if err != nil {
		return Page{}, err
	}
	defer func() { _ = db.Close() }()
	_, filter := router.SplitShare(selection.Filter)
	ids, err := findIDs(ctx, db, filter, within, selection.Limit+1)
	if err != nil {
		return Page{}, explain(err)
	}
	return readPage(ctx, db, ids, selection.Limit)
}

func readPage(ctx context.Context, db *sql.DB, ids []string, limit int) (Page, error) {
	page, size := Page{Rows: []Row{}}, 0
	for i, id := range ids {
		if i == limit || size >= maxPageBytes {
			page.Next = ids[i-1]
			break
		}
		row, err := readRow(ctx, db, id)
		if errors.Is(err, sql.ErrNoRows) { // deleted meanwhile
			continue
		} else if err != nil {
			return Page{}, explain(err)
		}
		page.Rows, size = append(page.Rows, row), size+len(row.Topic)+len(row.Payload)+len(row.Headers)
	}
	return page, nil
}

// In each of these, ?1 and ?2 are the span, ?3 the limit and ?4 the filter.
const (
	inSpan      = ` ulid >= ?1 AND ulid < ?2 `
	newestFirst = ` ORDER BY ulid DESC LIMIT ?3`

	anyTopic = `SELECT ulid FROM msg WHERE` + inSpan + newestFirst
	oneTopic = `SELECT ulid FROM msg WHERE topic = ?4 AND` + inSpan + newestFirst
	// recentMatches is quick when the filter matches much of the traffic.
	recentMatches = `SELECT ulid FROM (SELECT ulid, topic FROM msg WHERE` + inSpan + `ORDER BY ulid DESC LIMIT ?5)
		WHERE mqtt_match(?4, topic)` + newestFirst
	// matchesByTopic hops through the distinct topics from ?5 to ?6, and is quick when it matches little.
	matchesByTopic = `WITH RECURSIVE topics(name) AS (
			SELECT min(topic) FROM msg WHERE topic >= ?5
			UNION ALL SELECT (SELECT min(topic) FROM msg WHERE topic > name) FROM topics WHERE name < ?6)
		SELECT ulid FROM topics CROSS JOIN msg
		WHERE mqtt_match(?4, name) AND msg.rowid IN (SELECT rowid FROM msg WHERE topic = name AND` + inSpan + newestFirst + `)` + newestFirst
)

func findIDs(ctx context.Context, db *sql.DB, filter string, within span, limit int) ([]string, error) {
	wildcard := strings.IndexAny(filter, "+#")
	switch {
	case filter == "":
		return queryIDs(ctx, db, anyTopic, within.low, within.high, limit)
	case wildcard < 0:
		return queryIDs(ctx, db, oneTopic, within.low, within.high, limit, filter)
	}
	ids, err := queryIDs(ctx, db, recentMatches, within.low, within.high, limit, filter, recentRows)
	if err != nil || len(ids) == limit {
		return ids, err
	}
	start := strings.TrimSuffix(filter[:wildcard], "/") // a/# also matches a
	return queryIDs(ctx, db, matchesByTopic, within.low, within.high, limit, filter, start, start+afterEverything)
}

// queryIDs has the whole search done before the first row, because the driver
// lets a context cancel a query only until then.
func queryIDs(ctx context.Context, db *sql.DB, query string, args ...any) (ids []string, err error) {
	rows, err := db.QueryContext(ctx, `WITH found AS MATERIALIZED (`+query+`) SELECT ulid FROM found ORDER BY ulid DESC`, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}
