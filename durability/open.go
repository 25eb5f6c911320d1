package durability

import (
	"errors"
	"fmt"
	"time"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
	"holdfast/durability/internal/space"
	"holdfast/internal/files/vfs"
)

// openCheckBytes is how much of a backlog Open checks, so that the time to start
// is bounded. The rest is checked when it is read.
const openCheckBytes = 256 << 20

// jsonExpansion is about the most that JSON makes of a binary byte.
const jsonExpansion = 4

// Open recovers the log in a folder, or starts one. It cuts off a torn tail. Damage
// in synced data gives a *DamageError, unless Options.Salvage is set.
func Open(options Options) (*Log, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	if options.Disabled {
		return newLog(options), nil
	}
	l, _, err := open(vfs.OS(options.Dir), options, openCheckBytes)
	if err != nil {
		return nil, err
	}
	l.startCompactor()
	return l, nil
}

// open starts no compactor, and with a SyncInterval of 0 no timer.
func open(dir vfs.Dir, options Options, checkBytes int64) (*Log, Report, error) {
	started := time.Now()
	lock, err := dir.Lock()
	if errors.Is(err, ErrLocked) {
		return nil, Report{}, fmt.Errorf("the log in %s is %w: stop it, or use another data_dir", dir.Path(""), err)
	} else if err != nil {
		return nil, Report{}, fmt.Errorf("open the log: %w", err)
	}
	r, err := recoverLog(dir, options, checkBytes)
	if err == nil && r.report.Cluster != "" && !options.ofMember {
		err = fmt.Errorf("the log in %s is that of a cluster's member, and only the cluster may change it: start the member with its cluster section, "+
			"or make a single node of it with `holdfast backup` and `holdfast restore`", dir.Path(""))
	} else if err == nil && len(r.report.Damage) > 0 && !options.Salvage {
		err = &DamageError{r.report.Damage}
	}
	if err == nil {
		r.log.lock = lock
		err = r.resume()
	}
	if err != nil {
		_ = lock.Close()
		return nil, Report{}, err
	}
	options.Logger.Info("recovered the log", "dir", dir.Path(""), "queues", r.report.Queues, "messages", r.report.Messages,
		"retained", r.report.Retained, "size_bytes", r.log.store.Bytes(), "took", time.Since(started).Round(time.Millisecond))
	return r.log, r.report, nil
}

// resume makes the recovered log ready for writing. Nothing before it has changed a file.
func (r *recovery) resume() (err error) {
	l, damaged := r.log, len(r.report.Damage) > 0
	expansion := int64(1)
	if l.codec() == record.JSON {
		expansion = jsonExpansion
	}
	l.budget = space.New(l.dir, l.options.MaxDiskBytes, l.options.MaxSegmentBytes, expansion)
	l.budget.SpareBytes = l.options.spareBytes
	if damaged {
		if err := r.setAside(); err != nil {
			return fmt.Errorf("set the damaged files aside: %w", err)
		}
	}
	if damaged && r.report.Cluster == "" { // a member's log is replaced, or gets its generation from a recovery
		if err := l.markRewound(); err != nil {
			return fmt.Errorf("salvage the log: %w", err)
		}
	}
	if err := r.layout.Tidy(l.nextSeq); err != nil {
		return err
	}
	if torn := r.report.TornTail; torn != nil {
		l.counters.tornBytes = torn.Bytes
		l.options.Logger.Warn("cut off the log's torn tail, which was never synced", "file", torn.File, "offset", torn.Offset, "bytes", torn.Bytes)
	}
	l.store = segment.NewStore(l.dir, r.layout, l.codec(), l.budget, l.metDamage)
	l.measure()
	if l.writer, err = segment.NewWriter(l.store, r.layout.NextNumber, l.nextSeq, damaged, l.options.SyncInterval); err != nil {
		return fmt.Errorf("open the log for writing: %w", err)
	}
	r.resumeGrowth()
	if damaged {
		l.forgetMark()
		err = r.salvage()
	}
	if err == nil {
		err = l.noticeRewind()
	}
	if err == nil && l.options.RetainedInMemory && l.retained.count() > 0 {
		// They are served this once more, but must not come back, stale, on a later start.
		_, _, err = l.checkpoint()
	}
	if err != nil {
		return errors.Join(err, l.writer.Close())
	}
	l.measure()
	return nil
}

// resumeGrowth lets the compactor go on where the last process stopped.
func (r *recovery) resumeGrowth() {
	l := r.log
	var tailBytes, queuedBytes int64
	for _, file := range r.layout.Tail {
		tailBytes += file.Bytes
	}
	for _, q := range l.byID {
		queuedBytes = max(queuedBytes, l.codec().StoredBytes(q.length.Load(), q.Bytes()))
	}
	// Queues may share their messages, so only the largest is sure to be live.
	l.growth = growth{
		appends: r.appends, loggedBytes: tailBytes, keptBytes: tailBytes,
		releasedBytes: max(0, l.store.Bytes()-l.store.CheckpointBytes()-queuedBytes),
		costBytes:     l.store.CheckpointBytes() + entryCostBytes*int64(r.report.Messages),
	}
	l.growth.entries = int64(r.report.Messages - r.checkpointedEntries)
	l.growth.shrunkBytes = max(0, r.checkpointedStateBytes-l.retained.bytes-l.attributeBytes())
	l.counters.earlierAppends = -r.appends
}

func (l *Log) metDamage(d segment.Damage) {
	if l.counters.damagedRecords.Add(1); l.replica != nil {
		l.failDamaged(d)
		return
	}
	l.options.Logger.Error("the log is damaged; stop Holdfast and run `holdfast wal repair`",
		"file", l.dir.Path(d.Name), "offset", d.Offset, "bytes", d.Bytes, "reason", d.Reason)
}
