package archive

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"holdfast/durability"
)

const (
	// releasedAttribute of a cluster's feed is the ULID of the last entry that it has released.
	releasedAttribute = "released"
	// maxCheckedBytes bounds the time of Check. Damage in a larger file shows when it is met.
	maxCheckedBytes = 256 << 20
)

var errCorrupt = errors.New("the database is damaged")

// Follower writes the archive of a cluster's member that does not lead. The leader
// releases the feed's entries once it has their rows. CatchUp comes before each such
// release reaches this member's log, so its rows are as safe here as on a single node.
//
// It is for one goroutine at a time. Rows expire here only while others arrive.
type Follower struct {
	writer
	// next is the lowest index that may have no row yet.
	next uint64
}

// NewFollower opens the database when it is first needed. Options.Log is not used.
func NewFollower(options Options) *Follower {
	return &Follower{writer: writer{Archive: newUnattached(options)}}
}

// CatchUp gives a row to each of the feed's entries below an index, and to as many more as fit the same commit.
func (f *Follower) CatchUp(log *durability.Log, feed *durability.Queue, before uint64) (err error) {
	f.log, f.feed = log, feed
	defer func() {
		f.report(err)
		clear(f.entries)
	}()
	for f.next < before {
		if err := f.connect(); err != nil {
			return err
		}
		options := durability.ReadOptions{From: f.next, MaxCount: maxFlushRows, MaxBytes: maxFlushBytes}
		if f.entries, err = feed.Peek(options, f.entries[:0]); err != nil || len(f.entries) == 0 {
			return err
		}
		f.firstNewIndex = feed.NextIndex() // the database may have come from a member that was further
		if err = f.apply(f.entries); err == nil {
			f.next = f.entries[len(f.entries)-1].Index + 1
		}
		// Also after a failure: on a full disk, this is what makes room.
		if _, expiryErr := f.expireRows(f.settings.Load().RetentionDays, len(f.entries)); err != nil || expiryErr != nil {
			return cmp.Or(err, expiryErr)
		}
	}
	return nil
}

// Release closes the database, for the leader's Archive or for a copy to take its place.
func (f *Follower) Release() {
	f.disconnect()
	f.next = 0
}

// ErrLacksRows means that a database is older than its log, or is missing.
var ErrLacksRows = errors.New("it lacks rows that it once had")

// Check gives ErrLacksRows, an error for IsDamage, or nil. Other faults show when rows are written.
func Check(path string, log *durability.Log) error {
	var released string
	for _, feed := range log.Queues(FeedName) {
		tx := log.Begin()
		for key, value := range tx.Attributes(feed) {
			if key == releasedAttribute {
				released = string(value)
			}
		}
		tx.Commit()
	}
	db, err := openDatabase(path)
	if err == nil {
		defer db.close()
		err = db.check(released)
	}
	if IsDamage(err) || errors.Is(err, ErrLacksRows) {
		return err
	}
	return nil
}

func (d *database) check(released string) error {
	if d.appliedThrough < released {
		return ErrLacksRows
	}
	if d.file.Size() > maxCheckedBytes {
		return nil
	}
	return quickCheck(context.Background(), d.db)
}

func quickCheck(ctx context.Context, db *sql.DB) error {
	var verdict string
	if err := db.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&verdict); err != nil || verdict == "ok" {
		return err
	}
	return fmt.Errorf("%w: %s", errCorrupt, verdict)
}

// Replace puts a snapshot in the place of an archive that is not being written.
func Replace(path, snapshot string) error {
	for _, suffix := range []string{"-wal", "-shm"} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Rename(snapshot, path)
}
