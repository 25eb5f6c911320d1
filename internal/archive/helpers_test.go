package archive

import (
	"database/sql"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"holdfast/durability"
	"holdfast/internal/testenv"
	"holdfast/router"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// node is an archive on a real log, with a clock that the test sets.
type node struct {
	*Archive
	Reader
	t         testing.TB
	logDir    string
	inMemory  bool
	resending bool
	config    Settings
	clockMs   atomic.Int64
}

func newNode(t testing.TB) *node {
	dir := t.TempDir()
	n := &node{
		t: t, logDir: filepath.Join(dir, "log"), Reader: Reader{Path: filepath.Join(dir, "odd ?#%41 name", "archive.db")},
		config: Settings{BatchSize: 100, FlushInterval: time.Millisecond},
	}
	n.clockMs.Store(time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC).UnixMilli())
	t.Cleanup(n.stop)
	return n
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *node) clock() time.Time        { return time.UnixMilli(n.clockMs.Load()) }
func (n *node) advance(d time.Duration) { n.clockMs.Add(d.Milliseconds()) }

func (n *node) open() error {
	log, err := durability.Open(durability.Options{Dir: n.logDir, Disabled: n.inMemory})
	check(n.t, err)
	if n.Archive, err = Open(Options{Settings: n.config, Path: n.Path, Log: log, Now: n.clock}); err != nil {
		check(n.t, log.Close())
	}
	return err
}

func (n *node) start() *node {
	n.t.Helper()
	check(n.t, n.open())
	return n
}

func (n *node) stop() {
	if n.Archive != nil {
		n.Close()
		check(n.t, n.log.Close())
		n.Archive = nil
	}
}

func message(topic, payload string, users ...string) router.Message {
	m := router.Message{Topic: topic, Payload: []byte(payload), QoS: 1}
	for pair := range slices.Chunk(users, 2) {
		m.Properties = m.Properties.WithUser(pair[0], pair[1])
	}
	return m
}

func deletion(topic string, users ...string) router.Message {
	m := message(topic, "", users...)
	m.Retain = true
	return m
}

// enter does what the dispatcher does, and returns the last message as subscribers see it.
func (n *node) enter(messages ...router.Message) (m router.Message) {
	tx := n.log.Begin()
	defer tx.Commit()
	for _, m = range messages {
		m.ArrivedUnixMs = n.clockMs.Load()
		if target, ok := n.Stamp(tx, &m, n.resending); ok {
			check(n.t, tx.Append(&m, []durability.Target{target}, false))
		}
	}
	return m
}

// publish returns the message's ULID.
func (n *node) publish(topic, payload string, users ...string) string {
	m := n.enter(message(topic, payload, users...))
	return ulidOf(&m)
}

func (n *node) settle() {
	n.t.Helper()
	testenv.Eventually(n.t, "the feed to empty", func() bool { return n.feed.Len() == 0 })
}

// expect checks the first column of a query, once the archive has caught up.
func (n *node) expect(query string, want ...string) {
	n.t.Helper()
	n.settle()
	if got := column(n.t, n.Path, query); !slices.Equal(got, want) {
		n.t.Errorf("%s:\n got %q\nwant %q", query, got, want)
	}
}

func (n *node) expectPayloads(want ...string) {
	n.t.Helper()
	n.expect(`SELECT payload FROM msg ORDER BY ulid`, want...)
}

func openRaw(t testing.TB, path string) *sql.DB {
	db, err := openFile(path, "rwc", "busy_timeout(30000)")
	check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func execute(t testing.TB, path, script string) {
	t.Helper()
	db := openRaw(t, path)
	_, err := db.Exec(script)
	check(t, err)
	check(t, db.Close())
}

func column(t testing.TB, path, query string) (values []string) {
	t.Helper()
	db := openRaw(t, path)
	defer db.Close()
	rows, err := db.Query(query)
	check(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		check(t, rows.Scan(&value))
		values = append(values, value)
	}
	check(t, rows.Err())
	return values
}

// lock holds the database's write lock, as a forgotten sqlite3 shell would.
func (n *node) lock() (unlock func()) {
	db := openRaw(n.t, n.Path)
	_, err := db.Exec(`BEGIN IMMEDIATE`)
	check(n.t, err)
	return func() { check(n.t, db.Close()) }
}
