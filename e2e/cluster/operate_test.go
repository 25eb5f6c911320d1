package cluster

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestCommandsWorkOnAFollower(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	c := rig.StartCluster(t, bridge(upstream.URL())+"archive: {enabled: true}\n")
	leader := c.Leader()
	follower, other := c.Others(leader)[0], c.Others(leader)[1]
	follower.WaitLevel(api.LevelFull)

	status := follower.Status()
	if status.NodeID != follower.ID || status.Cluster.Name != rig.ClusterName || status.Cluster.Role != api.RoleFollower ||
		len(status.Sessions) != 1 || len(status.Routes) != 2 || !slices.Equal(status.Broker.Listeners, []string{follower.Address}) {
		t.Errorf("the follower's status is %+v, %+v", status, status.Cluster)
	}
	rig.Contains(t, follower.MustRun("status"), leader.ID+" leads", "in sync", "cloud")

	var traced testenv.Output
	trace := testenv.Start(t, follower.Command("trace", "--topic", "outbound/#"), &traced)
	sensor := rig.Connect(t, other.Address, rig.ClientOptions{ID: "sensor"})
	trace.Await("a trace through the follower", func() bool {
		sensor.Publish("outbound/a", "21.5")
		return strings.Contains(traced.String(), "outbound/a")
	})
	follower.Await("the archive", func() bool { return strings.Contains(follower.Run("archive", "list").Stdout, "outbound/a") })
	rig.Contains(t, follower.MustRun("clients", "list"), "sensor")
	follower.MustRun("clients", "kick", "sensor")
	waitDropped(t, sensor)

	follower.MustRun("ledger", "seed", "cloud", "legacy/#")
	rig.Contains(t, other.MustRun("ledger", "show", "cloud"), "legacy/#", "inbound/#")

	next := func(config string) rig.Result {
		testenv.WriteFile(t, follower.Path("next.yaml"), follower.Complete(config+"archive: {enabled: true}\n"+c.Section(follower)))
		return follower.Run("plan", "--config", "next.yaml")
	}
	rig.Contains(t, next(strings.Replace(bridge(upstream.URL()), "inbound/#", "orders/#", 1)).Stdout, "+ add filter orders/#", "- remove filter inbound/#")
	if refused := next(""); refused.Code != 1 || !strings.Contains(refused.Stdout, "refused") {
		t.Errorf("a plan that strands a session gave %+v", refused)
	}

	var after api.ClusterStatus
	must(t, json.Unmarshal([]byte(follower.MustRun("cluster", "transfer", other.ID, "--json")), &after))
	if after.Leader != other.ID {
		t.Errorf("after the transfer %q leads", after.Leader)
	}
	if refused := follower.Run("cluster", "transfer", "nobody"); refused.Code == 0 || !strings.Contains(refused.Stderr, "nobody") {
		t.Errorf("a transfer to no member gave %+v", refused)
	}
}

func TestAMemberWithOtherFilesIsShown(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "broker: {password_file: passwords, acl_file: acl}\n")
	for _, m := range c.Members {
		testenv.WriteFile(t, m.Path("passwords"), "")
		testenv.WriteFile(t, m.Path("acl"), "# only the comment differs on "+m.ID+"\npattern own/%u\n")
	}
	leader := c.Start().Leader()
	odd, asked := c.Others(leader)[0], c.Others(leader)[1]
	expect := func(differs ...string) {
		t.Helper()
		asked.Await(fmt.Sprint("the difference in ", differs), func() bool {
			return !slices.ContainsFunc(asked.Status().Cluster.Members, func(m api.MemberStatus) bool {
				if m.NodeID != odd.ID {
					return m.Version == "" || !m.SameConfig
				}
				return m.Version == "" || !slices.Equal(m.Differs, differs) || m.SameConfig != (len(differs) == 0)
			})
		})
	}
	expect()
	testenv.WriteFile(t, odd.Path("acl"), "pattern own/%c\n")
	odd.MustRun("passwd", "passwords", "alice", "secret")
	odd.Reload(c.Config + c.Section(odd) + "sessions: [{name: cloud, url: \"mqtt://" + testenv.FreeAddress(t) + "\", client_id: edge}]\n" +
		"routes: [{name: up, from: local, to: cloud, filter: up}]\n")
	expect("acls", "routes", "sessions", "users")
	rig.Contains(t, asked.MustRun("cluster", "status"), "other acls, routes, sessions, users")
	if leader.Metric("holdfast_cluster_member_same_config", `member="`+odd.ID+`"`) != 0 {
		t.Error("the metric does not show it")
	}

	testenv.WriteFile(t, asked.Path("acl"), "nonsense\n")
	if asked.Run("reload").Code == 0 {
		t.Error("a follower took an ACL file that it could not lead with")
	}
}

func TestASingleNodeSaysThatItIsNoCluster(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	for _, command := range []string{"status", "transfer", "add b 127.0.0.1:1", "remove b", "recover --yes"} {
		if result := node.Run(strings.Fields("cluster " + command)...); result.Code == 0 || !strings.Contains(result.Stderr, "single node") {
			t.Errorf("cluster %s gave %+v", command, result)
		}
	}
}

func TestDemoLosesNoReadingWhenItsLeaderStops(t *testing.T) {
	t.Parallel()
	var output testenv.Output
	output.ShowOnFailure(t, "demo")
	cmd := rig.New(t, "").Command("demo", "--cluster")
	cmd.Env = append(cmd.Env, "TMPDIR="+t.TempDir())
	demo := testenv.Start(t, cmd, &output)
	reading := regexp.MustCompile(`"reading":(\d+)`)
	demo.Await("readings after a failover", func() bool {
		_, after, _ := strings.Cut(output.String(), "leads now")
		return len(reading.FindAllString(after, 3)) == 3 && strings.Contains(after, "cloud -> local")
	})
	if code := demo.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	seen := map[string]bool{}
	for _, match := range reading.FindAllStringSubmatch(output.String(), -1) {
		seen[match[1]] = true
	}
	for number := 1; number <= len(seen); number++ {
		if !seen[fmt.Sprint(number)] {
			t.Errorf("reading %d is missing", number)
		}
	}
}
