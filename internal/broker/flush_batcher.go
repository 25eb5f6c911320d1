package broker

import (
	"runtime"
	"sync"
	"time"
)

const (
	// maxInlineWriters is how many connections a reader writes to itself: typically its own and one subscriber's.
	maxInlineWriters = 3
	// A read of at most batchedPackets, within batchedGap of another client's, has its writes batched.
	batchedPackets = 8
	batchedGap     = 100 * time.Microsecond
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
	batched := packets <= batchedPackets && f.lastReader != c && batch.began.Sub(f.lastRead) < batchedGap
	f.lastReader, f.lastRead = c, batch.began

	var few [maxInlineWriters]*conn
	_, claimed := batch.commit(few[:0])
	if batched && len(claimed) > 0 {
		f.add(claimed)
		return
	}
	for _, target := range claimed {
		if len(claimed) <= maxInlineWriters || target == c {
			target.writer.writeInline()
		} else {
			go target.writer.writeLoop()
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
		c.writer.writeInline()
	}
}
