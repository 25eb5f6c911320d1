package archive

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

const countForever = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) `

func TestQuery(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.enter(message("b", "1"), message("a/x", `{"c":2.5}`), message("c", "\xff"))
	n.settle()
	for statement, want := range map[string]string{
		`select topic, topic from msg order by topic desc limit 2; -- done`:  `{[topic topic] [[c c] [b b]] false}`,
		`/* ; */ SELECT ';', NULL AS "a;b" -- no line end`:                   `{[';' a;b] [[; <nil>]] false}`,
		`SELECT payload ->> 'c' AS c FROM msg WHERE mqtt_match('a/+',topic)`: `{[c] [[2.5]] false}`,
		`SELECT payload FROM msg WHERE topic = 'c'`:                          `{[payload] [[[255]]] false}`,
		`SELECT value FROM json_each('[7]')`:                                 `{[value] [[7]] false}`,
		`SELECT name FROM pragma_table_info('msg') WHERE pk`:                 `{[name] [[ulid]] false}`,
		`PRAGMA user_version`:                                                `{[user_version] [[1]] false}`,
		countForever + `SELECT i FROM n`:                                     `{[i] [[1] [2]] true}`,
	} {
		if result, err := n.Query(t.Context(), statement, 2); err != nil || fmt.Sprint(result) != want {
			t.Errorf("%s:\n got %v, %v\nwant %s", statement, result, err, want)
		}
	}
}

func TestQueryCannotWrite(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.publish("a", "1")
	n.settle()
	other := filepath.Join(t.TempDir(), "other.db")
	for _, statement := range []string{
		`DELETE FROM msg`, `WITH x AS (SELECT 1) DELETE FROM msg RETURNING *`, `SELECT 1; DROP TABLE msg`, `CREATE TEMP TABLE t (x)`,
		`ATTACH '` + other + `' AS other`, `VACUUM INTO '` + other + `'`, `VACUUM`, `BEGIN IMMEDIATE`, `REINDEX`,
		`PRAGMA user_version = 9`, `PRAGMA journal_mode = DELETE`, `PRAGMA query_only = 0`, `PRAGMA wal_checkpoint`, " ; ",
	} {
		if _, err := n.Query(t.Context(), statement, 10); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: %v", statement, err)
		}
	}
	if _, err := os.Stat(other); err == nil {
		t.Error("a statement created a file")
	}
	n.expectPayloads("1")
}

func TestQueryEndsWithItsContext(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	for _, statement := range []string{countForever + `SELECT count(*) FROM n`, countForever + `SELECT i FROM n WHERE i = 1`} {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		if err := n.query(ctx, statement, 10, new([]string), func(rows *sql.Rows) error {
			for rows.Next() {
			}
			return rows.Err()
		}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: %v", statement, err)
		}
		cancel()
	}
}

func FuzzOneStatement(f *testing.F) {
	f.Add("SELECT ';' /* x */ ; -- y")
	f.Fuzz(func(t *testing.T, text string) {
		if statement, err := oneStatement(text); err == nil {
			if again, err := oneStatement(statement); err != nil || again != statement {
				t.Errorf("%q became %q, then %q (%v)", text, statement, again, err)
			}
		}
	})
}
