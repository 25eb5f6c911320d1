package broker_test

import (
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestOverflowPoliciesHoldAcrossSIGKILL(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ policy, kept, metric, label string }{
		{"drop_oldest", "4 5", "holdfast_durable_dropped_total", `reason="overflow"`},
		{"drop_newest", "1 2", "holdfast_durable_dropped_total", `reason="overflow"`},
		{"reject", "1 2", "holdfast_broker_refused_total", `reason="queue_full"`},
	} {
		t.Run(c.policy, func(t *testing.T) {
			t.Parallel()
			node := rig.Start(t, "broker: {max_offline_messages: 2, queue_overflow: "+c.policy+"}")
			leave(t, node, resume(t, node, "s").Subscribe("t", 1))
			publisher := visit(t, node)
			for n := 1; n <= 5; n++ {
				code, _ := publisher.TrySend(&paho.Publish{Topic: "t", Payload: []byte(strconv.Itoa(n)), QoS: 1})
				if refused := code == 0x97; refused != (c.policy == "reject" && n > 2) {
					t.Fatalf("message %d got the code %#x", n, code)
				}
			}
			if got := node.Metric(c.metric, c.label); got != 3 {
				t.Errorf("%s is %v, want 3", c.metric, got)
			}
			node.Kill()
			node.Start()
			subscriber := resume(t, node, "s")
			visit(t, node).Publish("t", "6")
			subscriber.ExpectPayloads(append(strings.Fields(c.kept), "6")...)
		})
	}
}

func dial(t *testing.T, node *rig.Node) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", node.Address)
	if err == nil {
		t.Cleanup(func() { conn.Close() })
		err = conn.SetDeadline(time.Now().Add(testenv.Patience))
	}
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestASubscriberThatNeverReadsSlowsNobody(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "broker: {max_queued_memory: 1MiB}")
	deaf := dial(t, node)
	send(deaf, &packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: "deaf"})
	send(deaf, &packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "t"}}})
	node.WaitMetric(1, "holdfast_broker_subscriptions")

	arrived := make(chan int, 1)
	rig.Connect(t, node.Address, rig.ClientOptions{OnMessage: func(m *paho.Publish) { arrived <- len(m.Payload) }}).Subscribe("t", 1)
	publisher := visit(t, node)
	for sent := 0; node.Metric("holdfast_broker_discarded_total", `reason="qos0_slow_reader"`) == 0; sent += 50 {
		if sent > 2000 {
			t.Fatal("the broker keeps everything for a client that does not read")
		}
		for n := range 50 {
			size := 20_000 + n%2*80_000
			publisher.Publish("t", strings.Repeat("x", size))
			if got := <-arrived; got != size {
				t.Fatalf("got %d bytes, want %d", got, size)
			}
		}
	}
}

func TestManyPublishersKeepTheirOrder(t *testing.T) {
	t.Parallel()
	const publishers, each = 40, 25
	node := rig.Start(t, "")
	subscriber := resume(t, node, "s").Subscribe("#", 1)
	var running sync.WaitGroup
	for p := range publishers {
		publisher := visit(t, node)
		running.Go(func() {
			for n := range each {
				if _, err := publisher.TrySend(&paho.Publish{Topic: strconv.Itoa(p), Payload: []byte(strconv.Itoa(n)), QoS: byte(n % 2)}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
	next := map[string]int{}
	for _, m := range subscriber.WaitMessages(publishers * each) {
		if string(m.Payload) != strconv.Itoa(next[m.Topic]) {
			t.Fatalf("publisher %s: got %s, want %d", m.Topic, m.Payload, next[m.Topic])
		}
		next[m.Topic]++
	}
}

func TestConnectLimits(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "broker: {max_client_id_length: 4, max_connections: 1}")
	first := resume(t, node, "a")
	for id, want := range map[string]byte{"12345": 0x85, "b": 0x97} {
		refused, err := rig.Dial(t, node.Address, rig.ClientOptions{ID: id})
		if err == nil || refused.Connack == nil || refused.Connack.ReasonCode != want {
			t.Fatalf("client %s: got %v, want the code %#x", id, err, want)
		}
		refused.Drop()
	}
	node.WaitLog("max_connections")

	node.Reload("broker: {connect_timeout: 100ms}")
	if reply, err := io.ReadAll(dial(t, node)); err != nil || len(reply) > 0 {
		t.Fatalf("a silent socket got %q, %v; want a bare close", reply, err)
	}
	first.Publish("t", "still connected")
}

func TestTheAPIListsClientsAndRetainedMessages(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	leave(t, node, resume(t, node, "absent").Subscribe("t/#", 1))
	publisher := visit(t, node)
	for _, topic := range []string{"t/4", "t/2", "t/5", "t/1", "t/3", "other"} {
		publisher.Send(&paho.Publish{Topic: topic, Payload: []byte(topic), QoS: 1, Retain: true})
	}
	clients, err := admin.Get[api.ClientList](t.Context(), node.Admin(), "/api/v1/clients?limit=1")
	if err != nil || clients.Total != 2 || len(clients.Clients) != 1 {
		t.Fatalf("got %+v, %v", clients, err)
	}
	if c := clients.Clients[0]; c.ID != "absent" || c.Connected || c.Queued != 5 || c.ExpiresAt.IsZero() {
		t.Errorf("the first client is %+v", c)
	}
	retained, err := admin.Get[api.RetainedList](t.Context(), node.Admin(), "/api/v1/retained?limit=2&filter=t/%2B")
	if err != nil || retained.Total != 5 || len(retained.Messages) != 2 || retained.Messages[1].Preview != "t/2" {
		t.Fatalf("got %+v, %v", retained, err)
	}
}
