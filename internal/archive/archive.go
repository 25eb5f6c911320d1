// Package archive gives every message a ULID and keeps a row for it in SQLite.
//
// Publishers never touch the database. Stamp puts a message in a queue of the
// log, the feed, in the same commit as its deliveries. One goroutine copies
// synced entries from the feed into SQLite, and releases them after its own
// durable commit. That commit also records the last ULID applied, so entries
// that a crash brings back are skipped.
package archive

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/config"
)

// FeedName is the log's queue of messages that the database does not hold yet.
const FeedName = "archive"

// Settings are what can change while the archive runs.
type Settings struct {
	// BatchSize is the number of waiting messages that starts a flush.
	BatchSize int
	// FlushInterval is the longest that a message waits for a flush.
	FlushInterval time.Duration
	// RetentionDays is how long rows are kept. 0 keeps all.
	RetentionDays int
	// ExcludeTopics are MQTT filters whose messages get a ULID but no row.
	ExcludeTopics []string
	// ExcludeHeaders are user properties left out of rows. "#" means all.
	ExcludeHeaders []string
}

// SettingsFrom reads a config's section.
func SettingsFrom(section config.Archive) Settings {
	return Settings{
		BatchSize:      section.BatchSize,
		FlushInterval:  section.FlushInterval,
		RetentionDays:  section.RetentionDays,
		ExcludeTopics:  section.ExcludeTopics,
		ExcludeHeaders: section.ExcludeHeaders,
	}
}

// Options configure Open.
type Options struct {
	Settings
	Path   string
	Log    *durability.Log
	Logger hclog.Logger
	// Now is time.Now if nil.
	Now func() time.Time
}

// Archive stamps messages and writes them to the database.
type Archive struct {
	path     string
	log      *durability.Log
	feed     *durability.Queue
	logger   hclog.Logger
	now      func() time.Time
	settings atomic.Pointer[Settings]
	ids      *generator // guarded by the log's Tx; nil in a Follower, which must not change the log
	counters counters
	problem  atomic.Pointer[string]

	maxMemoryBytes int64

	wake    chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

// Open starts the archive. It refuses a file that is not an archive or that a
// newer version wrote. A file that is only locked makes the archive lag.
func Open(options Options) (*Archive, error) {
	a := newArchive(options)
	w := &writer{Archive: a, firstNewIndex: a.feed.NextIndex()}
	if err := w.connect(); err != nil && !isLocked(err) {
		return nil, fmt.Errorf("archive %s: %w", a.path, err)
	}
	var ctx context.Context
	ctx, a.stop = context.WithCancel(context.Background())
	a.feed.OnAppend(a.nudge)
	go func() {
		defer close(a.stopped)
		w.run(ctx)
	}()
	return a, nil
}

func newArchive(options Options) *Archive {
	a := newUnattached(options)
	tx := a.log.Begin()
	a.feed = tx.CreateQueue(FeedName, durability.KeepAll)
	a.ids = newGenerator(tx, a.feed)
	tx.Commit()
	return a
}

func newUnattached(options Options) *Archive {
	a := &Archive{
		path: options.Path, log: options.Log, logger: options.Logger, now: options.Now,
		maxMemoryBytes: maxMemoryFeedBytes,
		wake:           make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	if a.logger == nil {
		a.logger = hclog.NewNullLogger()
	}
	if a.now == nil {
		a.now = time.Now
	}
	a.Reconfigure(options.Settings)
	return a
}

// Reconfigure applies new settings from the next message on.
func (a *Archive) Reconfigure(settings Settings) {
	a.settings.Store(&settings)
	a.nudge()
}

func (a *Archive) nudge() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// Close writes what waits, for a few seconds at most; the rest stays in the
// log for the next start. Call it before closing the log.
func (a *Archive) Close() {
	a.feed.OnAppend(nil)
	a.stop()
	<-a.stopped
}

// Status says how far the database is behind.
type Status struct {
	LagMessages int
	LagBytes    int64
	// Lag is the age of the oldest message that has no row yet.
	Lag time.Duration
	// LastError is why the database cannot be written now, or "".
	LastError string
}

// Status never waits for the database.
func (a *Archive) Status() Status {
	status := Status{LagMessages: a.feed.Len(), LagBytes: a.feed.Bytes()}
	if problem := a.problem.Load(); problem != nil {
		status.LastError = *problem
	}
	oldest, err := a.feed.Peek(durability.ReadOptions{MaxCount: 1}, nil)
	if err == nil && len(oldest) > 0 {
		status.Lag = max(0, a.now().Sub(clock.Wall(oldest[0].Message.ArrivedUnixMs)))
	}
	return status
}
