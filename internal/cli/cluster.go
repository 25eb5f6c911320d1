package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"holdfast/internal/api"
)

// PrintCluster prints a cluster's members for people, and what to do about any trouble.
func PrintCluster(w io.Writer, cluster *api.ClusterStatus) {
	table := NewTable(w, "Cluster", clusterSummary(cluster))
	table.Row("ID", cmp.Or(cluster.ID, "none yet"))
	_ = table.Flush()
	printMembers(w, cluster)
	printClusterNotes(w, cluster)
}

func clusterSummary(cluster *api.ClusterStatus) string {
	leader := "NO LEADER"
	if cluster.Leader != "" {
		leader = cluster.Leader + " leads"
	} else if cluster.Role == api.RoleJoining {
		leader = "no leader is known here"
	}
	role := map[api.Role]string{api.RoleLeader: "the leader", api.RoleFollower: "a follower", api.RoleJoining: "joining"}[cluster.Role]
	return fmt.Sprintf("%s; %s, and this member is %s", cluster.Name, leader, role)
}

func printMembers(w io.Writer, cluster *api.ClusterStatus) {
	_, _ = fmt.Fprintln(w)
	table := NewTable(w, "MEMBER", "ADDRESS", "ROLE", "STATE", "CONFIG", "VERSION")
	for _, m := range cluster.Members {
		state, config := cmp.Or(m.Trouble(), "in sync"), "same"
		if cluster.Leader == "" && m.Reachable {
			state = "reachable" // there is nobody to keep up with
		}
		if !m.SameConfig {
			config = "other " + strings.Join(m.Differs, ", ")
		} else if m.Version == "" {
			config = "-"
		}
		table.Row(m.NodeID, m.Address, string(m.Role), state, config, cmp.Or(m.Version, "-"))
	}
	_ = table.Flush()
}

func printClusterNotes(w io.Writer, cluster *api.ClusterStatus) {
	if cluster.Reason != "" {
		printNote(w, "This member", cluster.Reason)
	}
	if cluster.Leader == "" && cluster.Role != api.RoleJoining {
		printNote(w, "No leader", "nothing is acknowledged until a majority of the members reach each other; see runbooks/cluster-no-leader.md")
	} else if shortfall := cluster.Shortfall(); shortfall != "" && cluster.Leader != "" {
		printNote(w, "Warning", shortfall+", so the cluster can spare one member fewer; see runbooks/cluster-member.md")
	}
	for _, m := range cluster.Members {
		if !m.SameConfig {
			printNote(w, "Warning", fmt.Sprintf("member %s has other %s, which would apply if it came to lead; give every member the same files",
				m.NodeID, strings.Join(m.Differs, " and ")))
		}
	}
}
