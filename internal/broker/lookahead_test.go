package broker

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/internal/mqtt"
)

// What is worked out before the lock is taken must give what working under it would.
func TestWorkWithoutTheLock(t *testing.T) {
	publish := func(packets []byte, topic, payload string) []byte {
		p := message(topic, payload, 0)
		return p.Append(packets, mqtt.V5)
	}
	check(t, []rule{
		{"matching", "follows a SUBSCRIBE and an UNSUBSCRIBE in the same read", func(r *rig) {
			r.connect("other").subscribe("elsewhere", 0)
			c := r.connect("c")
			packets := publish(nil, "t", "before")
			packets = (&mqtt.Subscribe{PacketID: c.newID(), Subscriptions: []mqtt.Subscription{{Filter: "t"}}}).Append(packets, mqtt.V5)
			packets = publish(packets, "t", "between")
			packets = (&mqtt.Unsubscribe{PacketID: c.lastID, Filters: []string{"t"}}).Append(packets, mqtt.V5)
			c.send(publish(packets, "t", "after"))
			c.suback(mqtt.SUBACK)
			c.take("between")
			c.suback(mqtt.UNSUBACK)
			c.expectNothing()
		}},
		{"acl_file", "a reload holds for a client's very next publish", func(r *rig) {
			r.config.ACLFile = r.file("topic #")
			watcher, c := r.connect("w").subscribe("t", 1), r.connect("c").publish(message("t", "allowed", 1))
			watcher.expectOnly("allowed")
			r.config.ACLFile = r.file("topic read #")
			r.reload()
			equal(r, "PUBACK", c.try(message("t", "denied", 1)), mqtt.NotAuthorized)
			watcher.expectNothing()
		}},
		{"decoding", "a bad packet ends the connection after those before it, and before those after it", func(r *rig) {
			watcher, c := r.connect("w").subscribe("#", 0), r.connect("c")
			c.send(publish(publish(publish(nil, "t", "good"), "t/+", "bad"), "t", "late"))
			c.expectDisconnect(mqtt.TopicNameInvalid)
			watcher.expectOnly("good")
		}},
		{"decoding", "a bad packet after DISCONNECT does not bring the will back", func(r *rig) {
			watcher, c := r.connect("w").subscribe("#", 1), r.connect("c", will(0))
			c.send(publish(new(mqtt.Disconnect).Append(nil, mqtt.V5), "t/+", "bad"))
			c.expectClosed()
			watcher.expectNothing()
		}},
		{"order", "holds through more packets in a read than are decoded at once", func(r *rig) {
			watcher, c := r.connect("w").subscribe("#", 0), r.connect("c")
			var packets []byte
			var payloads []string
			for n := range 3 * bulkLookahead.packets {
				payloads = append(payloads, fmt.Sprint(n))
				packets = publish(packets, fmt.Sprint("t/", n%5), payloads[n])
				for range n % 20 {
					packets = mqtt.Ack{Type: mqtt.PUBACK, PacketID: 9}.Append(packets, mqtt.V5)
				}
			}
			c.send(packets)
			watcher.expectOnly(payloads...)
		}},
		{"buffers", "large messages stay whole though their read buffers are used again", func(r *rig) {
			watcher, c := r.connect("w", persistent).subscribe("t", 1), r.connect("c")
			resume := watcher.stopReading()
			var payloads []string
			for n, size := range []int{66 << 10, 66 << 10, 67 << 10, 10, 66 << 10, mqtt.MaxReusedBytes - 20, mqtt.MaxReusedBytes, 66 << 10, 40 << 10, 40 << 10} {
				payloads = append(payloads, strings.Repeat(string(rune('a'+n)), size))
				c.publish(message("t", payloads[n], byte(n/2%2)))
			}
			resume()
			watcher.expectOnly(payloads...)
		}},
	})
}

func TestDeliveriesGatherOnlyForAClientThatDoesNotWaitForThem(t *testing.T) {
	const messages = 100_000
	var streaming, waiting eagerRun
	streamed, delayed, held := 0, 0, false
	for range messages {
		if streaming.extend(true) {
			streamed++
		}
		if held = waiting.extend(!held); held {
			delayed++
		}
	}
	if streamed != messages-shortestRun || delayed > 10 {
		t.Errorf("of %d messages, %d gathered in a stream, and %d where each awaited its delivery", messages, streamed, delayed)
	}
}
