package broker

import (
	"runtime"
	"sync"
	"time"
)

const (
	// maxInlinePumps is how many connections a reader writes to itself: typically its own and one subscriber's.
	maxInlinePumps = 3
	// A read of at most crowdPackets, within crowdGap of another client's, is one of a crowd.
	crowdPackets = 8
	crowdGap     = 100 * time.Microsecond
)

// crowd batches the sending for many clients that each send a little at a
// time. On their own, each would pay for a log write and a write to the
// subscriber. Instead they leave their pumps to one goroutine, which lets the
// other ready readers have their turn first. No timer is involved.
type crowd struct {
	// The broker's lock guards these.
	lastReader *conn
	lastRead   time.Time

	mu      sync.Mutex
	waiting []*conn
}

// commitAndSend ends a reader's batch, and runs the pumps that it has given work in the cheapest way.
func (c *conn) commitAndSend(batch *Batch, packets int) {
	crowd := &c.broker.crowd
	crowded := packets <= crowdPackets && crowd.lastReader != c && batch.began.Sub(crowd.lastRead) < crowdGap
	crowd.lastReader, crowd.lastRead = c, batch.began

	var few [maxInlinePumps]*conn
	_, claimed := batch.commit(few[:0])
	if crowded && len(claimed) > 0 {
		crowd.join(claimed)
		return
	}
	for _, target := range claimed {
		if len(claimed) <= maxInlinePumps || target == c {
			target.pumpInline()
		} else {
			go target.pump()
		}
	}
}

func (w *crowd) join(claimed []*conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		go w.serve()
	}
	w.waiting = append(w.waiting, claimed...)
}

func (w *crowd) serve() {
	runtime.Gosched()
	w.mu.Lock()
	claimed := w.waiting
	w.waiting = nil
	w.mu.Unlock()
	for _, c := range claimed {
		c.pumpInline()
	}
}
