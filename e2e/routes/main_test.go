// Package routes_test drives what real devices send through routes: QoS 0, retained state and QoS 2.
package routes_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// site is a node whose session "cloud" reaches Mosquitto over a link that can be cut.
type site struct {
	*rig.Node
	t     *testing.T
	cloud *testenv.Mosquitto
	link  *rig.Proxy
}

// newSite does not start the node. Each route is the keys of one, in flow style.
func newSite(t *testing.T, routes ...string) *site {
	t.Helper()
	s := &site{t: t, cloud: testenv.StartMosquitto(t)}
	s.link = rig.StartProxy(t, s.cloud.Address)
	s.Node = rig.New(t, s.config("", routes...))
	return s
}

func startSite(t *testing.T, routes ...string) *site {
	t.Helper()
	s := newSite(t, routes...)
	s.startFull()
	return s
}

// config takes further keys of the session, each after a comma.
func (s *site) config(sessionKeys string, routes ...string) string {
	text := fmt.Sprintf("sessions:\n  - {name: cloud, url: %q, client_id: edge, unmatched_grace: 300ms%s}\n", s.link.URL(), sessionKeys)
	if len(routes) > 0 {
		text += "routes:\n  - {" + strings.Join(routes, "}\n  - {") + "}\n"
	}
	return text
}

const (
	up   = "name: up, from: local, filter: up/#, to: cloud"
	down = "name: down, from: cloud, filter: down/#, to: local"
)

func (s *site) startFull() {
	s.t.Helper()
	s.Start()
	s.WaitLevel(api.LevelFull)
}

func (s *site) cutLink() {
	s.t.Helper()
	s.link.Down()
	s.WaitSession("cloud", "connecting")
}

func (s *site) restoreLink() {
	s.t.Helper()
	s.link.Up()
	s.WaitLevel(api.LevelFull)
}

func (s *site) flap() {
	s.t.Helper()
	s.cutLink()
	s.restoreLink()
}

func (s *site) waitConfirmed(route string) {
	s.t.Helper()
	s.Await("route "+route+" to be confirmed", func() bool {
		status := s.Route(route)
		return status.Queued == 0 && status.RetainedPending == 0
	})
}

func subscribe(t *testing.T, address, filter string) *rig.Client {
	t.Helper()
	return rig.Connect(t, address, rig.ClientOptions{}).Subscribe(filter, 2)
}

// send publishes messages written as topic=payload, and returns once the broker has logged them all.
func send(t *testing.T, address string, qos byte, retain bool, messages ...string) {
	t.Helper()
	client := rig.Connect(t, address, rig.ClientOptions{})
	defer client.Close()
	for _, message := range messages {
		topic, payload, _ := strings.Cut(message, "=")
		client.Send(&paho.Publish{Topic: topic, Payload: []byte(payload), QoS: qos, Retain: retain})
	}
	client.Send(&paho.Publish{Topic: "written", Payload: fmt.Append(nil, messages), QoS: 1, Retain: true})
}

func retain(t *testing.T, address string, qos byte, messages ...string) {
	t.Helper()
	send(t, address, qos, true, messages...)
}

// retainedOn returns a broker's values under a first level, as topic=payload, sorted.
func retainedOn(t *testing.T, address, level string) []string {
	t.Helper()
	client := rig.Connect(t, address, rig.ClientOptions{}).Subscribe(level+"/#", 0).Subscribe("end", 0)
	defer client.Close()
	client.Publish("end", "")
	values := map[string]bool{}
	testenv.Eventually(t, "the retained values", func() bool {
		for _, m := range client.Messages() {
			values[m.Topic+"="+string(m.Payload)] = true
		}
		return values["end="]
	})
	delete(values, "end=")
	return slices.Sorted(maps.Keys(values))
}

func waitRetained(t *testing.T, address, level string, want ...string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("the retained values ", want), func() bool { return slices.Equal(retainedOn(t, address, level), want) })
}
