package broker

import (
	"runtime"
	"time"
)

// sliceTime is how long work that can be divided keeps the lock.
const sliceTime = 2 * time.Millisecond

// stepsPerLook spaces the looks at the clock. A step is about one copy of a message.
const stepsPerLook = 256

// YieldIfDue belongs in every loop whose length a client or an operator decides, between
// steps that need not share a commit. If the Batch has had the lock for a slice, it commits,
// lets others have their turn, begins again and reports true. Anything may have changed
// by then, but the Batch and its Tx stay valid, and so does a range over a map.
func (b *Batch) YieldIfDue() bool { return b.yieldAfter(stepsPerLook / 8) }

// yieldAfter is YieldIfDue for a piece of work of so many steps.
func (b *Batch) yieldAfter(steps int) bool {
	if b.steps += steps; b.steps < stepsPerLook {
		return false
	}
	if b.steps = 0; time.Since(b.began) < b.broker.sliceTime {
		return false
	}
	b.unlocked(runtime.Gosched)
	return true
}

// unlocked commits, does work without the lock, and begins again.
func (b *Batch) unlocked(work func()) {
	position := b.Commit()
	work()
	b.broker.Begin()
	b.earlier = position
}

// eachSession visits, in slices, every session that is there throughout. The visit may end the session.
func (b *Broker) eachSession(batch *Batch, visit func(*session)) {
	var sameID []*session
	for _, sessions := range b.sessions.byID {
		sameID = append(sameID[:0], sessions...)
		for _, s := range sameID {
			if !s.ended {
				visit(s)
			}
		}
		batch.YieldIfDue()
	}
}
