// Package failover proves the leases, the ledger's stores and its commands on
// the built binary, with real Mosquitto and etcd.
package failover

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	ttl = 4 * time.Second
	// takeoverAllowance is what the promise adds to the TTL after a death, and allows after a release.
	takeoverAllowance = 2 * time.Second

	commandFilter = "$share/edge/site1/cmd/#"
	commandTopic  = "site1/cmd/valve"
	commandRoute  = "routes:\n  - {name: commands, from: cloud, filter: '" + commandFilter + "', to: local}\n"
	streamPause   = 5 * time.Millisecond
)

func sharedFile(t *testing.T) (path, stores string) {
	path = filepath.Join(t.TempDir(), "ledger.db")
	return path, fmt.Sprintf("stores: {managed_subscriptions: {path: %q}}\n", path)
}

func etcdStore(endpoints []string, more ...string) string {
	return fmt.Sprintf("stores: {managed_subscriptions: {type: etcd, endpoints: ['%s'], %s}}\n", strings.Join(endpoints, "', '"), strings.Join(more, ", "))
}

// cloudSession starts a sessions section, to which more can be appended.
func cloudSession(url string, settings ...string) string {
	all := strings.Join(settings, ", ")
	if !strings.Contains(all, "unmatched_grace") {
		all = "unmatched_grace: 300ms, " + all
	}
	return fmt.Sprintf("sessions:\n  - {name: cloud, url: %q, client_id: edge-1, %s}\n", url, all)
}

func exclusive(ttl time.Duration) string { return "mode: exclusive, lease_ttl: " + ttl.String() }

// site is hosts that compete for the session "cloud" on one upstream.
type site struct {
	t        *testing.T
	upstream *testenv.Mosquitto
	tap      *tap
	ttl      time.Duration
	hosts    []*host
}

type host struct {
	*rig.Node
	name string
	// device is a local subscriber to the commands.
	device *rig.Collector
}

func newSite(t *testing.T) *site {
	upstream := testenv.StartMosquitto(t)
	return &site{t: t, upstream: upstream, tap: startTap(t, upstream.Address), ttl: ttl}
}

// join starts a host and its device.
func (s *site) join(name, stores string) *host {
	s.t.Helper()
	h := &host{name: name}
	h.Node = rig.Start(s.t, "node_id: "+name+"\n"+stores+cloudSession(s.tap.url, exclusive(s.ttl))+commandRoute)
	h.device = rig.StartCollector(s.t, h.Address, "device", "site1/cmd/#")
	s.hosts = append(s.hosts, h)
	return h
}

// pair returns an owner and a standby, with commands flowing.
func (s *site) pair(ownerStore, standbyStore string) (owner, standby *host, stream *rig.Stream) {
	s.t.Helper()
	owner = s.join("a", ownerStore)
	owner.WaitLevel(api.LevelFull)
	standby = s.join("b", standbyStore)
	standby.waitStandbyOf("a")
	stream = rig.StartStream(s.t, s.upstream.Address, commandTopic, streamPause)
	owner.waitCommands()
	if got := len(standby.device.Firsts()); got != 0 || standby.Status().Level != api.LevelRunning {
		s.t.Fatalf("the standby got %d commands, at level %s", got, standby.Status().Level)
	}
	return owner, standby, stream
}

func (h *host) waitStandbyOf(owner string) { waitStandby(h.Node, "cloud", owner) }

func waitStandby(n *rig.Node, session, owner string) {
	n.Await("a standby of "+owner, func() bool {
		status := n.Session(session)
		return status.State == "standby" && status.Lease != nil && status.Lease.Owner == owner
	})
}

func (h *host) waitCommands() {
	goal := len(h.device.Firsts()) + 20
	h.Await("commands on host "+h.name, func() bool { return len(h.device.Firsts()) >= goal })
}

// expectTakeover fails the test unless the host holds the lease in time, and then carries commands.
func (s *site) expectTakeover(h *host, since time.Time, limit time.Duration) {
	s.t.Helper()
	h.Await("host "+h.name+" to take over", func() bool { return h.Session("cloud").State != "standby" })
	if took := time.Since(since); took > limit {
		s.t.Errorf("the takeover took %s, over %s", took, limit)
	}
	h.waitCommands()
}

// expectNothingLost ends the stream, and waits until each command has reached a device on some host.
func (s *site) expectNothingLost(stream *rig.Stream) {
	s.t.Helper()
	collectors := make([]*rig.Collector, len(s.hosts))
	for i, h := range s.hosts {
		collectors[i] = h.device
	}
	expectTogether(s.t, stream.Stop(), collectors...)
	s.tap.expectOneAtATime()
}

func expectTogether(t *testing.T, count int, collectors ...*rig.Collector) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("all of %d messages", count), func() bool {
		got := make(map[int]bool)
		for _, collector := range collectors {
			for _, number := range collector.Firsts() {
				if number < count {
					got[number] = true
				}
			}
		}
		return len(got) == count
	})
}

func filterState(n *rig.Node, filter string) string {
	for _, f := range n.Session("cloud").Filters {
		if f.Filter == filter {
			return f.State
		}
	}
	return ""
}

// follow runs a runbook's own commands, and answers their questions with yes.
func follow(t *testing.T, n *rig.Node, runbook, heading string) (output string) {
	t.Helper()
	for _, block := range rig.RunbookBlocks(t, runbook, heading) {
		cmd := n.ShellCommand(block)
		cmd.Stdin = strings.NewReader("yes\n")
		result := rig.Finish(t, cmd)
		if result.Code != 0 {
			t.Fatalf("%s: exit %d from\n%s\n%s", runbook, result.Code, block, result.Output())
		}
		output += result.Output()
	}
	return output
}

func expectFailure(t *testing.T, result rig.Result, parts ...string) {
	t.Helper()
	if result.Code != 1 {
		t.Fatalf("exit %d, want 1\n%s", result.Code, result.Output())
	}
	rig.Contains(t, result.Stderr, parts...)
}
