package durability

import (
	"errors"
	"slices"

	"holdfast/durability/internal/index"
	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
)

// growth is what has happened since the last checkpoint.
type growth struct {
	appends     uint64
	loggedBytes int64
	// keptBytes are the logged bytes that were queued messages. releasedBytes are
	// those of the entries that left; a message in several queues counts several times.
	keptBytes, releasedBytes int64
	// shrunkBytes is what retained values and attributes have given up, which the checkpoint may still hold.
	shrunkBytes int64
	// entries is how many more the queues have in the log. It can be negative.
	entries int64
	// costBytes is the work of the last checkpoint, as a number of bytes to write.
	costBytes int64
}

// entryCostBytes is the work of finding one entry's segment, as a number of bytes to write.
const entryCostBytes = 16

// entryBytes is about what an entry unlike its neighbours takes in a checkpoint, in both copies.
const entryBytes = 12

// reclaimableBytes is the most that a checkpoint could free beyond what the last did.
func (g *growth) reclaimableBytes() int64 {
	return g.releasedBytes + g.shrunkBytes + max(0, g.loggedBytes-g.keptBytes)
}

// checkpoint saves the state so that replay can start from here, and deletes the
// segments that no queue needs. It returns what is live in the other old ones.
// Only the compactor, or one who holds its lock, may call it.
func (l *Log) checkpoint() (live index.SeqSet, needed []segment.Usage, err error) {
	s := l.newSnapshot()
	l.mu.Lock()
	waitSynced := l.cut() // first, as it may change the state
	l.startSnapshot(s)
	covered := l.growth
	l.mu.Unlock()
	l.finishSnapshot()

	// The checkpoint must not name a message that the disk may yet lose.
	if err := waitSynced(); err != nil {
		return nil, nil, err
	}
	start := l.writer.LastCut()
	live, usages := s.usage(slices.DeleteFunc(l.store.Segments(), func(s *segment.Segment) bool { return s.Number >= start }))
	var kept, dead []*segment.Segment
	for _, usage := range usages {
		if usage.Messages > 0 {
			kept, needed = append(kept, usage.Segment), append(needed, usage)
		} else {
			dead = append(dead, usage.Segment)
		}
	}
	if err := l.store.WriteCheckpoint(record.Numbers{Segment: start, Seq: s.nextSeq, Queue: s.nextQueueID}, kept, s.records); err != nil {
		return nil, nil, err
	}
	l.checkpointed(covered, l.store.CheckpointBytes()+entryCostBytes*s.entries())
	for _, segment := range dead {
		err = errors.Join(err, l.store.Remove(segment))
	}
	return live, needed, err
}

// cut starts a new segment after every commit so far. It needs the lock, which its result does not.
func (l *Log) cut() (waitSynced func() error) {
	if r := l.replica; r != nil && r.leading.Load() {
		position := r.cut()
		return func() error {
			if err := r.wait(position); err != nil {
				return err
			}
			return r.Sync()
		}
	}
	position, _ := l.writer.Submit(record.AppendMark(nil, record.Cut))
	return func() error { return l.writer.WaitSynced(position) }
}

func (l *Log) checkpointed(covered growth, costBytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.growth
	l.growth = growth{
		appends: g.appends - covered.appends, loggedBytes: g.loggedBytes - covered.loggedBytes,
		keptBytes: g.keptBytes - covered.keptBytes, releasedBytes: g.releasedBytes - covered.releasedBytes,
		shrunkBytes: g.shrunkBytes - covered.shrunkBytes, entries: g.entries - covered.entries,
		costBytes: costBytes,
	}
	l.counters.earlierAppends += covered.appends
	l.counters.checkpoints.Add(1)
}

// reclaim takes a checkpoint and compacts the segments that are mostly waste.
func (l *Log) reclaim(urgent bool) error {
	live, needed, err := l.checkpoint()
	if err != nil {
		return err
	}
	for _, group := range l.store.Plan(needed, urgent) {
		if l.compactor.stopping() {
			break
		}
		failure := l.store.Compact(group.Usages, live.Has)
		if failure == nil {
			l.counters.compactions.Add(1)
		} else if err = failure; errors.Is(err, segment.ErrSync) {
			break
		}
	}
	return err
}
