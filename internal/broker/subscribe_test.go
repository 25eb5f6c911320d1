package broker

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"holdfast/internal/mqtt"
)

func TestSubscribeRules(t *testing.T) {
	check(t, []rule{
		{"MQTT-3.8.4-6 MQTT-3.9.3-1", "SUBACK answers each filter in order", func(r *rig) {
			got := r.connect("s").subscribeWith(0, mqtt.Subscription{Filter: "a", QoS: 2}, mqtt.Subscription{Filter: "b"}, mqtt.Subscription{Filter: "c", QoS: 1})
			equal(r, "SUBACK", slices.Equal(got, []mqtt.Reason{2, 0, 1}), true)
		}},
		{"MQTT-3.8.4-3 4", "the same filter replaces its subscription", func(r *rig) {
			c, publisher := r.connect("s").subscribe("t", 2), r.connect("p").publish(message("t", "x", 2))
			c.take("x")
			c.subscribe("t", 0)
			publisher.publish(message("t", "y", 2))
			equal(r, "QoS", c.take("y").QoS, 0)
			c.expectNothing()
		}},
		{"MQTT-3.3.4-2 3 4", "overlapping subscriptions get one copy, at the highest QoS, with every identifier", func(r *rig) {
			c := r.connect("s")
			c.subscribeWith(1, mqtt.Subscription{Filter: "a/+"})
			c.subscribeWith(mqtt.MaxSubscriptionID, mqtt.Subscription{Filter: "a/#", QoS: 2})
			c.subscribeWith(0, mqtt.Subscription{Filter: "#", QoS: 1})
			c.subscribeWith(9, mqtt.Subscription{Filter: "b"})
			r.connect("p").publish(message("a/b", "x", 2))
			got := c.take("x")
			slices.Sort(got.SubscriptionIDs)
			equal(r, "QoS and identifiers", fmt.Sprint(got.QoS, got.SubscriptionIDs), "2 [1 268435455]")
			c.expectNothing()
		}},
		{"MQTT-3.3.4-3", "a retained message carries the identifier", func(r *rig) {
			c := r.connect("s").publish(retained("t", "x", 1))
			c.subscribeWith(7, mqtt.Subscription{Filter: "t", QoS: 1})
			equal(r, "identifiers", fmt.Sprint(c.take("x").SubscriptionIDs), "[7]")
		}},
		{"MQTT-3.8.3-3", "No Local applies to its own subscription only", func(r *rig) {
			c := r.connect("s")
			c.subscribeWith(1, mqtt.Subscription{Filter: "#", NoLocal: true})
			c.subscribeWith(2, mqtt.Subscription{Filter: "echo"})
			c.publish(message("t", "own", 0), message("echo", "echo", 0))
			equal(r, "identifiers", fmt.Sprint(c.take("echo").SubscriptionIDs), "[2]")
			r.connect("p").publish(message("t", "other", 0))
			c.expectOnly("other")
		}},
		{"MQTT-3.8.3-4", "No Local on a shared subscription is a protocol error", func(r *rig) {
			c, packet := r.connect("s"), mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{{Filter: "$share/g/t", NoLocal: true}}}
			c.send(packet.Append(nil, mqtt.V5))
			c.expectDisconnect(mqtt.ProtocolError)
		}},
		{"MQTT-4.7.1-1 2 MQTT-4.8.2-1 2", "an invalid filter ends the connection", func(r *rig) {
			for _, filter := range []string{"a/#/b", "a#", "a+/b", "$share//t", "$share/g", "$share/+/t"} {
				c, packet := r.connect(filter), mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{{Filter: filter}}}
				c.send(packet.Append(nil, mqtt.V5))
				c.expectDisconnect(mqtt.MalformedPacket)
			}
		}},
		{"MQTT-4.7.2-1", "a leading wildcard does not match $", func(r *rig) {
			wide, exact := r.connect("wide").subscribe("#", 0).subscribe("+/t", 0), r.connect("exact").subscribe("$own/#", 0)
			r.connect("p").publish(message("$own/t", "x", 1))
			wide.expectNothing()
			exact.expectOnly("x")
		}},
		{"MQTT-3.10.4-1 2 3 5", "UNSUBSCRIBE removes the exact filter, and a delivery that has begun completes", func(r *rig) {
			c, publisher := r.connect("s").subscribe("t/#", 2), r.connect("p").publish(message("t", "begun", 2))
			begun := c.peek("begun")
			equal(r, "UNSUBACK", slices.Equal(c.unsubscribe("t", "t/#"), []mqtt.Reason{mqtt.NoSubscriptionExisted, mqtt.Success}), true)
			publisher.publish(message("t", "late", 1))
			c.finish(begun)
			c.expectNothing()
		}},
		{"bridge", "a Mosquitto bridge gets no echo, and retain as published", func(r *rig) {
			bridge := r.connect("b", v311, func(c *mqtt.Connect) { c.Bridge = true }).subscribe("#", 1)
			watcher := r.connect("w").subscribe("$SYS/broker/connection/#", 1)
			bridge.publish(message("t", "own", 1), retained("$SYS/broker/connection/b/state", "1", 1))
			watcher.expectOnly("1")
			r.connect("p").publish(retained("t", "other", 1))
			equal(r, "retain", bridge.take("other").Retain, true)
		}},
		{"$SYS", "sys_interval turns the statistics off and on, but not the link state", func(r *rig) {
			r.start().PublishSystem("$SYS/holdfast/state", []byte("full"))
			r.config.SysInterval = 0
			r.reload()
			c := r.connect("s").subscribe("$SYS/#", 0)
			r.wait(time.Minute)
			c.expectOnly("full")
			r.config.SysInterval = time.Second
			r.reload()
			r.wait(time.Second)
			c.next(mqtt.PUBLISH)
		}},
		{"$SYS", "statistics are published when they change, and clients cannot forge them", func(r *rig) {
			c := r.connect("s")
			r.wait(r.config.SysInterval)
			c.subscribe("$SYS/broker/clients/connected", 1).expectOnly("1")
			equal(r, "PUBACK", r.connect("p").try(retained("$SYS/broker/clients/connected", "99", 1)), mqtt.NotAuthorized)
			r.wait(3 * r.config.SysInterval)
			c.expectOnly("2")
			equal(r, "the log's end", r.log.End(), r.emptyLogEnd)
		}},
	})
}

func TestSharedSubscriptionRules(t *testing.T) {
	const filter = "$share/g/t"
	check(t, []rule{
		{"4.8.2", "members take turns, and each group and ordinary subscription gets a copy", func(r *rig) {
			a, b := r.connect("a").subscribe(filter, 1), r.connect("b").subscribe(filter, 1)
			both := r.connect("both").subscribe("$share/other/t", 1).subscribe("t", 1)
			r.connect("p").count(1, 3)
			a.expectOnly("1", "3")
			b.expectOnly("2")
			both.expectOnly("1", "1", "2", "2", "3", "3")
		}},
		{"4.8.2", "no retained message is sent", func(r *rig) {
			r.connect("a").publish(retained("t", "x", 1)).subscribe(filter, 1).expectNothing()
		}},
		{"MQTT-4.8.2-3", "the member's own QoS and identifier apply", func(r *rig) {
			c := r.connect("a")
			c.subscribeWith(300, mqtt.Subscription{Filter: filter, QoS: 1})
			r.connect("p").publish(message("t", "x", 2))
			got := c.take("x")
			equal(r, "QoS and identifiers", fmt.Sprint(got.QoS, got.SubscriptionIDs), "1 [300]")
		}},
		{"4.8.2", "connected members come first, and absent ones queue if there is no other", func(r *rig) {
			r.connect("absent", persistent).subscribe(filter, 1).disconnect()
			present, publisher := r.connect("present").subscribe(filter, 1), r.connect("p").count(1, 3)
			present.expectOnly("1", "2", "3")
			present.disconnect()
			publisher.count(4, 4)
			r.connect("absent", persistent).expectOnly("4")
		}},
		{"MQTT-4.8.2-5", "an ended session's messages go to the others, except QoS 2 that has begun", func(r *rig) {
			leaver := r.connect("leaver", receiveMax(2)).subscribe(filter, 2).subscribe("own", 1)
			r.connect("p").publish(message("t", "begun 1", 1), message("t", "begun 2", 2), message("own", "own", 1), message("t", "waiting", 2))
			leaver.peek("begun 1")
			leaver.peek("begun 2")
			heir := r.connect("heir", receiveMax(1)).subscribe(filter, 2)
			leaver.drop()
			heir.expectOnly("begun 1", "waiting")
			r.expectLost(discardedCleanSession, 2)
		}},
		{"MQTT-4.8.2-4", "QoS 2 that has begun is completed with the same member", func(r *rig) {
			c := r.connect("member", persistent).subscribe(filter, 2)
			r.connect("p").publish(message("t", "x", 2))
			c.peek("x")
			other := r.connect("other").subscribe(filter, 2)
			c.drop()
			r.connect("member", persistent).expectOnly("x")
			other.expectNothing()
		}},
		{"4.8.2", "an absent member keeps its messages until its session expires", func(r *rig) {
			r.connect("absent", expiry(60)).subscribe(filter, 1).disconnect()
			r.connect("p").count(1, 2)
			heir := r.connect("heir").subscribe(filter, 1)
			heir.expectNothing()
			r.wait(time.Minute)
			heir.expectOnly("1", "2")
		}},
		{"MQTT-4.8.2-6", "a message that a member refuses goes to no other", func(r *rig) {
			a, b := r.connect("a").subscribe(filter, 1), r.connect("b").subscribe(filter, 1)
			r.connect("p").count(1, 1)
			a.send(mqtt.Ack{Type: mqtt.PUBACK, PacketID: a.peek("1").PacketID, Reason: mqtt.UnspecifiedError}.Append(nil, mqtt.V5))
			a.drop()
			b.expectNothing()
		}},
		{"shared", "a stop ends the clean sessions, whose messages go to the members that outlive it", func(r *rig) {
			r.connect("heir", persistent).subscribe(filter, 1).disconnect()
			c := r.connect("clean", receiveMax(1)).subscribe(filter, 1)
			r.connect("p").count(1, 2)
			c.peek("1")
			r.must(r.broker.Shutdown(r.Context()))
			r.stop()
			r.connect("heir", persistent).expectOnly("1", "2")
		}},
		{"shared", "a hand-over that finds no room waits, also across a crash", func(r *rig) {
			r.config.QueueOverflow, r.config.MaxOfflineMessages = "reject", 2
			r.connect("leaver", persistent).subscribe(filter, 1).disconnect()
			publisher := r.connect("p").count(1, 2)
			r.connect("heir", persistent).subscribe(filter, 1).disconnect()
			publisher.count(3, 3)
			r.connect("leaver", persistent, clean)
			r.wait(sweepInterval)
			r.crash()
			heir := r.connect("heir", persistent)
			r.wait(sweepInterval)
			heir.expectOnly("3", "1", "2")
			r.connect("leaver", persistent).expectSession(true).expectNothing()
		}},
	})
}
