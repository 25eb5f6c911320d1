package archive

import (
	"fmt"
	"time"

	"github.com/oklog/ulid/v2"
)

const (
	retentionInterval = time.Minute
	retentionStepRows = 1000
	vacuumStepPages   = 1024
	maxRetentionDays  = 100_000 // more would overflow a Duration, and reach before 1970 anyway
)

// retention is the schedule of the sweep that retention_days asks for.
type retention struct {
	days int
	next time.Time
}

// expireRows takes one small step of the sweep if it is due, and returns the
// time until the next. A step deletes more rows than the flush before it wrote,
// so the sweep ends under any load.
func (w *writer) expireRows(days, justWritten int) (pause time.Duration, err error) {
	if days != w.retention.days {
		w.retention = retention{days: days}
	}
	if days <= 0 {
		return retentionInterval, nil
	}
	if pause = time.Until(w.retention.next); pause > 0 {
		return pause, nil
	}
	if err := w.connect(); err != nil {
		return 0, err
	}
	limit := retentionStepRows + justWritten
	cutoff := w.now().Add(-time.Duration(min(days, maxRetentionDays)) * 24 * time.Hour)
	w.FollowClock() // the cutoff may be the first reading of a corrected clock
	tx := w.log.Begin()
	spared := w.spared(tx, cutoff)
	tx.Commit()
	deleted, err := w.db.deleteBefore(firstULIDAt(cutoff), spared, limit)
	if err != nil {
		return 0, err
	}
	w.counters.expired.Add(uint64(deleted))
	more, err := w.db.giveSpaceBack()
	if err != nil || more || deleted == int64(limit) {
		return 0, err
	}
	w.retention.next = time.Now().Add(retentionInterval)
	return retentionInterval, nil
}

// deleteBefore works through the gaps between the spared rows, which are in order.
func (d *database) deleteBefore(cutoff string, spared []lateRows, limit int) (deleted int64, err error) {
	deleteRange := func(from, before string) error {
		count, err := affected(d.db.Exec(`DELETE FROM msg WHERE rowid IN (SELECT rowid FROM msg WHERE ulid >= ? AND ulid < ? ORDER BY ulid LIMIT ?)`,
			from, min(before, cutoff), int64(limit)-deleted))
		deleted += count
		return err
	}
	from := ""
	for _, late := range spared {
		if err := deleteRange(from, firstULIDAt(ulid.Time(late.FromUnixMs))); err != nil {
			return deleted, err
		}
		from = max(from, firstULIDAt(ulid.Time(late.BeforeUnixMs)))
	}
	err = deleteRange(from, cutoff)
	return deleted, err
}

// giveSpaceBack returns some free pages to the file system. A file made
// without auto_vacuum can only reuse them.
func (d *database) giveSpaceBack() (more bool, err error) {
	var freePages int
	const query = `SELECT freelist_count * (auto_vacuum = 2) FROM pragma_freelist_count, pragma_auto_vacuum`
	if err := d.db.QueryRow(query).Scan(&freePages); err != nil || freePages == 0 {
		return false, err
	}
	if _, err := d.db.Exec(fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, vacuumStepPages)); err != nil {
		return false, err
	}
	if freePages > vacuumStepPages {
		return true, nil
	}
	return false, d.checkpoint() // the files shrink only here
}
