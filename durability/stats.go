package durability

import (
	"sync/atomic"
	"time"
)

// Stats is a snapshot of the log's sizes, and of its totals since Open.
type Stats struct {
	Enabled bool
	// Full is set while durable messages are refused for lack of room.
	Full bool

	RetainedMessages int
	RetainedBytes    int64

	// SizeBytes is the segments and the checkpoint. ReserveBytes is held besides, for
	// the work that frees space. FreeBytes is left for messages, under MaxDiskBytes and on the disk.
	SizeBytes, ReserveBytes, FreeBytes int64
	Segments                           int

	// Appends counts the records that add or change state, which removals do not.
	Appends, WrittenBytes, RefusedAppends uint64
	Fsyncs                                uint64
	FsyncTime, LastFsync                  time.Duration
	Checkpoints, Compactions              uint64
	// DamagedRecords counts unreadable stretches, and LostMessages the queue entries lost in them.
	DamagedRecords, LostMessages uint64
	// TornBytes were cut off the tail by Open.
	TornBytes int64
}

type counters struct {
	refused, checkpoints, compactions atomic.Uint64
	damagedRecords, lostMessages      atomic.Uint64
	// earlierAppends plus those since the last checkpoint are the total. The log's lock guards it.
	earlierAppends uint64
	tornBytes      int64
}

// Stats does no I/O.
func (l *Log) Stats() Stats {
	c := &l.counters
	l.mu.Lock()
	s := Stats{
		Enabled: l.writer != nil, Full: l.full(), Appends: c.earlierAppends + l.growth.appends,
		RetainedMessages: l.retained.count(), RetainedBytes: l.retained.bytes,
	}
	l.mu.Unlock()
	if w := l.writer; w != nil {
		s.SizeBytes, s.ReserveBytes, s.FreeBytes = l.store.Bytes(), l.budget.ReserveBytes(), l.budget.FreeBytes()
		s.Segments, s.TornBytes = len(l.store.Segments()), c.tornBytes
		s.WrittenBytes, s.RefusedAppends, s.Fsyncs = w.BytesWritten.Load(), c.refused.Load(), w.Fsyncs.Load()
		s.FsyncTime, s.LastFsync = time.Duration(w.FsyncTotal.Load()), time.Duration(w.LatestFsync.Load())
		s.Checkpoints, s.Compactions = c.checkpoints.Load(), c.compactions.Load()
		s.DamagedRecords, s.LostMessages = c.damagedRecords.Load(), c.lostMessages.Load()
	}
	return s
}
