package link_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func waitLetters(t *testing.T, node *rig.Node, count int) (letters []api.DeadLetter) {
	t.Helper()
	node.Await("dead letters", func() bool { return node.Status().DeadLetters == count })
	if err := json.Unmarshal([]byte(node.MustRun("dlq", "list", "--json")), &letters); err != nil {
		t.Fatal(err)
	}
	return letters
}

// replace changes a packet in place, so both texts have the same length.
func replace(packet []byte, old, new string) {
	copy(packet, bytes.Replace(packet, []byte(old), []byte(new), 1))
}

func TestBadDeliveriesAreParkedAndTheLinkStaysUp(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, fromHoldfast bool, packet []byte) rig.Verdict {
		if !fromHoldfast && kind == mqtt.PUBLISH {
			replace(packet, "a*b", "a+b")
			replace(packet, "broken", "broke\xff")
		} else if !fromHoldfast {
			packet[0] |= 2
		}
		return rig.Forward
	})
	node := startFull(t, "archive: {enabled: true}\n"+site(url, "", routeUp, routeDown))
	far := client(t, cloud.Address)
	far.Publish("down/a*b", "wildcard")
	far.Send(withUserProperty("down/c", "payload", "name", "broken"))
	letters := waitLetters(t, node, 2)
	if letters[0].Reason != "invalid_topic" || letters[0].Topic != "down/a+b" || letters[1].Reason != "malformed" {
		t.Errorf("got %+v", letters)
	}
	expectTraffic(t, node, cloud.Address)
	near := client(t, node.Address).Subscribe("down/#", 1)
	node.MustRun("dlq", "redrive", "--reason", "malformed")
	near.ExpectPayloads("payload")
	if connections := node.Metric("holdfast_session_connections_total"); connections != 1 {
		t.Errorf("%v connections", connections)
	}
}

// ThingsBoard reports Session Present whenever the session is not clean.
func TestBrokerThatAlwaysReportsASession(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	rig.Connect(t, cloud.Address, rig.ClientOptions{ID: "edge", Persistent: true}).Subscribe("down/#", 1).Close()
	var acknowledged atomic.Int64
	url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, fromHoldfast bool, _ []byte) rig.Verdict {
		if fromHoldfast && kind == mqtt.PUBACK {
			acknowledged.Add(1)
		}
		return rig.Forward
	})
	node := startFull(t, site(url, "", routeUp))
	far := client(t, cloud.Address).Subscribe("up/#", 1)
	client(t, node.Address).Publish("up/a", "out")
	far.ExpectPayloads("out")

	node.Reload(site(url, "", routeUp, routeDown))
	waitTrouble(node, "terminal", "baseline_required", "ledger seed cloud")
	node.Reload(site(url, "", routeUp))
	node.WaitLevel(api.LevelFull)

	far.Publish("down/forgotten", "in")
	waitTrouble(node, "terminal", "baseline_required", "down/forgotten")
	if acknowledged.Load() != 0 || node.Status().DeadLetters != 0 {
		t.Fatal("the unknown delivery was taken")
	}
	near := client(t, node.Address).Subscribe("down/#", 1)
	node.Reload(site(url, "", routeUp, routeDown))
	node.MustRun("ledger", "seed", "cloud", "down/#")
	near.ExpectPayloads("in")
	node.WaitLevel(api.LevelFull)
}

// EMQX delivers without the prefix, and hangs up on No Local for $queue/. To have Mosquitto
// do the first, the meddler turns each filter into a shared one of the same length.
func TestEMQXFilters(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			cloud := testenv.StartMosquitto(t)
			url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
				const noLocal = 4
				options := &packet[len(packet)-1]
				if kind == mqtt.SUBSCRIBE && bytes.Contains(packet, []byte("$queue/")) && *options&noLocal != 0 {
					return rig.HangUp
				} else if kind == mqtt.SUBSCRIBE {
					*options &^= noLocal
				}
				replace(packet, "$exclusive/", "$share/one/")
				replace(packet, "$queue/jobs/", "$share/gg/+/")
				return rig.Forward
			})
			node := rig.New(t, site(url, ", protocol: "+protocol,
				`{name: only, from: cloud, filter: "$exclusive/site/cmd/#", to: local, strip_prefix: site/}`,
				`{name: jobs, from: cloud, filter: "$queue/jobs/+", to: local, topic: "work/{1}"}`))
			if output := node.Run("check").Output(); strings.Contains(output, "no effect") {
				t.Error(output)
			}
			node.Start()
			node.WaitLevel(api.LevelFull)
			near, far := client(t, node.Address).Subscribe("cmd/open", 1).Subscribe("work/7", 1), client(t, cloud.Address)
			far.Publish("site/cmd/open", "exclusive")
			far.Publish("jobs/7", "queued")
			near.ExpectPayloads("exclusive", "queued")
		})
	}
}
