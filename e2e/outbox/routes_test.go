package outbox_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestPropertiesExpiryAndRetainedValuesAreForwarded(t *testing.T) {
	t.Parallel()
	node := startInOutage(t, "", ", strip_prefix: up/, add_prefix: site/, qos: 2")
	watcher := rig.Connect(t, node.cloud.Address, rig.ClientOptions{}).Subscribe("site/#", 2)
	client := publisher(t, node.Address)
	client.Send(&paho.Publish{Topic: "up/a", Payload: []byte("kept"), QoS: 2, Retain: true, Properties: &paho.PublishProperties{
		ContentType: "text/plain", CorrelationData: []byte{7}, MessageExpiry: new(uint32(1000)), User: paho.UserProperties{{Key: "k", Value: "v"}},
	}})
	client.Send(&paho.Publish{Topic: "up/b", Payload: []byte("deleted"), QoS: 1, Retain: true})
	client.Send(&paho.Publish{Topic: "up/b", QoS: 1, Retain: true})
	client.Send(&paho.Publish{Topic: "up/c", Payload: []byte("expires"), QoS: 1, Properties: &paho.PublishProperties{MessageExpiry: new(uint32(1))}})
	client.Send(&paho.Publish{Topic: "up/d", Payload: []byte("QoS 0")})
	node.WaitMetric(1, "holdfast_route_dropped_total", `reason="link_down"`)
	node.WaitMetric(1, "holdfast_route_dropped_total", `reason="expired"`)
	node.link.Up()
	waitDrained(node.Node, "up")
	client.Send(&paho.Publish{Topic: "up/d", Payload: []byte("QoS 0, link up")})

	watcher.ExpectPayloads("kept", "deleted", "", "QoS 0, link up")
	first := watcher.Messages()[0]
	if p := first.Properties; first.Topic != "site/a" || first.QoS != 1 || p.ContentType != "text/plain" ||
		len(p.CorrelationData) != 1 || p.User.Get("k") != "v" || *p.MessageExpiry >= 1000 {
		t.Fatalf("the upstream got %v", first)
	}
	late := subscriber(t, node.cloud.Address, "site/#")
	late.Publish("site/end", "end")
	late.ExpectPayloads("kept", "end")
}

func TestOverflowAndTTLKeepExactlyWhatTheyShould(t *testing.T) {
	t.Parallel()
	for keys, want := range map[string][]string{
		"max_queued_bytes: 2500":                        {"a", "b"},
		"max_queued_bytes: 2500, overflow: drop_newest": {"a", "b"},
		"max_queued_bytes: 2500, overflow: drop_oldest": {"c", "d"},
		"message_ttl: 1s":                               nil,
	} {
		t.Run(keys, func(t *testing.T) {
			t.Parallel()
			node := startInOutage(t, "", ", "+keys)
			watcher, client := subscriber(t, node.cloud.Address, "up/#"), publisher(t, node.Address)
			refused := 0
			for _, name := range []string{"a", "b", "c", "d"} {
				if code, _ := client.TrySend(&paho.Publish{Topic: "up/" + name, QoS: 1, Payload: make([]byte, 1000)}); code == 0x97 {
					refused++
				}
			}
			node.Await("the rest to be counted", func() bool { return int(node.Route("up").Dropped)+refused == 4-len(want) })
			if (refused > 0) != (keys == "max_queued_bytes: 2500") {
				t.Fatalf("%d were refused", refused)
			}
			node.link.Up()
			node.WaitLevel(api.LevelFull)
			waitDrained(node.Node, "up")
			client.Publish("up/end", "")
			var got []string
			for _, message := range watcher.WaitMessages(len(want) + 1) {
				got = append(got, strings.TrimPrefix(message.Topic, "up/"))
			}
			if !slices.Equal(got, append(want, "end")) {
				t.Fatalf("got %q, want %q and the end", got, want)
			}
		})
	}
}

func TestRemovedRouteStillDrainsAfterARestart(t *testing.T) {
	t.Parallel()
	node := startInOutage(t, "", ", add_prefix: site/")
	arrived := startCounter(t, node.cloud.Address, "site/up/#")
	publishNumbers(t, node.Address, "up/n", 100)
	node.Reload("sessions:\n" + session("cloud", node.link.URL(), ""))
	node.Kill()
	node.Start()
	if status := node.Route("up"); !status.Removed || status.Queued != 100 {
		t.Fatalf("the route shows %+v", status)
	}
	node.link.Up()
	arrived.waitFor(100)
	node.Await("the route to leave the status", func() bool { return len(node.Status().Routes) == 0 })
}

func TestCONNACKLimitsAreHonoured(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t, "max_qos 0", "retain_available false", "max_packet_size 500")
	link := rig.StartProxy(t, cloud.Address)
	node := startFull(t, uplink(link.URL(), "", ""))
	watcher, client := rig.Connect(t, cloud.Address, rig.ClientOptions{}).Subscribe("up/#", 0), publisher(t, node.Address)
	client.Send(&paho.Publish{Topic: "up/a", Payload: []byte("retained"), QoS: 1, Retain: true})
	client.Publish("up/a", strings.Repeat("x", 600))
	client.Publish("up/a", "end")
	watcher.ExpectPayloads("retained", "end")
	waitDrained(node, "up")
	if letter := waitLetters(t, node, 1)[0]; letter.Reason != "too_large" || link.Connections() != 1 {
		t.Fatalf("%d connections, and the letter %+v", link.Connections(), letter)
	}
}

func TestMaxPublishRateSlowsADrain(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	node := startFull(t, uplink(cloud.URL(), ", max_publish_rate: 100", ""))
	arrived, started := startCounter(t, cloud.Address, "up/#"), time.Now()
	publishNumbers(t, node.Address, "up/n", 110)
	if arrived.waitFor(110); time.Since(started) < time.Second {
		t.Fatalf("110 messages took only %s", time.Since(started))
	}
}

// Holdfast is the upstream here because Debian's Mosquitto may be built without WebSocket.
func TestOtherTransportsCarryBothWaysAcrossARestart(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	server := authority.Issue("localhost")
	for name, c := range map[string]struct{ scheme, listenerKeys, sessionKeys string }{
		"3.1.1":         {"mqtt", "", `, protocol: "3.1.1"`},
		"ws":            {"ws", ", websocket: true", ""},
		"3.1.1 over ws": {"ws", ", websocket: true", `, protocol: "3.1.1"`},
		"wss": {
			"wss", ", websocket: true, tls: {cert_file: " + server.CertFile + ", key_file: " + server.KeyFile + "}",
			", tls: {ca_file: " + authority.File + "}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			plain, special := testenv.FreeAddress(t), testenv.FreeAddress(t)
			rig.Start(t, `broker: {listeners: [{address: "`+plain+`"}, {address: "`+special+`"`+c.listenerKeys+`}]}`)
			node := startFull(t, uplink(c.scheme+"://"+special, c.sessionKeys, "")+route("down", "cloud", "down/#", "local", ""))
			up, down := startCounter(t, plain, "up/#"), rig.StartCollector(t, node.Address, "device", "down/#")
			publishNumbers(t, node.Address, "up/n", 2000)
			node.Kill()
			publishNumbers(t, plain, "down/n", 500)
			node.Start()
			up.waitFor(2000)
			down.ExpectAll(500)
		})
	}
}
