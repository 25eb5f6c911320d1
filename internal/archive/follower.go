package archive

import (
	"errors"
	"io/fs"
	"os"

	"holdfast/durability"
)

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
		if err := f.apply(f.entries); err != nil {
			return err
		}
		f.next = f.entries[len(f.entries)-1].Index + 1
		if _, err := f.expireRows(f.settings.Load().RetentionDays, len(f.entries)); err != nil {
			return err
		}
	}
	return nil
}

// Create makes the file if there is none, so that its absence later means a loss.
func (f *Follower) Create() {
	f.report(f.connect())
	f.Release()
}

// Release closes the database, for the leader's Archive or for a copy to take its place.
func (f *Follower) Release() {
	f.disconnect()
	f.next = 0
}

// Check gives an error for a file that is missing, or that SQLite finds damaged when it opens it.
func Check(path string) error {
	if info, err := os.Stat(path); err != nil {
		return err
	} else if info.Size() == 0 {
		return fs.ErrNotExist
	}
	db, err := openDatabase(path)
	if err == nil {
		db.close()
	} else if IsDamage(err) {
		return err
	}
	return nil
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
