package failover

import (
	"os"
	"syscall"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// onBothStores runs a test on a shared bbolt file, whose path it gets, and on a three-member etcd.
func onBothStores(t *testing.T, test func(t *testing.T, stores, boltPath string)) {
	t.Parallel()
	t.Run("bbolt", func(t *testing.T) {
		t.Parallel()
		path, stores := sharedFile(t)
		test(t, stores, path)
	})
	t.Run("etcd", func(t *testing.T) {
		t.Parallel()
		test(t, etcdStore(testenv.StartEtcd(t, 3, nil).Endpoints()), "")
	})
}

func lockFile(t *testing.T, path string) (unlock func()) {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the file's lock", func() bool { return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil })
	return func() { _ = file.Close() }
}

// freeze stops a host at a moment when it does not hold the bbolt file's lock.
func freeze(t *testing.T, h *host, boltPath string) {
	if boltPath != "" {
		defer lockFile(t, boltPath)()
	}
	h.Signal(syscall.SIGSTOP)
	testenv.Eventually(t, "the process to stop", func() bool {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(h.PID(), &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return pid == h.PID()
	})
}

func TestOwnerKilled(t *testing.T) {
	onBothStores(t, func(t *testing.T, stores, _ string) {
		s := newSite(t)
		owner, standby, stream := s.pair(stores, stores)
		token := owner.Session("cloud").Lease.Token
		owner.Kill()
		s.expectTakeover(standby, time.Now(), ttl+takeoverAllowance)
		if lease := standby.Session("cloud").Lease; lease.Owner != "b" || lease.Token <= token {
			t.Errorf("the lease is %+v, after token %d", lease, token)
		}
		owner.Start() // its device gets what it had acknowledged and not delivered
		owner.waitStandbyOf("b")
		s.expectNothingLost(stream)
	})
}

func TestOwnerFrozen(t *testing.T) {
	onBothStores(t, func(t *testing.T, stores, boltPath string) {
		s := newSite(t)
		owner, standby, stream := s.pair(stores, stores)
		freeze(t, owner, boltPath)
		s.expectTakeover(standby, time.Now(), ttl+takeoverAllowance)

		before, _ := s.tap.connections()
		owner.Signal(syscall.SIGCONT) // with a socket full of deliveries to acknowledge
		owner.waitStandbyOf("b")
		standby.waitCommands()
		if after, _ := s.tap.connections(); after != before {
			t.Errorf("%d connections since the former owner woke", after-before)
		}

		standby.Stop()
		s.expectTakeover(owner, time.Now(), takeoverAllowance)
		standby.Start()
		s.expectNothingLost(stream)
	})
}

func TestHandoverByTheRunbook(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ttl = 8 * time.Second // far from what a release takes
	_, stores := sharedFile(t)
	owner, standby, stream := s.pair(stores, stores)
	rig.Contains(t, follow(t, standby.Node, "failover.md", "See who owns"), "standby", "a, token 1", "not released")
	expectFailure(t, standby.Run("ledger", "wait-lease", "cloud"), `node "a" holds the lease`)

	if code := owner.Stop(); code != 0 {
		t.Fatalf("exit %d", code)
	}
	s.expectTakeover(standby, time.Now(), takeoverAllowance)
	follow(t, standby.Node, "failover.md", "Hand over")
	owner.Start()
	s.expectNothingLost(stream)

	owner.Stop()
	standby.Stop()
	rig.Contains(t, follow(t, owner.Node, "failover.md", "no owner is active"), "No owner is active")
}

func TestLockedFileStopsTheOwnerAndTheStandbySaysSo(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	path, stores := sharedFile(t)
	owner, standby, stream := s.pair(stores, stores)
	unlock := lockFile(t, path) // as a process frozen in a transaction would
	owner.WaitSession("cloud", "standby")
	standby.Await("the standby's reason", func() bool { return standby.Session("cloud").Reason == "store_unavailable" })
	rig.Contains(t, standby.Session("cloud").Advice, "locked", "frozen")
	if standby.Metric("holdfast_store_failing") != 1 {
		t.Error("holdfast_store_failing is not 1")
	}
	unlock()
	stream.WaitMore(20)
	s.expectNothingLost(stream)
}

func TestTerminalOwnerNeverReleases(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	_, stores := sharedFile(t)
	config := func(name string, settings ...string) string {
		return "node_id: " + name + "\n" + stores + cloudSession(upstream.URL(), append(settings, exclusive(ttl))...)
	}
	owner := rig.Start(t, config("a")+commandRoute)
	owner.WaitLevel(api.LevelFull)
	owner.Stop()
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish(commandTopic, "0")
	owner.WriteConfig(config("a"))
	owner.Start()
	if reason := owner.WaitSession("cloud", "terminal").Reason; reason != "migration_required" {
		t.Fatalf("reason %q", reason)
	}
	owner.Stop()
	rig.Contains(t, owner.MustRun("ledger", "show", "cloud"), "a, token 2", "not released", "retiring")

	// The next process waits the lease out, then drains through the route in the ledger.
	started := time.Now()
	next := rig.Start(t, config("b", "on_pinned_replay: drain"))
	device := rig.StartCollector(t, next.Address, "device", "site1/cmd/#")
	next.WaitLevel(api.LevelConnected)
	if waited := time.Since(started); waited < ttl {
		t.Errorf("it connected after %s, within the TTL", waited)
	}
	device.ExpectAll(1)
	next.WaitLevel(api.LevelFull)
}
