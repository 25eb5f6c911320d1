package limits_test

import (
	"fmt"
	"strconv"
	"sync"
	"testing"

	"holdfast/durability"
	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
	"holdfast/outbox"
	"holdfast/router"
)

// largeMessages has each client send one message at the same time, and a persistent subscriber take them all.
func largeMessages(t testing.TB, node *rig.Node, clients, bytes int) (run func()) {
	subscriber, payload := connect(t, node, "large", persistent).subscribe(1, "large"), make([]byte, bytes)
	var senders []*client
	for n := range clients {
		senders = append(senders, connect(t, node, fmt.Sprint("large", n), clean))
	}
	return func() {
		var sending sync.WaitGroup
		defer sending.Wait()
		for _, c := range senders {
			sending.Go(func() {
				if reason, err := c.publish("large", payload); err != nil || reason != mqtt.Success {
					t.Errorf("a large message got %v, %v", reason, err)
				}
			})
		}
		left := clients
		subscriber.receive(func(p *mqtt.Publish) bool {
			if left--; len(p.Payload) != bytes {
				t.Errorf("got %d bytes, want %d", len(p.Payload), bytes)
			}
			return left > 0
		})
	}
}

// deafSubscribers sends so many bytes to each of some clean subscribers, on its own topic, at QoS 0 or 1. None reads.
func deafSubscribers(t testing.TB, node *rig.Node, subscribers, bytes int) (run func()) {
	for n := range subscribers {
		connect(t, node, fmt.Sprint("deaf", n), clean).subscribe(byte(n%2), fmt.Sprint("deaf/", n))
	}
	publisher, payload := connect(t, node, "deaf", clean), make([]byte, 10_000)
	return func() {
		refused := publisher.flood(subscribers*(bytes/len(payload)), func(n int) mqtt.Publish {
			return mqtt.Publish{Topic: "deaf/" + strconv.Itoa(n%subscribers), Payload: payload}
		})
		if refused > 0 {
			t.Errorf("%d messages were refused under drop_oldest", refused)
		}
	}
}

// tinyRetained retains 4-byte values until their topics and payloads come to so many bytes.
func tinyRetained(t testing.TB, node *rig.Node, bytes int) (run func()) {
	publisher := connect(t, node, "tiny", clean)
	return func() {
		publisher.flood(bytes/len("r/000000"+"1234"), func(n int) mqtt.Publish {
			return mqtt.Publish{Topic: fmt.Sprintf("r/%06d", n), Payload: []byte("1234"), Retain: true}
		})
	}
}

func memoryCases(t testing.TB, node *rig.Node, divisor int) (run func()) {
	cases := []func(){
		largeMessages(t, node, 100/divisor, 16_000_000), deafSubscribers(t, node, 30, 40_000_000/divisor), tinyRetained(t, node, 8<<20/divisor),
	}
	return func() {
		var running sync.WaitGroup
		for _, one := range cases {
			running.Go(one)
		}
		running.Wait()
	}
}

func retainStates(t testing.TB, node *rig.Node, count int) {
	payload := make([]byte, 1000)
	refused := connect(t, node, "states", clean).flood(count, func(n int) mqtt.Publish {
		return mqtt.Publish{Topic: fmt.Sprintf("devices/%d/state", n), Payload: payload, Retain: true}
	})
	if refused > 0 {
		t.Fatalf("%d retained values were refused", refused)
	}
}

var overlapping = []string{
	"#", "devices/#", "devices/+/state", "+/+/state", "+/#", "+/+/+", "devices/+/+", "devices/+/#", "+/+/#", "devices/+/state/#",
}

// expectStates subscribes, publishes a newer message, and wants exactly so many retained copies ahead of it.
func expectStates(t testing.TB, node *rig.Node, id string, lasting bool, copies int, filters ...string) {
	c, got := connect(t, node, id, lasting).subscribe(1, append(filters[:len(filters):len(filters)], "$newer/"+id)...), 0
	_, err := connect(t, node, "newer", clean).publish("$newer/"+id, []byte("x"))
	c.ok(err)
	c.receive(func(p *mqtt.Publish) bool {
		if p.Retain && p.QoS == 1 {
			got++
		}
		return p.Retain
	})
	if c.conn.Close(); got != copies {
		t.Errorf("%d retained copies came first, want %d", got, copies)
	}
}

func alarmFilters(count int) (filters []string) {
	for n := range count {
		filters = append(filters, fmt.Sprint("devices/+/alarm", n))
	}
	return filters
}

// parkLetters writes dead letters to the log of a node that has not started.
func parkLetters(t testing.TB, node *rig.Node, count int) {
	log, err := durability.Open(durability.Options{Dir: node.Path("data", "mqttwal")})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	letters := outbox.OpenDeadLetters(log, nil)
	letter := outbox.Letter{
		Reason: outbox.ReasonRefused, Detail: "the broker answered 0x87", Route: router.Route{Name: "out", From: "local", To: "cloud"},
		Message: router.Message{Topic: "t", Payload: make([]byte, 100), QoS: 1},
	}
	for range count {
		tx := log.Begin()
		err := letters.Park(tx, &letter)
		if log.Pace(tx.Commit()); err != nil {
			t.Fatal(err)
		}
	}
}
