package broker

import (
	"slices"
	"sync"
	"sync/atomic"

	"holdfast/internal/api/memory"
)

// reservation is the memory for one large packet, in or out. It is granted whole
// or not at all, so nobody waits while holding a part.
type reservation struct {
	use   memory.Use // Input or Output
	bytes int64
	// onGrant is called, under reservations.mu, if the grant did not come at once. It must not block.
	onGrant func()

	lane    *lane
	granted atomic.Bool // changes under reservations.mu
}

// lane is a line of reservations. Small ones have their own, so that they never wait behind a large one.
type lane struct {
	waiting   []*reservation // oldest first
	heldBytes int64
	// smallestNext alternates with the oldest, so neither a crowd of senders that will stall nor a stream of small packets starves anyone.
	smallestNext bool
}

// reservations decides whose turn it is. A grant depends only on packets in transit,
// which either finish or are cut off as stalled, and never on a queue that
// would have to be acknowledged first. So waiting cannot deadlock.
type reservations struct {
	budget  *memory.Budget
	waiting atomic.Int64 // in all lanes; changes under mu

	// mu guards the rest. It may be taken under the broker's lock, and nothing is taken under it.
	mu                             sync.Mutex
	smallInput, smallOutput, large lane
	// pinned counts the outputs that hold each large payload, which is charged once for them all.
	pinned map[*byte]int
}

// request reports whether the reservation is granted at once. Either way, release must follow.
func (rs *reservations) request(r *reservation) (granted bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	switch {
	case r.bytes > rs.budget.Limit()/16:
		r.lane = &rs.large
	case r.use == memory.Input:
		r.lane = &rs.smallInput
	default:
		r.lane = &rs.smallOutput
	}
	if len(r.lane.waiting) == 0 && rs.fits(r) {
		rs.grant(r)
		return true
	}
	r.lane.waiting = append(r.lane.waiting, r)
	rs.waiting.Add(1)
	rs.serve(r.lane)
	return false
}

// release gives the memory back, or withdraws the request.
func (rs *reservations) release(r *reservation) {
	rs.mu.Lock()
	if r.granted.Swap(false) {
		r.lane.heldBytes -= r.bytes
		rs.budget.Add(r.use, -r.bytes)
	} else if at := slices.Index(r.lane.waiting, r); at >= 0 {
		r.lane.waiting = slices.Delete(r.lane.waiting, at, at+1)
		rs.waiting.Add(-1)
	}
	rs.mu.Unlock()
	rs.freed()
}

// freed follows whatever may have made room.
func (rs *reservations) freed() {
	if rs.waiting.Load() == 0 {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.serve(&rs.smallInput)
	rs.serve(&rs.smallOutput)
	rs.serve(&rs.large)
}

func (rs *reservations) serve(l *lane) {
	for len(l.waiting) > 0 {
		at := 0
		for i := 1; l.smallestNext && i < len(l.waiting); i++ {
			if l.waiting[i].bytes <= l.waiting[at].bytes {
				at = i
			}
		}
		r := l.waiting[at]
		if !rs.fits(r) {
			return
		}
		l.waiting, l.smallestNext = slices.Delete(l.waiting, at, at+1), !l.smallestNext
		rs.waiting.Add(-1)
		rs.grant(r)
		r.onGrant()
	}
}

func (rs *reservations) grant(r *reservation) {
	r.lane.heldBytes += r.bytes
	rs.budget.Add(r.use, r.bytes)
	r.granted.Store(true)
}

// fits lets a lane have its own share even when the budget is spent.
func (rs *reservations) fits(r *reservation) bool {
	limit := rs.budget.Limit()
	switch {
	case rs.budget.Used()+r.bytes <= limit && rs.budget.Of(r.use)+r.bytes <= limit/2:
		return true
	case r.lane == &rs.smallInput:
		return r.lane.heldBytes == 0 || r.lane.heldBytes+r.bytes <= limit/16
	case r.lane == &rs.smallOutput:
		return rs.budget.Of(memory.Output) <= limit/2
	}
	return r.lane.heldBytes == 0 && !rs.outputIsOverShare()
}

func (rs *reservations) outputIsOverShare() bool {
	return rs.budget.Of(memory.Output) > rs.budget.Limit()/4
}

// pin charges a payload that an output refers to.
func (rs *reservations) pin(payload []byte) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.pinned == nil {
		rs.pinned = map[*byte]int{}
	}
	if rs.pinned[&payload[0]]++; rs.pinned[&payload[0]] == 1 {
		rs.budget.Add(memory.Output, int64(len(payload)))
	}
}

func (rs *reservations) unpin(payload []byte) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.pinned[&payload[0]]--; rs.pinned[&payload[0]] == 0 {
		delete(rs.pinned, &payload[0])
		rs.budget.Add(memory.Output, -int64(len(payload)))
	}
}
