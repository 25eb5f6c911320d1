package routes_test

import (
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestTopicAndExcludeInBothDirections(t *testing.T) {
	t.Parallel()
	const (
		out = `name: up, from: local, filter: "up/+/+/#", to: cloud, topic: "site1/{2}/{#}", exclude: [up/+/debug/#]`
		in  = `name: down, from: cloud, filter: "down/+/#", to: local, topic: "cmd/{#}/{1}", exclude: [down/test/#]`
	)
	s := startSite(t, out, in)
	cloud, local := subscribe(t, s.cloud.Address, "site1/#"), subscribe(t, s.Address, "cmd/#")
	send(t, s.cloud.Address, 1, false, "down/test/x=excluded", "down/pump/start=1")
	local.ExpectPayloads("1")

	// What is queued keeps its route's topics over a restart, whatever the config says then.
	s.cutLink()
	send(t, s.Address, 1, false, "up/a/debug/x=excluded", "up/a/b/c/d=2")
	if up, down := s.Route("up"), s.Route("down"); up.Excluded != 1 || down.Excluded != 1 || up.Dropped+down.Dropped != 0 ||
		s.Metric("holdfast_route_excluded_total") != 2 || s.Session("cloud").Unmatched != 0 {
		t.Fatalf("routes %+v and %+v", up, down)
	}
	rig.Contains(t, s.MustRun("ledger", "routes", "cloud"), "topic: cmd/{#}/{1}", "- down/test/#")
	s.Kill()
	s.WriteConfig(s.config("", up, in))
	s.Start()
	s.restoreLink()
	cloud.ExpectPayloads("2")
	if got := []string{local.Messages()[0].Topic, cloud.Messages()[0].Topic}; !slices.Equal(got, []string{"cmd/start/pump", "site1/b/c/d"}) {
		t.Fatalf("topics %q", got)
	}
	if excluded := s.Route("down").Excluded; excluded != 0 {
		t.Fatalf("%d excluded deliveries came again", excluded)
	}
}

func TestAReplayThatTheNewRouteExcludesIsNotCovered(t *testing.T) {
	t.Parallel()
	s := startSite(t, down+", exclude: [down/debug]")
	s.Stop()
	send(t, s.cloud.Address, 1, false, "down/debug=never wanted", "down/a=covered")
	s.WriteConfig(s.config("", `name: new, from: cloud, filter: "down/+", to: local, exclude: [down/b]`))
	s.Start()
	s.WaitLevel(api.LevelFull)
	if taken := s.Route("new").Messages; taken != 1 {
		t.Fatalf("the new route took %d", taken)
	}
	s.Stop()
	send(t, s.cloud.Address, 1, false, "down/c=wanted then")
	s.WriteConfig(s.config("", down+", exclude: [down/c]"))
	s.Start()
	if reason := s.WaitSession("cloud", "terminal").Reason; reason != "migration_required" {
		t.Fatalf("terminal with %s", reason)
	}
}

func TestSystemTopicsTakeRoutes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const state = `name: state, from: local, filter: "$SYS/holdfast/sessions/+/state", to: cloud, topic: "edge/{1}"`
	const all = `name: all, from: local, filter: "#", to: cloud, add_prefix: all/`
	s.WriteConfig(s.config("", state, all) + "broker: {sys_interval: 100ms}")
	watcher := subscribe(t, s.cloud.Address, "stats/$SYS/broker/uptime")
	s.startFull()
	waitRetained(t, s.cloud.Address, "edge", "edge/cloud=full")

	s.Reload(s.config("", state, all, `name: stats, from: local, filter: "$SYS/broker/#", to: cloud, add_prefix: stats/`) + "broker: {sys_interval: 100ms}")
	watcher.WaitMessages(2)
	testenv.Eventually(t, "the version, which never changes", func() bool { return len(retainedOn(t, s.cloud.Address, "stats/$SYS/broker/version")) == 1 })
	if status := s.Status(); s.Route("all").Messages != 0 || status.Broker.Retained != 0 {
		t.Fatalf("$SYS reached # or the log: %+v", status)
	}
	local := subscribe(t, s.Address, "$SYS/holdfast/#")
	if got := local.WaitMessages(1); !slices.ContainsFunc(got, func(m *paho.Publish) bool { return string(m.Payload) == "full" }) {
		t.Fatalf("a local subscriber got %v", got)
	}
}
