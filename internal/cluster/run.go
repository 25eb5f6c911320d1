package cluster

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/cluster/consensus"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/files/vfs"
)

// fatalError ends the process.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

func (n *Node) run() {
	for pause := time.Duration(0); n.pause(pause); {
		started := time.Now()
		err := n.runOnce()
		if vfs.IsFull(err) && n.shedBacklog() == nil {
			err = nil
		}
		switch {
		case n.life.Err() != nil, err == nil:
			pause = 0
		case errors.As(err, new(fatalError)), errors.As(err, new(consensus.ServiceError)),
			errors.Is(err, raftlog.ErrNewer), errors.Is(err, consensus.ErrNewerEntry), errors.Is(err, durability.ErrNewerVersion),
			errors.Is(err, durability.ErrLocked), errors.Is(err, fs.ErrPermission):
			n.Fail(err)
			return
		default:
			n.waitFor(hclog.Error, "this member is out of the cluster until it can go on: %v", err)
			// Long enough for the others to elect a leader, and longer while the fault lasts.
			if time.Since(started) > 10*n.timeout {
				pause = 0
			}
			pause = min(max(2*pause, 2*n.timeout), 5*n.timeout)
		}
	}
}

// runOnce takes the next step from what the disk holds. It returns nil to be called again at once.
func (n *Node) runOnce() error {
	if n.superseded.Load() {
		// Or at their next start the former members could elect a leader before they meet the survivor.
		if state, err := raftlog.ReadState(n.raftDir); err == nil && !state.Superseded {
			state.Superseded = true
			if err := raftlog.WriteState(n.raftDir, state); err != nil {
				return err
			}
		}
		n.waitFor(hclog.Error, "the cluster was recovered without this member; stop it, empty its data folder, start it and run `holdfast cluster add`")
		<-n.life.Done()
		return nil
	}
	store, err := raftlog.Open(n.raftDir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, raftlog.ErrDamaged) {
		return n.enrol(err)
	} else if err != nil {
		return err
	}
	defer store.Close()
	n.identity.Store(new(store.State().Identity))
	switch store.State().Replica {
	case raftlog.Founding:
		n.waitFor(hclog.Info, "preparing the cluster's first log")
		if err := n.found(n.life, store); err != nil {
			return fatalError{err}
		}
	case raftlog.Stale, raftlog.Partial:
		if err := n.refill(store); err != nil {
			return err
		}
	}
	err = n.runRaft(store)
	var damage *durability.DamageError
	switch {
	case errors.As(err, &damage):
		first := damage.Damage[0]
		n.Logger.Error("this member's data is damaged; it takes a fresh copy from the others", "file", first.File, "offset", first.Offset, "reason", first.Reason)
		return store.SetReplica(raftlog.Stale)
	case errors.Is(err, consensus.ErrBehind):
		n.waitFor(hclog.Info, "%v; it takes a copy", err)
		return n.fetchFromAny(store, n.sources(store.State()))
	case errors.As(err, new(archiveError)):
		err = n.mendArchive(store, err)
		n.archiveSettled = err == nil
		return err
	case errors.Is(err, raftlog.ErrDamaged), n.superseded.Load():
		return nil
	}
	return err
}

func (n *Node) runRaft(store *raftlog.Store) error {
	defer n.archive.release()
	replica, err := n.openReplica(store)
	if err != nil {
		return err
	}
	if !n.archiveSettled {
		if err := n.archive.check(replica.Log()); err != nil {
			_ = replica.Close()
			return err
		}
	}
	n.archiveSettled = false
	n.lacksArchive.Store(false)
	id := serverID(store.State().Identity)
	streams, transport := n.newTransport(id)
	m, err := consensus.Start(consensus.Options{
		ID: id, Store: store, Transport: transport, ElectionTimeout: n.timeout, Logger: n.Logger,
		Reopen:  func() (*durability.Replica, error) { return n.openReplica(store) },
		Service: promotion{n}, Formed: n.formed, Reachable: n.reachable, ArchiveBytes: n.archive.bytes, Changed: n.announce,
	}, replica)
	if err != nil {
		return err
	}
	n.mu.Lock()
	n.streams, n.reason = streams, ""
	n.mu.Unlock()
	n.member.Store(m)
	n.announce()
	n.running.Go(func() { n.watchFiles(m) })
	for m.Err() == nil && !n.superseded.Load() && n.life.Err() == nil {
		select {
		case <-m.Done():
		case <-n.life.Done():
		case <-time.After(n.timeout):
		}
	}
	err = m.Err()
	n.member.Store(nil)
	n.announce()
	m.Close()
	if errors.Is(err, consensus.ErrStopped) { // it has resigned with no successor
		<-n.life.Done()
	}
	return err
}

// promotion gives the archive's file to the service.
type promotion struct{ node *Node }

func (p promotion) Start(log *durability.Log, lease *Lease) error {
	p.node.archive.release()
	err := p.node.Service.Start(log, lease)
	if p.node.leaderClockOffsetMs.Store(nil); err == nil {
		p.node.Logger.Info("this member leads the cluster")
	}
	return err
}

func (p promotion) Stop(ctx context.Context) {
	p.node.Service.Stop(ctx)
	p.node.Logger.Info("this member no longer leads the cluster")
}
