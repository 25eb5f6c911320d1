package durability

import (
	"encoding/binary"
	"slices"

	"holdfast/durability/internal/index"
	"holdfast/durability/internal/record"
	"holdfast/internal/api/memory"
	"holdfast/router"
)

// What the structs and map entries take, as TestMemoryIsChargedInFull measures.
const (
	queueBytes        = 352
	attributeMapBytes = 400
	attributeBytes    = 72
)

// Memory is the budget to which the log charges what it holds. The parts that run on the log share it.
func (l *Log) Memory() *memory.Budget { return l.memory }

// MemoryBytes is what the entries take in memory. A message in several queues counts in each.
func (q *Queue) MemoryBytes() int64 {
	if q.InMemory() {
		return q.indexBytes.Load() + q.Bytes()
	}
	return q.indexBytes.Load()
}

// FitsMemory reports whether the budget lets the queue take messages of this Size in all.
func (q *Queue) FitsMemory(bytes int) bool {
	// A queue on disk needs memory for its index alone, and one that is keeping up is never short of that.
	const shortLen = 16
	if q.InMemory() {
		return q.log.memory.Fits(q.MemoryBytes(), int64(bytes))
	}
	return q.Len() < shortLen || q.log.memory.IndexFits(q.indexBytes.Load())
}

func (q *Queue) indexUse() memory.Use {
	if q.keep == KeepAll {
		return memory.Index
	}
	return memory.Queues
}

// chargeIndex follows any change to q.entries.
func (q *Queue) chargeIndex() {
	if growth := q.entries.Bytes() - q.indexBytes.Load(); growth != 0 {
		q.indexBytes.Add(growth)
		q.log.memory.Add(q.indexUse(), growth)
	}
}

// chargeState follows any change to the queue's attributes, its creation and its deletion.
func (q *Queue) chargeState() {
	var held int64
	if !q.deleted {
		held = queueBytes + memory.Allocated(len(q.name))
	}
	if q.attributes != nil {
		content := q.attributeSize + q.attributeSize/16
		held += attributeMapBytes + int64(len(q.attributes))*(attributeBytes+16) + content
	}
	q.log.memory.Add(memory.Sessions, held-q.stateBytes)
	q.stateBytes = held
}

// RoomFor returns memory to Lend for a message of this Size, or nil if that is too small to need any.
// Getting many megabytes from the system takes longer than others should wait for the lock.
func RoomFor(bytes int) []byte {
	const restOfCommitBytes, pageBytes = 64 << 10, 4 << 10
	if bytes <= record.MaxRecycledBytes {
		return nil
	}
	room := make([]byte, bytes+restOfCommitBytes)
	for at := 0; at < len(room); at += pageBytes {
		room[at] = 1
	}
	return room[:0]
}

// Lend gives the Tx the result of RoomFor, for its next copy of such a message.
func (tx *Tx) Lend(room []byte) { tx.lent = room }

// borrow returns the lent memory if it suits so many bytes, or else nil.
func (tx *Tx) borrow(bytes int) (room []byte) {
	if bytes <= cap(tx.lent) && bytes > cap(tx.lent)/2 {
		room, tx.lent = tx.lent, nil
	}
	return room
}

// sharedBody is a message that is only in memory: the number of entries that have
// it, which the log's lock guards, and then its body. It is charged once for them all.
type sharedBody []byte

const holdersBytes = 4

func (tx *Tx) newSharedBody(m *router.Message) sharedBody {
	bytes := holdersBytes + m.Size() + record.BodyOverheadBytes
	room := tx.borrow(bytes)
	if room == nil {
		room = slices.Grow(room, bytes) // its capacity is what was allocated
	}
	tx.log.memory.Add(memory.Queues, int64(cap(room)))
	return record.AppendBody(append(room, 0, 0, 0, 0), m)
}

func (b sharedBody) body() []byte { return b[holdersBytes:] }

func (b sharedBody) hold() { binary.NativeEndian.PutUint32(b, binary.NativeEndian.Uint32(b)+1) }

// release takes the body of any entry, which is nil if its message is in the log.
func (s *state) release(b sharedBody) {
	if b == nil {
		return
	}
	holders := binary.NativeEndian.Uint32(b) - 1
	if binary.NativeEndian.PutUint32(b, holders); holders == 0 {
		s.memory.Add(memory.Queues, -int64(cap(b)))
	}
}

// releaseEntries empties a queue that is being deleted.
func (q *Queue) releaseEntries() {
	for body := range q.entries.Bodies {
		q.log.release(body)
	}
	q.entries = index.List{}
	q.chargeIndex()
}
