package outbox_test

import (
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

const loopDrops = "holdfast_loop_dropped_total"

// startRing starts nodes that each have a session to the next one's broker.
func startRing(t *testing.T, size int, preamble, routes string) []*rig.Node {
	nodes := make([]*rig.Node, size)
	for i := range nodes {
		nodes[i] = rig.Start(t, "{}")
	}
	for i, node := range nodes {
		node.Reload(preamble + "sessions:\n" + session("next", nodes[(i+1)%size].URL(), "") + "routes:\n" + routes)
		node.WaitSession("next", "full")
	}
	return nodes
}

func TestMessageGoesRoundARingOnce(t *testing.T) {
	t.Parallel()
	for name, routes := range map[string]string{
		"pushing": route("on", "local", "t/#", "next", ""),
		"pulling": route("on", "next", "t/#", "local", ""),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := startRing(t, 3, "", routes)
			var watchers []*rig.Client
			for _, node := range nodes {
				watchers = append(watchers, subscriber(t, node.Address, "t/#"))
			}
			client := publisher(t, nodes[0].Address)
			for round := range 2 { // the same reading again is no loop
				client.Publish("t/x", "21.5")
				nodes[0].WaitMetric(float64(round+1), loopDrops, `reason="loop"`)
			}
			client.Publish("t/x", "end")
			for _, watcher := range watchers {
				watcher.ExpectPayloads("21.5", "21.5", "end")
			}
		})
	}
}

func TestHopLimitEndsALoopThatRewritesTopics(t *testing.T) {
	t.Parallel()
	nodes := startRing(t, 2, "max_hops: 4\n", route("on", "local", "t/#", "next", ", add_prefix: t/"))
	watcher := subscriber(t, nodes[0].Address, "t/#")
	publisher(t, nodes[0].Address).Publish("t/x", "once")
	nodes[0].WaitMetric(1, loopDrops, `reason="hop_limit"`)
	if messages := watcher.WaitMessages(3); len(messages) != 3 || messages[2].Topic != "t/t/t/t/t/x" {
		t.Fatalf("saw %v", messages)
	}
}

func twoWay(url, sessionKeys, inboundFilter string) string {
	return "sessions:\n" + session("cloud", url, sessionKeys) + "routes:\n" +
		route("out", "local", "t/#", "cloud", "") + route("in", "cloud", inboundFilter, "local", "")
}

func TestTwoWayRoutesDoNotEcho(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sessionKeys, filter string
		seenLocally         []string
		marked              bool
	}{
		"No Local alone":     {", loop_mark: false", "t/#", []string{"out", "in"}, false},
		"the mark alone":     {"", "$share/g/t/#", []string{"out", "in"}, true},
		"3.1.1 has one echo": {`, protocol: "3.1.1"`, "t/#", []string{"out", "out", "in"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := testenv.StartMosquitto(t)
			node := startFull(t, twoWay(cloud.URL(), c.sessionKeys, c.filter))
			here, there := subscriber(t, node.Address, "t/#"), subscriber(t, cloud.Address, "t/#")
			local := publisher(t, node.Address)
			local.Publish("t/x", "out")
			there.ExpectPayloads("out")
			publisher(t, cloud.Address).Publish("t/x", "in")
			here.ExpectPayloads(c.seenLocally...)
			local.Publish("t/x", "end")
			there.ExpectPayloads("out", "in", "end")
			if properties := there.Messages()[0].Properties.User; (len(properties) > 0) != c.marked {
				t.Fatalf("the upstream saw the properties %v", properties)
			}
		})
	}
}

func TestCheckWarnsWhereNothingStopsAnEcho(t *testing.T) {
	t.Parallel()
	url := "mqtt://" + testenv.FreeAddress(t)
	rig.Contains(t, rig.New(t, twoWay(url, `, protocol: "3.1.1"`, "t/#")).Run("check").Output(), "loop")
}

func TestTwoBridgesBetweenTwoBrokers(t *testing.T) {
	t.Parallel()
	east, west := testenv.StartMosquitto(t), testenv.StartMosquitto(t)
	bridge := func(id int, from, to *testenv.Mosquitto) *rig.Node {
		a, b := fmt.Sprint("from", id), fmt.Sprint("to", id)
		return startFull(t, "sessions:\n"+session(a, from.URL(), "")+session(b, to.URL(), "")+"routes:\n"+route("on", a, "t/#", b, ""))
	}
	westward := bridge(1, east, west)
	bridge(2, west, east).WaitLevel(api.LevelFull)
	watcher, client := subscriber(t, west.Address, "t/#"), publisher(t, east.Address)
	client.Publish("t/x", "once")
	westward.WaitMetric(1, "holdfast_route_dropped_total", `route="on"`, `reason="loop"`)
	client.Publish("t/x", "end")
	watcher.ExpectPayloads("once", "end")
}

func TestReplyThatCopiesUserPropertiesIsNoLoop(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	node := startFull(t, "max_hops: 3\n"+twoWay(cloud.URL(), "", "t/#"))
	asker, answerer := subscriber(t, node.Address, "t/answer"), subscriber(t, cloud.Address, "t/ask")
	var copied paho.UserProperties
	// A conversation longer than the hop limit. The first answer even repeats the payload.
	for turn := range 5 {
		question := fmt.Sprint("question ", turn)
		asker.Send(&paho.Publish{Topic: "t/ask", QoS: 1, Payload: []byte(question), Properties: &paho.PublishProperties{User: copied}})
		copied = answerer.WaitMessages(turn + 1)[turn].Properties.User
		answerer.Send(&paho.Publish{Topic: "t/answer", QoS: 1, Payload: []byte("question 0"), Properties: &paho.PublishProperties{User: copied}})
		copied = asker.WaitMessages(turn + 1)[turn].Properties.User
	}
	if len(copied) != 1 || node.Metric(loopDrops) != 0 {
		t.Fatalf("marks piled up or messages were dropped: %v", copied)
	}
}
