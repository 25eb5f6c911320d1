package archive

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"holdfast/internal/testenv"
	"holdfast/router"
)

func TestBatchSizeAndFlushIntervalEachStartAFlush(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config = Settings{BatchSize: 3, FlushInterval: time.Hour}
	n.start()
	for _, payload := range []string{"1", "2", "3"} {
		n.publish("a", payload)
	}
	n.expectPayloads("1", "2", "3")
	if commits := n.counters.commits.Load(); commits != 1 {
		t.Errorf("%d commits for one batch", commits)
	}
	n.publish("a", "4")
	n.Reconfigure(Settings{BatchSize: 3, FlushInterval: 20 * time.Millisecond})
	n.expectPayloads("1", "2", "3", "4")
}

func TestCloseWritesWhatWaits(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config.FlushInterval, n.inMemory = time.Hour, true
	n.start().publish("a", "1")
	n.stop()
	n.start().expectPayloads("1")
}

// The log's release of an entry can be lost after the database has committed it.
func TestEntriesThatComeBackAreNotAppliedTwice(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	unlock := n.lock()
	n.enter(message("a", "1"), message("a", "2"), message("a", "3"), deletion("a"))
	n.stop()
	unlock()
	unreleased := filepath.Join(t.TempDir(), "log")
	check(t, os.CopyFS(unreleased, os.DirFS(n.logDir)))

	n.start().publish("a", "4")
	n.expectPayloads("1", "2", "4")
	n.stop()

	n.logDir = unreleased
	if n.start().publish("a", "5"); n.feed.NextIndex() != 6 {
		t.Fatal("the copy of the log did not hold the four entries")
	}
	n.expectPayloads("1", "2", "4", "5")
}

func TestLockedDatabaseOnlyLags(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	unlock := n.lock()
	n.publish("a", "1")
	n.advance(time.Minute)
	testenv.Eventually(t, "the lock to be reported", func() bool { return strings.Contains(n.Status().LastError, "locked") })
	if status := n.Status(); status.LagMessages != 1 || status.Lag != time.Minute {
		t.Errorf("status is %+v", status)
	}
	unlock()
	n.expectPayloads("1")
	testenv.Eventually(t, "the status to clear", func() bool { return n.Status() == Status{} })
}

func TestStartsWhileEvenReadingIsLockedOut(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.stop()
	holder := openRaw(t, n.Path)
	_, err := holder.Exec(`PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE`)
	check(t, err)
	n.start().publish("a", "1")
	check(t, holder.Close())
	n.expectPayloads("1")
}

func TestBacklogInMemoryIsBounded(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.inMemory, n.config.FlushInterval = true, time.Hour
	n.start().maxMemoryBytes = 1
	n.publish("a", "1")
	if id := n.publish("a", "2"); id == "" || n.counters.dropped.Load() != 1 || n.feed.Len() != 1 {
		t.Errorf("ULID %q, %d dropped, %d waiting", id, n.counters.dropped.Load(), n.feed.Len())
	}
}

func TestMovedFileKeepsItsRowsAndANewOneStarts(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.publish("a", "old")
	n.settle()
	check(t, os.Rename(n.Path, n.Path+".old"))
	n.publish("a", "new")
	n.expectPayloads("new")
	if moved := column(t, n.Path+".old", `SELECT payload FROM msg`); !slices.Equal(moved, []string{"old"}) {
		t.Errorf("the moved file holds %q", moved)
	}
}

func TestRetentionDeletesOldRowsAndShrinksTheFile(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	const old = 2*retentionStepRows + 1
	n.enter(slices.Repeat([]router.Message{message("a", strings.Repeat("x", 500))}, old)...)
	n.advance(24 * time.Hour)
	n.publish("a", "young")
	n.stop()
	before := fileBytes(n.Path)

	n.advance(47 * time.Hour)
	n.config.RetentionDays = 2
	n.start()
	testenv.Eventually(t, "the old rows to be counted", func() bool { return n.counters.expired.Load() == old })
	testenv.Eventually(t, "the files to shrink", func() bool { return fileBytes(n.Path) < before/10 })
	n.expectPayloads("young")
}

func TestSnapshotWhileWriting(t *testing.T) {
	t.Parallel()
	n, restored := newNode(t), newNode(t)
	restored.Path = filepath.Join(t.TempDir(), "copy.db")
	if err := Snapshot(t.Context(), n.Path, restored.Path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a snapshot of nothing: %v", err)
	}
	n.start().publish("a", "1")
	n.settle()
	defer n.lock()()
	check(t, Snapshot(t.Context(), n.Path, restored.Path))
	if err := Snapshot(t.Context(), n.Path, restored.Path); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a snapshot over a file: %v", err)
	}
	restored.start().publish("a", "2")
	restored.expectPayloads("1", "2")
	restored.expect(`SELECT journal_mode || auto_vacuum FROM pragma_journal_mode, pragma_auto_vacuum`, "wal2")
}

func TestMetricsPassLintOnAndOff(t *testing.T) {
	t.Parallel()
	for _, a := range []*Archive{nil, newNode(t).start().Archive} {
		problems, err := testutil.CollectAndLint(NewCollector(a))
		if count := testutil.CollectAndCount(NewCollector(a)); err != nil || len(problems) > 0 || count != len(metrics) {
			t.Errorf("%d series, problems %v, error %v", count, problems, err)
		}
	}
}
