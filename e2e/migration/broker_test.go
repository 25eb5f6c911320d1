package migration

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func TestRestartedBrokerGetsItsFiltersBack(t *testing.T) {
	s := startSite(t, "", commands)
	handler := s.handler()
	restart := func(between func()) {
		s.upstream.Stop()
		s.WaitSession("cloud", "connecting")
		between()
		s.upstream.Start()
		s.WaitLevel(api.LevelFull)
	}
	restart(func() {}) // Mosquitto keeps the session and forgets its shared filters
	s.publish(commandTopic, 0, 5)
	handler.ExpectAll(5)
	if s.Metric("holdfast_session_lost_total") != 0 {
		t.Fatal("a kept session was counted as lost")
	}
	restart(func() { _ = os.Remove(s.upstream.Dir + "/mosquitto.db") })
	s.publish(commandTopic, 5, 10)
	handler.ExpectAll(10)
	s.WaitMetric(1, "holdfast_session_lost_total")
	s.WaitLog("lost our session")
}

func TestLoweredQoSIsNamedWhileOtherRoutesFlow(t *testing.T) {
	t.Parallel()
	s := &site{t: t, upstream: testenv.StartMosquitto(t)}
	url := rig.StartMeddler(t, s.upstream.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
		if granted := &packet[len(packet)-1]; kind == mqtt.SUBACK && *granted == 2 {
			*granted = 0
		}
		return rig.Forward
	})
	s.proxy = rig.StartProxy(t, strings.TrimPrefix(url, "mqtt://"))
	s.Node = rig.Start(t, s.config(commands, strings.Replace(telemetry, "}", ", qos: 2}", 1)))
	handler := s.handler()
	s.waitReason("qos_lowered")
	rig.Contains(t, s.follow("session-trouble.md", "Look"), "site1/data/#", "lowered QoS 2 to QoS 0")
	s.publish(commandTopic, 0, 5)
	handler.ExpectAll(5)
	if level := s.Status().Level; level != api.LevelConnected {
		t.Fatalf("level %s", level)
	}
	s.Reload(s.config(commands, telemetry))
	s.WaitLevel(api.LevelFull)
}

// Mosquitto neither refuses a filter nor caps an expiry, so the upstream is another Holdfast.
func TestRefusedFilterAndCappedExpiryAreNamed(t *testing.T) {
	t.Parallel()
	upstream := rig.Start(t, "broker: {max_topic_depth: 4, session_ttl: 1h}")
	s := &site{t: t, proxy: rig.StartProxy(t, upstream.Address)}
	s.Node = rig.Start(t, s.config(telemetry, `{name: deep, from: cloud, to: local, filter: "a/b/c/d/e/f"}`))
	data := rig.StartCollector(t, s.Address, "data", "site1/data/#")
	s.waitReason("filter_refused")
	if deep := s.filter("a/b/c/d/e/f"); deep.State != "pending" || deep.Problem == "" || s.Status().Level != api.LevelConnected {
		t.Fatalf("%+v", s.Status())
	}
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish("site1/data/1", "0")
	data.ExpectAll(1)
	s.WaitLog("caps session_expiry at 1h")

	upstream.Reload("broker: {session_ttl: 1h}")
	s.WaitLevel(api.LevelFull)
	rig.Contains(t, s.Session("cloud").Advice, "caps session_expiry at 1h")
}

func TestFlappingLinkRepeatsNoRetainedMessageAndEndsInTheRightState(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := newSite(t, protocol+", state_topic: bridges/edge-1", telemetry)
		rig.Connect(t, s.upstream.Address, rig.ClientOptions{ID: "sensor"}).
			Send(&paho.Publish{Topic: "site1/data/1", Payload: []byte("retained"), QoS: 1, Retain: true})
		s.Start()
		local := rig.Connect(t, s.Address, rig.ClientOptions{ID: "local"}).Subscribe("site1/data/#", 1)
		local.WaitMessages(1)
		for range 3 {
			connections := s.Metric("holdfast_session_connections_total")
			s.proxy.Cut()
			s.WaitMetric(connections+1, "holdfast_session_connections_total")
			s.WaitLevel(api.LevelFull)
		}
		s.publish("site1/data/2", 0, 1)
		local.ExpectPayloads("retained", "0")

		expectLast(t, rig.Connect(t, s.Address, rig.ClientOptions{ID: "state"}).Subscribe("$SYS/holdfast/sessions/cloud/state", 0), "full")
		remote := rig.Connect(t, s.upstream.Address, rig.ClientOptions{ID: "state"}).Subscribe("bridges/edge-1", 1)
		expectLast(t, remote, "1")
		s.Stop()
		expectLast(t, remote, "0")
	})
}

func expectLast(t *testing.T, client *rig.Client, payload string) {
	t.Helper()
	testenv.Eventually(t, "the state "+payload, func() bool {
		messages := client.Messages()
		return len(messages) > 0 && string(messages[len(messages)-1].Payload) == payload
	})
}

// relay is a site whose commands go on to a second broker, which starts out unreachable.
func relay(t *testing.T, options, routeOptions string) (s *site, far *rig.Proxy, farAddress string) {
	s = newSite(t, options)
	farAddress = testenv.StartMosquitto(t).Address
	far = rig.StartProxy(t, farAddress)
	far.Down()
	route := `{name: relay, from: cloud, to: far, filter: "site1/#", ` + routeOptions + `}`
	s.WriteConfig(strings.Replace(s.config(route), "}]", "}, {name: far, client_id: edge-1, url: "+far.URL()+"}]", 1))
	s.Start()
	s.WaitSession("cloud", "full")
	return s, far, farAddress
}

func TestAckAfterDestinationLeavesTheMessageUpstreamUntilThen(t *testing.T) {
	s, far, farAddress := relay(t, "ack_after: destination", "")
	collector := rig.StartCollector(t, farAddress, "collector", "site1/#")
	s.publish(commandTopic, 0, 5)
	s.WaitMetric(5, "holdfast_session_unacknowledged_messages")
	s.Kill()
	bridge := s.asBridge()
	bridge.WaitMessages(5)
	bridge.Drop()

	far.Up()
	s.Start()
	collector.ExpectAll(5)
	rig.Contains(t, s.MustRun("migrate", "verify", "cloud"), "only quiet")
	if s.Metric("holdfast_session_unacknowledged_messages") != 0 {
		t.Fatal("confirmed messages were not acknowledged")
	}
}

func TestFloodPastTheBoundIsDiscardedUnacknowledgedAndFetchedAgain(t *testing.T) {
	const count = 80
	s, far, farAddress := relay(t, "", "max_queued_bytes: 2MiB")
	collector := rig.Connect(t, farAddress, rig.ClientOptions{ID: "collector"}).Subscribe("site1/#", 1)
	publisher := rig.Connect(t, s.upstream.Address, rig.ClientOptions{ID: "publisher"})
	for number := range count {
		publisher.Publish("site1/"+strconv.Itoa(number), strings.Repeat("x", 256<<10))
	}
	s.WaitMetric(1, "holdfast_session_discarded_total")
	s.waitReason("no_room")

	far.Up()
	for number, message := range collector.WaitMessages(count) {
		if message.Topic != "site1/"+strconv.Itoa(number) {
			t.Fatalf("message %d is %s", number, message.Topic)
		}
	}
}
