package archive

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"time"

	"github.com/oklog/ulid/v2"

	"holdfast/durability"
	"holdfast/internal/api/clock"
)

const (
	// ceilingAttribute of the feed holds a Unix millisecond, 8 bytes big-endian,
	// that no ULID has reached. The next start begins there.
	ceilingAttribute = "ulid-ceiling"
	// ceilingStepMs trades log records against how far ahead of the clock a
	// quick restart can put a ULID.
	ceilingStepMs = 100
)

// generator issues ULIDs that only grow, whatever the clock does.
type generator struct {
	feed      *durability.Queue
	entropy   *ulid.MonotonicEntropy
	floorMs   uint64
	ceilingMs uint64
	// firstMs is the time of the first ULID since the start, or 0. See Archive.FollowClock.
	firstMs       uint64
	clockOffsetMs int64
}

func newGenerator(tx *durability.Tx, feed *durability.Queue) *generator {
	g := &generator{feed: feed, entropy: ulid.Monotonic(rand.Reader, 0), clockOffsetMs: clock.OffsetMs()}
	for key, value := range tx.Attributes(feed) {
		if key == ceilingAttribute && len(value) == 8 {
			g.floorMs = binary.BigEndian.Uint64(value)
		}
	}
	return g
}

// passBeyond makes every later ULID sort after id.
func (g *generator) passBeyond(id ulid.ULID) {
	g.floorMs = max(g.floorMs, id.Time()+1)
}

func (g *generator) next(tx *durability.Tx, now time.Time) ulid.ULID {
	g.floorMs = max(g.floorMs, uint64(max(1, now.UnixMilli())))
	g.firstMs = cmp.Or(g.firstMs, g.floorMs)
	id, err := ulid.New(g.floorMs, g.entropy)
	if err != nil { // this millisecond's IDs are used up
		g.floorMs++
		id = ulid.MustNew(g.floorMs, g.entropy)
	}
	if g.floorMs >= g.ceilingMs {
		g.ceilingMs = g.floorMs + ceilingStepMs
		tx.Put(g.feed, ceilingAttribute, binary.BigEndian.AppendUint64(nil, g.ceilingMs))
	}
	return id
}

// firstULIDAt returns the lowest ULID of a moment, as text.
func firstULIDAt(t time.Time) string {
	var id ulid.ULID
	_ = id.SetTime(min(uint64(max(0, t.UnixMilli())), ulid.MaxTime())) // in range, so it cannot fail
	return id.String()
}
