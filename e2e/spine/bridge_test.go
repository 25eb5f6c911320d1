package spine

import (
	"fmt"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestMosquittoPubReachesMosquittoSub(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := startBridge(t, upstream.URL(), "", commandsRoute)

	var received testenv.Output
	subscriber := testenv.Start(t, exec.Command(testenv.Program(t, "mosquitto_sub"),
		"-h", "127.0.0.1", "-p", testenv.Port(node.Address), "-t", "plant/#", "-q", "1", "-v", "-C", "1"), &received)
	node.Await("the subscription", func() bool { return node.Status().Broker.Subscriptions == 1 })
	rig.Finish(t, exec.Command(testenv.Program(t, "mosquitto_pub"),
		"-h", "127.0.0.1", "-p", testenv.Port(upstream.Address), "-t", "site1/cmd/valve", "-q", "1", "-m", "open"))

	if code := subscriber.Wait(); code != 0 || received.String() != "plant/cmd/valve open\n" {
		t.Fatalf("mosquitto_sub exited with %d and printed %q", code, received.String())
	}
}

func TestRouteCarriesPropertiesAndRetainUnderItsQoSCeiling(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := startBridge(t, upstream.URL(), "", commandsRoute)
	live := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("plant/#", 2)

	sent := paho.PublishProperties{
		ContentType: "text/plain", ResponseTopic: "replies/1", CorrelationData: []byte{0, 255},
		PayloadFormat: new(byte(1)), MessageExpiry: new(uint32(3600)),
		User: paho.UserProperties{{Key: "k", Value: "1"}, {Key: "k", Value: "2"}},
	}
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Send(
		&paho.Publish{Topic: "site1/cmd/mode", QoS: 2, Retain: true, Payload: []byte("auto"), Properties: &sent})
	live.ExpectPayloads("auto")

	got := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("plant/#", 2).WaitMessages(1)[0]
	if got.Topic != "plant/cmd/mode" || got.QoS != 1 || !got.Retain {
		t.Errorf("got topic %q, QoS %d, retain %v", got.Topic, got.QoS, got.Retain)
	}
	if left := got.Properties.MessageExpiry; left == nil || *left > 3600 || *left < 3500 {
		t.Fatalf("message expiry is %v", left)
	}
	got.Properties.MessageExpiry = sent.MessageExpiry
	got.Properties.User = slices.DeleteFunc(got.Properties.User, func(p paho.UserProperty) bool { return p.Key == "holdfast-via" })
	if !reflect.DeepEqual(*got.Properties, sent) {
		t.Errorf("got properties %+v, want %+v", *got.Properties, sent)
	}
}

// Mosquitto sends a copy for each matching filter, and Holdfast one copy for all.
func TestOverlappingRoutesEachGetAMessageOnce(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) string{
		"mosquitto": func(t *testing.T) string { return testenv.StartMosquitto(t).Address },
		"holdfast":  func(t *testing.T) string { return rig.Start(t, "").Address },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream := start(t)
			node := startBridge(t, "mqtt://"+upstream, "", `
  - {name: wide, from: cloud, filter: "a/#", to: local, add_prefix: wide/}
  - {name: narrow, from: cloud, filter: a/+, to: local, add_prefix: narrow/}
  - {name: twin, from: cloud, filter: a/+, to: local, add_prefix: twin/}`)
			var subscribers []*rig.Client
			for _, filter := range []string{"wide/#", "narrow/#", "twin/#"} {
				subscribers = append(subscribers, rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe(filter, 1))
			}
			publisher := rig.Connect(t, upstream, rig.ClientOptions{})
			for _, payload := range []string{"1", "2", "3"} {
				publisher.Publish("a/b", payload)
			}
			for _, subscriber := range subscribers {
				subscriber.ExpectPayloads("1", "2", "3")
			}
		})
	}
}

func TestMessageWithNoLocalSubscriberIsCounted(t *testing.T) {
	t.Parallel()
	upstream := rig.Start(t, "")
	node := startBridge(t, upstream.URL(), "", commandsRoute)
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish("site1/cmd/valve", "open")
	node.WaitMetric(1, "holdfast_route_dropped_total", `route="commands"`, `reason="no_subscriber"`)
}

func TestLocalBrokerServesWithoutItsUpstream(t *testing.T) {
	t.Parallel()
	upstream := rig.New(t, "")
	node := rig.Start(t, bridgeConfig(upstream.URL(), "", commandsRoute))
	client := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("plant/#", 1)
	client.Publish("plant/local", "served")
	if status := node.Status(); status.Level != api.LevelRunning || status.Sessions[0].State != "connecting" {
		t.Fatalf("status without an upstream: %+v", status)
	}

	upstream.Start()
	node.WaitLevel(api.LevelFull)
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish("site1/cmd/valve", "bridged")
	client.ExpectPayloads("served", "bridged")
}

func TestEphemeralSessionLeavesNothingUpstream(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := startBridge(t, upstream.URL(), ", mode: ephemeral", commandsRoute)
	publisher := rig.Connect(t, upstream.Address, rig.ClientOptions{})
	node.Stop()
	publisher.Publish("site1/cmd/valve", "while away")

	node.Start()
	subscriber := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("plant/#", 1)
	node.WaitLevel(api.LevelFull)
	publisher.Publish("site1/cmd/valve", "live")
	subscriber.ExpectPayloads("live")
	if carried := node.Route("commands"); carried.Dropped != 0 {
		t.Errorf("the upstream had kept a message: %+v", carried)
	}
}

func TestUpstreamOverMutualTLS(t *testing.T) {
	t.Parallel()
	authority, secure := testenv.NewAuthority(t), testenv.FreeAddress(t)
	server, edge := authority.Issue("upstream"), authority.Issue("edge-1")
	upstream := testenv.StartMosquitto(t, "listener "+testenv.Port(secure)+" 127.0.0.1",
		"cafile "+authority.File, "certfile "+server.CertFile, "keyfile "+server.KeyFile, "require_certificate true")
	tlsKeys := func(caFile string) string {
		return fmt.Sprintf(", tls: {ca_file: %s, cert_file: %s, key_file: %s}", caFile, edge.CertFile, edge.KeyFile)
	}

	node := rig.Start(t, bridgeConfig("mqtts://"+secure, tlsKeys(testenv.NewAuthority(t).File), commandsRoute))
	node.Await("an untrusted server to be refused", func() bool { return strings.Contains(node.Session("cloud").Advice, "certificate") })

	node.Reload(bridgeConfig("mqtts://"+secure, tlsKeys(authority.File), commandsRoute))
	node.WaitLevel(api.LevelFull)
	subscriber := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("plant/#", 1)
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Publish("site1/cmd/valve", "open")
	subscriber.ExpectPayloads("open")
}
