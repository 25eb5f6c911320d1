package durability

import (
	"maps"
	"strings"
	"sync/atomic"

	"holdfast/durability/internal/index"
	"holdfast/internal/api/memory"
	"holdfast/router"
)

// Keep says how much of a queue survives a restart.
type Keep byte

// What a queue keeps. The numbers are part of the format.
const (
	KeepAll        Keep = iota // attributes and messages
	KeepAttributes             // messages are in memory only, and indexes start over after a restart
	KeepNothing                // the queue is never logged
)

// Queue is an ordered list of messages, with a few attributes. Take, Peek and
// Expire are called outside a Tx; the other methods take no lock.
type Queue struct {
	log  *Log
	name string

	// These change under the log's lock and are read without it. Each is a whole
	// answer by itself, and only one pair may be combined: an entry is counted
	// before next passes it, so a reader who loads next and then finds length at 0
	// knows that every index below next has left.
	length, bytes atomic.Int64
	waiting       atomic.Int64 // entries from begun on
	next          atomic.Uint64
	indexBytes    atomic.Int64 // entries.Bytes, as charged

	inMemory atomic.Bool
	onAppend atomic.Pointer[func()]
	onExpire atomic.Pointer[func(*router.Message)]

	// The log's lock guards the rest.
	id      uint64 // names the queue in records
	keep    Keep
	entries index.List
	// begun is the lowest index whose delivery has not begun.
	begun      uint64
	attributes map[string][]byte
	// attributeSize is the length of all keys and values, and stateBytes what chargeState has charged.
	attributeSize, stateBytes int64
	mostAttributes            int32 // for memory.Delete
	// cuts is state.cuts, except while a snapshot has yet to capture the queue.
	cuts uint64
	// attributesShared is set while a checkpoint may be reading the map.
	attributesShared bool
	// usedLog is set once the queue may hold messages that are in the log.
	usedLog  bool
	appended bool // in the open Tx
	deleted  bool
}

// Name is the name that the queue was created with.
func (q *Queue) Name() string { return q.name }

// Len is the number of entries, begun or not.
func (q *Queue) Len() int { return int(q.length.Load()) }

// Bytes is the sum of the entries' Message.Size.
func (q *Queue) Bytes() int64 { return q.bytes.Load() }

// Waiting is the number of entries that have not begun.
func (q *Queue) Waiting() int { return int(q.waiting.Load()) }

// NextIndex is the index that the next entry will get.
func (q *Queue) NextIndex() uint64 { return q.next.Load() }

// InMemory reports whether new messages stay out of the log.
func (q *Queue) InMemory() bool { return q.inMemory.Load() }

// OnAppend sets a function that is called once per commit that appended to the
// queue, after the lock is released. It must not block. nil clears it.
func (q *Queue) OnAppend(notify func()) {
	if notify == nil {
		q.onAppend.Store(nil)
		return
	}
	q.onAppend.Store(&notify)
}

// OnExpire sets a function that is shown each message that Take or Expire removes.
// It is called under the log's lock, and must not block.
func (q *Queue) OnExpire(notify func(*router.Message)) { q.onExpire.Store(&notify) }

func (q *Queue) setKeep(keep Keep) {
	q.log.memory.Add(q.indexUse(), -q.indexBytes.Load())
	q.keep, q.usedLog = keep, q.usedLog || keep == KeepAll
	q.log.memory.Add(q.indexUse(), q.indexBytes.Load())
	q.inMemory.Store(keep != KeepAll)
}

func (q *Queue) push(e *index.Entry, times index.Earliest) {
	q.capture()
	q.entries.Push(e, times)
	q.chargeIndex()
	q.bytes.Add(int64(e.Size))
	q.length.Add(1)
	if e.Index >= q.begun {
		q.waiting.Add(1)
	}
	q.next.Store(e.Index + 1) // last, as it publishes the entry
}

func (q *Queue) remove(at uint64) (size uint32, found bool) {
	q.capture()
	size, body, found := q.entries.Remove(at)
	if found {
		q.log.release(body)
		q.chargeIndex()
		if at >= q.begun {
			q.waiting.Add(-1)
		}
		q.length.Add(-1)
		q.bytes.Add(-int64(size))
	}
	return size, found
}

// removeBegun is remove for a run of entries that have begun and are in the log. It may take only the first few, or none.
func (q *Queue) removeBegun(from, before uint64) (count int, bytes int64) {
	if q.keep != KeepAll {
		return 0, 0
	}
	q.capture()
	count, bytes = q.entries.RemoveRun(from, min(before, q.begun))
	q.chargeIndex()
	q.length.Add(-int64(count))
	q.bytes.Add(-bytes)
	return count, bytes
}

func (q *Queue) begin(before uint64) {
	if before > q.begun {
		q.capture()
		q.waiting.Add(-int64(q.entries.Count(q.begun, before, &q.log.scratch)))
		q.begun = before
	}
}

func (q *Queue) restore(block *index.Packed) bool {
	end, ok := q.entries.Restore(block, &q.log.scratch)
	if !ok {
		return false
	}
	q.chargeIndex()
	var length, bytes, waiting int64
	block.Each(&q.log.scratch, func(at, _ uint64, size uint32) {
		if length, bytes = length+1, bytes+int64(size); at >= q.begun {
			waiting++
		}
	})
	q.length.Add(length)
	q.bytes.Add(bytes)
	q.waiting.Add(waiting)
	q.next.Store(max(q.next.Load(), end))
	return true
}

// firstFrom returns the lowest index in the queue that is not below from.
func (q *Queue) firstFrom(from uint64) (first uint64, found bool) {
	q.entries.Walk(from, q.next.Load(), &q.log.scratch, func(e *index.Entry) bool {
		first, found = e.Index, true
		return false
	})
	return first, found
}

// setAttribute keeps the value, and with nil deletes the attribute.
func (q *Queue) setAttribute(key string, value []byte) {
	if q.attributesShared {
		q.attributes, q.attributesShared = maps.Clone(q.attributes), false
	}
	if q.attributes == nil {
		q.attributes = map[string][]byte{}
	}
	if old, ok := q.attributes[key]; ok {
		q.attributeSize -= int64(len(key) + len(old))
	}
	if value == nil {
		q.attributes = memory.Delete(q.attributes, key, &q.mostAttributes)
	} else {
		q.attributes[strings.Clone(key)] = value
		q.attributeSize += int64(len(key) + len(value))
	}
	q.chargeState()
}
