package outbox_test

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

// Mosquitto's ACL refuses one topic, and the meddler makes that a refusal which a busy broker gives too.
func TestUnclearRefusalParksOnlyTheBadMessage(t *testing.T) {
	t.Parallel()
	for reason, disguise := range map[string]func(puback []byte){
		"0x83": func(puback []byte) { puback[4] = 0x83 },
		"0x97": func(puback []byte) { copy(puback, "\xe0\x01\x97\xd0\x00") }, // DISCONNECT, and a PINGRESP to fill up
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			acl := filepath.Join(t.TempDir(), "acl")
			testenv.WriteFile(t, acl, "topic readwrite up/good\n")
			cloud := testenv.StartMosquitto(t, "acl_file "+acl, "max_queued_messages 1000") // with no limit it hangs up too
			collector := rig.StartCollector(t, cloud.Address, "collector", "up/good")
			url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
				if kind == mqtt.PUBACK && len(packet) >= 5 && packet[4] == byte(mqtt.NotAuthorized) {
					disguise(packet)
				}
				return rig.Forward
			})
			node := startFull(t, uplink(url, ", reconnect: {min_delay: 10ms, max_delay: 50ms}", ""))
			client := publisher(t, node.Address)
			client.Publish("up/bad", "odd")
			node.Await("status to name the message", func() bool {
				status := node.Status()
				return strings.Contains(status.Sessions[0].Advice+strings.Join(status.Warnings, ""), `"up/bad"`)
			})
			expectNoLetters(t, node)
			for number := range 10 {
				client.Publish("up/good", strconv.Itoa(number))
			}
			if letter := waitLetters(t, node, 1)[0]; letter.Topic != "up/bad" || !strings.Contains(letter.Detail, reason) {
				t.Fatalf("%+v", letter)
			}
			node.Await("the other messages", func() bool { return len(collector.Firsts()) == 10 })
		})
	}
}

func TestBrokerThatDropsWhatExceeds100InFlight(t *testing.T) {
	t.Parallel()
	const count = 3000
	for setting, mayDrop := range map[string]bool{"auto": true, "100": false} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			cloud := testenv.StartMosquitto(t)
			collector := rig.StartCollector(t, cloud.Address, "collector", "up/#")
			far := rig.StartProxy(t, cloud.Address)
			far.SetDelay(10 * time.Millisecond)
			inFlight := 0
			url := rig.StartMeddler(t, far.Address, func(kind mqtt.Type, _ bool, _ []byte) rig.Verdict {
				switch {
				case kind == mqtt.CONNECT:
					inFlight = 0
				case kind == mqtt.PUBACK:
					inFlight--
				case kind == mqtt.PUBLISH && inFlight >= 100:
					return rig.Swallow
				case kind == mqtt.PUBLISH:
					inFlight++
				}
				return rig.Forward
			})
			link := rig.StartProxy(t, strings.TrimPrefix(url, "mqtt://"))
			link.Down()
			// With this timeout, only the search can end a stall in time.
			node := rig.Start(t, uplink(link.URL(), ", protocol: 3.1.1, publish_timeout: 1h, max_inflight: "+setting, ""))
			client := publisher(t, node.Address)
			for number := range count {
				client.Publish("up/n", strconv.Itoa(number))
			}
			link.Up()
			node.Await("every message", func() bool { return len(collector.Firsts()) == count })
			if warned := strings.Contains(node.MustRun("status"), "max_inflight"); warned != mayDrop {
				t.Fatalf("status: %s", node.MustRun("status"))
			}
			if !mayDrop {
				collector.ExpectAll(count)
			}
		})
	}
}

func TestLiveFirstAcrossAnOutageAndAKill(t *testing.T) {
	t.Parallel()
	const backlog = 1500
	o := startInOutage(t, "", ", order: live_first")
	watcher, client := subscriber(t, o.cloud.Address, "up/#"), publisher(t, o.Address)
	setState := func(state string) {
		client.Send(&paho.Publish{Topic: "up/state", Payload: []byte(state), QoS: 1, Retain: true})
	}
	began := time.Now().UnixMilli()
	setState("first")
	for number := range backlog {
		client.Publish("up/n", strconv.Itoa(number))
	}
	setState("second")
	o.link.SetRate(32_000)
	o.link.Up()
	if first := watcher.WaitMessages(1)[0]; string(first.Payload) != "second" {
		t.Fatalf("%s came first", first.Payload)
	}
	setState("third")
	client.Publish("up/fresh", "fresh")
	o.Await("the fresh message", func() bool {
		return slices.ContainsFunc(watcher.Messages(), func(m *paho.Publish) bool { return m.Topic == "up/fresh" })
	})
	if queued := o.Route("up").Queued; queued < backlog/2 {
		t.Fatalf("the fresh message waited until %d were left", queued)
	}
	o.Kill()
	o.link.Cut()
	o.link.SetRate(0)
	o.Start()
	waitDrained(o.Node, "up")
	publisher(t, o.Address).Publish("up/end", "end")
	o.Await("the end", func() bool { return string(watcher.Messages()[len(watcher.Messages())-1].Payload) == "end" })

	due, state := 0, ""
	for _, m := range watcher.Messages() {
		switch arrived, _ := strconv.ParseInt(m.Properties.User.Get("holdfast-backfill"), 10, 64); {
		case m.Topic == "up/state":
			state = string(m.Payload)
		case m.Topic == "up/n" && (arrived < began || arrived > time.Now().UnixMilli()), m.Topic == "up/end" && arrived != 0:
			t.Fatalf("%s %s has the mark %d", m.Topic, m.Payload, arrived)
		case string(m.Payload) == strconv.Itoa(due):
			due++
		}
	}
	if due != backlog || state != "third" {
		t.Fatalf("%d of the backlog came in order, and the state ends as %s", due, state)
	}
	subscriber(t, o.cloud.Address, "up/state").ExpectPayloads("third")
}
