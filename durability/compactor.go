package durability

import (
	"errors"
	"sync"
	"time"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
)

const (
	compactorPeriod = 500 * time.Millisecond
	// compactorRest is the least pause between two rounds, however often it is woken.
	compactorRest       = 20 * time.Millisecond
	compactorRetryDelay = 2 * time.Second
	logFullGap          = 10 * time.Second
	// toleratedWasteBytes of waste are not worth a checkpoint of their own, except on a small disk.
	toleratedWasteBytes = 24 << 20
)

// compactor is the goroutine that takes checkpoints, compacts and watches the disk.
type compactor struct {
	// mu is held for a round, and by whoever needs the files to stay as they are. It guards
	// the next three fields, and is taken before the lock of the log.
	mu           sync.Mutex
	loggedFull   bool
	loggedFullAt time.Time
	unfinished   bool // the last round failed part-way
	woken, quit  chan struct{}
	running      sync.WaitGroup
}

func (c *compactor) wake() {
	select {
	case c.woken <- struct{}{}:
	default:
	}
}

func (c *compactor) stopping() bool {
	select {
	case <-c.quit:
		return true
	default:
		return false
	}
}

func (c *compactor) stop() {
	if c.quit != nil {
		close(c.quit)
	}
	c.running.Wait()
}

// sleep reports whether to go on.
func (c *compactor) sleep(duration time.Duration, woken <-chan struct{}) bool {
	select {
	case <-c.quit:
		return false
	case <-woken:
	case <-time.After(duration):
	}
	return true
}

func (l *Log) startCompactor() {
	c := &l.compactor
	c.woken, c.quit = make(chan struct{}, 1), make(chan struct{})
	c.running.Go(func() {
		for c.sleep(compactorPeriod, c.woken) && l.Err() == nil {
			start := time.Now()
			rest := compactorRest
			if l.compactOnce() != nil {
				rest = compactorRetryDelay
			}
			// On a full log any removal asks for a round, so bound their share of the time.
			c.sleep(max(rest, min(time.Since(start), compactorRetryDelay)), nil)
		}
	})
}

// compactOnce is one round. It writes nothing unless the log has changed.
func (l *Log) compactOnce() (err error) {
	c := &l.compactor
	c.mu.Lock()
	defer c.mu.Unlock()
	g, full := l.measure()
	if c.unfinished || l.due(g, full) {
		if err = l.reclaim(full); errors.Is(err, segment.ErrSync) {
			return l.writer.Fail(err)
		}
		if err != nil && !c.unfinished && l.Err() == nil {
			l.options.Logger.Warn("could not free space in the log; will keep trying", "error", err)
		}
		c.unfinished = err != nil
		if _, full = l.measure(); full && g.releasedBytes+g.shrunkBytes > 0 {
			l.budget.Fit(l.store.Use(), true)
			_, full = l.measure()
		}
	}
	l.logFullness(full)
	return err
}

// logFullness logs a change, but not each one of a log that hovers at its limit.
func (l *Log) logFullness(full bool) {
	c, logger := &l.compactor, l.options.Logger
	switch {
	case full && !c.loggedFull && time.Since(c.loggedFullAt) >= logFullGap:
		c.loggedFull, c.loggedFullAt = true, time.Now()
		logger.Error("the log is full and refuses durable messages; drain a queue, free disk space or raise max_disk_bytes",
			"dir", l.dir.Path(""), "size_bytes", l.store.Bytes(), "max_disk_bytes", l.options.MaxDiskBytes)
	case !full && c.loggedFull:
		c.loggedFull = false
		logger.Info("the log has room again", "free_bytes", l.budget.FreeBytes())
	}
}

// due spaces checkpoints by their own cost, so that their cost per append stays
// the same however large the state is.
func (l *Log) due(g growth, full bool) bool {
	reclaimable, size, free := g.reclaimableBytes(), l.store.Bytes(), l.budget.FreeBytes()
	switch {
	case full:
		return g.releasedBytes > 0 || reclaimable >= l.budget.SegmentBytes()/16
	case free < size/4 && reclaimable >= max(l.budget.SegmentBytes(), g.costBytes):
		return true
	case reclaimable >= max(min(toleratedWasteBytes, (size+free)/8), size/6):
		return true
	}
	return g.appends >= uint64(l.options.CheckpointEveryAppends) && g.loggedBytes >= 2*g.costBytes
}

// measure fits the reserve to the next checkpoint, and renews the room for messages.
func (l *Log) measure() (g growth, full bool) {
	l.mu.Lock()
	g = l.growth
	var retainedBytes int64
	if l.logsRetained() {
		retainedBytes = l.codec().StoredBytes(int64(l.retained.count()), l.retained.bytes)
	}
	l.mu.Unlock()
	l.budget.Fit(l.store.Use(), false)
	// Attributes grow a checkpoint by a small part of what they add to the log.
	l.budget.Replenish(max(retainedBytes, l.store.CheckpointBytes()) + max(g.loggedBytes/32, g.entries*entryBytes))
	l.budget.Measure(l.store.Bytes)
	l.mu.Lock()
	defer l.mu.Unlock()
	return g, l.full()
}

func (l *Log) codec() record.Codec {
	if l.options.Codec == CodecJSON {
		return record.JSON
	}
	return record.Binary
}
