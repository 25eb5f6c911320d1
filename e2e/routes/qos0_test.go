package routes_test

import (
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestBirthDataDeathBirthCrossesAnOutageInOrder(t *testing.T) {
	t.Parallel()
	s := startSite(t, `name: plant, from: local, filter: "spBv1.0/#", to: cloud, min_qos: 1`)
	host, local := subscribe(t, s.cloud.Address, "spBv1.0/#"), subscribe(t, s.Address, "spBv1.0/#")
	var want []string
	life := func(number, readings int) *rig.Client {
		node := rig.Connect(t, s.Address, rig.ClientOptions{ID: "node", Adjust: func(c *paho.Connect) {
			c.WillMessage, c.WillProperties = &paho.WillMessage{Topic: "spBv1.0/g/NDEATH/n", Payload: []byte("death")}, &paho.WillProperties{}
		}})
		want = append(want, fmt.Sprint("birth ", number))
		node.Send(&paho.Publish{Topic: "spBv1.0/g/NBIRTH/n", Payload: []byte(want[len(want)-1])})
		for i := range readings {
			want = append(want, fmt.Sprint("data ", number, " ", i))
			node.Send(&paho.Publish{Topic: "spBv1.0/g/NDATA/n", Payload: []byte(want[len(want)-1]), QoS: byte(i % 10 / 9)})
		}
		return node
	}
	s.cutLink()
	node := life(1, 100)
	local.WaitMessages(len(want))
	node.Drop()
	want = append(want, "death")
	local.WaitMessages(len(want))
	life(2, 10).Close()
	local.ExpectPayloads(want...)
	if qos := local.Messages()[0].QoS; qos != 0 {
		t.Errorf("a local subscriber got QoS %d", qos)
	}
	s.Await("the node to leave without its will", func() bool { return s.Status().Broker.Clients == 1 })
	send(t, s.Address, 1, false)
	s.Kill()
	s.Start()
	s.restoreLink()
	host.ExpectPayloads(want...)
	rig.Contains(t, s.MustRun("check"), "QoS 0 is stored (min_qos: 1)\n  Affects: plant")
}

func TestQoS0FromAnUpstreamWaitsForAnAbsentSubscriber(t *testing.T) {
	t.Parallel()
	s := startSite(t, down+", min_qos: 1", "name: plain, from: cloud, filter: plain/#, to: local")
	options := rig.ClientOptions{ID: "device", Persistent: true}
	rig.Connect(t, s.Address, options).Subscribe("down/#", 1).Subscribe("plain/#", 1).Close()
	s.Await("the subscriber to leave", func() bool { return s.Status().Broker.Clients == 0 })
	send(t, s.cloud.Address, 0, false, "down/a=1", "plain/a=lost", "down/a=2")
	send(t, s.cloud.Address, 1, false, "down/a=3")
	send(t, s.cloud.Address, 0, false, "down/a=4")
	s.WaitMetric(5, "holdfast_session_received_total")
	s.Stop()
	s.Start()
	rig.Connect(t, s.Address, options).ExpectPayloads("1", "2", "3", "4")
	rig.Contains(t, s.MustRun("check"), "QoS 0 from an upstream is not stored\n  Affects: plain", "set min_qos: 1")
}

func TestQoS0KeepsItsPlaceBehindAFullQueue(t *testing.T) {
	t.Parallel()
	s, source := newSite(t), testenv.StartMosquitto(t)
	s.WriteConfig(s.config("") + fmt.Sprintf("  - {name: source, url: %q, client_id: edge}\n", source.URL()) +
		"routes: [{name: across, from: source, filter: up/#, to: cloud, min_qos: 1, max_queued_bytes: 200}]")
	s.startFull()
	watcher, client := subscribe(t, s.cloud.Address, "up/#"), rig.Connect(t, source.Address, rig.ClientOptions{})
	s.cutLink()
	var want []string
	for i := range 100 {
		want = append(want, fmt.Sprint(i))
		client.Send(&paho.Publish{Topic: "up/a", Payload: []byte(want[i]), QoS: byte(i % 4 / 3)})
	}
	s.Await("the source to wait for room", func() bool { return s.Session("source").Reason == "no_room" })
	s.link.Up()
	watcher.ExpectPayloads(want...)
	s.WaitLevel(api.LevelFull)
}
