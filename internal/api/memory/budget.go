// Package memory counts what clients make the process hold, and says what still
// fits max_memory. Each part charges what it holds, with its overhead, and asks
// before it takes more.
//
// Every use has a share that the others cannot take from it, so none waits for
// another to let go. That is also why a node whose stored data is above the limit
// still serves.
package memory

import "sync/atomic"

// Use is what memory is held for.
type Use int

// The uses.
const (
	Retained Use = iota // retained values and their tree
	Sessions            // sessions, subscriptions, wills and connections
	Index               // the entries of the queues whose messages are on disk
	Queues              // the messages that wait in memory
	Input               // packets that are arriving
	Output              // packets that wait for a socket
	Caches
	Uses // how many there are
)

func (u Use) String() string {
	return [Uses]string{"retained", "sessions", "index", "queues", "input", "output", "caches"}[u]
}

// Unlimited is the limit of a budget that has none. Small multiples of it do not overflow.
const Unlimited = 1 << 55

// How full the budget may be, in percent, for each kind of growth. What is new is refused
// first, so that clients can still connect, clear retained values and drain their queues.
const (
	NewPercent    = 70 // a retained topic or a persistent session
	queuesPercent = 80
	GrowthPercent = 85 // a connection, a subscription or a longer retained value
)

// Budget is safe for concurrent use. The zero value has no limit.
type Budget struct {
	limit atomic.Int64
	used  [Uses]struct {
		_ [56]byte // a cache line each: every message reads some while other cores change the others
		atomic.Int64
	}
}

// SetLimit takes 0 for no limit.
func (b *Budget) SetLimit(bytes int64) { b.limit.Store(min(bytes, Unlimited)) }

// Limit is max_memory, or Unlimited.
func (b *Budget) Limit() int64 {
	if limit := b.limit.Load(); limit != 0 {
		return limit
	}
	return Unlimited
}

// Add charges bytes, or gives them back if negative. It never refuses.
func (b *Budget) Add(use Use, bytes int64) {
	if bytes != 0 {
		b.used[use].Add(bytes)
	}
}

// Of is what one use holds.
func (b *Budget) Of(use Use) int64 { return b.used[use].Load() }

// Used is what all uses hold.
func (b *Budget) Used() (bytes int64) {
	for use := range Uses {
		bytes += b.Of(use)
	}
	return bytes
}

// Stored is what neither waiting nor an overflow policy would free.
func (b *Budget) Stored() int64 { return b.Of(Retained) + b.Of(Sessions) + b.Of(Index) }

// Share is a percentage of the limit.
func (b *Budget) Share(percent int64) int64 { return b.Limit() * percent / 100 }

// Admits reports whether what is stored may grow by so much, up to NewPercent or GrowthPercent.
// Queues count only once they fail to give way.
func (b *Budget) Admits(bytes, percent int64) bool {
	return b.Stored()+bytes <= b.Share(percent) && bytes-b.QueueRoom() <= b.Share(percent-queuesPercent+5)
}

// QueueRoom is how much more all the queues in memory may take. It can be negative.
func (b *Budget) QueueRoom() int64 {
	return max(b.Share(queuesPercent)-b.Stored(), b.Limit()/4) - b.Of(Queues)
}

// A queue may hold this many times the room that is left. So the largest is the
// first to be full, and however many are full, room is left for those that are short.
const queueToRoom = 4

// A queue this short goes on when stored state has grown into the room of those that cannot give way.
const shortQueueBytes = 8 << 10

// Fits reports whether a queue in memory that holds so much may take more.
func (b *Budget) Fits(heldBytes, moreBytes int64) bool {
	room, bytes := b.QueueRoom(), heldBytes+moreBytes
	return moreBytes <= room && bytes <= queueToRoom*room || bytes <= shortQueueBytes && room > -b.Limit()/8
}

// IndexFits reports whether a queue on disk, whose index holds so much, may grow.
func (b *Budget) IndexFits(heldBytes int64) bool {
	room := max(b.Share(queuesPercent)-b.Of(Retained)-b.Of(Sessions), b.Limit()/4) - b.Of(Index)
	return heldBytes <= queueToRoom*room
}

// Allocated is about what the allocator sets aside for an object of this size.
func Allocated(bytes int) int64 {
	const page, largestSmall = 8 << 10, 32 << 10
	if bytes > largestSmall {
		return int64(bytes+page-1) &^ (page - 1)
	}
	return int64(bytes+bytes/16+15) &^ 15
}
