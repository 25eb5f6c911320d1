package routes_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestTheLatestRetainedValueFollowsAnOutage(t *testing.T) {
	t.Parallel()
	s := startSite(t, up)
	watcher := subscribe(t, s.cloud.Address, "up/#")
	retain(t, s.Address, 0, "up/door=CLOSED", "up/gone=here")
	watcher.ExpectPayloads("CLOSED", "here")
	s.waitConfirmed("up")

	s.cutLink()
	retain(t, s.Address, 1, "up/mixed=old at 1")
	retain(t, s.Address, 0, "up/door=AJAR", "up/mixed=new at 0", "up/will=old at 0", "up/gone=")
	s.Kill()
	s.Start()
	retain(t, s.Address, 0, "up/door=OPEN")
	retain(t, s.Address, 1, "up/will=new at 1")
	s.restoreLink()
	s.waitConfirmed("up")
	s.flap()
	s.Stop()
	s.startFull()
	send(t, s.Address, 1, false, "up/end=end")
	watcher.ExpectPayloads("CLOSED", "here", "old at 1", "new at 1", "new at 0", "", "OPEN", "end")
	waitRetained(t, s.cloud.Address, "up", "up/door=OPEN", "up/mixed=new at 0", "up/will=new at 1")
}

func TestARetainedValueFollowsPastASilentLinkAndTheRoutesLimits(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"qos: 0", "message_ttl: 1s", "max_queued_bytes: 100, overflow: drop_oldest", "max_queued_bytes: 100, overflow: drop_newest"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			s := startSite(t, up+", "+limit)
			s.link.Silence()
			retain(t, s.Address, 0, "up/door=OPEN")
			s.cutLink()
			var want []string
			for i := range 20 {
				want = append(want, fmt.Sprintf("up/%02d=on", i))
			}
			retain(t, s.Address, 1, want...)
			if limit != "qos: 0" {
				s.WaitMetric(1, "holdfast_route_dropped_total")
			}
			s.Kill()
			s.Start()
			s.restoreLink()
			waitRetained(t, s.cloud.Address, "up", append(want, "up/door=OPEN")...)
			s.waitConfirmed("up")
		})
	}
}

func TestSyncRetainedSendsStoredValuesOnlyWhenTheyAreNeeded(t *testing.T) {
	t.Parallel()
	s := startSite(t, "name: plain, from: local, filter: plain/#, to: cloud")
	retain(t, s.Address, 0, "up/a=1", "up/b=2", "up/secret=3", "late/a=4")
	watcher := subscribe(t, s.cloud.Address, "+/+")
	s.Reload(s.config("", up+", sync_retained: true, exclude: [up/secret]", "name: late, from: local, filter: late/#, to: cloud"))
	watcher.ExpectPayloads("1", "2")
	s.waitConfirmed("up")
	s.flap()
	s.Stop()
	s.startFull()
	send(t, s.Address, 1, false, "up/end=end")
	watcher.ExpectPayloads("1", "2", "end")

	s.waitConfirmed("up")
	s.cloud.Kill()
	s.cloud.Start()
	waitRetained(t, s.cloud.Address, "up", "up/a=1", "up/b=2")
}

func TestSyncRetainedBetweenTwoUpstreams(t *testing.T) {
	t.Parallel()
	s, source := newSite(t), testenv.StartMosquitto(t)
	s.WriteConfig(s.config("") + fmt.Sprintf("  - {name: source, url: %q, client_id: edge}\n", source.URL()) +
		"routes: [{name: across, from: source, filter: up/#, to: cloud, sync_retained: true}]")
	retain(t, source.Address, 0, "up/a=1")
	s.startFull()
	waitRetained(t, s.cloud.Address, "up", "up/a=1")
	s.waitConfirmed("across")
	s.cloud.Kill()
	s.cloud.Start()
	waitRetained(t, s.cloud.Address, "up", "up/a=1")
}

// expectFetched checks that the route has had exactly these values, also after a new connection, and that nothing calls for an operator.
func (s *site) expectFetched(want ...string) {
	s.t.Helper()
	waitRetained(s.t, s.Address, "down", want...)
	s.flap()
	end := subscribe(s.t, s.Address, "down/end")
	send(s.t, s.cloud.Address, 1, false, "down/end=end")
	end.ExpectPayloads("end")
	if route := s.Route("down"); int(route.Messages) != len(want)+1 || route.Dropped != 0 || s.Status().DeadLetters != 0 {
		s.t.Fatalf("route %+v, with %d dead letters", route, s.Status().DeadLetters)
	}
}

func TestRetainedValuesAreFetchedAfterASeedAndARestore(t *testing.T) {
	t.Parallel()
	s := newSite(t, down)
	bridge := rig.Connect(t, s.cloud.Address, rig.ClientOptions{ID: "edge", Persistent: true})
	if _, err := bridge.Paho.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "down/#", QoS: 1, RetainAsPublished: true}}}); err != nil {
		t.Fatal(err)
	}
	bridge.Close()
	retain(t, s.cloud.Address, 0, "down/a=1", "down/b=2")
	s.MustRun("ledger", "seed", "cloud", "down/#")
	s.startFull()
	s.expectFetched("down/a=1", "down/b=2")

	s.Stop()
	s.startFull()
	if messages := s.Route("down").Messages; messages != 0 {
		t.Fatalf("a restart brought %d values again", messages)
	}
	backup := filepath.Join(t.TempDir(), "backup")
	s.MustRun("backup", backup)
	retain(t, s.cloud.Address, 1, "down/a=after the backup")
	waitRetained(t, s.Address, "down", "down/a=after the backup", "down/b=2")
	s.Stop()
	if err := os.RemoveAll(s.Path("data")); err != nil {
		t.Fatal(err)
	}
	s.MustRun("restore", backup)
	s.startFull()
	s.expectFetched("down/a=after the backup", "down/b=2")
}

func TestRetainedValuesAreFetchedAfterEachTakeover(t *testing.T) {
	t.Parallel()
	first := newSite(t)
	config := first.config(", mode: exclusive", down+", on_no_subscriber: dead_letter") +
		fmt.Sprintf("stores: {managed_subscriptions: {path: %q}}", filepath.Join(t.TempDir(), "ledger.db"))
	first.WriteConfig(config)
	second := &site{Node: rig.New(t, config), t: t, cloud: first.cloud, link: first.link}
	retain(t, first.cloud.Address, 1, "down/a=1")
	first.startFull()
	second.Start()
	first.Stop()
	second.WaitLevel(api.LevelFull)
	second.expectFetched("down/a=1")

	retain(t, first.cloud.Address, 1, "down/a=2")
	waitRetained(t, second.Address, "down", "down/a=2")
	first.Start()
	second.Stop()
	first.WaitLevel(api.LevelFull)
	first.expectFetched("down/a=2")
}

func TestABridgeOn311GetsARepeatedStateButNoCopies(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.WriteConfig(s.config(", protocol: 3.1.1, try_private: true", down+", exactly_once: true"))
	s.startFull()
	watcher := subscribe(t, s.Address, "down/#")
	retain(t, s.cloud.Address, 2, "down/a=on", "down/a=on")
	watcher.ExpectPayloads("on", "on")
	s.cutLink()
	retain(t, s.cloud.Address, 2, "down/a=on")
	s.restoreLink()
	s.flap()
	retain(t, s.cloud.Address, 2, "down/a=on", "down/a=end")
	watcher.ExpectPayloads("on", "on", "on", "on", "end")
}

func TestARedriveNeverGoesBackToAnOldState(t *testing.T) {
	t.Parallel()
	s := startSite(t, down+", on_no_subscriber: dead_letter")
	retain(t, s.cloud.Address, 1, "down/a=offline", "down/b=deleted later", "down/c=current")
	send(t, s.cloud.Address, 1, false, "down/a=an event")
	s.Await("four dead letters", func() bool { return s.Status().DeadLetters == 4 })
	s.Stop()
	s.startFull()
	a, rest := subscribe(t, s.Address, "down/a"), subscribe(t, s.Address, "down/b").Subscribe("down/c", 1)
	retain(t, s.cloud.Address, 1, "down/b=", "down/a=online")
	a.ExpectPayloads("offline", "online")

	rig.Contains(t, s.Run("dlq", "redrive", "--all").Output(), "a newer retained value")
	a.ExpectPayloads("offline", "online", "an event")
	rest.ExpectPayloads("deleted later", "current", "", "current")
	waitRetained(t, s.Address, "down", "down/a=online", "down/c=current")
	if left := s.Status().DeadLetters; left != 2 {
		t.Fatalf("%d letters are left", left)
	}
}
