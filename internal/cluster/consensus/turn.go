package consensus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/api/clock"
)

const (
	// A handover lets the service settle for settleTime, and its last commits be
	// replicated for flushTime. What is left then was never acknowledged.
	settleTime, flushTime = 400 * time.Millisecond, 300 * time.Millisecond
	renewalsPerTimeout    = 3
)

// handover asks the leader to make way.
type handover struct {
	to *raft.Server
	// last ends the member afterwards, so that it is not promoted again.
	last bool
	done chan error
}

// HandOver stops the service cleanly and releases the lease. It returns once this member no longer leads.
func (m *Member) HandOver(ctx context.Context, to *raft.Server) error {
	return m.ask(ctx, handover{to, false, make(chan error, 1)})
}

// Resign is HandOver, after which the member ends with ErrStopped. The successor may be nil.
func (m *Member) Resign(ctx context.Context, to *raft.Server) error {
	return m.ask(ctx, handover{to, true, make(chan error, 1)})
}

func (m *Member) ask(ctx context.Context, request handover) error {
	select {
	case m.handovers <- request:
		return <-request.done
	case <-m.life.Done():
		return m.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Member) transfer(request handover) {
	ctx, cancel := context.WithTimeout(m.life, 2*m.ElectionTimeout)
	defer cancel()
	var err error
	if to := request.to; to != nil {
		err = await(ctx, func() raft.Future { return m.raft.LeadershipTransferToServer(to.ID, to.Address) })
	}
	if request.last {
		// The successor may need this member's vote.
		for err == nil && request.to != nil && m.Leader() == "" && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		m.end(ErrStopped)
	}
	request.done <- err
}

func (m *Member) mayServe() bool { return m.Replica().Mark() != durability.Mark{} || m.Formed(m) }

func (m *Member) leadWhenElected() {
	for m.life.Err() == nil {
		select {
		case <-m.raft.LeaderCh():
		case <-time.After(m.ElectionTimeout / 20):
		case request := <-m.handovers:
			m.transfer(request)
		case <-m.life.Done():
		}
		if term := m.Term(); m.Leads() && m.mayServe() {
			m.lead(term)
		}
	}
}

// turn is one stretch as the leader: a barrier, then the service, until the log is failed.
type turn struct {
	*Member
	term    uint64
	replica *durability.Replica
	lease   *Lease
	// settling starts the service's stop, and settled is the context of that stop.
	settling          chan struct{}
	settled           context.Context
	stopped, proposed chan struct{}
}

func (m *Member) lead(term uint64) {
	// Its index names the epoch, and once it is applied so is every entry of earlier leaders.
	var barrier raft.IndexFuture
	if await(m.life, func() raft.Future { barrier = m.raft.Barrier(0).(raft.IndexFuture); return barrier }) != nil {
		return
	}
	t := &turn{Member: m, term: term, settling: make(chan struct{}), stopped: make(chan struct{}), proposed: make(chan struct{})}
	t.replica, t.lease = m.machine.lead(barrier.Index())
	settled, hurry := context.WithCancel(context.Background())
	t.settled = settled
	settle := sync.OnceFunc(func() { close(t.settling) })
	go t.propose()
	go t.serve()

	request := t.hold()
	if request != nil {
		settle()
		t.flush()
	}
	t.lease.revoked.Store(true)
	t.replica.Fail(durability.ErrDeposed)
	hurry()
	settle()
	if request != nil {
		t.release()
		m.transfer(*request)
	}
	<-t.stopped
	t.reopen()
}

func (t *turn) serve() {
	defer close(t.stopped)
	log := t.replica.Log()
	if log.Wait(log.End(), durability.Synced) != nil { // the epoch's first commit
		return
	}
	if err := t.Service.Start(log, t.lease); err != nil {
		if log.Err() == nil {
			_ = t.fail(ServiceError{err})
		}
		return
	}
	t.Changed()
	<-t.settling
	t.Service.Stop(t.settled)
	t.Changed()
}

// propose needs no answers: the replica sees its proposals come back, or another in their place.
func (t *turn) propose() {
	defer close(t.proposed)
	if !t.leadsIn(t.term) { // the replica may have the commits of a later epoch
		return
	}
	for p, err := t.replica.Next(); err == nil; p, err = t.replica.Next() {
		h := header{Epoch: p.Epoch, After: p.After, Applied: t.replica.Mark(), LeaseMs: t.leaseLength().Milliseconds(), SentNs: int64(clock.SinceBoot())}
		for _, entry := range split(h, p.Records) {
			t.raft.Apply(entry, 0)
		}
	}
}

// hold returns when the turn is over, with the handover that ends it, if one does.
func (t *turn) hold() *handover {
	renewals := time.NewTicker(t.ElectionTimeout / renewalsPerTimeout)
	defer renewals.Stop()
	for t.leadsIn(t.term) {
		select {
		case <-renewals.C:
			t.replica.Renew()
		case request := <-t.handovers:
			return &request
		case <-t.replica.Log().Failed():
			return nil
		case <-t.raft.LeaderCh():
		case <-t.life.Done():
		}
	}
	return nil
}

func (t *turn) flush() {
	select {
	case <-t.stopped:
	case <-time.After(settleTime):
	}
	defer time.AfterFunc(flushTime, func() { t.replica.Fail(durability.ErrDeposed) }).Stop()
	log := t.replica.Log()
	_ = log.Wait(log.End(), durability.Synced)
}

// release tells the successor that it need not wait. The lease of this member's own
// predecessor is not this member's to release.
func (t *turn) release() {
	select {
	case <-t.proposed:
	case <-time.After(flushTime):
		return
	}
	if clock.SinceBoot() >= t.lease.notBefore && t.leadsIn(t.term) {
		t.raft.Apply(split(header{Epoch: t.lease.epoch}, nil)[0], flushTime)
		// Raft refuses entries that it has not taken up when a transfer begins.
		ctx, cancel := context.WithTimeout(t.life, flushTime)
		defer cancel()
		_ = await(ctx, t.raft.VerifyLeader)
	}
}

// reopen drops what the leader's memory had beyond its files.
func (t *turn) reopen() {
	if err := t.replica.Log().Err(); !errors.Is(err, durability.ErrDeposed) {
		_ = t.fail(err)
	}
	if t.life.Err() != nil {
		return
	}
	_ = t.replica.Close() // it reports that it has failed
	if replica, err := t.Reopen(); t.fail(err) == nil {
		t.Member.replica.Store(replica)
	}
}
