package failover

import (
	"os"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// inherit leaves a session of edge-1 on the broker, as another program would.
func inherit(t *testing.T, upstream *testenv.Mosquitto, filters ...string) {
	client := rig.Connect(t, upstream.Address, rig.ClientOptions{ID: "edge-1", Persistent: true})
	for _, filter := range filters {
		client.Subscribe(filter, 1)
	}
	client.Close()
}

func expectTerminal(t *testing.T, n *rig.Node, reason string) {
	t.Helper()
	n.Await("a terminal session with "+reason, func() bool {
		status := n.Session("cloud")
		return status.State == "terminal" && status.Reason == reason
	})
}

func TestSeedByTheRunbookWhileRunning(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"mode: persistent", exclusive(ttl)} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			upstream := testenv.StartMosquitto(t)
			inherit(t, upstream, commandFilter, "site1/config/+")
			rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish(commandTopic, "0")
			node := rig.Start(t, cloudSession(upstream.URL(), mode)+commandRoute)
			device := rig.StartCollector(t, node.Address, "device", "site1/cmd/#")
			expectTerminal(t, node, "baseline_required")

			rig.Contains(t, follow(t, node, "baseline-required.md", "Find the cause"), "no records")
			rig.Contains(t, follow(t, node, "baseline-required.md", "Seed"), "site1/config/+  (no route wants it")
			device.ExpectAll(1)
			if state := filterState(node, "site1/config/+"); state != "retired" {
				t.Errorf("the unwanted filter is %q", state)
			}
		})
	}
}

func TestSeedIsInTheStatusWhenItReturns(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, cloudSession(testenv.StartMosquitto(t).URL())+commandRoute)
	node.WaitLevel(api.LevelFull)
	for _, filter := range []string{"a/#", "b/#", "c/#"} {
		node.MustRun("ledger", "seed", "cloud", filter)
		if status := node.Status(); filterState(node, filter) == "" || status.Level == api.LevelFull && filterState(node, filter) != "retired" {
			t.Fatalf("the status is from before %s was seeded: %+v", filter, status)
		}
	}
}

func TestForgetByTheRunbook(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	inherit(t, upstream, "site1/legacy/+", "real/#")
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish("site1/legacy/pump", "orphan")
	node := rig.New(t, cloudSession(upstream.URL())+commandRoute)
	node.Env = []string{"FILTER=site1/#"}
	node.MustRun("ledger", "seed", "cloud", "site1/#", "real/#")
	expectFailure(t, node.Run("ledger", "forget", "cloud", "site1/#", "--yes"), "has not answered an UNSUBSCRIBE")

	node.Start()
	expectTerminal(t, node, "migration_required")
	rig.Contains(t, node.Session("cloud").Advice, "ledger forget cloud")
	rig.Contains(t, follow(t, node, "ledger-forget.md", "Find the wrong guess"), "0x11", "(seeded)")
	rig.Contains(t, node.MustRun("status"), "0x11")
	expectFailure(t, node.Run("ledger", "forget", "cloud", "real/#", "--yes"), "0x00")
	expectFailure(t, node.Run("ledger", "forget", "cloud", commandFilter, "--yes", "--force"), "subscribed by Holdfast")
	expectFailure(t, node.Run("ledger", "forget", "cloud", "site1/#"), "not confirmed")

	follow(t, node, "ledger-forget.md", "Withdraw it")
	rig.Contains(t, follow(t, node, "ledger-forget.md", "Afterwards"), "site1/legacy/pump")
	if state := filterState(node, "site1/#"); state != "" {
		t.Errorf("the forgotten filter is %q", state)
	}

	node.MustRun("ledger", "seed", "cloud", "guess/#")
	rig.Contains(t, node.MustRun("ledger", "forget", "cloud", "guess/#", "--yes", "--force", "--json"), `"forgotten": "guess/#"`)
}

func TestMoveByTheRunbookUnderTraffic(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, stores := sharedFile(t)
	owner, standby, stream := s.pair(stores, stores)
	newURL := strings.Replace(s.tap.url, "127.0.0.1", "localhost", 1)
	moved := func(name string) string {
		return "node_id: " + name + "\n" + stores + cloudSession(newURL, exclusive(ttl)) + commandRoute
	}

	// From the standby, so that the owner is still at work at the old address.
	standby.WriteConfig(moved("b"))
	rig.Contains(t, standby.Run("reload").Output(), "ledger move")
	expectFailure(t, standby.Run("ledger", "move", "cloud", "--from", s.tap.url), "not confirmed")
	standby.Env = []string{"OLD_URL=" + s.tap.url}
	rig.Contains(t, follow(t, standby.Node, "ledger-move.md", "Steps"), newURL, commandFilter)
	standby.waitCommands()
	standby.MustRun("ledger", "move", "cloud", "--from", s.tap.url) // a repeat changes nothing, so does not ask

	owner.Await("the old owner to say why it is idle", func() bool { return owner.Session("cloud").Reason == "ledger_moved" })
	owner.Reload(moved("a"))
	owner.waitStandbyOf("b")
	s.expectNothingLost(stream)
	if _, overlaps := s.tap.connections(); overlaps != 0 {
		t.Error("the new owner connected before the old one had disconnected")
	}
}

func TestRestartAtANewAddressReportsTheOldRecordUntilItIsMoved(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := rig.Start(t, cloudSession(upstream.URL())+commandRoute)
	device := rig.StartCollector(t, node.Address, "device", "site1/cmd/#")
	node.WaitLevel(api.LevelFull)
	node.Stop()
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish(commandTopic, "0")

	node.WriteConfig(cloudSession(rig.StartProxy(t, upstream.Address).URL()) + commandRoute)
	node.Start()
	node.WaitLog("no session in the config mentions")
	node.WaitMetric(1, "holdfast_ledger_unconfigured_records")
	expectTerminal(t, node, "baseline_required")
	rig.Contains(t, node.MustRun("ledger", "routes", "cloud"), upstream.URL(), "filter: "+commandFilter)

	node.Env = []string{"OLD_URL=" + upstream.URL()}
	follow(t, node, "ledger-move.md", "Steps")
	device.ExpectAll(1)
	node.Await("the warning to go", func() bool { return len(node.Status().Warnings) == 0 })
}

func TestCopyFromBoltToEtcdAndBack(t *testing.T) {
	t.Parallel()
	upstream, stores := testenv.StartMosquitto(t), etcdStore(testenv.StartEtcd(t, 1, nil).Endpoints())
	config := cloudSession(upstream.URL(), exclusive(ttl)) + commandRoute
	node := rig.Start(t, config)
	device := rig.StartCollector(t, node.Address, "device", "site1/cmd/#")
	node.WaitLevel(api.LevelFull)
	testenv.WriteFile(t, node.Path("etcd.yaml"), stores)
	expectFailure(t, node.Run("ledger", "copy", "--to", "etcd.yaml"), "is renewing it")
	node.Stop()
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish(commandTopic, "0")
	before := node.MustRun("ledger", "show", "--json")

	node.WriteConfig(stores + config)
	node.MustRun("ledger", "copy", "--from", "data/ledger.db")
	node.MustRun("ledger", "copy", "--to", "again.db")
	testenv.WriteFile(t, node.Path("again.yaml"), "stores: {managed_subscriptions: {path: again.db}}\n"+config)
	if after := node.MustRun("ledger", "show", "--json", "--config", "again.yaml"); after != before {
		t.Errorf("after two copies the ledger is\n%s\nnot\n%s", after, before)
	}
	node.Start()
	node.WaitLevel(api.LevelFull)
	device.ExpectAll(1)
}

func TestLostStoreFailsClosedAndIsReplacedByTheRunbook(t *testing.T) {
	t.Parallel()
	for want, lose := range map[string]func(path string) error{
		"empty":     func(path string) error { return os.Truncate(path, 0) },
		"truncated": func(path string) error { return os.Truncate(path, 9000) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			upstream := testenv.StartMosquitto(t)
			link := rig.StartProxy(t, upstream.Address)
			node := rig.Start(t, cloudSession(link.URL())+commandRoute)
			device := rig.StartCollector(t, node.Address, "device", "site1/cmd/#")
			node.WaitLevel(api.LevelFull)
			node.Stop()
			node.MustRun("ledger", "copy", "--to", "saved.db")
			rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish(commandTopic, "0")
			if err := lose(node.Path("data", "ledger.db")); err != nil {
				t.Fatal(err)
			}

			connections := link.Connections()
			node.Start()
			node.Await("store_unavailable", func() bool { return node.Session("cloud").Reason == "store_unavailable" })
			expectFailure(t, node.Run("ledger", "show"), want, "ledger init")
			expectFailure(t, node.Run("ledger", "seed", "cloud"), want)
			node.Stop()
			if link.Connections() != connections {
				t.Error("the session connected with no ledger")
			}

			node.Env = []string{"BACKUP=saved.db"}
			follow(t, node, "ledger-store.md", "Replace a lost")
			rig.Contains(t, follow(t, node, "ledger-store.md", "With a backup"), commandFilter)
			node.Start()
			device.ExpectAll(1)
		})
	}
}

func TestDeletedLedgerNeedsABaseline(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"mode: persistent", exclusive(ttl)} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			upstream := testenv.StartMosquitto(t)
			link := rig.StartProxy(t, upstream.Address)
			node := rig.Start(t, cloudSession(link.URL(), mode)+commandRoute)
			device := rig.StartCollector(t, node.Address, "device", "site1/cmd/#")
			node.WaitLevel(api.LevelFull)
			node.Stop()
			rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish(commandTopic, "0")
			if err := os.Remove(node.Path("data", "ledger.db")); err != nil {
				t.Fatal(err)
			}

			connections := link.Connections()
			node.Start()
			expectTerminal(t, node, "baseline_required")
			expectFailure(t, node.Run("ledger", "show"), "gone", "ledger init")
			if link.Connections() != connections {
				t.Error("the session connected with no ledger")
			}
			rig.Contains(t, node.MustRun("ledger", "seed", "cloud", commandFilter), "a new one was started")
			node.WaitLevel(api.LevelFull)
			device.ExpectAll(1)
		})
	}
}
