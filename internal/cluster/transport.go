package cluster

import (
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"holdfast/internal/cluster/port"
	"holdfast/internal/cluster/raftlog"
)

// raftCallTimeout is long, for a slow link. A peer that has gone silent is cut off sooner, by its probe.
const raftCallTimeout = 30 * time.Second

// Raft knows a server as NODE/INCARNATION, at NODE/INCARNATION@ADDRESS. A member that
// has been added but not yet met has no incarnation.

func serverID(identity raftlog.Identity) raft.ServerID {
	return raft.ServerID(identity.NodeID + "/" + identity.Incarnation)
}

func newServer(nodeID, incarnation, address string, suffrage raft.ServerSuffrage) raft.Server {
	id := serverID(raftlog.Identity{NodeID: nodeID, Incarnation: incarnation})
	return raft.Server{ID: id, Address: raft.ServerAddress(string(id) + "@" + address), Suffrage: suffrage}
}

func nodeIDOf(id raft.ServerID) string {
	nodeID, _, _ := strings.Cut(string(id), "/")
	return nodeID
}

func addressOf(server raft.Server) string {
	_, address, _ := strings.Cut(string(server.Address), "@")
	return address
}

// raftKind names the incarnation, so a node that has lost its files never hears what was meant for its former self.
func raftKind(id raft.ServerID) string { return "raft " + string(id) }

// raftStreams is a raft.StreamLayer that can end its connections.
type raftStreams struct {
	net.Listener
	node *Node
	id   raft.ServerID
	life context.Context
	end  context.CancelFunc

	mu   sync.Mutex
	open map[*raftStream]struct{} // under mu
}

type raftStream struct {
	net.Conn
	owner *raftStreams
	to    string // empty if the peer dialled
}

func (n *Node) newTransport(id raft.ServerID) (*raftStreams, *raft.NetworkTransport) {
	s := &raftStreams{Listener: n.port.Listen(raftKind(id)), node: n, id: id, open: map[*raftStream]struct{}{}}
	s.life, s.end = context.WithCancel(n.life)
	return s, raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: s, MaxPool: 3, Timeout: raftCallTimeout, Logger: hclog.NewNullLogger(), MsgpackUseNewTimeFormat: true,
	})
}

func (s *raftStreams) track(conn net.Conn, to string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		port.Abort(conn)
		return nil, net.ErrClosed
	}
	stream := &raftStream{conn, s, to}
	s.open[stream] = struct{}{}
	return stream, nil
}

func (s *raftStream) Close() error {
	port.Abort(s.Conn)
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	delete(s.owner.open, s)
	return nil
}

func (s *raftStreams) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return s.track(conn, "")
}

func (s *raftStreams) Dial(target raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	id, address, _ := strings.Cut(string(target), "@")
	nodeID := nodeIDOf(raft.ServerID(id))
	ctx, cancel := context.WithTimeout(s.life, s.node.probeTimeout())
	defer cancel()
	conn, err := s.node.port.Dial(ctx, nodeID, s.node.addressOf(nodeID, address), raftKind(raft.ServerID(id)))
	if err != nil {
		return nil, err
	}
	return s.track(conn, nodeID)
}

// cutOff ends the calls to a peer, so that they are made anew once it answers.
func (s *raftStreams) cutOff(nodeID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for stream := range s.open {
		if stream.to == nodeID {
			port.Abort(stream.Conn)
		}
	}
}

func (s *raftStreams) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
	for stream := range s.open {
		port.Abort(stream.Conn)
	}
	return s.Listener.Close()
}

func (s *raftStreams) Addr() net.Addr { return ownAddress(s.id + "@") }

// ownAddress serves Raft only to tell candidates apart.
type ownAddress string

func (ownAddress) Network() string  { return "cluster" }
func (a ownAddress) String() string { return string(a) }
