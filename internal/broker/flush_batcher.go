package broker

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// maxInlineWriters is how many connections a reader writes to itself: typically its own and one subscriber's.
	maxInlineWriters = 3
	// A read of at most batchedPackets, within batchedGap of another client's, has its writes batched.
	batchedPackets = 8
	batchedGap     = 100 * time.Microsecond
	// A client that sends again within eagerGap is taken to wait for its acknowledgements.
	eagerGap = 500 * time.Microsecond
)

// flushBatcher batches the writes for many clients that each send a little at a
// time. On their own, each would pay for a log write and a write to the
// subscriber. Instead they leave their writers to one goroutine, which lets the
// other ready readers have their turn first. No timer is involved.
type flushBatcher struct {
	// The broker's lock guards these.
	lastReader *conn
	lastRead   time.Time

	mu      sync.Mutex
	waiting []*conn // their writers are claimed; a flush is on its way whenever there are any
}

// commitAndFlush ends the batch in which c's reader handled so many packets, and
// runs the writers that now have work in the cheapest way.
func (f *flushBatcher) commitAndFlush(batch *Batch, c *conn, packets int) {
	gap := batch.began.Sub(f.lastRead)
	batched := packets <= batchedPackets && f.lastReader != c && gap < batchedGap
	eager := f.lastReader == c && gap < eagerGap
	if len(batch.touched) > 1 || c.writer.hasWork() { // a subscriber's acknowledgement is no sign of a crowd
		f.lastReader, f.lastRead = c, batch.began
	}

	var few [maxInlineWriters]*conn
	_, claimed := batch.commit(few[:0])
	switch {
	case len(claimed) == 0:
	case batched:
		f.add(claimed)
	case len(claimed) <= maxInlineWriters:
		if writeFew(claimed, c, eager); eager && packets <= batchedPackets {
			c.reader.packets.ExpectSoon()
		}
	default:
		for _, target := range claimed {
			if target != c {
				go target.writer.writeLoop()
			}
		}
		if slices.Contains(claimed, c) {
			c.writer.writeInline(c.writer.collectInline())
		}
	}
}

// writeFew collects for all before it writes to any, so that one log write covers them.
// Deliveries go first, unless the publisher is eager for its acknowledgement.
func writeFew(claimed []*conn, publisher *conn, eager bool) {
	var outputs [maxInlineWriters]*output
	for i, c := range claimed {
		outputs[i] = c.writer.collectInline()
	}
	for _, publishersTurn := range [...]bool{eager, !eager} {
		for i, c := range claimed {
			if (c == publisher) == publishersTurn {
				c.writer.writeInline(outputs[i])
			}
		}
	}
}

func (f *flushBatcher) add(claimed []*conn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.waiting) == 0 {
		go f.flush()
	}
	f.waiting = append(f.waiting, claimed...)
}

func (f *flushBatcher) flush() {
	runtime.Gosched()
	f.mu.Lock()
	claimed := f.waiting
	f.waiting = nil
	f.mu.Unlock()
	for _, c := range claimed {
		c.writer.writeInline(c.writer.collectInline())
	}
}
