package durability

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/durability/internal/record"
)

const (
	// fullProposalBytes of commits are proposed without waiting for more.
	fullProposalBytes = 256 << 10
	// A proposal that is not full leaves only while fewer than fewInFlight are under way,
	// so that the commits of one round trip share the next.
	fewInFlight, maxInFlight = 2, 8
	// proposeDelay is how long a commit that nobody waits for stays unproposed.
	proposeDelay = 5 * time.Millisecond
)

// proposer takes a leader's commits to its files:
//
//	Tx.Commit   adds to pending
//	seal        closes pending as one commit of the files, under the next Mark
//	Next        hands that to the cluster
//	applyOwn    writes it once the cluster has committed it, and only then ends the waits
type proposer struct {
	leading atomic.Bool // never unset
	// These count Tx's and only grow, under mu: committed <= end, and lastLogged <= end.
	end, committed atomic.Uint64
	lastLogged     atomic.Uint64 // of the last Tx that had records
	// committedSeq is the lowest Seq not yet committed. It is stored before committed.
	committedSeq atomic.Uint64

	// mu guards the rest. It is taken after the log's lock, and never held during I/O.
	mu              sync.Mutex
	epoch           uint64
	applied, sealed Mark
	pending, spare  []byte
	nextSeq         uint64 // after pending
	// sealedEnd is the last position in groups, and wanted the last that should be.
	sealedEnd, wanted uint64
	// groups await their commit, in order. The first inFlight have been proposed.
	groups   []*group
	inFlight int
	delay    *time.Timer
	delaying bool
	wake     chan struct{} // for Next
	advanced chan struct{} // closed and replaced when committed grows

	sealer record.Sealer // only Next uses it
}

// group is the Tx's of one proposal.
type group struct {
	after, mark       Mark
	batch             []byte
	position, nextSeq uint64
	// cut starts a new segment after the batch, for a checkpoint.
	cut bool
}

// Lead lets the log be changed. Every proposal of earlier leaders must have been
// applied, and no Apply be under way.
func (r *Replica) Lead(epoch uint64) {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.epoch, r.sealed, r.nextSeq, r.sealer.Codec = epoch, r.applied, r.log.nextSeq, r.log.codec()
	r.committedSeq.Store(r.nextSeq)
	r.wake, r.advanced = make(chan struct{}, 1), make(chan struct{})
	r.delay = time.AfterFunc(time.Hour, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.delaying = false
		r.want(r.lastLogged.Load())
	})
	// The epoch's first commit, so that the files tell even of a leader that had nothing to do.
	r.pending = record.Append(nil, r.sealed.record(r.queue))
	r.log.budget.Accept(len(r.pending))
	r.want(r.end.Add(1))
	r.leading.Store(true)
}

// submit ends a Tx. It needs the log's lock.
func (r *Replica) submit(batch []byte) Position {
	l := r.log
	if !r.leading.Load() {
		if len(batch) > 0 {
			r.Fail(errors.New("a follower's log was changed"))
		}
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	position := r.end.Add(1)
	if len(batch) == 0 || l.Err() != nil {
		return Position(position)
	}
	l.logged(len(batch))
	l.budget.Accept(len(batch))
	r.pending, r.nextSeq = append(r.pending, batch...), l.nextSeq
	r.lastLogged.Store(position)
	if int64(len(r.pending)) >= min(fullProposalBytes, l.budget.SegmentBytes()/2) {
		r.seal()
	} else if !r.delaying {
		r.delaying = true
		r.delay.Reset(proposeDelay)
	}
	return Position(position)
}

// seal needs mu.
func (r *Replica) seal() *group {
	g := &group{after: r.sealed, position: r.end.Load(), nextSeq: r.nextSeq}
	if len(r.pending) > 0 {
		r.sealed = Mark{r.epoch, r.sealed.Number + 1}
		g.batch = record.AppendMark(record.Append(r.pending, r.sealed.record(r.queue)), record.Commit)
		r.log.budget.Accept(len(g.batch) - len(r.pending))
		r.pending, r.spare = r.spare, nil
	}
	g.mark, r.sealedEnd, r.groups = r.sealed, g.position, append(r.groups, g)
	r.signal()
	return g
}

// want needs mu.
func (r *Replica) want(position uint64) {
	if position > max(r.wanted, r.sealedEnd) {
		r.wanted = position
		r.signal()
	}
}

func (r *Replica) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Renew asks for a proposal soon, even if nothing has changed.
func (r *Replica) Renew() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want(r.end.Add(1))
}

// Next waits for something to propose, until the log fails. One goroutine calls
// it, and copies the records before the proposal can be committed.
func (r *Replica) Next() (Proposal, error) {
	for r.log.Err() == nil {
		if g := r.take(); g != nil {
			return Proposal{Epoch: r.epoch, After: g.after, Records: r.sealer.Seal(g.batch, 0)}, nil
		}
		select {
		case <-r.wake:
		case <-r.log.Failed():
		}
	}
	return Proposal{}, r.log.Err()
}

func (r *Replica) take() *group {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.groups) == r.inFlight && r.inFlight < fewInFlight && r.wanted > r.sealedEnd {
		r.seal()
	}
	if r.inFlight == min(len(r.groups), maxInFlight) {
		return nil
	}
	r.inFlight++
	return r.groups[r.inFlight-1]
}

// applyOwn expects the oldest proposal in flight. Any other means that one was
// lost or that another member has led, and either way memory is wrong.
func (r *Replica) applyOwn(p Proposal) error {
	w := r.log.writer
	r.mu.Lock()
	var g *group
	if r.inFlight > 0 {
		g = r.groups[0]
	}
	r.mu.Unlock()
	if g == nil || p.Epoch != r.epoch || p.After != g.after || (len(p.Records) == 0) != (len(g.batch) == 0) {
		return ErrDeposed
	}
	var spare []byte
	if len(g.batch) > 0 {
		_, spare = w.Enqueue(g.batch)
	}
	if g.cut {
		w.Submit(record.AppendMark(nil, record.Cut))
	}
	if err := w.WaitWritten(w.End()); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if cap(spare) > cap(r.spare) {
		r.spare = spare
	}
	r.applied, r.groups[0] = g.mark, nil
	r.groups, r.inFlight = r.groups[1:], r.inFlight-1
	r.committedSeq.Store(g.nextSeq)
	r.committed.Store(g.position)
	close(r.advanced)
	r.advanced = make(chan struct{})
	r.signal()
	return nil
}

func (r *Replica) reached(p Position) bool {
	return r.committed.Load() >= uint64(p) && r.log.Err() == nil
}

func (r *Replica) wait(p Position) error {
	for r.committed.Load() < uint64(p) && r.log.Err() == nil {
		r.mu.Lock()
		r.want(uint64(p))
		advanced, reached := r.advanced, r.committed.Load() >= uint64(p)
		r.mu.Unlock()
		if !reached {
			select {
			case <-advanced:
			case <-r.log.Failed():
			}
		}
	}
	return r.log.Err()
}

// cut asks for a new segment after all that memory now holds, and gives the state the
// mark that the files will then have. It needs the log's lock.
func (r *Replica) cut() Position {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end.Add(1)
	g := r.seal()
	g.cut = true
	_ = r.log.apply(g.mark.record(r.queue)) // the queue exists
	return Position(g.position)
}
