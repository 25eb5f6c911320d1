package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"holdfast/internal/api"
	"holdfast/internal/cluster/consensus"
	"holdfast/internal/config"
)

// changeTimeouts bounds a change of the members, in election timeouts.
const changeTimeouts = 5

var errNotLeader = api.Errorf(api.Unavailable, "this member does not lead the cluster now; try again")

// admitMembers lets a leader take in each member's present incarnation: first without a vote,
// and once it has caught up in place of the one before.
func (n *Node) admitMembers() {
	for n.pause(n.probeInterval()) {
		_ = n.asLeader(n.life, func(ctx context.Context, m *consensus.Member) error { // tried again in the next round
			for nodeID, servers := range serversByNode(m) {
				r, err := n.reportOf(nodeID)
				if err != nil || !r.Running || r.ClusterID != n.identity.Load().ClusterID {
					continue
				}
				if err := n.admit(ctx, m, r, servers); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func (n *Node) admit(ctx context.Context, m *consensus.Member, r report, servers []raft.Server) error {
	at := slices.IndexFunc(servers, func(server raft.Server) bool { return server.ID == r.serverID() })
	if at < 0 {
		return m.Add(ctx, newServer(r.NodeID, r.Incarnation, addressOf(servers[len(servers)-1]), raft.Nonvoter))
	}
	present := servers[at]
	keepsUp, _ := m.Progress(present.ID)
	for _, former := range servers {
		// A lost voter goes last, or a smaller majority would count meanwhile.
		if former.ID != present.ID && (former.Suffrage != raft.Voter || keepsUp) {
			if err := m.Remove(ctx, former.ID); err != nil {
				return err
			}
		}
	}
	if present.Suffrage == raft.Voter || !keepsUp {
		return nil
	}
	present.Suffrage = raft.Voter
	err := m.Add(ctx, present)
	if err == nil {
		n.Logger.Info("a member has caught up, and votes", "node_id", r.NodeID)
	}
	return err
}

// formed lets a new cluster serve once all its members vote, or failing that enough
// of them for a commit to need a majority of all.
func (n *Node) formed(m *consensus.Member) bool {
	byNode := serversByNode(m)
	for _, servers := range byNode {
		if last := servers[len(servers)-1]; last.Suffrage != raft.Voter && n.reachable(last.ID) {
			return false
		}
	}
	return m.Voters()/2 >= len(byNode)/2
}

func (n *Node) asLeader(ctx context.Context, change func(context.Context, *consensus.Member) error) error {
	n.changingMembers.Lock()
	defer n.changingMembers.Unlock()
	m := n.member.Load()
	if m == nil || !m.Leads() {
		return errNotLeader
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeouts*n.probeTimeout())
	defer cancel()
	return change(ctx, m)
}

func unconfirmed(err error) error {
	if err == nil {
		return nil
	}
	return api.Errorf(api.Unavailable, "the cluster did not confirm the change (%v); see `holdfast cluster status`, and try again", err)
}

// Add makes a node a member. It has no vote until it runs and has caught up. Call it on the leader.
func (n *Node) Add(ctx context.Context, nodeID, address string) error {
	if _, problem := (config.Member{NodeID: nodeID, Address: address}).Problem(); problem != "" {
		return api.Errorf(api.Invalid, "%s", problem)
	}
	return n.asLeader(ctx, func(ctx context.Context, m *consensus.Member) error {
		members := n.membersOf(m)
		for _, member := range members {
			switch {
			case member.NodeID == nodeID && member.Address == address && !member.Voter:
				return nil // a repeat
			case member.NodeID == nodeID:
				return api.Errorf(api.Conflict, "%s is a member already, at %s; a wiped one rejoins by itself, and one that has moved needs its new address in cluster.members",
					nodeID, member.Address)
			case member.Address == address:
				return api.Errorf(api.Conflict, "member %s has the address %s; remove it first, or use another", member.NodeID, address)
			}
		}
		if len(members) >= config.MaxMembers {
			return api.Errorf(api.Conflict, "the cluster has %d members, which is the most; remove one first", len(members))
		}
		return unconfirmed(m.Add(ctx, newServer(nodeID, "", address, raft.Nonvoter)))
	})
}

// Remove takes a member out of the cluster. Call it on the leader. A leader that
// is to go hands over, and answers that the call must be repeated.
func (n *Node) Remove(ctx context.Context, nodeID string) error {
	return n.asLeader(ctx, func(ctx context.Context, m *consensus.Member) error {
		byNode := serversByNode(m)
		if byNode[nodeID] == nil {
			return noSuchMember(nodeID)
		}
		if err := n.patiently(func() error { return n.checkMajorityWithout(m, nodeID) }); err != nil {
			return err
		}
		if nodeID == n.nodeID {
			if err := n.handOver(ctx, m, ""); err != nil {
				return err
			}
			return errNotLeader
		}
		for _, server := range byNode[nodeID] {
			if err := m.Remove(ctx, server.ID); err != nil {
				return unconfirmed(err)
			}
		}
		n.Logger.Info("removed a member", "node_id", nodeID)
		return nil
	})
}

// patiently repeats a check of who is in sync for a moment, which a new leader needs to find out.
func (n *Node) patiently(check func() error) error {
	err := check()
	for end := time.Now().Add(n.probeTimeout()); err != nil && time.Now().Before(end) && n.pause(10*time.Millisecond); {
		err = check()
	}
	return err
}

func noSuchMember(nodeID string) error {
	return api.Errorf(api.NotFound, "the cluster has no member %q; `holdfast cluster status` lists them", nodeID)
}

func (n *Node) checkMajorityWithout(m *consensus.Member, nodeID string) error {
	voters, present := 0, 0
	for _, server := range m.Servers() {
		if server.Suffrage != raft.Voter || nodeIDOf(server.ID) == nodeID {
			continue
		}
		if voters++; n.inSync(m, server) {
			present++
		}
	}
	switch {
	case voters == 0:
		return api.Errorf(api.Conflict, "%s is the only member with a vote; add another first", nodeID)
	case present <= voters/2:
		return api.Errorf(api.Conflict, "without %s only %d of %d members would be in sync, which is no majority; bring back or remove those that are away first",
			nodeID, present, voters)
	}
	return nil
}

func (n *Node) inSync(m *consensus.Member, server raft.Server) bool {
	keepsUp, _ := m.Progress(server.ID)
	return server.Suffrage == raft.Voter && keepsUp && (server.ID == m.ID || n.reachable(server.ID))
}

// Transfer makes the named member the leader, or with no name the one that is furthest along. Call it on the leader.
func (n *Node) Transfer(ctx context.Context, nodeID string) error {
	return n.asLeader(ctx, func(ctx context.Context, m *consensus.Member) error {
		if nodeID == n.nodeID {
			return nil
		}
		return n.handOver(ctx, m, nodeID)
	})
}

func (n *Node) handOver(ctx context.Context, m *consensus.Member, nodeID string) error {
	var successor *raft.Server
	if err := n.patiently(func() (err error) {
		successor, err = n.successor(m, nodeID)
		return err
	}); err != nil {
		return err
	}
	if err := m.HandOver(ctx, successor); err != nil {
		return unconfirmed(err)
	}
	for leader := m.Leader(); leader == "" && ctx.Err() == nil; leader = m.Leader() {
		time.Sleep(5 * time.Millisecond)
	}
	if leader := m.Leader(); leader == "" || leader == m.ID || nodeID != "" && leader != successor.ID {
		return api.Errorf(api.Unavailable, "%s was not elected; see `holdfast cluster status`, and try again", nodeIDOf(successor.ID))
	}
	return nil
}

func (n *Node) successor(m *consensus.Member, nodeID string) (best *raft.Server, err error) {
	if nodeID != "" && serversByNode(m)[nodeID] == nil {
		return nil, noSuchMember(nodeID)
	}
	var least uint64
	for _, server := range m.Servers() {
		if server.ID == m.ID || nodeID != "" && nodeIDOf(server.ID) != nodeID || !n.inSync(m, server) {
			continue
		}
		if _, behind := m.Progress(server.ID); best == nil || behind < least {
			best, least = &server, behind
		}
	}
	switch {
	case best != nil:
		return best, nil
	case nodeID != "":
		return nil, api.Errorf(api.Conflict, "%s is not in sync, so it cannot lead; see `holdfast cluster status`", nodeID)
	}
	return nil, api.Errorf(api.Conflict, "no other member is in sync, so none can lead; see `holdfast cluster status`")
}
