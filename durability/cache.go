package durability

import (
	"holdfast/durability/internal/record"
	"holdfast/router"
)

const (
	cacheMessages   = 1 << 15
	cacheBytes      = 8 << 20
	cacheChunkBytes = 32 << 10
)

// tailCache holds the newest messages of the log, so that a reader who keeps up
// never touches the disk. Bodies are cut from chunks that are never reused: an
// Entry stays valid for as long as it is kept, at one allocation per chunk.
type tailCache struct {
	bodies         [][]byte // a ring, by seq
	oldest, before uint64
	bytes          int
	chunk          []byte
}

// add copies the message that follows the last one.
func (c *tailCache) add(seq uint64, m *router.Message) {
	if c.bodies == nil {
		c.bodies, c.oldest = make([][]byte, cacheMessages), seq
	}
	body := c.copy(m)
	c.bytes += len(body)
	for c.oldest < seq && (seq-c.oldest >= cacheMessages || c.bytes > cacheBytes) {
		evicted := &c.bodies[c.oldest%cacheMessages]
		c.bytes -= len(*evicted)
		*evicted = nil
		c.oldest++
	}
	c.bodies[seq%cacheMessages], c.before = body, seq+1
}

func (c *tailCache) copy(m *router.Message) []byte {
	most := m.Size() + record.BodyOverheadBytes
	if most > cacheChunkBytes/8 {
		return newBody(m)
	}
	if most > cap(c.chunk) {
		c.chunk = make([]byte, 0, cacheChunkBytes)
	}
	body := record.AppendBody(c.chunk, m)
	c.chunk = body[len(body):]
	return body
}

func (c *tailCache) get(seq uint64) []byte {
	if seq < c.oldest || seq >= c.before {
		return nil
	}
	return c.bodies[seq%cacheMessages]
}

// newBody copies a message into memory of its own, for one that may be kept for long.
func newBody(m *router.Message) []byte {
	return record.AppendBody(make([]byte, 0, m.Size()+record.BodyOverheadBytes), m)
}
