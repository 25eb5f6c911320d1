package broker_test

import (
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func resume(t *testing.T, node *rig.Node, id string) *rig.Client {
	t.Helper()
	return rig.Connect(t, node.Address, rig.ClientOptions{ID: id, Persistent: true})
}

func visit(t *testing.T, node *rig.Node) *rig.Client {
	t.Helper()
	return rig.Connect(t, node.Address, rig.ClientOptions{})
}

// leave returns once the broker has seen the client go.
func leave(t *testing.T, node *rig.Node, client *rig.Client) {
	t.Helper()
	before := node.Status().Broker.Clients
	client.Close()
	testenv.Eventually(t, "the client to be gone", func() bool { return node.Status().Broker.Clients < before })
}

func TestAnUnacknowledgedDeliveryRepeatsWithDUP(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	slow := rig.Connect(t, node.Address, rig.ClientOptions{ID: "s", Persistent: true, WithholdAcks: true}).Subscribe("t", 1)
	visit(t, node).Publish("t", "x")
	first := slow.WaitMessages(1)[0]
	if got := node.Metric("holdfast_durable_inflight_messages"); got != 1 {
		t.Errorf("%v messages are in flight, want 1", got)
	}
	node.Kill()
	node.Start()
	again := resume(t, node, "s").WaitMessages(1)[0]
	if first.Duplicate() || !again.Duplicate() || again.PacketID != first.PacketID {
		t.Fatalf("got %v and then %v, want the same packet with DUP", first, again)
	}
}

func TestWillsSurviveSIGKILL(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	leave(t, node, resume(t, node, "watcher").Subscribe("wills/#", 1))
	for id, delaySeconds := range map[string]uint32{"prompt": 0, "delayed": 1} {
		rig.Connect(t, node.Address, rig.ClientOptions{ID: id, Persistent: delaySeconds > 0, Adjust: func(connect *paho.Connect) {
			connect.WillMessage = &paho.WillMessage{Topic: "wills/" + id, Payload: []byte(id), QoS: 1}
			connect.WillProperties = &paho.WillProperties{WillDelayInterval: &delaySeconds}
		}})
	}
	node.Kill()
	node.Start()
	resume(t, node, "watcher").ExpectPayloads("prompt", "delayed")
}

func TestExpiryRunsWhileTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "broker: {message_ttl: 2, retained_ttl: 2s}")
	leave(t, node, resume(t, node, "lasting").Subscribe("t", 1))
	leave(t, node, rig.Connect(t, node.Address, rig.ClientOptions{ID: "brief", Persistent: true, Adjust: func(connect *paho.Connect) {
		connect.Properties.SessionExpiryInterval = new(uint32(2))
	}}))
	visit(t, node).Send(&paho.Publish{Topic: "t", Payload: []byte("stale"), QoS: 1, Retain: true})
	node.Kill()
	time.Sleep(2 * time.Second) // the time itself is what is tested
	node.Start()

	if resume(t, node, "brief").Connack.SessionPresent {
		t.Error("an expired session was resumed")
	}
	lasting, newcomer := resume(t, node, "lasting"), visit(t, node).Subscribe("t", 1)
	visit(t, node).Publish("t", "fresh")
	lasting.ExpectPayloads("fresh")
	newcomer.ExpectPayloads("fresh")
	node.WaitMetric(1, "holdfast_durable_dropped_total", `reason="expired"`)
	node.WaitMetric(1, "holdfast_durable_dropped_total", `reason="retained_expired"`)
}

func TestPersistChoosesWhatSurvives(t *testing.T) {
	t.Parallel()
	for persist, want := range map[string][3]float64{
		"{}":                                 {1, 1, 1},
		"{retained: memory}":                 {0, 1, 1},
		"{queues: memory}":                   {1, 1, 0},
		"{sessions: memory, queues: memory}": {1, 0, 0},
	} {
		t.Run(persist, func(t *testing.T) {
			t.Parallel()
			node := rig.Start(t, "durability: {persist: "+persist+"}")
			leave(t, node, resume(t, node, "s").Subscribe("t", 1))
			visit(t, node).Send(&paho.Publish{Topic: "t", Payload: []byte("x"), QoS: 1, Retain: true})
			node.Kill()
			node.Start()
			got := [3]float64{
				node.Metric("holdfast_durable_retained_messages"), node.Metric("holdfast_durable_sessions"), node.Metric("holdfast_durable_queued_messages"),
			}
			if got != want {
				t.Fatalf("retained, sessions and queued are %v, want %v", got, want)
			}
		})
	}
}

func TestSIGTERMUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	collector := rig.StartCollector(t, node.Address, "collector", "numbers")
	stream := rig.StartStream(t, node.Address, "numbers", 0)
	stream.WaitMore(200)
	if code := node.Stop(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	node.Start()
	stream.WaitMore(50)
	collector.ExpectAll(stream.Stop())
}
