package archive

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const goldenFile = "testdata/version1.db"

var update = flag.Bool("update", false, "write the golden file")

func nodeWithFile(t *testing.T, content []byte) *node {
	n := newNode(t)
	check(t, os.MkdirAll(filepath.Dir(n.Path), 0o700))
	check(t, os.WriteFile(n.Path, content, 0o600))
	return n
}

func TestGoldenFile(t *testing.T) {
	fresh := newNode(t).start()
	fresh.enter(message("plant/temp", "21.5", "unit", "C", "tag", "a", "tag", "b"), message("plant/photo", "\xff\xd8"), message("gone", "x"), deletion("gone"))
	fresh.stop()
	if *update {
		check(t, os.Rename(fresh.Path, goldenFile))
		return
	}
	content, err := os.ReadFile(goldenFile)
	check(t, err)
	golden := nodeWithFile(t, content)
	for _, query := range []string{
		`PRAGMA user_version`, `PRAGMA auto_vacuum`, `SELECT name || coalesce(sql, '') FROM sqlite_schema ORDER BY name`,
		`SELECT substr(ulid, 1, 10) || topic || quote(payload) || retain || qos || quote(headers) FROM msg ORDER BY ulid`,
	} {
		if got, want := column(t, fresh.Path, query), column(t, golden.Path, query); !slices.Equal(got, want) {
			t.Errorf("the format changed; raise schemaVersion and add a golden file. %s:\n got %q\nwant %q", query, got, want)
		}
	}
	golden.start().publish("a", "new")
	golden.expectPayloads("21.5", "\xff\xd8", "new")
}

func TestWrongFileIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(path string){
		"upgrade Holdfast": func(path string) { execute(t, path, `CREATE TABLE future (x); PRAGMA user_version = 2`) },
		"lacks one of":     func(path string) { execute(t, path, `CREATE TABLE msg (ulid, body)`) },
		"drop that NOT NULL": func(path string) {
			execute(t, path, `CREATE TABLE msg (ulid, topic, payload, retain, qos, headers, site NOT NULL)`)
		},
		"move the file away": func(path string) { check(t, os.WriteFile(path, bytes.Repeat([]byte("text "), 500), 0o600)) },
	} {
		n := nodeWithFile(t, nil)
		spoil(n.Path)
		before, _ := os.ReadFile(n.Path)
		if err := n.open(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %v, want one with %q", err, want)
		}
		if after, _ := os.ReadFile(n.Path); !bytes.Equal(before, after) {
			t.Errorf("the file changed (%s)", want)
		}
	}
}

func TestDroppedTableIsMadeAgain(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	execute(t, n.Path, `DROP TABLE msg`)
	n.publish("a", "kept")
	n.expectPayloads("kept")
}

func TestUnversionedTableIsAdopted(t *testing.T) {
	t.Parallel()
	n := nodeWithFile(t, nil)
	const id = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
	execute(t, n.Path, `CREATE TABLE msg (ulid text primary key, topic text not null, payload text not null,
		retain integer not null default 0, qos integer not null default 0, headers text);
		INSERT INTO msg (ulid, topic, payload, headers) VALUES ('`+id+`', 'a', 'old', 'k=v')`)
	n.start().publish("a", "new")
	n.expectPayloads("old", "new")
	if row, err := n.Get(t.Context(), id); err != nil || string(row.Headers) != `{"":"k=v"}` {
		t.Errorf("row %+v, error %v", row, err)
	}
	n.config.RetentionDays = 1
	n.stop()
	n.start().publish("a", "newer")
	n.settle()
	n.stop()
	n.start().expectPayloads("new", "newer")
}
