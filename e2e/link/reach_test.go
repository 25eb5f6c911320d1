package link_test

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestFallbacksAreTriedInOrderAndLeftWhenTheFirstAnswers(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	first, second, third := rig.StartProxy(t, cloud.Address), rig.StartProxy(t, cloud.Address), rig.StartProxy(t, cloud.Address)
	first.Down()
	second.Down()
	keys := fmt.Sprintf(", fallback_urls: [%q, %q], reconnect: {max_delay: 200ms}", second.URL(), third.URL())
	node := startFull(t, site(first.URL(), keys, routeUp, routeDown))
	waitInUse := func(link *rig.Proxy) {
		node.Await("the session to use "+link.URL(), func() bool {
			s := node.Session("cloud")
			return s.URLInUse == link.URL() && s.State == "full" && s.URL == first.URL()
		})
	}
	waitInUse(third)
	if status := node.MustRun("status"); !strings.Contains(status, third.URL()) {
		t.Errorf("status does not name the address in use:\n%s", status)
	}
	above, below := rig.StartCollector(t, cloud.Address, "above", "up/n"), rig.StartCollector(t, node.Address, "below", "down/n")
	up, down := rig.StartStream(t, node.Address, "up/n", 0), rig.StartStream(t, cloud.Address, "down/n", 0)
	sent := node.Session("cloud").SentBytes
	node.Await("traffic", func() bool { return node.Session("cloud").SentBytes > sent+20_000 })

	first.Up()
	waitInUse(first)
	up.WaitMore(10)
	above.ExpectAll(up.Stop())
	below.ExpectAll(down.Stop())
	if copies := above.Duplicates() + below.Duplicates(); copies > 0 || node.Metric("holdfast_session_connections_total") != 2 {
		t.Errorf("the return was not one orderly reconnect: %d duplicates", copies)
	}

	second.Up()
	first.Down()
	waitInUse(second)
	expectTraffic(t, node, cloud.Address)
	if lost := node.Metric("holdfast_session_lost_total"); lost != 0 {
		t.Errorf("the session was lost %v times", lost)
	}
}

func TestRefusedLoginWaitsUntilAReloadOrNewCredentials(t *testing.T) {
	t.Parallel()
	cloud := rig.New(t, "broker: {password_file: passwords}")
	passwd := cloud.Command("passwd", "passwords", "edge")
	passwd.Stdin = strings.NewReader("right\n")
	if result := rig.Finish(t, passwd); result.Code != 0 {
		t.Fatal(result.Output())
	}
	cloud.Start()
	link := rig.StartProxy(t, cloud.Address)
	node := rig.New(t, site(link.URL(), ", username: edge, password_file: secret, reconnect: {min_delay: 1h}", routeUp))
	testenv.WriteFile(t, node.Path("secret"), "wrong")
	node.Start()
	waitTrouble(node, "connecting", "connection_failed", "refused login", "holdfast reload")
	node.MustRun("reload")
	node.WaitMetric(2, "holdfast_session_connect_failures_total")
	testenv.WriteFile(t, node.Path("secret"), "right")
	node.WaitLevel(api.LevelFull)

	node.Await("the session to count what the link has carried", func() bool {
		up, back := link.Bytes()
		s := node.Session("cloud")
		return s.SentBytes == uint64(up) && s.ReceivedBytes == uint64(back) &&
			node.Metric("holdfast_session_sent_bytes_total") == float64(up) && node.Metric("holdfast_session_received_bytes_total") == float64(back)
	})
	if link.Connections() != 3 {
		t.Errorf("%d connections, and only 3 were asked for", link.Connections())
	}
}
