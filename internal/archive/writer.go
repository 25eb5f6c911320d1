package archive

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/oklog/ulid/v2"

	"holdfast/durability"
)

const (
	// A flush takes all that waits, up to these bounds: one fsync and one write
	// of each index page then serve many rows when the archive is behind.
	maxFlushRows  = 16384
	maxFlushBytes = 8 << 20

	retryPause     = 250 * time.Millisecond
	closingTimeout = 5 * time.Second
)

// writer is the goroutine that owns the database.
type writer struct {
	*Archive
	db *database // nil while it cannot be opened
	// Only entries below firstNewIndex can have been applied before a crash.
	firstNewIndex uint64
	// flushAt is when the oldest waiting message has waited long enough, or zero.
	flushAt   time.Time
	retention retention
	entries   []durability.Entry
}

func (w *writer) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		pause, err := w.step()
		w.report(err)
		wake := w.wake
		if err != nil {
			pause, wake = retryPause, nil
		}
		timer.Reset(pause)
		select {
		case <-wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	w.finish()
}

// step does the work that is due, and returns the time until more is.
func (w *writer) step() (pause time.Duration, err error) {
	settings, written := w.settings.Load(), 0
	if w.flushDue(settings) {
		written, err = w.flush()
	}
	// Also after a failed flush: on a full disk, this is what makes room.
	pause, expiryErr := w.expireRows(settings.RetentionDays, written)
	err = cmp.Or(err, expiryErr)
	if w.flushDue(settings) {
		return 0, err
	}
	if !w.flushAt.IsZero() {
		pause = min(pause, time.Until(w.flushAt))
	}
	return pause, err
}

func (w *writer) flushDue(settings *Settings) bool {
	waiting := w.feed.Len()
	if waiting == 0 {
		w.flushAt = time.Time{}
		return false
	}
	if latest := time.Now().Add(settings.FlushInterval); w.flushAt.IsZero() || w.flushAt.After(latest) {
		w.flushAt = latest
	}
	return waiting >= settings.BatchSize || !time.Now().Before(w.flushAt)
}

// flush moves the oldest entries of the feed into the database.
func (w *writer) flush() (count int, err error) {
	if err := w.connect(); err != nil {
		return 0, err
	}
	started, end := time.Now(), w.feed.NextIndex()
	if err := w.syncFeed(); err != nil {
		return 0, err
	}
	options := durability.ReadOptions{MaxCount: maxFlushRows, MaxBytes: maxFlushBytes, SyncedOnly: true}
	if w.entries, err = w.feed.Peek(options, w.entries[:0]); err != nil {
		return 0, err
	}
	defer clear(w.entries) // lets go of the payloads
	if len(w.entries) == 0 {
		return 0, errors.New("the log returned none of the messages that wait in it")
	}
	if err := w.apply(w.entries); err != nil {
		return 0, err
	}
	w.release(w.entries)
	if w.entries[len(w.entries)-1].Index+1 >= end { // what is left came after started
		w.flushAt = started.Add(w.settings.Load().FlushInterval)
	}
	return len(w.entries), nil
}

// syncFeed asks for an fsync, so that flush_interval holds however long the
// log's own interval is.
func (w *writer) syncFeed() error {
	w.log.Begin().Commit() // a Tx that is half done counts in Len, but not yet in End
	return w.log.Wait(w.log.End(), durability.Synced)
}

func (w *writer) apply(entries []durability.Entry) error {
	for len(entries) > 0 && entries[0].Index < w.firstNewIndex && ulidOf(&entries[0].Message) <= w.db.appliedThrough {
		entries = entries[1:]
	}
	if len(entries) == 0 {
		return nil
	}
	done, err := w.db.apply(entries, w.settings.Load().ExcludeHeaders)
	if err != nil {
		return err
	}
	w.counters.commits.Add(1)
	w.counters.inserted.Add(uint64(done.inserted))
	w.counters.deleted.Add(uint64(done.deleted))
	return nil
}

func (w *writer) release(entries []durability.Entry) {
	const perTx = 1024 // publishers need the same lock
	for start := 0; start < len(entries); start += perTx {
		tx := w.log.Begin()
		for i := start; i < min(start+perTx, len(entries)); i++ {
			tx.Remove(w.feed, entries[i].Index)
		}
		if w.log.Replicated() {
			tx.Put(w.feed, releasedAttribute, []byte(ulidOf(&entries[min(start+perTx, len(entries))-1].Message)))
		}
		tx.Commit()
	}
}

// connect opens the database unless it is open. It starts a new file if ours
// was moved away, because rows written to a deleted file would be lost.
func (w *writer) connect() error {
	if w.db != nil && !w.db.isAt(w.path) {
		w.logger.Warn("the archive file was moved or deleted; opening its path again", "path", w.path)
		if err := w.db.checkpoint(); err != nil { // closing skips this for a moved file
			w.logger.Warn("the moved archive file lacks its newest rows", "error", err)
		}
		w.disconnect()
	}
	if w.db != nil {
		return nil
	}
	db, err := openDatabase(w.path)
	if err != nil {
		return err
	}
	w.db = db
	if w.ids != nil {
		w.passBeyond(db.newest)
	}
	return nil
}

// passBeyond keeps ULIDs in order when the log is younger than the database.
func (w *writer) passBeyond(newest ulid.ULID) {
	tx := w.log.Begin()
	w.ids.passBeyond(newest)
	ahead := ulid.Time(w.ids.floorMs).Sub(w.now())
	tx.Commit()
	if ahead > time.Minute {
		w.logger.Warn("the clock is behind the newest ULID; new ULIDs keep that ULID's time until the clock catches up", "behind", ahead.Round(time.Second))
	}
}

func (w *writer) disconnect() {
	if w.db != nil {
		w.db.close()
		w.db = nil
	}
}

// report logs each change between working and failing once.
func (w *writer) report(err error) {
	if err == nil {
		if w.problem.Swap(nil) != nil {
			w.logger.Info("the archive is being written again", "waiting", w.feed.Len())
		}
		return
	}
	w.counters.failures.Add(1)
	problem := err.Error()
	if before := w.problem.Swap(&problem); before == nil || *before != problem {
		w.logger.Warn("cannot write the archive; messages wait in the log", "path", w.path, "error", err)
	}
	if !isLocked(err) {
		w.disconnect()
	}
}

func (w *writer) finish() {
	defer w.disconnect()
	for deadline := time.Now().Add(closingTimeout); w.feed.Len() > 0 && time.Now().Before(deadline); {
		if _, err := w.flush(); err != nil {
			w.report(err)
			break
		}
	}
	if left := w.feed.Len(); left > 0 && w.feed.InMemory() {
		w.logger.Error("stopping with messages not archived; durability is off, so they get no row", "messages", left)
	} else if left > 0 {
		w.logger.Info("stopping with messages not archived; they stay in the log for the next start", "messages", left)
	}
}
