// Package durability keeps queues, their attributes and retained values in one
// write-ahead log.
package durability

import (
	"errors"
	"iter"
	"time"

	"holdfast/router"
)

// ErrFull means that the disk, or the log's share of it, has no room for a message.
var ErrFull = errors.New("the log is full")

// ErrClosed means that the log was used after Close.
var ErrClosed = errors.New("the log is closed")

// Position is a point in the log. It only grows; 0 is always reached.
type Position uint64

// Level is how far towards the disk a commit has come.
type Level int

// The levels.
const (
	Written Level = iota // survives a crash of the process
	Synced               // survives a power cut
	Policy               // Synced under Options.SyncAlways, else Written
)

// Keep says how much of a queue survives a restart.
type Keep byte

// What a queue keeps.
const (
	KeepAll        Keep = iota // attributes and messages
	KeepAttributes             // messages are in memory only
	KeepNothing                // the queue is never logged
)

// Target is a queue that is to get a message. Tag is a short, opaque note on
// the entry; entries in a row with the same tag share their index space.
type Target struct {
	Queue *Queue
	Tag   string
}

// Entry is a message in a queue. Its bytes are immutable and stay valid.
type Entry struct {
	// Index counts up by 1 per queue from 1, is stable across restarts and is never reused.
	Index uint64
	Tag   string
	// Resent is set if the entry was begun before this call.
	Resent  bool
	Message router.Message
}

// ReadOptions selects entries. A zero limit is no limit.
type ReadOptions struct {
	// From is the lowest index wanted, and Before the first that is not.
	From, Before uint64
	// MaxCount and MaxBytes bound the result. The first entry is returned whatever its size.
	MaxCount, MaxBytes int
	// NowUnixMs and MaxAge tell Take which entries have expired. With NowUnixMs 0 none has.
	NowUnixMs int64
	MaxAge    time.Duration
	// SyncedOnly stops at the first entry that a power cut could still lose.
	SyncedOnly bool
}

// Taken is the result of Take.
type Taken struct {
	Entries []Entry
	// Next is the From of the next call.
	Next uint64
	// Position covers the entries and the mark that they have begun. Wait for it before sending.
	Position Position
	// Expired counts the entries that were removed instead of returned.
	Expired int
}

// Stats is a snapshot of the log's counters and sizes.
type Stats struct {
	Enabled          bool
	Full             bool
	RetainedMessages int
	RetainedBytes    int64
	SizeBytes        int64
}

// Log is the write-ahead log and the state kept in it.
type Log struct{}

// Tx is exclusive access to the state, from Begin to Commit.
type Tx struct{}

// Queue is an ordered list of messages, with a few attributes.
type Queue struct{}

var errNoStorage = errors.New("this build has no log storage")

// Open recovers the log in a folder, or starts one.
func Open(o Options) (*Log, error) {
	_, err := o.withDefaults()
	return nil, errors.Join(err, errNoStorage)
}

func (l *Log) Begin() *Tx                        { return nil }
func (l *Log) Wait(p Position, at Level) error   { return errNoStorage }
func (l *Log) Reached(p Position, at Level) bool { return false }
func (l *Log) End() Position                     { return 0 }
func (l *Log) Failed() <-chan struct{}           { return nil }
func (l *Log) Err() error                        { return errNoStorage }
func (l *Log) Stats() Stats                      { return Stats{} }
func (l *Log) Close() error                      { return errNoStorage }

// Queues lists queues by name. Call it outside a Tx.
func (l *Log) Queues(prefix string) []*Queue { return nil }

func (tx *Tx) Commit() Position                                         { return 0 }
func (tx *Tx) CreateQueue(name string, keep Keep) *Queue                { return nil }
func (tx *Tx) DeleteQueue(q *Queue)                                     {}
func (tx *Tx) SetKeep(q *Queue, keep Keep)                              {}
func (tx *Tx) Put(q *Queue, key string, value []byte)                   {}
func (tx *Tx) Delete(q *Queue, key string)                              {}
func (tx *Tx) Attribute(q *Queue, key string) (value []byte, ok bool)   { return nil, false }
func (tx *Tx) Attributes(q *Queue) iter.Seq2[string, []byte]            { return nil }
func (tx *Tx) Append(m *router.Message, to []Target, retain bool) error { return errNoStorage }
func (tx *Tx) HasRoom(bytes int) bool                                   { return false }

// Remove takes an entry out of the queue, and reports whether it was there.
func (tx *Tx) Remove(q *Queue, index uint64) bool                       { return false }
func (tx *Tx) DropOldest(q *Queue) bool                                 { return false }
func (tx *Tx) Retained(filter string, yield func(*router.Message) bool) {}
func (tx *Tx) ClearRetained(topic string)                               {}
func (tx *Tx) RetainedBytes() int64                                     { return 0 }
func (tx *Tx) RetainedCount() int                                       { return 0 }

// Take and Peek append to into[:0].
func (q *Queue) Take(o ReadOptions, into []Entry) (Taken, error)   { return Taken{}, errNoStorage }
func (q *Queue) Peek(o ReadOptions, into []Entry) ([]Entry, error) { return nil, errNoStorage }
func (q *Queue) Expire(nowUnixMs int64, maxAge time.Duration) (removed int, err error) {
	return 0, errNoStorage
}
func (q *Queue) Len() int          { return 0 }
func (q *Queue) Bytes() int64      { return 0 }
func (q *Queue) Waiting() int      { return 0 }
func (q *Queue) NextIndex() uint64 { return 0 }
func (q *Queue) Name() string      { return "" }
func (q *Queue) InMemory() bool    { return false }
func (q *Queue) OnAppend(func())   {}
