package broker

import (
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

func TestConnectRules(t *testing.T) {
	check(t, []rule{
		{"MQTT-3.1.0-1", "the first packet is CONNECT", func(r *rig) {
			c := r.dial(loopback)
			c.send(mqtt.AppendPing(nil, mqtt.PINGREQ))
			c.expectClosed()
		}},
		{"MQTT-3.1.0-2", "a second CONNECT is a protocol error", func(r *rig) {
			c := r.connect("a")
			c.send(connectPacket("a").Append(nil))
			c.expectDisconnect(mqtt.ProtocolError)
		}},
		{"MQTT-3.1.2-2", "an unknown version is refused", func(r *rig) {
			c, packet := r.dial(loopback), connectPacket("a", v311).Append(nil)
			packet[8] = 6
			c.send(packet)
			equal(r, "CONNACK", string(c.next(mqtt.CONNACK).Body), "\x00\x01")
			c.expectClosed()
		}},
		{"MQTT-3.1.2-3", "the reserved flag is malformed", func(r *rig) {
			c, packet := r.dial(loopback), connectPacket("a").Append(nil)
			packet[9] |= 1
			c.send(packet)
			equal(r, "the reason", mqtt.Reason(c.next(mqtt.CONNACK).Body[1]), mqtt.MalformedPacket)
			c.expectClosed()
		}},
		{"MQTT-3.1.2-4", "Clean Start discards the session", func(r *rig) {
			r.connect("a", persistent).subscribe("t", 1).disconnect()
			publisher := r.connect("p").count(1, 1)
			c := r.connect("a", persistent, clean).expectSession(false)
			publisher.count(2, 2)
			c.expectNothing()
			r.expectLost(droppedSessionEnded, 1)
		}},
		{"MQTT-3.1.2-5", "a session is resumed, also by another version", func(r *rig) {
			r.connect("a", persistent, v311).expectSession(false).subscribe("t", 1).disconnect()
			r.connect("p").count(1, 2).publish(message("t", "not queued", 0))
			r.connect("a", persistent).expectSession(true).expectOnly("1", "2")
		}},
		{"MQTT-3.1.2-23", "a session lasts for its expiry interval", func(r *rig) {
			r.connect("a", expiry(10)).disconnect()
			r.wait(9 * time.Second)
			r.connect("a", expiry(10)).expectSession(true).disconnect()
			r.wait(10 * time.Second)
			equal(r, "sessions", r.broker.Stats().Sessions, 0)
			r.connect("a", expiry(0)).expectSession(false).disconnect()
			r.connect("a", expiry(0)).expectSession(false)
		}},
		{"3.14.2.2.2", "DISCONNECT changes the expiry", func(r *rig) {
			r.connect("a", expiry(1)).disconnectWith(mqtt.Disconnect{Properties: mqtt.Properties{SessionExpirySeconds: new(uint32(60))}})
			r.wait(30 * time.Second)
			r.connect("a", expiry(60)).expectSession(true).disconnectWith(mqtt.Disconnect{Properties: mqtt.Properties{SessionExpirySeconds: new(uint32(0))}})
			r.connect("a", expiry(60)).expectSession(false)
		}},
		{"3.14.2.2.2", "DISCONNECT cannot add an expiry", func(r *rig) {
			c, packet := r.connect("a"), mqtt.Disconnect{Properties: mqtt.Properties{SessionExpirySeconds: new(uint32(60))}}
			c.send(packet.Append(nil, mqtt.V5))
			c.expectDisconnect(mqtt.ProtocolError)
		}},
		{"MQTT-3.1.2-22", "silence for one and a half keep-alives ends the connection", func(r *rig) {
			c, forever := r.connect("a", keepalive(10)), r.connect("b")
			r.wait(14 * time.Second)
			c.ping()
			r.wait(14900 * time.Millisecond)
			c.expectNothing()
			r.wait(100 * time.Millisecond)
			c.expectDisconnect(mqtt.KeepAliveTimeout)
			forever.ping()
		}},
		{"keep-alive", "a large packet may take longer, as long as it keeps arriving", func(r *rig) {
			c, p := r.connect("a", keepalive(2)), mqtt.Publish{Topic: "t", Payload: make([]byte, 10_000), QoS: 1, PacketID: 1}
			packet := p.Append(nil, mqtt.V5)
			for piece := range slices.Chunk(packet, 1000) {
				r.wait(time.Second)
				c.send(piece)
			}
			c.expectAck(mqtt.PUBACK, 1)
			c.send(packet[:100])
			r.wait(3 * time.Second)
			c.expectDisconnect(mqtt.KeepAliveTimeout)
		}},
		{"MQTT-3.1.3-6", "an empty client ID is assigned a unique one", func(r *rig) {
			first, second := r.connect("", persistent), r.connect("")
			id := first.connack.Properties.AssignedClientID
			if id == "" || len(id) > 23 || id == second.connack.Properties.AssignedClientID {
				r.Fatalf("assigned %q and %q", id, second.connack.Properties.AssignedClientID)
			}
			first.disconnect()
			r.connect(id, persistent).expectSession(true)
		}},
		{"3.1.1 MQTT-3.1.3-8", "an empty client ID needs a clean session", func(r *rig) {
			r.expectRefusal(mqtt.ClientIDNotValid, "", v311, persistent)
			first := r.connect("", v311)
			r.connect("", v311)
			first.ping()
		}},
		{"MQTT-3.1.4-3", "a second connection takes the session over", func(r *rig) {
			first := r.connect("a", persistent).subscribe("t", 1)
			r.connect("p").count(1, 1)
			sent := first.peek("1")
			second := r.connect("a", persistent).expectSession(true)
			first.expectDisconnect(mqtt.SessionTakenOver)
			equal(r, "packet ID", second.take("1").PacketID, sent.PacketID)
		}},
		{"MQTT-3.1.4-6", "nothing after a refused CONNECT is processed", func(r *rig) {
			r.config.MaxClientIDLength = 1
			watcher, c, p := r.connect("w").subscribe("t", 0), r.dial(loopback), message("t", "x", 0)
			c.send(p.Append(connectPacket("too long").Append(nil), mqtt.V5))
			c.next(mqtt.CONNACK)
			watcher.expectNothing()
		}},
		{"MQTT-3.2.0-1", "CONNACK precedes the replies to packets sent with CONNECT", func(r *rig) {
			c := r.dial(loopback)
			c.send(mqtt.AppendPing(connectPacket("a").Append(nil), mqtt.PINGREQ))
			c.next(mqtt.CONNACK)
			c.next(mqtt.PINGRESP)
		}},
		{"MQTT-4.12.0-1", "an authentication method is refused", func(r *rig) {
			r.expectRefusal(mqtt.BadAuthenticationMethod, "a", func(c *mqtt.Connect) { c.Properties.AuthMethod = new("SCRAM-SHA-1") })
			c := r.connect("b")
			c.send((&mqtt.Auth{}).Append(nil))
			c.expectDisconnect(mqtt.ProtocolError)
		}},
		{"MQTT-4.13.1-1", "a malformed packet ends only its own connection, after the replies it had earned", func(r *rig) {
			for _, version := range []option{clean, v311} {
				other, c := r.connect("other"), r.connect("a", version)
				p := mqtt.Publish{Topic: "t", QoS: 1, PacketID: 7}
				c.send(append(p.Append(nil, c.decoder.Version), 0x36, 0)) // QoS 3
				c.expectAck(mqtt.PUBACK, 7)
				c.expectDisconnect(mqtt.MalformedPacket)
				other.disconnect()
			}
		}},
		{"MQTT-3.14.2-3", "a reason string gives way to Maximum Packet Size", func(r *rig) {
			c := r.connect("a", func(c *mqtt.Connect) { c.Properties.MaximumPacketBytes = 20 })
			c.send(connectPacket("a").Append(nil))
			if size := c.next(mqtt.DISCONNECT).Size; size > 20 {
				r.Fatalf("DISCONNECT has %d bytes", size)
			}
		}},
		{"MQTT-3.1.2-24", "CONNACK fits Maximum Packet Size, or refuses and takes nothing over", func(r *rig) {
			atMost := func(bytes uint32) option { return func(c *mqtt.Connect) { c.Properties.MaximumPacketBytes = bytes } }
			for id, limit := range map[string]int{"a": 5, "b": 15, "": 40} {
				c := r.dial(loopback)
				c.send(connectPacket(id, atMost(uint32(limit))).Append(nil))
				connack := c.next(mqtt.CONNACK)
				equal(r, "accepted within the limit", connack.Body[1] == 0 && connack.Size <= limit, true)
			}
			r.expectRefusal(mqtt.PacketTooLarge, "", atMost(30))
			first, second := r.connect("c"), r.dial(loopback)
			second.send(connectPacket("c", atMost(4)).Append(nil))
			second.expectClosed()
			first.ping()
		}},
		{"versions", "3.1, 3.1.1 and 5 mix", func(r *rig) {
			clients := []*client{r.connect("a", v31), r.connect("b", v311), r.connect(strings.Repeat("é", 1000))}
			for _, c := range clients {
				c.subscribe("t", 2)
			}
			for _, version := range []option{v31, v311, clean} {
				r.connect("p", version).publish(mqtt.Publish{Topic: "t", Payload: []byte("x"), QoS: 2, Properties: router.Properties{}.WithUser("k", "v")}).disconnect()
				for _, c := range clients {
					c.expectOnly("x")
				}
			}
		}},
	})
}

func TestWillRules(t *testing.T) {
	watch := func(r *rig) *client { return r.connect("watcher").subscribe("will", 1) }
	check(t, []rule{
		{"MQTT-3.1.2-8", "a lost connection publishes the will, once", func(r *rig) {
			watcher := watch(r)
			r.connect("a", will(0), persistent).drop()
			equal(r, "QoS", watcher.take("gone").QoS, 1)
			r.connect("a").disconnect()
			watcher.expectNothing()
		}},
		{"MQTT-3.1.2-8", "so do silence, a protocol error and a takeover", func(r *rig) {
			watcher := watch(r)
			r.connect("silent", will(0), keepalive(1))
			r.wait(2 * time.Second)
			r.connect("rude", will(0), v311).send([]byte{0, 0})
			r.connect("replaced", will(0), persistent)
			r.connect("replaced", persistent)
			watcher.expectOnly("gone", "gone", "gone")
		}},
		{"MQTT-3.14.4-3", "DISCONNECT withdraws the will, unless it has another reason", func(r *rig) {
			watcher := watch(r)
			r.connect("a", will(0)).disconnect()
			watcher.expectNothing()
			r.connect("a", will(0)).disconnectWith(mqtt.Disconnect{Reason: mqtt.DisconnectWithWill})
			watcher.expectOnly("gone")
		}},
		{"MQTT-3.1.2-15", "a will is retained if it says so, with its properties", func(r *rig) {
			properties := router.Properties{}.WithUser("b", "1").WithUser("a", "2")
			r.connect("a", will(0), func(c *mqtt.Connect) {
				c.Will.Retain, c.Will.Properties, c.Will.HasExpiry, c.Will.ExpirySeconds = true, properties, true, 60
			}).drop()
			got := watch(r).take("gone")
			equal(r, "retain", got.Retain, true)
			equal(r, "properties", string(got.Properties), string(properties))
			equal(r, "expiry", got.ExpirySeconds, 60)
		}},
		{"3.1.3.2.2", "a will waits for its delay", func(r *rig) {
			watcher := watch(r)
			r.connect("a", will(100), persistent).drop()
			r.wait(99 * time.Second)
			watcher.expectNothing()
			r.wait(time.Second)
			watcher.expectOnly("gone")
		}},
		{"MQTT-3.1.3-9", "a reconnect within the delay withdraws the will", func(r *rig) {
			watcher := watch(r)
			r.connect("a", will(5), persistent).drop()
			r.connect("a", will(5), persistent)
			r.connect("a", persistent)
			r.wait(time.Minute)
			watcher.expectNothing()
		}},
		{"MQTT-3.1.2-8", "the session's end cuts the delay short", func(r *rig) {
			watcher := watch(r)
			r.connect("a", will(100), expiry(2)).drop()
			r.wait(2 * time.Second)
			watcher.expectOnly("gone")
			r.connect("b", will(100), persistent).drop()
			r.connect("b")
			watcher.expectOnly("gone")
		}},
		{"takeover", "a quick reconnect lets the old connection finish", func(r *rig) {
			watcher, old, fresh := watch(r), r.connect("a", will(0)), r.dial(loopback)
			fresh.send(connectPacket("a").Append(nil))
			r.wait(time.Millisecond)
			old.write(message("will", "last words", 0))
			old.disconnect()
			fresh.next(mqtt.CONNACK)
			watcher.expectOnly("last words")
		}},
	})
}
