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

// sharedBody is a message that is only in memory: the number of entries that have
// it, which the log's lock guards, and then its body. It is charged once for them all.
type sharedBody []byte

const holdersBytes = 4

func (s *state) newSharedBody(m *router.Message) sharedBody {
	room := slices.Grow([]byte(nil), holdersBytes+m.Size()+record.BodyOverheadBytes) // its capacity is what was allocated
	s.memory.Add(memory.Queues, int64(cap(room)))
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
