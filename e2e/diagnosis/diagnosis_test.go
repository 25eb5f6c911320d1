// Package diagnosis_test finds missing messages, and acts on clients, with the commands alone.
package diagnosis_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	topic = "plant/line1/temp"

	bridged = `
sessions: [{name: cloud, url: %q, client_id: edge}]
routes:
  - {name: telemetry, from: local, to: cloud, filter: "plant/+/#", topic: "site1/{1}/{#}", exclude: ["plant/+/debug"]%s}
  - {name: commands, from: cloud, to: local, filter: "site1/cmd/#", strip_prefix: site1/}
`
)

// startBridge returns a node, and another that is its upstream.
func startBridge(t *testing.T, routeKeys string) (node, cloud *rig.Node) {
	t.Parallel()
	cloud = rig.Start(t, "")
	node = rig.Start(t, fmt.Sprintf(bridged, cloud.URL(), routeKeys))
	node.WaitLevel(api.LevelFull)
	return node, cloud
}

// step runs a step of the runbook, and returns what it printed.
func step(t *testing.T, node *rig.Node, number int) string {
	t.Helper()
	result := node.Shell(rig.RunbookBlocks(t, "missing-message.md", fmt.Sprintf(" %d. ", number))[0])
	if result.Code != 0 {
		t.Fatalf("step %d: exit %d\n%s", number, result.Code, result.Output())
	}
	return result.Stdout
}

func decode[Document any](t *testing.T, text string) (document Document) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return document
}

// running is a command that goes on until it is stopped.
type running struct {
	*testenv.Process
	testenv.Output
	t *testing.T
}

func start(t *testing.T, node *rig.Node, ready string, args ...string) *running {
	r := &running{t: t}
	r.ShowOnFailure(t, args[0])
	r.Process = testenv.Start(t, node.Command(args...), &r.Output)
	r.see(ready)
	return r
}

func (r *running) see(text string) {
	r.t.Helper()
	testenv.Eventually(r.t, text, func() bool { return strings.Contains(r.String(), text) })
}

func startTrace(t *testing.T, node *rig.Node, args ...string) *running {
	return start(t, node, "Tracing", append([]string{"trace", "--json"}, args...)...)
}

func (r *running) events() (events []api.TraceEvent) {
	for line := range strings.Lines(r.String()) {
		if strings.HasPrefix(line, "{") && strings.HasSuffix(line, "\n") {
			events = append(events, decode[api.TraceEvent](r.t, line))
		}
	}
	return events
}

// await waits for an event with each field that want has, and returns it.
func (r *running) await(want api.TraceEvent) (found api.TraceEvent) {
	r.t.Helper()
	testenv.Eventually(r.t, fmt.Sprintf("the event %+v", want), func() bool {
		return slices.ContainsFunc(r.events(), func(e api.TraceEvent) bool {
			found = e
			for _, pair := range [][2]string{
				{want.ClientID, e.ClientID}, {want.Topic, e.Topic}, {want.Route, e.Route}, {want.Reason, e.Reason},
				{want.DestinationTopic, e.DestinationTopic}, {want.Filter, e.Filter},
			} {
				if pair[0] != "" && pair[0] != pair[1] {
					return false
				}
			}
			return e.Event == want.Event
		})
	})
	return found
}

func TestAnACLDenial(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "broker: {acl_file: acl}")
	testenv.WriteFile(t, node.Path("acl"), "user press\ntopic plant/#\ntopic deny plant/+/temp\nuser clerk\ntopic read office/#\n")
	const rule = "acl:3: topic deny plant/+/temp"
	rig.Contains(t, step(t, node, 2), "would be denied", rule, "not running")
	node.Start()
	trace := startTrace(t, node, "--client", "press-1")
	rig.Connect(t, node.Address, rig.ClientOptions{ID: "clerk-1", Username: "clerk"}).Subscribe("plant/#", 1)

	denied := node.Run("pub", topic, "21", "--client", "press-1", "--user", "press")
	if rig.Contains(t, denied.Stderr, "not authorized"); denied.Code != 1 {
		t.Errorf("a denied pub exits with %d", denied.Code)
	}
	rig.Contains(t, trace.await(api.TraceEvent{Event: api.EventDenied, Topic: topic}).Rule, rule)
	rig.Contains(t, step(t, node, 1), "denied", topic, rule, "as user press")
	rig.Contains(t, step(t, node, 2), "would be denied", rule)
	node.WaitLog(`client_id="press-1" user="press" topic="` + topic + `"`)

	node.MustRun("pub", "plant/line1/speed", "3", "--client", "press-1", "--user", "press")
	unread := trace.await(api.TraceEvent{Event: api.EventDenied, ClientID: "clerk-1", Filter: "plant/#"})
	rig.Contains(t, unread.Rule, "lets this client read")
	rig.Contains(t, node.MustRun("explain", "plant/line1/speed", "--user", "press"), "acl:2: topic plant/#", "clerk-1", "may not read")
}

func TestARefusedConnectionLeavesARecord(t *testing.T) {
	t.Parallel()
	node := rig.New(t, "broker: {password_file: passwords}")
	testenv.WriteFile(t, node.Path("passwords"), "")
	node.Start()
	rig.Contains(t, node.Run("pub", topic, "21", "--client", "press-1", "-u", "press", "-P", "guess").Stderr, "wrong user name or password")
	rig.Contains(t, step(t, node, 1), "refused", "wrong user name or password", "as user press")
	node.WaitLog(`client_id="press-1" user="press"`)
	if unknown := node.Run("clients", "show", "press-2"); unknown.Code != 1 {
		t.Errorf("an unknown client: %+v", unknown)
	}
}

func TestATopicThatNoRouteMatches(t *testing.T) {
	node, _ := startBridge(t, "")
	trace := startTrace(t, node, "--topic", "+/line1/#")
	rig.Contains(t, node.Run("pub", "Plant/line1/temp", "21", "--client", "press-1").Stderr, "no route takes the topic")
	trace.await(api.TraceEvent{Event: api.EventUnrouted, Topic: "Plant/line1/temp", ClientID: "press-1"})
	rig.Contains(t, step(t, node, 1), "unrouted", "Plant/line1/temp")
	rig.Contains(t, node.MustRun("explain", "Plant/line1/temp"), "No route matches", "telemetry", "plant/+/#")

	node.MustRun("pub", "plant/line1/debug", "x")
	trace.await(api.TraceEvent{Event: api.EventDropped, Route: "telemetry", Reason: "excluded"})
	rig.Contains(t, node.MustRun("explain", "plant/line1/debug"), "exclude")
	rig.Contains(t, node.MustRun("explain", "site2/cmd/x", "--from", "cloud"), "No route from cloud")
	for _, wrong := range [][]string{{"explain", "a/#"}, {"explain", "a", "--from", "clod"}, {"trace", "--topic", "a/#/b"}, {"pub", "a/+"}, {"sub", "a#"}} {
		if result := node.Run(wrong...); result.Code != 2 {
			t.Errorf("%v: %+v", wrong, result)
		}
	}
}

func TestAMessageIsFollowedBothWaysAsExplainSaid(t *testing.T) {
	node, cloud := startBridge(t, ", min_qos: 1")
	up, down := startTrace(t, node, "--client", "press-1"), startTrace(t, node, "--topic", "site1/cmd/#")
	far := start(t, cloud, "Subscribed", "sub", "site1/line1/#", "--count", "1")
	rig.Connect(t, node.Address, rig.ClientOptions{ID: "valve", Persistent: true}).Subscribe("cmd/#", 1)

	route := decode[api.Explanation](t, node.MustRun("explain", topic, "--qos", "0", "--json")).Routes[0]
	if route.Topic != "site1/line1/temp" || route.QoS != 1 || route.Survives.Outage != "yes" {
		t.Errorf("explained %+v", route)
	}
	node.MustRun("pub", "plant/line2/temp", "another's")
	node.MustRun("pub", topic, "21", "--client", "press-1", "--qos", "0")
	up.await(api.TraceEvent{Event: api.EventRouted, Route: route.Name, DestinationTopic: route.Topic})
	up.await(api.TraceEvent{Event: api.EventAcknowledged, Route: route.Name, Topic: topic})
	if far.Wait() != 0 || !strings.Contains(far.String(), "site1/line1/temp 21\n") || strings.Contains(up.String(), "line2") {
		t.Error("sub did not end with the message, or the trace has another client's")
	}

	rig.Contains(t, node.MustRun("explain", "site1/cmd/open", "--from", "cloud"), "commands", "cmd/open", "valve", "1 local client")
	cloud.MustRun("pub", "site1/cmd/open", "now")
	down.await(api.TraceEvent{Event: api.EventAcknowledged, ClientID: "valve", Topic: "cmd/open"})
	var kinds []api.EventKind
	for _, e := range down.events() {
		kinds = append(kinds, e.Event)
	}
	if want := []api.EventKind{"received", "routed", "queued", "sent", "acknowledged"}; !slices.Equal(kinds, want) {
		t.Errorf("events %v, want %v", kinds, want)
	}
	if node.Route("commands").Messages != 1 || node.Stop() != 0 || down.Wait() != 1 {
		t.Error("explain counted a message, or a stop did not end the trace as a failure")
	}
}

func TestAnExpiredMessage(t *testing.T) {
	node, cloud := startBridge(t, "")
	cloud.Kill()
	node.WaitSession("cloud", "connecting")
	rig.Connect(t, node.Address, rig.ClientOptions{ID: "historian", Persistent: true}).Subscribe("plant/#", 1).Close()
	trace := startTrace(t, node, "--client", "press-1")
	node.MustRun("pub", topic, "21", "--client", "press-1", "--expiry", "1s")

	trace.await(api.TraceEvent{Event: api.EventDropped, Reason: "expired", Topic: topic, Route: "telemetry"})
	trace.await(api.TraceEvent{Event: api.EventDropped, Reason: "expired", Topic: topic, ClientID: "historian"})
	node.Await("the count", func() bool { return node.Route("telemetry").Dropped == 1 })
	rig.Contains(t, step(t, node, 3), "Route telemetry: dropped since the start: 1 expired")
	rig.Contains(t, step(t, node, 4), "away since", "plant/#", "dropped", "expired", topic)
}

func TestAStuckSubscriber(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	stuck := rig.ClientOptions{ID: "historian", Persistent: true, WithholdAcks: true, Adjust: func(c *paho.Connect) { c.Properties.ReceiveMaximum = new(uint16(2)) }}
	historian := rig.Connect(t, node.Address, stuck).Subscribe("plant/#", 1)
	press := rig.Connect(t, node.Address, rig.ClientOptions{ID: "press-1"})
	for i := range 5 {
		press.Publish(fmt.Sprintf("plant/line%d/temp", i+1), "21")
	}
	historian.WaitMessages(2)
	const heldUp = "has not acknowledged what is in flight"
	rig.Contains(t, step(t, node, 2), "historian", heldUp, "5 queued ahead")
	rig.Contains(t, step(t, node, 4), "connected from 127.0.0.1:", "MQTT 5", "plant/#, QoS 1", "5 messages", "2 in flight, of at most 2", topic, heldUp)
	if first := decode[[]api.ClientEntry](t, node.MustRun("clients", "list", " HIST", "--json")); len(first) != 1 || first[0].Queued != 5 {
		t.Errorf("listed %+v", first)
	}

	step(t, node, 6)
	<-historian.Paho.Done()
	rig.Contains(t, step(t, node, 4), "5 messages", "an operator disconnected")
	rig.Contains(t, node.Run("clients", "kick", "historian").Stderr, "not connected")
	rig.Contains(t, node.Run("clients", "purge", "historian").Stderr, "Discard the 5 queued messages", "nothing was changed")
	rig.Contains(t, node.MustRun("clients", "purge", "historian", "--yes"), "Discarded 5 messages")
	node.WaitLog("discarded_messages=5")
	node.WaitMetric(5, "holdfast_durable_dropped_total", `reason="operator"`)

	press.Publish(topic, "after")
	node.Kill()
	node.Start()
	rig.Connect(t, node.Address, stuck).ExpectPayloads("after")
	rig.Contains(t, node.MustRun("clients", "delete", "historian", "--yes"), "discarded 1 message")
	node.WaitMetric(1, "holdfast_durable_dropped_total", `reason="operator"`)
	node.Kill()
	node.Start()
	if rig.Connect(t, node.Address, stuck).Connack.SessionPresent {
		t.Error("a deleted session came back")
	}
}

func TestRetainedValuesAreDeletedHereOrEverywhere(t *testing.T) {
	node, cloud := startBridge(t, "")
	if result := node.Shell(`printf '\xff\x00' | holdfast pub plant/a/photo --retain; holdfast pub plant/b/state on --retain`); result.Code != 0 {
		t.Fatal(result.Output())
	}
	upstreamHas := func(count int) {
		t.Helper()
		cloud.Await(fmt.Sprint(count, " values upstream"), func() bool { return cloud.Status().Broker.Retained == count })
	}
	upstreamHas(2)
	rig.Contains(t, node.MustRun("retained", "list", "plant/#"), "plant/a/photo", "(binary)", "on")
	if raw := node.MustRun("retained", "get", "plant/a/photo", "--raw"); raw != "\xff\x00" {
		t.Errorf("got %q", raw)
	}
	rig.Contains(t, node.Run("retained", "delete", "#").Stderr, "Delete 2 retained messages", "nothing was changed")
	rig.Contains(t, node.MustRun("retained", "delete", "plant/a/#", "--local-only", "--yes"), "Deleted 1 retained message")
	node.MustRun("retained", "delete", "plant/b/#", "--yes")
	upstreamHas(1)
	cloud.MustRun("retained", "get", "site1/a/photo")
	node.WaitMetric(2, "holdfast_durable_dropped_total", `reason="retained_deleted"`)
	node.WaitLog("an operator deleted retained messages")
	node.Kill()
	node.Start()
	if result := node.Run("retained", "get", "plant/a/photo"); result.Code != 1 {
		t.Errorf("a deleted value: %+v", result)
	}
}

func TestAWaitEndsOnATerminalSession(t *testing.T) {
	t.Parallel()
	cloud := rig.Start(t, "")
	rig.Connect(t, cloud.Address, rig.ClientOptions{ID: "edge", Persistent: true}).Subscribe("old/#", 1).Close()
	node := rig.Start(t, fmt.Sprintf(bridged, cloud.URL(), ""))
	result := node.Run("status", "--wait", "full", "--timeout", "1h")
	if rig.Contains(t, result.Stderr, "is terminal (baseline_required)"); result.Code != 1 {
		t.Errorf("exit %d", result.Code)
	}
	node.MustRun("status", "--wait", "running")
}

func TestARedriveNamesTheLettersThatCameBack(t *testing.T) {
	t.Parallel()
	cloud := rig.New(t, "broker: {acl_file: acl}")
	testenv.WriteFile(t, cloud.Path("acl"), "topic site1/cmd/#\n")
	cloud.Start()
	node := rig.Start(t, fmt.Sprintf(bridged, cloud.URL(), ""))
	node.WaitLevel(api.LevelFull)
	trace := startTrace(t, node, "--topic", "plant/#")
	node.MustRun("pub", topic, "21")
	trace.await(api.TraceEvent{Event: api.EventParked, Reason: "refused", Topic: topic})
	rig.Contains(t, node.MustRun("dlq", "show", "1"), topic, "site1/line1/temp", "refused")
	// On a slow machine the answer may come after the redrive has stopped waiting for it.
	node.Await("a redrive that sees its letter come back", func() bool {
		result := decode[api.LetterResult](t, node.MustRun("dlq", "redrive", "--all", "--json"))
		return result.ParkedAgain == 1 && result.Reparked[0].ID != "1" && strings.HasPrefix(result.Reparked[0].Error, "refused")
	})
}
