package outbox_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

const smallLog = "durability: {max_disk_bytes: 4MiB}\n"

func bulky(number int) string { return fmt.Sprint(number, strings.Repeat(" ", 16<<10)) }

func TestOutboxOnAFullLogRefusesThenDrains(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, cloud.Address)
	link.Down()
	node := rig.Start(t, smallLog+uplink(link.URL(), ", max_packet_size: 20KiB", ""))
	watcher, client := subscriber(t, cloud.Address, "up/#"), publisher(t, node.Address)
	client.Publish("up/x", strings.Repeat("x", 100<<10)) // its dead letter finds no room at first
	var accepted []string
	for len(accepted) < 1000 {
		payload := bulky(len(accepted))
		if code, _ := client.TrySend(&paho.Publish{Topic: "up/n", QoS: 1, Payload: []byte(payload)}); code == 0x97 {
			break
		}
		accepted = append(accepted, payload)
	}
	node.Kill()
	node.Start()
	link.Up()
	watcher.ExpectPayloads(accepted...)
	if letter := waitLetters(t, node, 1)[0]; letter.Topic != "up/x" {
		t.Fatalf("got %+v", letter)
	}
	waitDrained(node, "up")
	publisher(t, node.Address).Publish("up/n", "after")
	watcher.ExpectPayloads(append(accepted, "after")...)
}

func TestFullLogLeavesDeliveriesWithTheSourceUntilTheOutboxDrains(t *testing.T) {
	t.Parallel()
	source, destination := testenv.StartMosquitto(t), testenv.StartMosquitto(t)
	link := rig.StartProxy(t, destination.Address)
	link.Down()
	node := rig.Start(t, smallLog+"sessions:\n"+session("from", source.URL(), "")+session("to", link.URL(), "")+
		"routes:\n"+route("on", "from", "t", "to", ""))
	node.WaitSession("from", "full")
	watcher, client := subscriber(t, destination.Address, "t"), publisher(t, source.Address)
	var sent []string
	for number := range 600 { // over twice the log
		sent = append(sent, bulky(number))
		client.Publish("t", sent[number])
	}
	node.Await("the log to fill", func() bool { return node.Session("from").Reason == "no_room" })
	link.Up()
	watcher.ExpectPayloads(sent...)
	expectNoLetters(t, node)
}

func TestFullSubscriberOfOneRouteRepeatsNothingOnAnother(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	node := startFull(t, "broker: {queue_overflow: reject, max_offline_messages: 1}\nsessions:\n"+session("cloud", cloud.URL(), `, protocol: "3.1.1"`)+
		"routes:\n"+route("one", "cloud", "t", "local", ", add_prefix: one/")+route("two", "cloud", "t", "local", ", add_prefix: two/"))
	slow := rig.ClientOptions{ID: "slow", Persistent: true}
	rig.Connect(t, node.Address, slow).Subscribe("two/t", 1).Close()
	watcher, client := subscriber(t, node.Address, "one/t"), publisher(t, cloud.Address)
	client.Publish("t", "1")
	client.Publish("t", "2")
	node.Await("the subscriber's queue to fill", func() bool { return node.Session("cloud").Reason == "no_room" })
	rig.Connect(t, node.Address, slow).ExpectPayloads("1", "2")
	client.Publish("t", "3")
	watcher.ExpectPayloads("1", "2", "3")
}
