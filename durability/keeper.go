package durability

import (
	"errors"
	"sync"
	"time"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
)

const (
	keeperPeriod = 500 * time.Millisecond
	// keeperRest is the least pause between two rounds, however often it is woken.
	keeperRest       = 20 * time.Millisecond
	keeperRetryDelay = 2 * time.Second
	announceGap      = 10 * time.Second
	// looseBytes of waste are not worth a checkpoint of their own, except on a small disk.
	looseBytes = 24 << 20
)

// keeper is the goroutine that takes checkpoints, compacts and watches the disk.
type keeper struct {
	// mu is held for a round, and by whoever needs the files to stay as they are.
	mu          sync.Mutex
	saidFull    bool
	saidFullAt  time.Time
	unfinished  bool // the last round failed part-way
	woken, quit chan struct{}
	running     sync.WaitGroup
}

func (k *keeper) wake() {
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

func (k *keeper) stopping() bool {
	select {
	case <-k.quit:
		return true
	default:
		return false
	}
}

func (k *keeper) stop() {
	if k.quit != nil {
		close(k.quit)
	}
	k.running.Wait()
}

// sleep reports whether to go on.
func (k *keeper) sleep(duration time.Duration, woken <-chan struct{}) bool {
	select {
	case <-k.quit:
		return false
	case <-woken:
	case <-time.After(duration):
	}
	return true
}

func (l *Log) startKeeper() {
	k := &l.keeper
	k.woken, k.quit = make(chan struct{}, 1), make(chan struct{})
	k.running.Go(func() {
		for k.sleep(keeperPeriod, k.woken) && l.Err() == nil {
			start := time.Now()
			rest := keeperRest
			if l.keep() != nil {
				rest = keeperRetryDelay
			}
			// On a full log any removal asks for a round, so bound their share of the time.
			k.sleep(max(rest, min(time.Since(start), keeperRetryDelay)), nil)
		}
	})
}

// keep is one round. It writes nothing unless the log has changed.
func (l *Log) keep() (err error) {
	k := &l.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	g, full := l.measure()
	if k.unfinished || l.due(g, full) {
		if err = l.reclaim(full); errors.Is(err, segment.ErrSync) {
			return l.writer.Fail(err)
		}
		if err != nil && !k.unfinished && l.Err() == nil {
			l.options.Logger.Warn("could not free space in the log; will keep trying", "error", err)
		}
		k.unfinished = err != nil
		if _, full = l.measure(); full && g.releasedBytes+g.shrunkBytes > 0 {
			l.budget.Fit(l.store.Use(), true)
			_, full = l.measure()
		}
	}
	l.announce(full)
	return err
}

// announce logs a change, but not each one of a log that hovers at its limit.
func (l *Log) announce(full bool) {
	k, logger := &l.keeper, l.options.Logger
	switch {
	case full && !k.saidFull && time.Since(k.saidFullAt) >= announceGap:
		k.saidFull, k.saidFullAt = true, time.Now()
		logger.Error("the log is full and refuses durable messages; drain a queue, free disk space or raise max_disk_bytes",
			"dir", l.dir.Path(""), "size_bytes", l.store.Bytes(), "max_disk_bytes", l.options.MaxDiskBytes)
	case !full && k.saidFull:
		k.saidFull = false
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
	case reclaimable >= max(min(looseBytes, (size+free)/8), size/6):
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
		retainedBytes = l.codec().StoredBytes(int64(len(l.retained.values)), l.retained.bytes)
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
