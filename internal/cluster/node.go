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
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/cluster/consensus"
	"holdfast/internal/cluster/port"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/config"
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
	n.superseded.Store(state.Superseded)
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
