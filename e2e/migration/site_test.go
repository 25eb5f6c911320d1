// Package migration tests filter removal and the session commands against Mosquitto.
package migration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	commandFilter = "$share/edge/site1/cmd/#"
	commandTopic  = "site1/cmd/valve"

	commands  = `{name: commands, from: cloud, to: local, filter: "` + commandFilter + `", strip_prefix: site1/, add_prefix: plant/}`
	telemetry = `{name: telemetry, from: cloud, to: local, filter: "site1/data/#"}`
	audit     = `{name: audit, from: cloud, to: local, filter: "#", add_prefix: audit/}`
	uplink    = `{name: uplink, from: local, to: cloud, filter: "up/#"}`

	exclusive = "mode: exclusive, lease_ttl: 2s"
	barrier   = "barrier_topic: holdfast/edge-1/barrier"
)

// site is a Mosquitto, and a node that reaches it through a proxy.
type site struct {
	*rig.Node
	t        *testing.T
	upstream *testenv.Mosquitto
	proxy    *rig.Proxy
	// options are the session's other keys.
	options string
}

func newSite(t *testing.T, options string, routes ...string) *site {
	t.Parallel()
	s := &site{t: t, upstream: testenv.StartMosquitto(t, "persistence true"), options: options}
	s.proxy = rig.StartProxy(t, s.upstream.Address)
	s.Node = rig.New(t, s.config(routes...))
	return s
}

func startSite(t *testing.T, options string, routes ...string) *site {
	s := newSite(t, options, routes...)
	s.Start()
	s.WaitLevel(api.LevelFull)
	return s
}

func (s *site) config(routes ...string) string {
	grace := "unmatched_grace: 700ms, "
	if strings.Contains(s.options, "unmatched_grace") {
		grace = ""
	}
	return fmt.Sprintf("sessions: [{name: cloud, url: %q, client_id: edge-1, %s%s}]\nroutes: [%s]\n",
		s.proxy.URL(), grace, s.options, strings.Join(routes, ", "))
}

// handler is the local subscriber to the commands.
func (s *site) handler() *rig.Collector {
	return rig.StartCollector(s.t, s.Address, "handler", "plant/cmd/#")
}

func (s *site) publish(topic string, from, to int) {
	publisher := rig.Connect(s.t, s.upstream.Address, rig.ClientOptions{ID: "publisher"})
	defer publisher.Close()
	for number := from; number < to; number++ {
		publisher.Publish(topic, strconv.Itoa(number))
	}
}

// asBridge connects under the node's client ID, as another program would.
func (s *site) asBridge() *rig.Client {
	return rig.Connect(s.t, s.upstream.Address, rig.ClientOptions{ID: "edge-1", Persistent: true, WithholdAcks: true})
}

// pin stops the node and leaves commands delivered to its client ID and unacknowledged.
func (s *site) pin(count int) {
	s.Stop()
	bridge := s.asBridge()
	s.publish(commandTopic, 0, count)
	bridge.WaitMessages(min(count, 20))
	bridge.Drop()
}

func (s *site) restart(routes ...string) {
	s.WriteConfig(s.config(routes...))
	s.Start()
}

func (s *site) filter(name string) api.FilterStatus {
	for _, filter := range s.Session("cloud").Filters {
		if filter.Filter == name {
			return filter
		}
	}
	return api.FilterStatus{}
}

func (s *site) expectRetired() {
	s.t.Helper()
	s.WaitLevel(api.LevelFull)
	if session := s.Session("cloud"); s.filter(commandFilter).State != "retired" || session.Unmatched != 0 {
		s.t.Fatalf("want a retired filter and nothing unmatched: %+v", session)
	}
}

func (s *site) expectTerminal(reason string) api.SessionStatus {
	s.t.Helper()
	session := s.WaitSession("cloud", "terminal")
	if session.Reason != reason || s.Status().Level != api.LevelRunning {
		s.t.Fatalf("want %s at level running: %+v", reason, session)
	}
	return session
}

func (s *site) waitReason(reason string) {
	s.t.Helper()
	s.Await("the reason "+reason, func() bool { return s.Session("cloud").Reason == reason })
}

func (s *site) mustFail(args ...string) string {
	s.t.Helper()
	result := s.Run(args...)
	if result.Code != 1 {
		s.t.Fatalf("holdfast %v: exit %d, want 1\n%s", args, result.Code, result.Output())
	}
	return result.Output()
}

// follow runs a runbook's own commands, standing in for systemd, and returns what they printed.
func (s *site) follow(runbook, heading string) (output string) {
	s.t.Helper()
	testenv.Program(s.t, "jq")
	for line := range strings.Lines(strings.Join(rig.RunbookBlocks(s.t, runbook, heading), "")) {
		switch strings.TrimSpace(line) {
		case "systemctl stop holdfast":
			if code := s.Stop(); code != 0 {
				s.t.Fatalf("the process exited with %d", code)
			}
		case "systemctl start holdfast":
			s.Start()
		default:
			result := s.Shell(line)
			if output += result.Output(); result.Code != 0 {
				s.t.Fatalf("%s: exit %d\n%s", line, result.Code, result.Output())
			}
		}
	}
	return output
}
