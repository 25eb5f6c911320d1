package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// follow runs the commands under a runbook's heading, answering yes to any question.
func follow(t *testing.T, node *rig.Node, runbook, heading string, variables ...string) string {
	t.Helper()
	cmd := node.ShellCommand(strings.Join(rig.RunbookBlocks(t, runbook, heading), ""))
	cmd.Env, cmd.Stdin = append(cmd.Env, variables...), strings.NewReader("yes\n")
	result := rig.Finish(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%s, %s: %s", runbook, heading, result.Output())
	}
	return result.Output()
}

func TestRunbooksUpgradeAndReplaceUnderTraffic(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, "")
	flows := localTraffic(t, c.Addresses()...)
	leader := c.Leader()
	follow(t, leader.Node, "cluster-upgrade.md", "Before")
	for _, m := range append(c.Others(leader), leader) {
		if code := m.Stop(); code != 0 {
			t.Fatalf("%s stopped with %d", m.ID, code)
		}
		m.Launch()
		follow(t, m.Node, "cluster-upgrade.md", "Each member")
		flows.waitFlowing()
	}

	first, dead := c.Members[0], c.Members[2]
	dead.Kill()
	first.Await("c to be away", func() bool { return first.View().Cluster.Shortfall() == "member c is away" })
	rig.Contains(t, follow(t, first.Node, "cluster-member.md", "See which"), "member c is away")
	fresh := c.AddMember()
	c.Members = c.Others(dead)
	c.Configure(c.Members...)
	fresh.Launch()
	follow(t, first.Node, "cluster-member.md", "Replace a member with another", "NEW="+fresh.ClusterAddress)
	c.WaitWhole()
	first.MustRun("cluster", "transfer", fresh.ID)
	flows.finish()
}

func TestRunbookRecoversFromALostMajority(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, "")
	survivor, lost := c.Members[0], c.Members[1:]
	survivor.MustRun("cluster", "transfer", survivor.ID)
	reader := rig.ClientOptions{ID: "reader", Persistent: true}
	rig.Connect(t, survivor.Address, reader).Subscribe("t", 1).Close()
	rig.Connect(t, survivor.Address, rig.ClientOptions{}).Publish("t", "kept")
	formerID := survivor.Status().Cluster.ID
	for _, m := range lost {
		m.Kill()
		m.Wipe()
	}
	survivor.Await("no leader", func() bool { return survivor.View().Cluster.Leader == "" })
	rig.Contains(t, follow(t, survivor.Node, "cluster-no-leader.md", "See who is missing"), "NO LEADER")
	if result := survivor.Run("cluster", "recover", "--yes"); result.Code == 0 {
		t.Fatal("it recovered a member that runs")
	}
	survivor.Stop()
	if result := survivor.Run("cluster", "recover"); result.Code == 0 || !strings.Contains(result.Stderr, "nothing was changed") {
		t.Fatalf("without an answer it gave %+v", result)
	}
	rig.Contains(t, follow(t, survivor.Node, "cluster-no-leader.md", "Recover from one survivor"), "lost", "b, c", "off")

	survivor.Start()
	for _, m := range lost {
		m.Launch()
	}
	follow(t, survivor.Node, "cluster-no-leader.md", "Grow again", "B="+lost[0].ClusterAddress, "C="+lost[1].ClusterAddress)
	c.WaitWhole()
	if survivor.Status().Cluster.ID == formerID {
		t.Error("the cluster has kept its ID")
	}
	survivor.Kill()
	rig.Connect(t, c.Leader(lost...).Address, reader).ExpectPayloads("kept")
}

func TestRunbookConvertsAStandbyPair(t *testing.T) {
	t.Parallel()
	const runbook = "cluster-convert.md"
	testenv.Program(t, "jq")
	upstream := testenv.StartMosquitto(t)
	c := rig.NewCluster(t, 3, bridge(upstream.URL()))
	owner, standby := c.Members[0], c.Members[1]
	pair := strings.Replace(c.Config, "client_id: edge", "client_id: edge, mode: exclusive", 1) +
		fmt.Sprintf("stores: {managed_subscriptions: {path: %q}}\n", filepath.Join(t.TempDir(), "ledger.db"))
	owner.WriteConfig(pair)
	owner.Start()
	owner.WaitLevel(api.LevelFull)
	standby.WriteConfig(pair)
	standby.Start()
	machine := rig.ClientOptions{ID: "machine", Persistent: true}
	rig.Connect(t, owner.Address, machine).Subscribe("inbound/#", 1).Close()
	cloud := rig.Connect(t, upstream.Address, rig.ClientOptions{})
	cloud.Publish("inbound/a", "queued on the owner")
	owner.Await("the message", func() bool { return owner.Status().Broker.Queued == 1 })

	if left := strings.TrimSpace(follow(t, standby.Node, runbook, "Empty the standby")); left != "0" {
		t.Fatalf("the standby has %s left", left)
	}
	standby.Stop()
	owner.Stop()
	cloud.Publish("inbound/a", "queued upstream")
	follow(t, owner.Node, runbook, "Bring the ledger home")
	standby.Wipe()
	c.Configure(c.Members...)
	for _, m := range c.Members {
		m.Launch()
	}
	follow(t, standby.Node, runbook, "Start the cluster")
	owner.Kill()
	rig.Connect(t, c.Leader(c.Others(owner)...).Address, machine).ExpectPayloads("queued on the owner", "queued upstream")
}

func TestTheManualsConfigsAreValid(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(rig.Root(), "docs", "cluster.md"))
	must(t, err)
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	var configMap struct{ Data map[string]string }
	must(t, yaml.Unmarshal([]byte(blocks[1][1]), &configMap))
	for host, config := range map[string]string{"host-b": blocks[0][1], "holdfast-1": configMap.Data["holdfast.yaml"]} {
		node := rig.New(t, "")
		node.Env = []string{"HOSTNAME=" + host}
		testenv.WriteFile(t, node.ConfigPath(), config)
		testenv.WriteFile(t, node.Path("passwords"), "")
		testenv.WriteFile(t, node.Path("cluster.secret"), strings.Repeat("0f", 32))
		if report := node.MustRun("check"); !regexp.MustCompile(`HOST LOSS.*\n.*yes +yes +yes +yes +none`).MatchString(report) {
			t.Errorf("check said:\n%s", report)
		}
	}
}
