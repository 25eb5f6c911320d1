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
	// A client that sends again within eagerGap, steadyRun times over, is taken to wait for its acknowledgements.
	steadyRun = 8
	eagerGap  = 250 * time.Microsecond
	// After a run of such sends with nobody else's between them, deliveries gather for gatherTime.
	gatherTime              = time.Millisecond
	shortestRun, longestRun = 32, 1 << 15
)

// flushBatcher batches the writes for many clients that each send a little at a
// time. On their own, each would pay for a log write and a write to the
// subscriber. Instead they leave their writers to one goroutine, which lets the
// other ready readers have their turn first.
type flushBatcher struct {
	// The broker's lock guards these.
	lastReader *conn
	lastRead   time.Time
	run        eagerRun

	mu      sync.Mutex
	waiting []*conn // their writers are claimed; a flush is on its way whenever there are any
}

// commitAndFlush ends the batch in which c's reader handled so many packets, and
// runs the writers that now have work in the cheapest way.
func (f *flushBatcher) commitAndFlush(batch *Batch, c *conn, packets int) {
	gap := batch.began.Sub(f.lastRead)
	batched := packets <= batchedPackets && f.lastReader != c && gap < batchedGap
	eager := f.lastReader == c && gap < eagerGap
	waits := eager && packets <= batchedPackets && c.writer.direct != nil
	gathers := false
	// A subscriber's acknowledgement is no sign of a crowd, even while deliveries gather for it.
	if len(batch.touched) > 1 || c.writer.out != nil || c.writer.hasUnclaimedWork() {
		f.lastReader, f.lastRead = c, batch.began
		gathers = f.run.extend(waits && c.writer.out != nil)
	}
	if waits && f.run.length < steadyRun { // a few in a row are only a burst
		eager = false
	}

	var few [maxInlineWriters]*conn
	_, claimed := batch.commit(few[:0])
	switch {
	case len(claimed) == 0:
	case batched:
		f.add(claimed)
	case len(claimed) <= maxInlineWriters && !gathers:
		writeFew(claimed, c, eager)
	default:
		for _, target := range claimed {
			switch {
			case target == c:
			case gathers:
				time.AfterFunc(gatherTime, target.writer.writeLoop)
			default:
				go target.writer.writeLoop()
			}
		}
		if slices.Contains(claimed, c) {
			c.writer.writeInline(c.writer.collectInline())
		}
	}
}

// eagerRun follows a client that sends a message as soon as its last is acknowledged. A write to each
// subscriber per message would cost more than all the rest, so its deliveries gather for a moment.
// It may be waiting for the delivery, though. So each time that it stops at once, the next run must be longer.
type eagerRun struct {
	length int
	needed int // beyond shortestRun
}

// extend hears whether a read continues the run, and reports whether its deliveries are to gather.
func (r *eagerRun) extend(continues bool) (gathers bool) {
	gathered := r.length - r.needed - shortestRun
	if continues {
		r.length = min(r.length+1, 2*longestRun)
		return gathered >= 0
	}
	if r.length = 0; gathered == 1 {
		r.needed = min(4*r.needed+shortestRun, longestRun)
	} else if gathered > 1 {
		r.needed = 0
	}
	return false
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
