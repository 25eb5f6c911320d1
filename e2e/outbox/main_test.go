// Package outbox_test drives routes to upstreams through bad links, crashes and loops.
package outbox_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// session is a line of the sessions list. Extra keys are in flow style, each after a comma.
func session(name, url, extra string) string {
	return fmt.Sprintf("  - {name: %s, url: %q, client_id: edge-%[1]s%[3]s}\n", name, url, extra)
}

func route(name, from, filter, to, extra string) string {
	return fmt.Sprintf("  - {name: %s, from: %s, filter: %q, to: %s%s}\n", name, from, filter, to, extra)
}

// uplink is a config with the session "cloud" and the route "up", for up/#.
func uplink(url, sessionKeys, routeKeys string) string {
	return "sessions:\n" + session("cloud", url, sessionKeys) + "routes:\n" + route("up", "local", "up/#", "cloud", routeKeys)
}

func startFull(t *testing.T, config string) *rig.Node {
	t.Helper()
	node := rig.Start(t, config)
	node.WaitLevel(api.LevelFull)
	return node
}

func waitDrained(node *rig.Node, route string) {
	node.Await("route "+route+" to drain", func() bool { return node.Route(route).Queued == 0 })
}

func waitLetters(t *testing.T, node *rig.Node, count int) []api.DeadLetter {
	t.Helper()
	node.Await(fmt.Sprint(count, " dead letters"), func() bool { return node.Status().DeadLetters == count })
	return listLetters(t, node)
}

func listLetters(t *testing.T, node *rig.Node, flags ...string) (letters []api.DeadLetter) {
	t.Helper()
	if err := json.Unmarshal([]byte(node.MustRun(append([]string{"dlq", "list", "--json"}, flags...)...)), &letters); err != nil {
		t.Fatal(err)
	}
	return letters
}

func expectNoLetters(t *testing.T, node *rig.Node) {
	t.Helper()
	if letters := listLetters(t, node); len(letters) > 0 {
		t.Fatalf("dead letters: %+v", letters)
	}
}

func subscriber(t *testing.T, address, filter string) *rig.Client {
	t.Helper()
	return rig.Connect(t, address, rig.ClientOptions{}).Subscribe(filter, 1)
}

func publisher(t *testing.T, address string) *rig.Client {
	t.Helper()
	return rig.Connect(t, address, rig.ClientOptions{})
}

// outage is a node whose link to a real broker is down at first.
type outage struct {
	*rig.Node
	cloud *testenv.Mosquitto
	link  *rig.Proxy
}

func startInOutage(t *testing.T, sessionKeys, routeKeys string, mosquittoLines ...string) outage {
	t.Helper()
	cloud := testenv.StartMosquitto(t, mosquittoLines...)
	link := rig.StartProxy(t, cloud.Address)
	link.Down()
	return outage{rig.Start(t, uplink(link.URL(), sessionKeys, routeKeys)), cloud, link}
}
