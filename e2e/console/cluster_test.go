package console_test

import (
	"testing"

	"holdfast/e2e/internal/rig"
)

func membersAreShownWithAndWithoutALeader(t *testing.T, b *browser) {
	c := rig.StartCluster(t, "")
	leader := c.Leader()
	follower, other := c.Others(leader)[0], c.Others(leader)[1]
	rig.Connect(t, other.Address, rig.ClientOptions{ID: "pump-7"})
	signIn(t, b, follower.Node)
	b.click("nav a", "Clients")
	b.see("main", "pump-7")
	b.click("nav a", "Overview")
	b.see("#members", "Cluster "+rig.ClusterName, "leader", "this one", "in sync", other.ClusterAddress)

	other.Kill()
	b.see("#problems", "Member "+other.ID+" is away")
	b.screenshot("members")
	leader.Kill()
	b.see("#silence", "no leader")
	b.see("#members", "reachable", "away")
	b.screenshot("no-leader")
	leader.Launch()
	b.see("header", "level: full")
	b.see("#tiles", "Backlog")
}
