package reload

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestUnsafeChangesAreRefusedWhole(t *testing.T) {
	t.Parallel()
	upstream, other := rig.Start(t, ""), rig.New(t, "")
	node := rig.Start(t, bridge(upstream.URL(), "", "a"))
	node.WaitLevel(api.LevelFull)

	withRouteB := bridge(upstream.URL(), "", "a", "b")
	for name, c := range map[string]struct{ config, names string }{
		"removed":     {"", "a/#"},
		"renamed":     {strings.ReplaceAll(withRouteB, "cloud", "sky"), "cloud"},
		"url":         {bridge(other.URL(), "", "a", "b"), "ledger move"},
		"client ID":   {strings.ReplaceAll(withRouteB, "edge-1", "edge-2"), "a/#"},
		"mode":        {bridge(upstream.URL(), ", mode: ephemeral", "a", "b"), "a/#"},
		"restart key": {"durability: {codec: json}\n" + withRouteB, "durability.codec"},
	} {
		node.WriteConfig(c.config)
		for _, command := range []string{"plan", "reload"} {
			if result := node.Run(command); result.Code != 1 || !strings.Contains(result.Output(), c.names) {
				t.Errorf("%s: %s exited with %d, and should name %q:\n%s", name, command, result.Code, c.names, result.Output())
			}
		}
		if status := node.Status(); status.Config.Generation != 1 || len(status.Routes) != 1 || status.Level != api.LevelFull {
			t.Fatalf("%s was applied in part: %+v", name, status)
		}
	}
}

func TestSessionCanGoOnceItsFiltersAreRetired(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := rig.Start(t, bridge(upstream.URL(), "", "a"))
	node.WaitLevel(api.LevelFull)
	node.Reload(bridge(upstream.URL(), ""))
	waitFilter(node, "a/#", "retired")
	node.Reload("")
	if sessions := node.Status().Sessions; len(sessions) != 0 {
		t.Errorf("still there: %+v", sessions)
	}
}

func TestSessionWithQueuedMessagesStays(t *testing.T) {
	t.Parallel()
	absent := rig.New(t, "")
	node := rig.Start(t, bridge(absent.URL(), "")+"routes: [{name: up, from: local, filter: up, to: cloud}]")
	rig.Connect(t, node.Address, rig.ClientOptions{}).Publish("up", "queued")
	node.WriteConfig("")
	rig.Contains(t, node.Run("reload").Stderr, "queued", "session retire")
	if queued := node.Route("up").Queued; queued != 1 {
		t.Errorf("%d queued", queued)
	}
}

func TestForgottenSessionIsReportedAtStart(t *testing.T) {
	t.Parallel()
	upstream := rig.Start(t, "")
	node := rig.Start(t, bridge(upstream.URL(), "", "a"))
	node.WaitLevel(api.LevelFull)
	node.Stop()
	node.WriteConfig("")
	node.Start()
	node.WaitLog("edge-1")
	node.Await("a warning in status", func() bool { return strings.Contains(strings.Join(node.Status().Warnings, "\n"), "a/#") })
}

func TestPlanOfACopyChangesNothing(t *testing.T) {
	t.Parallel()
	upstream := rig.Start(t, "")
	node := rig.Start(t, bridge(upstream.URL(), "", "a"))
	node.WaitLevel(api.LevelFull)
	testenv.WriteFile(t, node.Path("next.yaml"), node.Complete(bridge(upstream.URL(), "", "b")))

	var plan api.Plan
	must(t, json.Unmarshal([]byte(node.MustRun("plan", "--config", "next.yaml", "--json")), &plan))
	if !slices.Equal(plan.AddFilters, []api.FilterChange{{Session: "cloud", Filter: "b/#"}}) ||
		!slices.Equal(plan.RemoveFilters, []api.FilterChange{{Session: "cloud", Filter: "a/#"}}) ||
		!slices.Equal(plan.Reconnect, []string{"cloud"}) {
		t.Errorf("plan: %+v", plan)
	}
	rig.Contains(t, node.MustRun("plan", "--config", "next.yaml"), "+ add filter b/#", "- remove filter a/#", "~ reconnect session cloud")
	rig.Contains(t, node.Run("reload", "--config", "next.yaml").Stderr, "copy the new config")
	if status := node.Status(); status.Config != (api.ConfigStatus{Path: node.ConfigPath(), Generation: 1}) || status.Routes[0].Name != "a" {
		t.Errorf("status after a plan: %+v", status)
	}
}

func TestPasswordRotatedUnderTheSameNameReconnectsOnlyItsSession(t *testing.T) {
	t.Parallel()
	passwords := t.TempDir() + "/passwords"
	testenv.WriteFile(t, passwords, "")
	setPassword := func(password string) {
		must(t, exec.Command(testenv.Program(t, "mosquitto_passwd"), "-b", passwords, "edge", password).Run())
	}
	setPassword("first")
	upstream := testenv.StartMosquitto(t, "allow_anonymous false", "password_file "+passwords)
	untouched := rig.StartProxy(t, rig.Start(t, "").Address)
	node := rig.New(t, bridge(upstream.URL(), ", username: edge, password_file: secret")+
		"  - {name: other, url: \""+untouched.URL()+"\", client_id: edge-1}\n")
	testenv.WriteFile(t, node.Path("secret"), "first\n")
	node.Start()
	node.WaitLevel(api.LevelFull)

	setPassword("second")
	upstream.Signal(syscall.SIGHUP)
	node.WaitSession("cloud", "connecting")
	testenv.WriteFile(t, node.Path("secret"), "second\n")
	node.WaitLevel(api.LevelFull)
	if untouched.Connections() != 1 {
		t.Errorf("the other session connected %d times", untouched.Connections())
	}
}
