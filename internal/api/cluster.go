package api

import "fmt"

// Role is what a member does in its cluster.
type Role string

// The roles. A member that is joining has no vote until it has caught up.
const (
	RoleLeader   Role = "leader"
	RoleFollower Role = "follower"
	RoleJoining  Role = "joining"
)

// ClusterStatus describes a cluster as its leader sees it or, without one, as the member that was asked does.
type ClusterStatus struct {
	Name string `json:"name"`
	// ID is empty until the cluster has formed.
	ID string `json:"id"`
	// Role is that of the member that was asked.
	Role Role `json:"role"`
	// Leader is empty while there is none.
	Leader  string         `json:"leader"`
	Members []MemberStatus `json:"members"`
	// Reason says what the member that was asked is waiting for, if anything.
	Reason string `json:"reason,omitempty"`
}

// MemberStatus describes one member.
type MemberStatus struct {
	NodeID    string `json:"node_id"`
	Address   string `json:"address"`
	Role      Role   `json:"role"`
	Reachable bool   `json:"reachable"`
	// InSync is true for a member that votes and keeps up with the leader.
	InSync bool `json:"in_sync"`
	// Behind counts the entries that the leader has and the member has not.
	Behind     uint64 `json:"behind_entries"`
	SameConfig bool   `json:"same_config"`
	// Differs names what is not the same: routes, sessions, users or acls.
	Differs []string `json:"differs,omitempty"`
	// Version is empty until the member has answered.
	Version string `json:"version,omitempty"`
}

// Shortfall says why the cluster cannot spare as many members as it should, or is empty.
func (c *ClusterStatus) Shortfall() string {
	if c.Leader == "" {
		return "the cluster has no leader"
	}
	for _, m := range c.Members {
		if trouble := m.Trouble(); trouble != "" {
			return fmt.Sprintf("member %s is %s", m.NodeID, trouble)
		}
	}
	return ""
}

// Trouble is "away", "joining", "behind" or empty.
func (m MemberStatus) Trouble() string {
	switch {
	case !m.Reachable:
		return "away"
	case m.Role == RoleJoining:
		return "joining"
	case !m.InSync:
		return "behind"
	}
	return ""
}

// MemberRequest is the body of the requests that change a cluster.
type MemberRequest struct {
	NodeID  string `json:"node_id"`
	Address string `json:"address,omitempty"`
}

// MemberReport is what a member tells the others of itself.
type MemberReport struct {
	Version string `json:"version"`
	// Level is that of its own service, so LevelLive unless it leads.
	Level Level `json:"level"`
	// Digests has a hash for each part of the config that must be the same on all members.
	Digests map[string]string `json:"digests"`
}

// ErrNoCluster refuses a cluster's request on a single node.
var ErrNoCluster = Errorf(Conflict, "this is a single node: its config has no cluster section; see docs/cluster.md")
