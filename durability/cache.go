package durability

import (
	"slices"
	"sync/atomic"

	"holdfast/durability/internal/record"
	"holdfast/internal/api/memory"
	"holdfast/router"
)

const (
	cacheMessages   = 1 << 15
	cacheBytes      = 8 << 20
	cacheChunkBytes = 32 << 10
	// spareChunks last for a commit of one full read.
	spareChunks = 3
)

// tailCache holds the newest messages of the log, so that a reader who keeps up
// never touches the disk. Bodies are cut from chunks that are never reused: an
// Entry stays valid for as long as it is kept, at one allocation per chunk.
type tailCache struct {
	bodies         [][]byte // a ring by seq, whose length is a power of two
	oldest, before uint64
	bytes          int
	chargedBytes   int64
	chunk          []byte

	// spare has chunks that were made without the lock, and wanted is how many more to make.
	spare  chan []byte
	wanted atomic.Int32
}

// add takes the message that follows the last one, or nil to leave it on the disk.
func (c *tailCache) add(seq uint64, body []byte, budget *memory.Budget) {
	if c.bodies == nil {
		c.bodies, c.oldest = make([][]byte, 64), seq
	}
	if count := len(c.bodies); seq-c.oldest == uint64(count) && count < cacheMessages {
		// With the ring twice over, each body is where the longer ring expects it.
		c.bodies = slices.Concat(c.bodies, c.bodies)
		for free := seq; free < seq+uint64(count); free++ {
			*c.place(free) = nil
		}
	}
	limit := budget.Limit()
	c.bytes += len(body)
	for ; c.oldest < seq && (seq-c.oldest >= cacheMessages || int64(c.bytes) > min(cacheBytes, limit/16)); c.oldest++ {
		evicted := c.place(c.oldest)
		c.bytes -= len(*evicted)
		*evicted = nil
	}
	*c.place(seq), c.before = body, seq+1
	// In whole chunks, so that a cache that is full seldom touches the budget.
	if growth := int64(c.bytes) - c.chargedBytes; growth > 0 || growth < -2*cacheChunkBytes {
		budget.Add(memory.Caches, growth+cacheChunkBytes)
		c.chargedBytes += growth + cacheChunkBytes
	}
}

func (c *tailCache) place(seq uint64) *[]byte { return &c.bodies[seq&uint64(len(c.bodies)-1)] }

func (c *tailCache) copy(m *router.Message) []byte {
	most := m.Size() + record.BodyOverheadBytes
	if most > cacheChunkBytes/8 {
		return newBody(m)
	}
	if most > cap(c.chunk) {
		select {
		case c.chunk = <-c.spare:
		default:
			c.chunk = make([]byte, 0, cacheChunkBytes)
		}
		c.wanted.Store(min(c.wanted.Load()+1, spareChunks))
	}
	body := record.AppendBody(c.chunk, m)
	c.chunk = body[len(body):]
	return body
}

// restock runs without the lock, as clearing a chunk and the collector's toll on it take longer than filling it.
func (c *tailCache) restock() {
	if c.wanted.Load() == 0 {
		return
	}
	for range c.wanted.Swap(0) {
		select {
		case c.spare <- make([]byte, 0, cacheChunkBytes):
		default:
			return
		}
	}
}

func (c *tailCache) get(seq uint64) []byte {
	if seq < c.oldest || seq >= c.before {
		return nil
	}
	return *c.place(seq)
}

// newBody copies a message into memory of its own, for one that may be kept for long. Its capacity is what was allocated.
func newBody(m *router.Message) []byte {
	return record.AppendBody(slices.Grow([]byte(nil), m.Size()+record.BodyOverheadBytes), m)
}
