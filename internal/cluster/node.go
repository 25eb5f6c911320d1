// Package cluster makes a process one member of several that hold the same log.
// One leads, and runs the service as a single node does. docs/replication.md has the design.
//
// A Node lasts as long as the process. It enrols in the cluster, gets a copy of the
// log if it needs one, and runs Raft until a fault, after which it begins again.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/cluster/consensus"
	"holdfast/internal/cluster/port"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/config"
	"holdfast/internal/files/vfs"
)

// Lease guards the leader's writes to upstreams.
type Lease = consensus.Lease

// Options connect a Node to its process.
type Options struct {
	Config *config.Config
	// Service is started on the log whenever this member leads.
	Service consensus.Service
	// Fail reports a fault that neither time nor the other members can mend.
	Fail   func(error)
	Logger hclog.Logger
}

// Node is this process's part in the cluster.
type Node struct {
	Options
	files
	nodeID  string
	timeout time.Duration // of an election
	port    *port.Port

	// settings are the running config. Only members and the archive's settings are read anew.
	settings atomic.Pointer[config.Config]
	// identity is zero while the node does not know its cluster, and has no
	// Incarnation while it has no files for Raft.
	identity            atomic.Pointer[raftlog.Identity]
	member              atomic.Pointer[consensus.Member] // nil while Raft does not run
	refills             atomic.Uint64
	leaderClockOffsetMs atomic.Pointer[int64]
	// superseded is set once a peer says that this node's cluster has been recovered without it.
	superseded atomic.Bool
	// lacksArchive is set while the node waits for the archive's rows. archiveSettled, which only
	// run uses, says that it has just got what there was to get.
	lacksArchive   atomic.Bool
	archiveSettled bool

	// changingMembers admits one change of the members at a time.
	changingMembers sync.Mutex

	// mu guards this group, and is never held during I/O or a call to Raft.
	mu      sync.Mutex
	peers   map[string]*peer
	folder  folderContent
	reason  string
	changed chan struct{}
	leader  string // as last announced through changed
	streams *raftStreams

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// fatalError ends the process.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// Start binds the cluster's port, and goes on in the background.
func Start(options Options) (*Node, error) {
	cfg := options.Config
	n := &Node{
		Options: options, files: filesOf(cfg, options.Logger), nodeID: cfg.NodeID, timeout: cfg.Cluster.ElectionTimeout,
		peers: map[string]*peer{}, changed: make(chan struct{}), reason: "starting",
	}
	n.settings.Store(cfg)
	state, err := raftlog.ReadState(n.raftDir)
	if errors.Is(err, raftlog.ErrNewer) {
		return nil, err
	} else if err == nil {
		if err := checkIdentity(state.Identity, cfg); err != nil {
			return nil, err
		}
	}
	n.identity.Store(&state.Identity)
	n.port, err = port.Open(port.Options{
		Listen: cfg.Cluster.Listen, Name: cfg.Cluster.Name, NodeID: n.nodeID, Secret: cfg.Cluster.Secret.Reveal(), Logger: n.Logger,
		ClusterID: func() (id, replaces string) {
			identity := n.identity.Load()
			return identity.ClusterID, identity.Replaces
		},
	})
	if err != nil {
		return nil, err
	}
	n.life, n.end = context.WithCancel(context.Background())
	n.serve(peerKind, n.answerProbes)
	n.serve(copyKind, n.sendCopy)
	n.running.Go(n.watchPeers)
	n.running.Go(n.admitMembers)
	n.running.Go(n.run)
	return n, nil
}

func checkIdentity(stored raftlog.Identity, cfg *config.Config) error {
	if stored.NodeID != cfg.NodeID || stored.Name != cfg.Cluster.Name {
		return fmt.Errorf("the data folder %s is that of member %q of the cluster %q; put node_id and cluster.name back, or empty the folder to join afresh",
			cfg.DataDir, stored.NodeID, stored.Name)
	}
	return nil
}

func raftDirOf(cfg *config.Config) vfs.OS { return vfs.OS(filepath.Join(cfg.DataDir, "cluster")) }

// HasJoined reports whether the data folder is that of a cluster's member.
func HasJoined(cfg *config.Config) bool { return raftlog.Exists(raftDirOf(cfg)) }

// Resign makes way for another leader, if this member leads. Call it before a clean stop.
func (n *Node) Resign(ctx context.Context) {
	if m := n.member.Load(); m != nil && m.Leads() {
		successor, _ := n.successor(m, "")
		if err := m.Resign(ctx, successor); err != nil {
			n.Logger.Warn("could not hand over; the others will elect a leader", "error", err)
		}
	}
}

// Close stops the service, if it runs, and releases the port and the files.
func (n *Node) Close() {
	n.end()
	n.running.Wait()
	n.port.Close()
}

// Reconfigure takes the members' addresses and the archive's settings from a reloaded config.
func (n *Node) Reconfigure(cfg *config.Config) {
	n.settings.Store(cfg)
	n.archive.reconfigure(cfg)
}

// serve handles each stream of a kind, and closes it afterwards or when the node stops.
func (n *Node) serve(kind string, handle func(net.Conn)) {
	streams := n.port.Listen(kind)
	context.AfterFunc(n.life, func() { _ = streams.Close() })
	n.running.Go(func() {
		for stream, err := streams.Accept(); err == nil; stream, err = streams.Accept() {
			n.running.Go(func() {
				defer context.AfterFunc(n.life, func() { port.Abort(stream) })()
				defer port.Abort(stream)
				handle(stream)
			})
		}
	})
}

// pause reports whether the node still runs.
func (n *Node) pause(length time.Duration) bool {
	select {
	case <-n.life.Done():
	case <-time.After(length):
	}
	return n.life.Err() == nil
}

// waitFor sets what the status gives as the reason, and logs it if it is new.
func (n *Node) waitFor(level hclog.Level, format string, args ...any) {
	reason := fmt.Sprintf(format, args...)
	n.mu.Lock()
	known := n.reason == reason
	n.reason = reason
	n.mu.Unlock()
	if !known && reason != "" {
		n.Logger.Log(level, reason)
	}
}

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
		Service: promotion{n}, Formed: n.formed, Reachable: n.reachable, Changed: n.announce,
	}, replica)
	if err != nil {
		return err
	}
	n.mu.Lock()
	n.streams, n.reason = streams, ""
	n.mu.Unlock()
	n.member.Store(m)
	n.announce()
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

// files are a member's places on the disk.
type files struct {
	config  *config.Config
	raftDir vfs.OS
	logDir  vfs.OS
	archive *followerArchive
	logger  hclog.Logger
}

func filesOf(cfg *config.Config, logger hclog.Logger) files {
	return files{cfg, raftDirOf(cfg), vfs.OS(cfg.Durability.DataDir), newFollowerArchive(cfg, logger), logger}
}

func (f files) logOptions() durability.Options {
	options := f.config.Durability.LogOptions()
	options.Logger, options.Salvage = f.logger.Named("wal"), false
	return options
}

// openReplica gives a *durability.DamageError for a log that is not the one that Raft's files expect.
func (f files) openReplica(store *raftlog.Store) (*durability.Replica, error) {
	replica, err := durability.OpenReplica(f.logDir, f.logOptions(), consensus.SpareSegments*store.SegmentBytes())
	if err != nil {
		return nil, err
	}
	if state := store.State(); replica.Cluster() != state.ClusterID || replica.Mark().Number < state.Snapshot.Mark.Number {
		_ = replica.Close()
		return nil, damage(string(f.logDir), "it lacks commits that it had synced")
	}
	f.archive.follow(replica)
	return replica, nil
}

func damage(file, reason string) error {
	return &durability.DamageError{Damage: []durability.Damage{{File: file, Reason: reason}}}
}
