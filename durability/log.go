// Package durability keeps queues, their attributes and retained values in one
// write-ahead log. A payload is written once however many queues want it, and
// memory holds only an index and the most recent messages.
//
// Changes are made in a Tx, and show at once. Commit returns a Position; a change
// may be acknowledged when Wait has returned for it.
//
// docs/log-format.md describes the files, docs/durability.md the guarantees.
package durability

import (
	"errors"
	"io"
	"slices"
	"strings"
	"sync"

	"holdfast/durability/internal/index"
	"holdfast/durability/internal/segment"
	"holdfast/durability/internal/space"
	"holdfast/internal/files/vfs"
)

var (
	// ErrFull means that the disk, or the log's share of it, has no room for a message.
	ErrFull = errors.New("the log is full")
	// ErrClosed means that the log was used after Close.
	ErrClosed = segment.ErrClosed
	// ErrLocked means that another process has the log open.
	ErrLocked = vfs.ErrLocked
	// ErrNewerVersion means that a later release wrote the log, which is left untouched.
	ErrNewerVersion = segment.ErrNewerVersion
)

// Position is a point in the log. It only grows while the log is open; 0 is always reached.
type Position uint64

// Level is how far towards the disk a commit has come.
type Level int

// The levels.
const (
	Written Level = iota // survives a crash of the process
	Synced               // survives a power cut
	Policy               // Synced under Options.SyncAlways, else Written
)

// Log is the write-ahead log and the state kept in it. Its methods are safe for
// concurrent use. Inside a Tx only Reached, End, Failed and Err may be called.
type Log struct {
	options Options

	// These are nil when the log is disabled.
	dir    vfs.Dir
	lock   io.Closer
	budget *space.Budget
	store  *segment.Store
	writer *segment.Writer
	// replica is nil unless the log is a cluster's. Positions are then its own, not the writer's.
	replica *Replica

	// mu guards this group. It is held from Begin to Commit, and never during I/O.
	mu sync.Mutex
	state
	tx      Tx
	cache   tailCache
	scratch index.Scratch
	growth  growth
	// refusedBytes is the size of the last message that found no room, until one does.
	refusedBytes int64
	closed       bool

	compactor compactor
	counters  counters
	closeOnce sync.Once
	closeErr  error
}

func newLog(options Options) *Log {
	l := &Log{options: options, state: newState()}
	l.tx.log, l.owner, l.cache.spare = l, l, make(chan []byte, spareChunks)
	return l
}

func (l *Log) needsSync(at Level) bool { return at == Synced || at == Policy && l.options.SyncAlways }

// Wait returns once a position has reached a level. It does the write or the fsync
// on the caller's goroutine, at once, for every commit so far.
func (l *Log) Wait(p Position, at Level) error {
	switch {
	case l.replica != nil:
		return l.replica.wait(p)
	case p == 0 || l.writer == nil:
		return l.Err() // a failed log refuses messages, and passing that on would make their senders give them up
	case l.needsSync(at):
		return l.writer.WaitSynced(uint64(p))
	}
	return l.writer.WaitWritten(uint64(p))
}

// maxUnwrittenBytes is how far commits may run ahead of the disk before Pace holds them back.
const maxUnwrittenBytes = 4 << 20

// Pace waits for a position to be written if the disk has fallen behind, since
// commits stay in memory until then. Call it where commits may follow each other
// without a Wait. It also readies memory for the next. A failure shows in Err.
func (l *Log) Pace(p Position) {
	l.cache.restock()
	if p != 0 && l.writer != nil && l.budget.UnwrittenBytes() > maxUnwrittenBytes {
		_ = l.Wait(p, Written)
	}
}

// Reached reports whether Wait would return nil at once.
func (l *Log) Reached(p Position, at Level) bool {
	switch {
	case l.replica != nil:
		return l.replica.reached(p)
	case p == 0 || l.writer == nil:
		return l.Err() == nil
	case l.needsSync(at):
		return l.writer.Synced(uint64(p))
	}
	return l.writer.Written(uint64(p))
}

// End is the position of the last commit.
func (l *Log) End() Position {
	switch {
	case l.replica != nil:
		return Position(l.replica.end.Load())
	case l.writer == nil:
		return 0
	}
	return Position(l.writer.End())
}

// lastLogged is the position of the last commit that had records.
func (l *Log) lastLogged() Position {
	if l.replica != nil {
		return Position(l.replica.lastLogged.Load())
	}
	return l.End()
}

// Failed is closed when a write or an fsync has failed. No position is reached
// after that: the process has to end, and recover from what the disk holds.
func (l *Log) Failed() <-chan struct{} {
	if l.writer == nil {
		return nil
	}
	return l.writer.Failed()
}

// Err is why the log has failed, or nil.
func (l *Log) Err() error {
	if l.writer == nil {
		return nil
	}
	return l.writer.Err()
}

// Queues lists the queues whose names start with prefix, in order of name.
func (l *Log) Queues(prefix string) []*Queue {
	var queues []*Queue
	l.mu.Lock()
	for name, q := range l.byName {
		if strings.HasPrefix(name, prefix) {
			queues = append(queues, q)
		}
	}
	l.mu.Unlock()
	slices.SortFunc(queues, func(a, b *Queue) int { return strings.Compare(a.name, b.name) })
	return queues
}

// Close syncs every commit and releases the folder.
func (l *Log) Close() error {
	l.closeOnce.Do(func() {
		l.mu.Lock()
		l.closed = true
		l.mu.Unlock()
		if l.writer != nil {
			l.writer.GiveUpWaiting()
			l.compactor.stop()
			l.closeErr = errors.Join(l.writer.Close(), l.lock.Close())
		}
	})
	return l.closeErr
}
