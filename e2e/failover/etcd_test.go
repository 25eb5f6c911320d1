package failover

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestOwnerCutOffFromEtcd(t *testing.T) {
	t.Parallel()
	s, cluster := newSite(t), testenv.StartEtcd(t, 3, nil)
	var links []*rig.Proxy
	var endpoints []string
	for _, member := range cluster.Members {
		link := rig.StartProxy(t, member.Address)
		links, endpoints = append(links, link), append(endpoints, "http://"+link.Address)
	}
	owner, standby, stream := s.pair(etcdStore(endpoints), etcdStore(cluster.Endpoints()))
	for _, link := range links {
		link.Silence()
	}
	cutAt := time.Now()
	if status := owner.WaitSession("cloud", "standby"); status.Reason != "store_unavailable" {
		t.Errorf("the former owner does not say why it stopped: %+v", status)
	}
	s.expectTakeover(standby, cutAt, ttl+takeoverAllowance)
	if _, overlaps := s.tap.connections(); overlaps != 0 {
		t.Error("the standby connected before the owner had disconnected")
	}
	for _, link := range links {
		link.Up()
	}
	owner.waitStandbyOf("b")
	s.expectNothingLost(stream)
}

func TestLosingOneEtcdMemberChangesNothing(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, cluster := newSite(t), testenv.StartEtcd(t, 3, nil)
			s.ttl = 8 * time.Second
			// The worst member to lose: the leader, which is also the one in use.
			leader, endpoints := cluster.Leader(), cluster.Endpoints()
			endpoints[0], endpoints[leader] = endpoints[leader], endpoints[0]
			owner, standby, stream := s.pair(etcdStore(endpoints), etcdStore(endpoints))
			connections, _ := s.tap.connections()

			cluster.Members[leader].Signal(signal)
			lostAt := time.Now()
			owner.Await("a whole TTL to pass", func() bool {
				if status := owner.Session("cloud"); status.State != "full" || status.Lease.Token != 1 {
					t.Fatalf("after %s the owner is %s, with lease %+v", time.Since(lostAt), status.State, status.Lease)
				}
				return time.Since(lostAt) > s.ttl
			})
			standby.waitStandbyOf("a")
			owner.device.ExpectAll(stream.Stop())
			if now, _ := s.tap.connections(); now != connections {
				t.Errorf("%d new connections to the upstream", now-connections)
			}
		})
	}
}

func TestStandbyContinuesAHalfDoneMigration(t *testing.T) {
	t.Parallel()
	upstream, stores := testenv.StartMosquitto(t), etcdStore(testenv.StartEtcd(t, 3, nil).Endpoints())
	config := func(name string, settings ...string) string {
		return "node_id: " + name + "\n" + stores + cloudSession(upstream.URL(), append(settings, exclusive(ttl))...)
	}
	const newRoute = "routes:\n  - {name: jobs, from: cloud, filter: 'site1/jobs/#', to: local}\n"
	owner := rig.Start(t, config("a", "unmatched_grace: 4m")+commandRoute)
	owner.WaitLevel(api.LevelFull)
	standby := rig.Start(t, config("b")+newRoute) // it has never heard of the old filter
	device := rig.StartCollector(t, standby.Address, "device", "site1/#")
	owner.Reload(config("a", "unmatched_grace: 4m") + newRoute)
	owner.WaitSession("cloud", "verifying")
	owner.Kill()

	publisher := rig.Connect(t, upstream.Address, rig.ClientOptions{})
	publisher.Publish("site1/jobs/1", "0")
	standby.WaitLevel(api.LevelFull)
	if state := filterState(standby, commandFilter); state != "retired" {
		t.Fatalf("the old filter is %q", state)
	}
	publisher.Publish(commandTopic, "99")
	publisher.Publish("site1/jobs/1", "1")
	device.ExpectAll(2)
	if state := standby.Session("cloud").State; state != "full" {
		t.Fatalf("the session is %s: the old filter still delivers", state)
	}
}

func TestEtcdWithTLSAndAuthentication(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	upstream, cluster, client := testenv.StartMosquitto(t), testenv.StartEtcd(t, 3, authority), authority.Issue("edge")
	cluster.RequirePassword("holdfast", "open-sesame", "/holdfast/")
	good := etcdStore(cluster.Endpoints(), "username: holdfast, password: open-sesame, prefix: /holdfast/",
		fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}", authority.File, client.CertFile, client.KeyFile))
	node := rig.Start(t, good+cloudSession(upstream.URL(), exclusive(ttl))+commandRoute)
	node.WaitLevel(api.LevelFull)
	rig.Contains(t, node.MustRun("ledger", "show"), commandFilter, "active")

	for _, c := range []struct{ right, wrong, want string }{
		{"open-sesame", "shut-sesame", "username and password"},
		{"/holdfast/", "/other/", "readwrite on the prefix"},
		{authority.File, testenv.NewAuthority(t).File, "certificate"},
	} {
		result := rig.New(t, strings.Replace(good, c.right, c.wrong, 1)).Run("ledger", "show")
		expectFailure(t, result, c.want)
		if strings.Contains(result.Output()+node.Output.String(), "sesame") {
			t.Errorf("the password was printed:\n%s", result.Output())
		}
	}
}

func TestSessionsHaveDifferentOwners(t *testing.T) {
	t.Parallel()
	upstream, stores := testenv.StartMosquitto(t), etcdStore(testenv.StartEtcd(t, 3, nil).Endpoints())
	one := stores + cloudSession(upstream.URL(), exclusive(ttl))
	both := one + fmt.Sprintf("  - {name: second, url: %q, client_id: edge-2, %s}\n", upstream.URL(), exclusive(ttl))
	a := rig.Start(t, "node_id: a\n"+one)
	a.WaitLevel(api.LevelFull)
	b := rig.Start(t, "node_id: b\n"+both)
	b.WaitSession("second", "full")
	a.Reload("node_id: a\n" + both)
	waitStandby(a, "second", "b")
	waitStandby(b, "cloud", "a")
	b.Stop()
	a.WaitLevel(api.LevelFull)
}

func TestHostsShareLoadThroughASharedFilter(t *testing.T) {
	t.Parallel()
	upstream, stores := testenv.StartMosquitto(t), etcdStore(testenv.StartEtcd(t, 3, nil).Endpoints())
	config := stores + strings.Replace(cloudSession(upstream.URL()), "edge-1", `"edge-${HOSTNAME}"`, 1) + commandRoute
	var devices []*rig.Collector
	var node *rig.Node
	for _, name := range []string{"a", "b"} {
		node = rig.New(t, config)
		node.Env = []string{"HOSTNAME=" + name}
		node.Start()
		node.WaitLevel(api.LevelFull)
		devices = append(devices, rig.StartCollector(t, node.Address, "device", "site1/cmd/#"))
	}
	stream := rig.StartStream(t, upstream.Address, commandTopic, 0)
	stream.WaitMore(100)
	count := stream.Stop()
	expectTogether(t, count, devices...)
	if a, b := len(devices[0].Firsts()), len(devices[1].Firsts()); a == 0 || b == 0 || a+b > count+1 {
		t.Errorf("the hosts got %d and %d of %d", a, b, count)
	}
	rig.Contains(t, node.MustRun("ledger", "show"), "edge-a", "edge-b")
}

func TestAckAfterDestinationStrandsNothingOnADeadHost(t *testing.T) {
	t.Parallel()
	upstream, plant := testenv.StartMosquitto(t), testenv.StartMosquitto(t)
	stores, badLink := etcdStore(testenv.StartEtcd(t, 3, nil).Endpoints()), rig.StartProxy(t, plant.Address)
	config := func(name, plantURL string) string {
		return "node_id: " + name + "\n" + stores + cloudSession(upstream.URL(), exclusive(ttl), "ack_after: destination") +
			fmt.Sprintf("  - {name: plant, url: %q, client_id: to-plant-%s, mode: ephemeral}\n", plantURL, name) +
			strings.Replace(commandRoute, "to: local", "to: plant", 1)
	}
	device := rig.StartCollector(t, plant.Address, "device", "site1/cmd/#")
	owner := rig.Start(t, config("a", badLink.URL()))
	owner.WaitLevel(api.LevelFull)
	waitStandby(rig.Start(t, config("b", plant.URL())), "cloud", "a")
	stream := rig.StartStream(t, upstream.Address, commandTopic, streamPause)
	device.ExpectAll(20)

	badLink.Silence()
	owner.Await("commands to gather in the owner's outbox", func() bool { return owner.Route("commands").Queued >= 50 })
	owner.Kill() // for good
	stream.WaitMore(20)
	device.ExpectAll(stream.Stop())
}
