package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"holdfast/internal/cluster/consensus"
)

// Status is one node's view of its cluster.
type Status struct {
	// ID is empty until the cluster has formed, and Leader while none is known.
	ID, Leader string
	// Joining is set while this node has no vote.
	Joining bool
	// Reason says what this node is waiting for, if anything.
	Reason  string
	Members []Member
	// Elections is Raft's term, Applied the index of this node's last entry, and
	// Refills the copies that this process has taken.
	Elections, Applied, Refills uint64
}

// Member describes a node of the cluster.
type Member struct {
	NodeID  string `json:"node_id"`
	Address string `json:"address"`
	// Voter is unset while it is joining, or taking a copy.
	Voter bool `json:"voter"`
	// Reachable says that it answers the node that was asked.
	Reachable bool `json:"reachable"`
	// InSync says that it votes and keeps up with the leader. Behind counts the entries that it lacks.
	InSync bool   `json:"in_sync"`
	Behind uint64 `json:"behind"`
}

// Leader names the leader, or nobody. The channel is closed when that may have
// changed, and when this node's service starts or stops.
func (n *Node) Leader() (nodeID string, changed <-chan struct{}) {
	n.mu.Lock()
	changed = n.changed
	n.mu.Unlock()
	return n.currentLeader(), changed
}

// currentLeader falls back on what the peers say, so that a node can pass its clients on while it takes a copy.
func (n *Node) currentLeader() string {
	var term uint64
	if m := n.member.Load(); m != nil {
		if id := m.Leader(); id != "" {
			return nodeIDOf(id)
		}
		term = m.Term()
	}
	leader, found := n.leadingPeer()
	if found && leader.Term >= term && leader.lists(n.nodeID) && leader.ClusterID == n.identity.Load().ClusterID {
		return leader.NodeID
	}
	return ""
}

func (n *Node) announce() {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.changed)
	n.changed = make(chan struct{})
}

// noticeLeader announces a change that came from the probes.
func (n *Node) noticeLeader() {
	leader := n.currentLeader()
	n.mu.Lock()
	known := n.leader == leader
	n.leader = leader
	n.mu.Unlock()
	if known {
		return
	}
	if n.announce(); leader == "" {
		n.Logger.Info("the cluster has no leader")
	} else if leader != n.nodeID {
		n.Logger.Info("another member leads the cluster", "leader", leader)
	}
}

// Status does no I/O.
func (n *Node) Status() Status {
	s := Status{ID: n.identity.Load().ClusterID, Leader: n.currentLeader(), Refills: n.refills.Load()}
	n.mu.Lock()
	s.Reason = n.reason
	n.mu.Unlock()
	m := n.member.Load()
	if m != nil {
		s.Elections, s.Applied, s.Members = m.Term(), m.Applied(), n.membersOf(m)
	}
	// Only the leader knows who keeps up, and a member that was removed may never have been told by Raft.
	if leader, found := n.leadingPeer(); found && (m == nil || !m.Leads() && leader.Term >= m.Term()) {
		s.Members = slices.Clone(leader.Members)
	}
	if len(s.Members) == 0 {
		for _, listed := range n.settings.Load().Cluster.Members {
			s.Members = append(s.Members, Member{NodeID: listed.NodeID, Address: listed.Address})
		}
	}
	var away []string
	listed := false
	for i := range s.Members {
		member := &s.Members[i]
		if member.NodeID == n.nodeID {
			member.Reachable, member.Voter, listed = true, member.Voter && m != nil, true
			s.Joining = !member.Voter
		} else if _, err := n.reportOf(member.NodeID); err != nil {
			member.Reachable, away = false, append(away, err.Error())
		} else {
			member.Reachable = true
		}
		member.InSync = member.InSync && member.Voter && member.Reachable
	}
	switch {
	case !listed:
		s.Joining, s.Reason = true, cmp.Or(s.Reason, n.notAMember())
	case s.Reason != "":
	case s.Leader == "" && len(away) > 0:
		s.Reason = "waiting for a majority: " + strings.Join(away, "; ")
	case s.Leader == "":
		s.Reason = "waiting for a majority of members with a vote to elect a leader"
	case s.Joining:
		s.Reason = "catching up with the leader"
	}
	return s
}

func (n *Node) notAMember() string {
	return fmt.Sprintf("this node is not a member of the cluster; run `holdfast cluster add %s %s` on one that is", n.nodeID, n.addressOf(n.nodeID, ""))
}

// membersOf has one Member for each node, though Raft lists two servers while one replaces the other.
func (n *Node) membersOf(m *consensus.Member) (members []Member) {
	leads := m.Leads()
	for nodeID, servers := range serversByNode(m) {
		server := servers[len(servers)-1]
		member := Member{NodeID: nodeID, Address: n.addressOf(nodeID, addressOf(server)), Voter: server.Suffrage == raft.Voter, Reachable: true}
		if nodeID != n.nodeID {
			r, err := n.reportOf(nodeID)
			member.Reachable = err == nil
			member.Voter = member.Voter && (err != nil || r.Running && server.ID == r.serverID())
		} else if server.ID != m.ID {
			member.Voter = false
		}
		if leads {
			member.InSync, member.Behind = m.Progress(server.ID)
			member.InSync = member.InSync && member.Voter && member.Reachable
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.NodeID, b.NodeID) })
	return members
}

// serversByNode lists each node's servers in the order in which they were added.
func serversByNode(m *consensus.Member) map[string][]raft.Server {
	byNode := map[string][]raft.Server{}
	for _, server := range m.Servers() {
		byNode[nodeIDOf(server.ID)] = append(byNode[nodeIDOf(server.ID)], server)
	}
	return byNode
}

func nodeCount(servers []raft.Server) int {
	nodes := map[string]bool{}
	for _, server := range servers {
		nodes[nodeIDOf(server.ID)] = true
	}
	return len(nodes)
}

func (r report) serverID() raft.ServerID {
	return newServer(r.NodeID, r.Incarnation, "", raft.Voter).ID
}
