package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/cluster/port"
)

const peerKind = "peer"

// report is a node's answer to a probe. Every node probes every other, whether or not Raft runs.
type report struct {
	NodeID      string `json:"node_id"`
	ClusterID   string `json:"cluster_id,omitempty"`
	Replaces    string `json:"replaces,omitempty"`
	Incarnation string `json:"incarnation,omitempty"`
	WallUnixMs  int64  `json:"wall_unix_ms"`
	// Folder and Listed decide whether a cluster forms.
	Folder       folderContent `json:"folder,omitempty"`
	Listed       []string      `json:"listed,omitempty"`
	LacksArchive bool          `json:"lacks_archive,omitempty"`
	// The rest is set while Raft runs. Mark is how far a copy from this node would reach.
	Running  bool            `json:"running,omitempty"`
	Leads    bool            `json:"leads,omitempty"`
	Term     uint64          `json:"term,omitempty"`
	Mark     durability.Mark `json:"mark"`
	LogBytes int64           `json:"log_bytes,omitempty"`
	Members  []Member        `json:"members,omitempty"`
}

func (r report) lists(nodeID string) bool {
	return slices.ContainsFunc(r.Members, func(m Member) bool { return m.NodeID == nodeID })
}

// peer is what this node knows of another. Node.mu guards it.
type peer struct {
	address string
	stop    context.CancelFunc
	// report is the last answer, and err why the last probe had none.
	report report
	err    error
}

var errNotProbed = errors.New("a member has not answered yet")

func (n *Node) ownReport() report {
	identity := n.identity.Load()
	r := report{NodeID: n.nodeID, ClusterID: identity.ClusterID, Replaces: identity.Replaces, Incarnation: identity.Incarnation}
	r.WallUnixMs = clock.Wall(clock.NowUnixMs()).UnixMilli()
	for _, m := range n.settings.Load().Cluster.Members {
		r.Listed = append(r.Listed, m.NodeID)
	}
	slices.Sort(r.Listed)
	r.LacksArchive = n.archive == nil || n.lacksArchive.Load()
	n.mu.Lock()
	r.Folder = n.folder
	n.mu.Unlock()
	if m := n.member.Load(); m != nil {
		r.Running, r.Leads, r.Term, r.Mark, r.Members = true, m.Leads(), m.Term(), m.Replica().Mark(), n.membersOf(m)
		r.LogBytes = m.Replica().Log().Stats().SizeBytes
	}
	return r
}

func (n *Node) answerProbes(stream net.Conn) {
	for {
		_ = stream.SetDeadline(time.Now().Add(time.Minute + 2*n.timeout))
		if _, err := stream.Read(make([]byte, 1)); err != nil || port.Send(stream, n.ownReport()) != nil {
			return
		}
	}
}

// probeTimeout is how long a peer may be silent before it counts as away.
func (n *Node) probeTimeout() time.Duration { return max(n.timeout, time.Second) }

// probeInterval is shorter while someone is waiting for news.
func (n *Node) probeInterval() time.Duration {
	if m := n.member.Load(); m != nil && m.Leader() != "" && m.Voters() == len(m.Servers()) {
		return min(n.timeout, time.Second) / 4
	}
	return min(n.timeout, time.Second) / 16
}

// addressOf prefers this node's own config, which may know of a move or of a way round.
func (n *Node) addressOf(nodeID, replicated string) string {
	for _, m := range n.settings.Load().Cluster.Members {
		if m.NodeID == nodeID {
			return m.Address
		}
	}
	return replicated
}

// knownAddresses has the configured members, Raft's, and those that peers have told of,
// since a node that was away or wiped may be looking for a leader that was added later.
func (n *Node) knownAddresses() map[string]string {
	addresses := map[string]string{}
	for _, r := range n.reports() {
		for _, m := range r.Members {
			addresses[m.NodeID] = m.Address
		}
	}
	if m := n.member.Load(); m != nil {
		for _, server := range m.Servers() {
			addresses[nodeIDOf(server.ID)] = addressOf(server)
		}
	}
	for _, m := range n.settings.Load().Cluster.Members {
		addresses[m.NodeID] = m.Address
	}
	delete(addresses, n.nodeID)
	return addresses
}

func (n *Node) watchPeers() {
	for more := true; more; more = n.pause(n.probeInterval()) {
		addresses := n.knownAddresses()
		n.mu.Lock()
		for nodeID, p := range n.peers {
			if addresses[nodeID] != p.address {
				p.stop()
				delete(n.peers, nodeID)
			}
		}
		for nodeID, address := range addresses {
			if n.peers[nodeID] == nil {
				ctx, stop := context.WithCancel(n.life)
				p := &peer{address: address, stop: stop, err: errNotProbed}
				n.peers[nodeID] = p
				n.running.Go(func() { n.keepProbing(ctx, nodeID, p) })
			}
		}
		n.mu.Unlock()
	}
}

func (n *Node) keepProbing(ctx context.Context, nodeID string, p *peer) {
	for ctx.Err() == nil {
		err := n.probe(ctx, nodeID, p)
		var foreign *port.ForeignError
		if errors.As(err, &foreign) && foreign.Supersedes {
			n.superseded.Store(true)
		}
		n.mu.Lock()
		wasReachable, streams := p.err == nil, n.streams
		p.err = err
		n.mu.Unlock()
		if streams != nil {
			streams.cutOff(nodeID)
		}
		if n.noticeLeader(); wasReachable && ctx.Err() == nil {
			n.Logger.Warn("a member is away", "node_id", nodeID, "error", err)
		}
		n.pause(min(n.timeout, time.Second) / 8)
	}
}

// probe asks over one stream until that fails.
func (n *Node) probe(ctx context.Context, nodeID string, p *peer) error {
	dialling, cancel := context.WithTimeout(ctx, n.probeTimeout())
	defer cancel()
	stream, err := n.port.Dial(dialling, nodeID, p.address, peerKind)
	if err != nil {
		return err
	}
	defer port.Abort(stream)
	defer context.AfterFunc(ctx, func() { port.Abort(stream) })()
	for {
		_ = stream.SetDeadline(time.Now().Add(n.probeTimeout()))
		_, _ = stream.Write([]byte{0}) // the read fails too
		r, err := port.Receive[report](stream)
		if err != nil {
			return fmt.Errorf("member %s at %s: %w", nodeID, p.address, err)
		}
		if own := n.identity.Load().ClusterID; r.ClusterID != "" && own != "" && r.ClusterID != own {
			return fmt.Errorf("member %s has joined another cluster", nodeID)
		}
		if r.Leads {
			n.leaderClockOffsetMs.Store(new(r.WallUnixMs - clock.NowUnixMs()))
		}
		n.mu.Lock()
		back := p.err != nil
		p.report, p.err = r, nil
		n.mu.Unlock()
		if n.noticeLeader(); back {
			n.Logger.Info("a member answers", "node_id", nodeID)
		}
		n.pause(n.probeInterval())
	}
}

// reports are those of the peers that answer.
func (n *Node) reports() (reports []report) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.peers {
		if p.err == nil {
			reports = append(reports, p.report)
		}
	}
	return reports
}

// reportOf gives the peer's last report even with an error.
func (n *Node) reportOf(nodeID string) (report, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.peers[nodeID]; p != nil {
		return p.report, p.err
	}
	return report{}, errNotProbed
}

func (n *Node) reachable(id raft.ServerID) bool {
	_, err := n.reportOf(nodeIDOf(id))
	return err == nil
}

// leadingPeer is the report of the peer that has led most recently.
func (n *Node) leadingPeer() (leader report, found bool) {
	for _, r := range n.reports() {
		if r.Leads && r.Term >= leader.Term {
			leader, found = r, true
		}
	}
	return leader, found
}

// LeaderClockOffsetMs is how far the wall clock of the last other leader was ahead of
// clock.NowUnixMs. It is not known if this member has led since, or has met no leader.
func (n *Node) LeaderClockOffsetMs() (offsetMs int64, known bool) {
	if measured := n.leaderClockOffsetMs.Load(); measured != nil {
		return *measured, true
	}
	return 0, false
}

// Dial opens a stream to another member, for its Listen of that kind.
func (n *Node) Dial(ctx context.Context, nodeID, kind string) (net.Conn, error) {
	address := n.knownAddresses()[nodeID]
	if address == "" {
		return nil, fmt.Errorf("%q is not another member of the cluster", nodeID)
	}
	stream, err := n.port.Dial(ctx, nodeID, address, kind)
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// Listen yields the other members' streams of a kind, until the node is closed.
func (n *Node) Listen(kind string) net.Listener { return n.port.Listen(kind) }
