package broker

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

func expiring(p mqtt.Publish, seconds uint32) mqtt.Publish {
	p.HasExpiry, p.ExpirySeconds = true, seconds
	return p
}

func TestPublishRules(t *testing.T) {
	check(t, []rule{
		{"MQTT-3.8.4-8", "the lower of the two QoS applies", func(r *rig) {
			publisher := r.connect("p")
			for granted := range byte(3) {
				c := r.connect("s").subscribe("t", granted)
				for qos := range byte(3) {
					publisher.publish(message("t", "x", qos))
					equal(r, "QoS", c.take("x").QoS, min(granted, qos))
				}
				c.disconnect()
			}
		}},
		{"3.4.2.1", "PUBACK says when nobody listens", func(r *rig) {
			publisher := r.connect("p")
			equal(r, "PUBACK", publisher.try(message("t", "x", 1)), mqtt.NoMatchingSubscribers)
			r.connect("s").subscribe("t", 0)
			equal(r, "PUBACK", publisher.try(message("t", "x", 1)), mqtt.Success)
		}},
		{"MQTT-3.3.1-3", "DUP is not passed on", func(r *rig) {
			c := r.connect("s").subscribe("t", 1)
			r.connect("p").publish(mqtt.Publish{Topic: "t", QoS: 1, Dup: true})
			equal(r, "DUP", c.take("").Dup, false)
		}},
		{"MQTT-3.3.2-2", "a topic has no wildcard", func(r *rig) {
			c := r.connect("p")
			c.write(message("a/+", "x", 0))
			c.expectDisconnect(mqtt.TopicNameInvalid)
		}},
		{"MQTT-3.3.2-4 15 16 17 18 20", "properties travel unaltered", func(r *rig) {
			properties := router.Properties("\x01\x01\x03\x00\x01c\x08\x00\x01r\x09\x00\x02\x00\xff").WithUser("z", "1").WithUser("a", "2").WithUser("z", "3")
			c, publisher := r.connect("s").subscribe("t", 2), r.connect("p")
			for qos := range byte(3) {
				publisher.publish(mqtt.Publish{Topic: "t", QoS: qos, Properties: properties})
				equal(r, "properties", string(c.take("").Properties), string(properties))
			}
		}},
		{"MQTT-3.3.2-5 6", "a message expires while it waits, and the rest of its interval is sent", func(r *rig) {
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			r.connect("p").publish(expiring(message("t", "long", 1), 60), expiring(message("t", "short", 1), 5), message("t", "never", 1))
			r.wait(10 * time.Second)
			c := r.connect("s", persistent)
			equal(r, "expiry", c.take("long").ExpirySeconds, 50)
			equal(r, "has expiry", c.take("never").HasExpiry, false)
			r.expectLost(droppedExpired, 1)
		}},
		{"MQTT-3.3.2-5", "an expiry interval of 0 reaches only those who can take it at once", func(r *rig) {
			r.connect("absent", persistent).subscribe("t", 1).disconnect()
			c := r.connect("s").subscribe("t", 1)
			r.connect("p").publish(expiring(message("t", "1", 0), 0), expiring(retained("t", "2", 1), 0))
			c.expectOnly("1", "2")
			r.wait(time.Second / 4)
			r.connect("absent", persistent).subscribe("t", 1).expectNothing()
		}},
		{"MQTT-3.3.2-12", "a client's topic aliases are resolved and can be reassigned", func(r *rig) {
			c := r.connect("s").subscribe("#", 0)
			publisher := r.connect("p")
			alias := publisher.connack.Properties.TopicAliasMaximum
			for _, topic := range []string{"a", "b"} {
				publisher.publish(mqtt.Publish{Topic: topic, TopicAlias: alias}, mqtt.Publish{TopicAlias: alias})
				for range 2 {
					got := c.take("")
					equal(r, "topic", got.Topic, topic)
					equal(r, "alias", got.TopicAlias, 0) // [MQTT-3.1.2-27]
				}
			}
			publisher.write(mqtt.Publish{Topic: "a", TopicAlias: alias + 1})
			publisher.expectDisconnect(mqtt.TopicAliasInvalid)
		}},
		{"MQTT-3.3.2-7", "aliases end with their connection", func(r *rig) {
			r.connect("p", persistent).publish(mqtt.Publish{Topic: "a", TopicAlias: 1}).disconnect()
			c := r.connect("p", persistent)
			c.write(mqtt.Publish{TopicAlias: 1})
			c.expectDisconnect(mqtt.ProtocolError)
		}},
		{"MQTT-3.3.2-11", "we use no more aliases than the client allows", func(r *rig) {
			c := r.connect("s", func(c *mqtt.Connect) { c.Properties.TopicAliasMaximum = 1 }).subscribe("#", 1)
			r.connect("p").publish(message("a", "", 1), message("b", "", 1), message("a", "", 0))
			for _, want := range []string{"a1", "b0", "1"} {
				got := c.take("")
				equal(r, "topic and alias", got.Topic+strconv.Itoa(int(got.TopicAlias)), want)
			}
		}},
		{"MQTT-3.1.2-25", "a message too large for the client is dropped, and frees its place", func(r *rig) {
			c := r.connect("s", receiveMax(1), func(c *mqtt.Connect) { c.Properties.MaximumPacketBytes = 30 }).subscribe("t", 1)
			fits := strings.Repeat("x", 22)
			r.connect("p").publish(message("t", fits+"x", 1), message("t", fits+"xxx", 0), message("t", fits, 1))
			c.expectOnly(fits)
			r.expectLost(droppedTooLarge, 2)
			r.expectQueued(0)
		}},
		{"MQTT-3.3.4-9", "the client's Receive Maximum holds, also on resend", func(r *rig) {
			c := r.connect("s", persistent, receiveMax(2)).subscribe("t", 1)
			r.connect("p").count(1, 4)
			c.peek("1")
			second := c.peek("2")
			c.expectNothing()
			c.ping() // [MQTT-3.3.4-10]
			c.finish(second)
			c.peek("3")
			c.drop()
			c = r.connect("s", persistent, receiveMax(1))
			first := c.peek("1")
			c.expectNothing()
			c.finish(first)
			c.expectOnly("3", "4")
		}},
		{"3.3.4", "our Receive Maximum holds", func(r *rig) {
			c := r.connect("p")
			for range c.connack.Properties.ReceiveMaximum {
				c.expectAck(mqtt.PUBREC, c.write(message("t", "", 2)))
			}
			c.write(message("t", "", 2))
			c.expectDisconnect(mqtt.ReceiveMaximumExceeded)
		}},
		{"closing", "a slow client has time to read why", func(r *rig) {
			c := r.connect("p")
			resume := c.stopReading()
			defer resume()
			id := c.write(message("t", "", 2))
			c.write(message("a/+", "", 0))
			r.wait(4 * time.Second)
			resume()
			c.expectAck(mqtt.PUBREC, id)
			c.expectDisconnect(mqtt.TopicNameInvalid)
		}},
		{"MQTT-4.3.3-10 12", "QoS 2 is delivered once per packet ID until PUBREL", func(r *rig) {
			c, publisher := r.connect("s").subscribe("t", 1), r.connect("p")
			p := mqtt.Publish{Topic: "t", Payload: []byte("x"), QoS: 2, PacketID: 9}
			publisher.expectAck(mqtt.PUBREC, publisher.write(p))
			publisher.publish(p)
			c.expectOnly("x")
			publisher.publish(p)
			c.expectOnly("x")
		}},
		{"3.6.2.1 3.7.2.1", "unknown packet IDs are answered as such", func(r *rig) {
			c := r.connect("a")
			c.ack(mqtt.PUBREL, 5)
			equal(r, "PUBCOMP", c.expectAck(mqtt.PUBCOMP, 5), mqtt.PacketIDNotFound)
			c.ack(mqtt.PUBREC, 6)
			equal(r, "PUBREL", c.expectAck(mqtt.PUBREL, 6), mqtt.PacketIDNotFound)
			c.ack(mqtt.PUBACK, 7)
			c.ping()
		}},
		{"4.3", "the wrong kind of acknowledgement is a protocol error", func(r *rig) {
			c := r.connect("s").subscribe("t", 2)
			r.connect("p").publish(message("t", "x", 2))
			c.ack(mqtt.PUBACK, c.peek("x").PacketID)
			c.expectDisconnect(mqtt.ProtocolError)
		}},
		{"MQTT-4.4.0-1 MQTT-3.3.1-1", "a resumed session gets PUBLISH and PUBREL again, in order, with their IDs", func(r *rig) {
			c := r.connect("s", persistent).subscribe("t", 2)
			publisher := r.connect("p").publish(message("t", "1", 1), message("t", "2", 2), message("t", "3", 2))
			first, second, third := c.peek("1"), c.peek("2"), c.peek("3")
			c.ack(mqtt.PUBREC, second.PacketID)
			c.expectAck(mqtt.PUBREL, second.PacketID)
			c.drop()
			publisher.count(4, 4)
			c = r.connect("s", persistent)
			again := c.peek("1")
			equal(r, "a duplicate with the same ID", again.Dup && again.PacketID == first.PacketID, true)
			c.expectAck(mqtt.PUBREL, second.PacketID)
			equal(r, "packet ID", c.peek("3").PacketID, third.PacketID)
			equal(r, "DUP", c.peek("4").Dup, false)
		}},
		{"MQTT-4.3.3-6", "an early PUBREC does not release a message that is still to be resent", func(r *rig) {
			c := r.connect("s", persistent).subscribe("t", 2)
			r.connect("p").publish(message("t", "1", 2), message("t", "2", 2))
			c.peek("1")
			second := c.peek("2")
			c.drop()
			c = r.connect("s", persistent, receiveMax(1))
			first := c.peek("1")
			c.ack(mqtt.PUBREC, second.PacketID)
			c.finish(first)
			c.expectOnly("2")
		}},
		{"MQTT-4.4.0-2", "a refused delivery is not sent again", func(r *rig) {
			c := r.connect("s", persistent).subscribe("t", 2)
			r.connect("p").publish(message("t", "x", 2))
			c.send(mqtt.Ack{Type: mqtt.PUBREC, PacketID: c.peek("x").PacketID, Reason: mqtt.QuotaExceeded}.Append(nil, mqtt.V5))
			c.disconnect()
			r.connect("s", persistent).expectNothing()
		}},
		{"MQTT-4.6.0-5", "order holds across QoS 0 and 1, also behind a full window", func(r *rig) {
			c, publisher := r.connect("s", receiveMax(1)).subscribe("t", 1), r.connect("p")
			var payloads []string
			for n := range 30 {
				payloads = append(payloads, strconv.Itoa(n)+strings.Repeat(".", n%4*20_000))
				publisher.publish(message("t", payloads[n], byte(n%3%2)))
			}
			c.expectOnly(payloads...)
		}},
		{"4.9", "QoS 0 goes on for a client that has stopped acknowledging", func(r *rig) {
			c := r.connect("s", receiveMax(1)).subscribe("t", 1)
			r.connect("p").count(1, 2).publish(message("t", "news", 0))
			first := c.peek("1")
			r.wait(2 * sweepInterval)
			c.take("news")
			c.finish(first)
			c.expectOnly("2")
		}},
		{"MQTT-2.2.1-4", "a packet ID is not reused while it is in flight", func(r *rig) {
			r.logOptions.Disabled = true
			c := r.connect("s").subscribe("t", 1)
			r.connect("p").count(1, 1)
			stuck := c.peek("1")
			for sent := 1; sent < packetIDs; {
				var acks []byte
				count := min(1000, packetIDs-sent)
				r.inject(count, "t", "")
				for range count {
					id := c.peek("").PacketID
					equal(r, "reuse of the stuck ID", id == stuck.PacketID, false)
					acks = mqtt.Ack{Type: mqtt.PUBACK, PacketID: id}.Append(acks, mqtt.V5)
				}
				c.send(acks)
				sent += count
			}
			r.inject(1, "t", "wrapped")
			c.expectNothing()
			c.finish(stuck)
			equal(r, "packet ID", c.take("wrapped").PacketID, stuck.PacketID)
		}},
	})
}

// inject publishes at QoS 1 as a route does.
func (r *rig) inject(count int, topic, payload string) {
	r.Helper()
	batch := r.start().Begin()
	defer batch.Commit()
	for range count {
		_, err := batch.publish(Publisher{}, &router.Message{Topic: topic, Payload: []byte(payload), QoS: 1, ArrivedUnixMs: time.Now().UnixMilli()}, false)
		r.must(err)
	}
}

func TestRetainRules(t *testing.T) {
	check(t, []rule{
		{"MQTT-3.3.1-5 8", "the last retained message is kept, at any QoS", func(r *rig) {
			r.connect("p").publish(retained("t", "old", 1), retained("t", "new", 0), message("t", "passing", 1), retained("u", "other", 2))
			c := r.connect("s").subscribe("t", 2)
			got := c.take("new")
			equal(r, "retained at QoS 0", got.Retain && got.QoS == 0, true)
			equal(r, "QoS", c.subscribe("u", 1).take("other").QoS, 1)
		}},
		{"MQTT-3.3.1-6 7", "an empty payload is delivered, and clears the topic", func(r *rig) {
			c := r.connect("s").subscribe("t", 1)
			r.connect("p").publish(retained("t", "x", 1), retained("t", "", 1))
			c.expectOnly("x", "")
			c.subscribe("t", 1).expectNothing()
		}},
		{"MQTT-3.3.1-9 10 11", "Retain Handling", func(r *rig) {
			r.connect("p").publish(retained("t", "x", 1))
			for handling, want := range [][2]int{{1, 1}, {1, 0}, {0, 0}} {
				c := r.connect("s" + strconv.Itoa(handling))
				for _, copies := range want {
					c.subscribeWith(0, mqtt.Subscription{Filter: "t", RetainHandling: byte(handling)})
					c.expectOnly([]string{"x"}[:copies]...)
				}
			}
		}},
		{"MQTT-3.3.1-12 13", "Retain As Published", func(r *rig) {
			plain, verbatim := r.connect("plain").subscribe("t", 1), r.connect("verbatim")
			verbatim.subscribeWith(0, mqtt.Subscription{Filter: "t", QoS: 1, RetainAsPublished: true})
			r.connect("p").publish(retained("t", "x", 1), message("t", "y", 1))
			equal(r, "retain", plain.take("x").Retain, false)
			equal(r, "retain", verbatim.take("x").Retain, true)
			equal(r, "retain", verbatim.take("y").Retain, false)
		}},
		{"3.3.1.3", "a retained message expires", func(r *rig) {
			r.connect("p").publish(expiring(retained("t", "x", 1), 10), expiring(retained("$own/t", "x", 1), 10))
			r.wait(4 * time.Second)
			equal(r, "expiry", r.connect("early").subscribe("t", 1).take("x").ExpirySeconds, 6)
			r.wait(6 * time.Second)
			r.connect("late").subscribe("t", 1).expectNothing()
			r.wait(sweepInterval)
			equal(r, "retained messages", r.broker.Stats().Retained, 0)
		}},
		{"retained", "a set larger than the client's memory bound arrives whole", func(r *rig) {
			r.config.MaxQueuedMemory = 64 << 10
			publisher, payload := r.connect("p"), strings.Repeat("x", 10_000)
			for n := range 200 {
				publisher.publish(retained("t/"+strconv.Itoa(n), payload, byte(n%2)))
			}
			c, topics := r.connect("s").subscribe("#", 1), map[string]bool{}
			for range 200 {
				topics[c.take(payload).Topic] = true
			}
			equal(r, "topics", len(topics), 200)
		}},
	})
}
