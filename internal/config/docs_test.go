package config

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/testenv"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

var quoted = regexp.MustCompile("`([^`]+)`")

type row struct{ initial, meaning string }

// manualRows reads the tables under "Keys". A heading in backquotes is the start of its table's keys.
func manualRows(manual string) map[string]row {
	_, tables, _ := strings.Cut(manual, "\n## Keys\n")
	tables, _, _ = strings.Cut(tables, "\n## ")
	rows, parent := map[string]row{}, ""
	for line := range strings.Lines(tables) {
		if strings.HasPrefix(line, "### `") {
			parent = quoted.FindStringSubmatch(line)[1]
		} else if strings.HasPrefix(line, "| `") {
			cells := strings.Split(line, " | ")
			rows[joinKey(parent, strings.Trim(cells[0], "|` "))] = row{cells[1], cells[2]}
		}
	}
	return rows
}

func TestManualHasEveryKeyWithItsDefaultAndChoices(t *testing.T) {
	rows := manualRows(readText(t, "../../docs/configuration.md"))
	c := DefaultIn("/site/data")
	c.Sessions, c.Routes = []Session{DefaultSession()}, []Route{DefaultRoute()}
	c.Sessions[0].TLS, c.Cluster = &TLS{}, new(defaultCluster)
	c.Cluster.Members = []Member{{}}
	undescribed := maps.Clone(rows)
	visitScalars("", schema, reflect.ValueOf(c).Elem(), func(key string, f *field, value reflect.Value) {
		key = strings.Replace(strings.Replace(key, ".0.", ".", 1), "sessions.tls.", "tls.", 1)
		row, listed := rows[key]
		delete(undescribed, key)
		stated := reflect.New(value.Type()).Elem()
		if match := quoted.FindStringSubmatch(row.initial); match != nil {
			expect(t, key, newLoader("/site/h.yaml", nil).decodeScalar(f, strings.Trim(match[1], `"`), stated), nil)
		}
		if !listed || !reflect.DeepEqual(stated.Interface(), value.Interface()) && row.initial != value.String() {
			t.Errorf("%s has the default %v, but the manual says %q", key, value, row.initial)
		}
		for _, choice := range f.oneOf {
			expect(t, key+" explains "+choice, strings.Contains(row.meaning, choice), true)
		}
	})
	expect(t, "rows that are no plain key", slices.Sorted(maps.Keys(undescribed)), []string{"broker.listeners.tls", "sessions.tls", storeKey + ".tls"})
}

func TestManualNamesTheKeysThatNeedARestart(t *testing.T) {
	paragraph := regexp.MustCompile(`(?s)These need a restart.*?\n\n`).FindString(readText(t, "../../docs/configuration.md"))
	var got, want []string
	for _, match := range quoted.FindAllStringSubmatch(paragraph, -1) {
		got = append(got, match[1])
	}
	schema.walk("", func(key string, f *field) {
		if f.restart {
			want = append(want, key)
		}
	})
	expect(t, "keys", got, want)
}

func TestEveryExampleLoads(t *testing.T) {
	dir, authority := t.TempDir(), testenv.NewAuthority(t)
	expect(t, "copy", os.CopyFS(dir, os.DirFS("../../docs/examples")), nil)
	server := authority.Issue("server")
	for name, content := range map[string]string{
		"ca.crt": readText(t, authority.File), "server.crt": readText(t, server.CertFile), "server.key": readText(t, server.KeyFile),
		"passwords": "", "rabbit.secret": "secret",
	} {
		testenv.WriteFile(t, filepath.Join(dir, name), content)
	}
	examples, _ := filepath.Glob(filepath.Join(dir, "*.[yj][as][mo][ln]"))
	expect(t, "there are examples", len(examples) > 0, true)
	manual := readText(t, "../../docs/configuration.md")
	for _, path := range examples {
		c, err := newLoader(path, []string{"CLOUD_PASSWORD=secret"}).load([]byte(readText(t, path)))
		if err != nil || len(c.Warnings) > 0 {
			t.Errorf("%s: %v, %+v", path, err, c)
		}
		expect(t, "the manual links "+path, strings.Contains(manual, "(examples/"+filepath.Base(path)+")"), true)
	}
}
