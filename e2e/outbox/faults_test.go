package outbox_test

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func TestLinkGoesSilentInTheMiddleOfADrain(t *testing.T) {
	t.Parallel()
	node := startInOutage(t, ", keepalive: 1s, max_publish_rate: 2000", "")
	arrived := startCounter(t, node.cloud.Address, "up/#")
	publishNumbers(t, node.Address, "up/n", 4000)
	node.link.Up()
	arrived.waitFor(200)
	node.link.Silence()
	node.WaitSession("cloud", "connecting")
	if queued := node.Route("up").Queued; queued+arrived.count() < 4000 {
		t.Fatalf("%d arrived and %d are queued", arrived.count(), queued)
	}
	node.link.Up()
	node.link.Cut() // an attempt that began in the silence
	arrived.waitFor(4000)
	waitDrained(node.Node, "up")
	expectNoLetters(t, node.Node)
}

func TestBacklogDrainsWhenNobodyPublishes(t *testing.T) {
	t.Parallel()
	node := startInOutage(t, "", "")
	arrived := startCounter(t, node.cloud.Address, "up/#")
	publishNumbers(t, node.Address, "up/n", 3000)
	node.Await("status to show the backlog's age", func() bool { return node.Route("up").OldestAgeSeconds > 0 })
	if node.Route("up").Queued != 3000 || node.Metric("holdfast_route_queued_messages", `route="up"`) != 3000 ||
		node.Metric("holdfast_route_oldest_age_seconds", `route="up"`) == 0 {
		t.Fatalf("the route shows %+v", node.Route("up"))
	}
	node.link.Up()
	arrived.waitFor(3000)
	waitDrained(node.Node, "up")
	if age := node.Route("up").OldestAgeSeconds; age != 0 {
		t.Fatalf("an empty queue is %v s old", age)
	}
}

func TestSIGKILLWhileTheUpstreamIsDown(t *testing.T) {
	t.Parallel()
	node := startInOutage(t, "", "")
	arrived := startCounter(t, node.cloud.Address, "up/#")
	publishNumbers(t, node.Address, "up/n", 3000)
	for range 2 {
		node.Kill()
		node.Start()
		if queued := node.Route("up").Queued; queued != 3000 {
			t.Fatalf("%d of 3000 are queued", queued)
		}
	}
	node.link.Up()
	arrived.waitFor(3000)
}

func TestPacketIDsWrapAcrossRepeatedCuts(t *testing.T) {
	t.Parallel()
	const count = 200_000
	node := startInOutage(t, "", "")
	arrived := startCounter(t, node.cloud.Address, "up/#")
	publishNumbers(t, node.Address, "up/n", count)
	node.link.Up()
	// Two of the connections each carry more than 65,535 messages.
	for _, progress := range []int{3000, 80_000, 85_000, 160_000, 170_000} {
		arrived.waitFor(progress)
		node.link.Cut()
	}
	arrived.waitFor(count)
	waitDrained(node.Node, "up")
	expectNoLetters(t, node.Node)
}

func TestUpstreamAnswersPingsButWithholdsPUBACK(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	var healed atomic.Bool
	var connects, pings atomic.Int64
	url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, _ []byte) rig.Verdict {
		switch {
		case kind == mqtt.CONNECT:
			connects.Add(1)
		case kind == mqtt.PINGRESP:
			pings.Add(1)
		case kind == mqtt.PUBACK && !healed.Load():
			return rig.Swallow
		}
		return rig.Forward
	})
	node := startFull(t, uplink(url, ", keepalive: 1s, publish_timeout: 1500ms", ""))
	publishNumbers(t, node.Address, "up/n", 10)
	node.Await("status to name the stall, and a reconnect", func() bool {
		return node.Session("cloud").Reason == "publish_stalled" && connects.Load() > 1 && pings.Load() > 0
	})
	if queued := node.Route("up").Queued; queued != 10 {
		t.Fatalf("%d of 10 unconfirmed messages are queued", queued)
	}
	healed.Store(true)
	waitDrained(node, "up")
	node.Await("the reason to clear", func() bool { return node.Session("cloud").Reason == "" })
	expectNoLetters(t, node)
}

func TestUpstreamHangsUpAtEachUNSUBSCRIBE(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	var hangUps atomic.Int64
	url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, _ []byte) rig.Verdict {
		if kind == mqtt.UNSUBSCRIBE {
			hangUps.Add(1)
			return rig.HangUp
		}
		return rig.Forward
	})
	config := uplink(url, ", unmatched_grace: 100ms", "")
	node := startFull(t, config+route("down", "cloud", "down/#", "local", ""))
	arrived := startCounter(t, cloud.Address, "up/#")
	node.Reload(config)
	node.Await("a hang-up", func() bool { return hangUps.Load() > 0 })
	publishNumbers(t, node.Address, "up/n", 2000)
	arrived.waitFor(2000)
	waitDrained(node, "up")
	node.Await("another hang-up", func() bool { return hangUps.Load() > 1 })
	if status := node.Status(); status.Level == api.LevelFull || status.DeadLetters > 0 {
		t.Fatalf("level %s with %d dead letters", status.Level, status.DeadLetters)
	}
}

func TestFlappingLinkMultipliesNoRetainedMessage(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, cloud.Address)
	var acknowledged atomic.Bool
	url := rig.StartMeddler(t, link.Address, func(kind mqtt.Type, fromHoldfast bool, _ []byte) rig.Verdict {
		acknowledged.CompareAndSwap(false, kind == mqtt.PUBACK && fromHoldfast)
		return rig.Forward
	})
	node := startFull(t, uplink(url, ", state_topic: edge/state", "")+route("down", "cloud", "down/#", "local", ""))
	here, there := subscriber(t, node.Address, "down/#"), subscriber(t, cloud.Address, "up/#")
	local, remote := publisher(t, node.Address), publisher(t, cloud.Address)
	local.Send(&paho.Publish{Topic: "up/v", Payload: []byte("kept"), QoS: 1, Retain: true})
	remote.Send(&paho.Publish{Topic: "down/v", Payload: []byte("kept"), QoS: 1, Retain: true})
	here.ExpectPayloads("kept")
	// A round trip each way, so that no acknowledgement is still on the link at the first cut.
	node.Await("the delivery to be acknowledged", acknowledged.Load)
	local.Publish("up/x", "settled")
	waitDrained(node, "up")

	for range 3 {
		connections := link.Connections()
		link.Cut()
		node.Await("a reconnect", func() bool { return link.Connections() > connections && node.Session("cloud").State == "full" })
	}
	local.Publish("up/x", "last")
	remote.Publish("down/x", "last")
	here.ExpectPayloads("kept", "last")
	there.ExpectPayloads("kept", "settled", "last")

	states := subscriber(t, node.Address, "$SYS/holdfast/sessions/cloud/state")
	upstreamStates := subscriber(t, cloud.Address, "edge/state")
	endsOn(t, states, "full")
	endsOn(t, upstreamStates, "1")
	link.Down()
	endsOn(t, states, "connecting")
	endsOn(t, upstreamStates, "0")
}

func endsOn(t *testing.T, watcher *rig.Client, state string) {
	t.Helper()
	testenv.Eventually(t, "the state "+state, func() bool {
		messages := watcher.Messages()
		return len(messages) > 0 && string(messages[len(messages)-1].Payload) == state
	})
}

func TestTokenAndCertificateAreRotatedUnderLoad(t *testing.T) {
	t.Parallel()
	authority, secure := testenv.NewAuthority(t), testenv.FreeAddress(t)
	server, identity := authority.Issue("localhost"), authority.Issue("first")
	cloud := testenv.StartMosquitto(t, "listener "+testenv.Port(secure)+" 127.0.0.1", "cafile "+authority.File,
		"certfile "+server.CertFile, "keyfile "+server.KeyFile, "require_certificate true", "use_identity_as_username true")
	var token atomic.Value
	plain := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
		if kind == mqtt.CONNECT {
			token.Store(string(packet))
		}
		return rig.Forward
	})
	tlsKeys := fmt.Sprintf(", tls: {ca_file: %q, cert_file: %q, key_file: %q}", authority.File, identity.CertFile, identity.KeyFile)
	node := rig.New(t, "sessions:\n"+session("token", plain, ", username: edge, password_file: token.txt")+session("tls", "mqtts://"+secure, tlsKeys)+
		"routes:\n"+route("one", "local", "n", "token", ", add_prefix: token/")+route("two", "local", "n", "tls", ", add_prefix: tls/"))
	testenv.WriteFile(t, node.Path("token.txt"), "first-token")
	node.Start()
	byToken, byTLS := startCounter(t, cloud.Address, "token/#"), startCounter(t, cloud.Address, "tls/#")
	stream := rig.StartStream(t, node.Address, "n", time.Millisecond)
	byTLS.waitFor(50)

	testenv.WriteFile(t, node.Path("token.txt"), "second-token")
	renewed := authority.Issue("second")
	if os.Rename(renewed.CertFile, identity.CertFile) != nil || os.Rename(renewed.KeyFile, identity.KeyFile) != nil {
		t.Fatal("cannot replace the certificate")
	}
	node.Await("both sessions to use their new credentials", func() bool {
		connect, _ := token.Load().(string)
		return strings.Contains(connect, "second-token") && strings.Contains(cloud.Output.String(), "u'second'")
	})
	stream.WaitMore(50)
	count := stream.Stop()
	byToken.waitFor(count)
	byTLS.waitFor(count)
}

func TestFullOutboxDrainsWhileItsSessionFloodsUs(t *testing.T) {
	t.Parallel()
	const count = 6000
	cloud := testenv.StartMosquitto(t)
	// Each delivery needs room in the outbox whose acknowledgements share its connection.
	node := startFull(t, "sessions:\n"+session("cloud", cloud.URL(), ", max_publish_rate: 4000")+"routes:\n"+
		route("echo", "cloud", "in/#", "cloud", ", strip_prefix: in/, add_prefix: out/, max_queued_bytes: 16KiB"))
	arrived := startCounter(t, cloud.Address, "out/#")
	node.Stop() // a backlog floods it however slowly this test publishes
	publishNumbers(t, cloud.Address, "in/n", count)
	node.Start()
	arrived.waitFor(count)
	if node.Metric("holdfast_route_rejected_total", `route="echo"`) == 0 {
		t.Fatal("the outbox was never full")
	}
	expectNoLetters(t, node)
}

func TestDrainFillsTheWindowAndLocalClientsDoNotNotice(t *testing.T) {
	t.Parallel()
	const window = 100
	cloud := testenv.StartMosquitto(t, fmt.Sprint("max_inflight_messages ", window))
	far := rig.StartProxy(t, cloud.Address)
	far.SetDelay(100 * time.Millisecond)
	var inFlight, most atomic.Int64
	url := rig.StartMeddler(t, far.Address, func(kind mqtt.Type, _ bool, _ []byte) rig.Verdict {
		switch kind {
		case mqtt.PUBLISH:
			most.Store(max(most.Load(), inFlight.Add(1)))
		case mqtt.PUBACK:
			inFlight.Add(-1)
		}
		return rig.Forward
	})
	node := startFull(t, uplink(url, "", "")+route("alarms", "local", "alarm", "cloud", ""))
	arrived, alarms := startCounter(t, cloud.Address, "up/#"), subscriber(t, cloud.Address, "alarm")
	publishNumbers(t, node.Address, "up/n", 100_000) // over three minutes' worth
	publisher(t, node.Address).Publish("alarm", "fire")
	alarms.ExpectPayloads("fire")
	arrived.waitFor(5 * window)
	if most.Load() != window {
		t.Fatalf("at most %d were in flight, of a window of %d", most.Load(), window)
	}

	// Were local traffic tied to the link, none of this would finish.
	for phase, change := range []func(){func() {}, far.Silence} {
		change()
		topic := fmt.Sprint("up/local/", phase)
		near := startCounter(t, node.Address, topic)
		publishNumbers(t, node.Address, topic, 5000)
		near.waitFor(5000)
	}
}
