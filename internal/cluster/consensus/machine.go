package consensus

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/cluster/raftlog"
)

var errOtherHistory = &durability.DamageError{Damage: []durability.Damage{{
	File: "the log", Reason: "its commits are not the leader's; a member may have been started from a copy of its data folder",
}}}

// machine is Raft's state machine: it gives committed entries to the replica.
type machine struct {
	member *Member

	// applied is the index of the last entry, and appliedAt when it was done, by clock.SinceBoot.
	applied   atomic.Uint64
	appliedAt atomic.Int64
	busy      atomic.Bool

	// mu is held to apply an entry, and guards this group.
	mu sync.Mutex
	assembler
	// leaseEnd is when the last leader's lease is sure to be over.
	leaseEnd time.Duration
	lease    *Lease // this member's latest
	// halted is set once an entry could not be applied. Later ones would build on a gap.
	halted bool
}

// Apply implements raft.FSM.
func (f *machine) Apply(entry *raft.Log) any {
	f.busy.Store(true)
	defer f.busy.Store(false)
	for replica, err := f.apply(entry); err != nil; replica, err = f.apply(entry) {
		// A deposed leader's log is opened again, and then takes the entry as any follower's does.
		if !errors.Is(err, durability.ErrDeposed) || !f.member.awaitReplacement(replica) {
			f.mu.Lock()
			f.halted = true
			f.mu.Unlock()
			_ = f.member.fail(err)
			break
		}
	}
	return nil
}

func (f *machine) apply(entry *raft.Log) (*durability.Replica, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.halted {
		return nil, nil
	}
	replica, assembling := f.member.Replica(), f.assembler
	h, proposal, whole, err := assembling.add(entry.Data)
	if whole {
		err = replica.Apply(proposal)
	}
	if err == nil && !replica.Mark().Reaches(h.Applied) {
		err = errOtherHistory // it would pass over every entry from here on, and seem to be in sync
	}
	if err != nil {
		return replica, err
	}
	now := clock.SinceBoot()
	if h.LeaseMs == 0 && h.Epoch == f.last.Epoch {
		f.leaseEnd = now
	}
	f.assembler, f.leaseEnd = assembling, max(f.leaseEnd, now+time.Duration(h.LeaseMs)*time.Millisecond)
	if f.lease != nil {
		f.lease.renew(h)
	}
	f.applied.Store(entry.Index)
	f.appliedAt.Store(int64(now))
	return replica, nil
}

// lead makes the replica the leader's, between two entries.
func (f *machine) lead(epoch uint64) (*durability.Replica, *Lease) {
	f.mu.Lock()
	defer f.mu.Unlock()
	replica := f.member.Replica()
	replica.Lead(epoch)
	f.lease = &Lease{epoch: epoch, notBefore: f.leaseEnd}
	return replica, f.lease
}

// Snapshot implements raft.FSM.
func (f *machine) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.halted || f.parts != nil {
		return nil, errors.New("an entry has not reached the replica")
	}
	return markSnapshot(f.member.Replica().Mark()), nil
}

// Restore implements raft.FSM. The snapshot was accepted because the replica had reached its mark.
func (f *machine) Restore(io.ReadCloser) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.member
	f.assembler, f.leaseEnd = assembler{}, clock.SinceBoot()+m.leaseLength()
	index := m.Store.State().Snapshot.Index
	f.applied.Store(index)
	if last, _ := m.Store.LastIndex(); last > index {
		_ = m.fail(errors.New("the leader's snapshot has replaced later entries")) // Raft would go on believing in them
	}
	return nil
}

// waitForRoom holds back a follower that stores entries faster than it applies them,
// since Raft keeps those between in memory.
func (f *machine) waitForRoom(ctx context.Context, handedOver func() uint64) {
	const maxWaitingEntries = 48
	for f.busy.Load() && handedOver() > f.applied.Load()+maxWaitingEntries && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

// Replay gives the replica every entry after the snapshot, committed or not, while Raft does not run.
func Replay(store *raftlog.Store, replica *durability.Replica) error {
	var parts assembler
	last, err := store.LastIndex()
	for index := store.State().Snapshot.Index + 1; index <= last && err == nil; index++ {
		var entry raft.Log
		if err = store.GetLog(index, &entry); err != nil || entry.Type != raft.LogCommand {
			continue
		}
		_, proposal, whole, unreadable := parts.add(entry.Data)
		if err = unreadable; whole {
			err = replica.Apply(proposal)
		}
	}
	return err
}
