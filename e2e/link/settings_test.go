package link_test

import (
	"bytes"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func TestTryPrivateKeepsTheRetainFlagAndSendsNothingBack(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	node := startFull(t, site(cloud.URL(), `, protocol: 3.1.1, try_private: true`,
		`{name: up, from: local, filter: "both/#", to: cloud}`, `{name: down, from: cloud, filter: "both/#", to: local}`))
	near, far := client(t, node.Address).Subscribe("both/#", 1), client(t, cloud.Address).Subscribe("both/ours", 1)
	near.Publish("both/ours", "out")
	far.ExpectPayloads("out")
	far.Send(&paho.Publish{Topic: "both/state", Payload: []byte("kept"), QoS: 1, Retain: true})
	near.ExpectPayloads("out", "kept")
	client(t, node.Address).Subscribe("both/state", 1).ExpectPayloads("kept")
	if received := node.Metric("holdfast_session_received_total"); received != 1 {
		t.Errorf("%v deliveries, so ours came back", received)
	}
}

func TestTryPrivatePassesARepeatedValueAndSparesTheReplayOfOne(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, cloud.Address)
	node := startFull(t, site(link.URL(), `, protocol: 3.1.1, try_private: true`, routeDown))
	near, far := client(t, node.Address).Subscribe("down/#", 1), client(t, cloud.Address)
	set := func() { far.Send(&paho.Publish{Topic: "down/valve", Payload: []byte("open"), QoS: 1, Retain: true}) }
	set()
	set()
	near.ExpectPayloads("open", "open")

	node.Reload(site(link.URL(), `, protocol: 3.1.1, try_private: true, keepalive: 60s`, routeDown)) // an orderly reconnect
	node.WaitMetric(1, "holdfast_session_repeated_retained_total")
	node.WaitLevel(api.LevelFull)
	set()
	far.Publish("down/last", "end")
	near.ExpectPayloads("open", "open", "open", "end")
}

func TestTryPrivateFallsBack(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(level *byte) rig.Verdict{
		"by a code":    func(level *byte) rig.Verdict { *level = 9; return rig.Forward },
		"by a hang-up": func(*byte) rig.Verdict { return rig.HangUp },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := testenv.StartMosquitto(t)
			url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
				if level := bytes.Index(packet, []byte("MQTT")) + 4; kind == mqtt.CONNECT && packet[level] == 0x84 {
					return refuse(&packet[level])
				}
				return rig.Forward
			})
			node := rig.Start(t, site(url, `, protocol: 3.1.1, try_private: true`, routeUp, routeDown))
			waitTrouble(node, "full", "setting_refused", "try_private")
			expectTraffic(t, node, cloud.Address)
		})
	}
}

func TestStateTopicOnABrokerWithLimits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ limit, keys, reason, advice string }{
		"no retain":              {"retain_available false", "", "setting_refused", "retain: false"},
		"no retain, 3.1.1":       {"retain_available false", ", protocol: 3.1.1, try_private: true", "setting_refused", "retain: false"},
		"no retain, as declared": {"retain_available false", ", protocol: 3.1.1, retain: false", "", ""},
		"QoS 0":                  {"max_qos 0", "", "setting_refused", "max_qos: 0"},
		"QoS 0, as declared":     {"max_qos 0", ", protocol: 3.1.1, max_qos: 0", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := testenv.StartMosquitto(t, c.limit)
			far := client(t, cloud.Address).Subscribe("state", 0).Subscribe("up/#", 0)
			node := rig.Start(t, site(cloud.URL(), ", state_topic: state"+c.keys, routeUp))
			waitTrouble(node, "full", c.reason, c.advice)
			last := func(payload string) func() bool {
				return func() bool {
					got := far.Messages()
					return len(got) > 0 && string(got[len(got)-1].Payload) == payload
				}
			}
			testenv.Eventually(t, "the state 1", last("1"))
			client(t, node.Address).Send(&paho.Publish{Topic: "up/a", Payload: []byte("retained"), QoS: 1, Retain: true})
			testenv.Eventually(t, "the message", last("retained"))
			node.Kill()
			testenv.Eventually(t, "the will", last("0"))
		})
	}
}

// Hosted brokers answer a topic that their policy forbids by hanging up.
func TestStateTopicThatTheBrokerHangsUpOn(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
		if kind == mqtt.PUBLISH && bytes.Contains(packet, []byte("forbidden")) {
			return rig.HangUp
		}
		return rig.Forward
	})
	node := rig.Start(t, site(url, ", state_topic: forbidden", routeUp, routeDown))
	waitTrouble(node, "full", "setting_refused", "remove state_topic")
	expectTraffic(t, node, cloud.Address)
}

func TestQoS2RouteIsFullOnAQoS1Broker(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t, "max_qos 1")
	for _, keys := range []string{"", ", protocol: 3.1.1"} {
		node := startFull(t, site(cloud.URL(), ", mode: ephemeral"+keys, routeUp, `{name: down, from: cloud, filter: "down/#", to: local, qos: 2}`))
		waitTrouble(node, "full", "")
		expectTraffic(t, node, cloud.Address)
		node.Kill()
	}
}

// AWS IoT Core answers nothing to QoS 2.
func TestMaxQoSBoundsSubscriptions(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
		if kind == mqtt.SUBSCRIBE && packet[len(packet)-1]&3 == 2 {
			return rig.Swallow
		}
		return rig.Forward
	})
	node := startFull(t, site(url, ", protocol: 3.1.1, max_qos: 1", routeUp, `{name: down, from: cloud, filter: "down/#", to: local, qos: 2}`))
	expectTraffic(t, node, cloud.Address)
}
