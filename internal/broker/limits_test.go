package broker

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

type fullGate struct{}

func (fullGate) Enter(*Batch, Publisher, *router.Message) (bool, error) {
	return false, errors.New("the route is full")
}

func TestQueueLimits(t *testing.T) {
	var rules []rule
	for policy, kept := range map[config.Overflow][]string{
		config.DropOldest: {"4", "5"}, config.DropNewest: {"1", "2"}, config.Reject: {"1", "2"},
	} {
		// overfill offers five messages, across topics, to a queue with room for two.
		overfill := func(r *rig) *client {
			publisher, counted := r.connect("p"), droppedOverflow
			for n := 1; n <= 5; n++ {
				want := mqtt.Success
				if policy == config.Reject && n > 2 {
					want, counted = mqtt.QuotaExceeded, refusedQueueFull
				}
				equal(r, "PUBACK", publisher.try(message("t/"+strconv.Itoa(n), strconv.Itoa(n), 1)), want)
			}
			r.expectLost(counted, 3)
			return publisher
		}
		rules = append(rules, rule{"max_offline_messages", string(policy), func(r *rig) {
			r.config.QueueOverflow, r.config.MaxOfflineMessages = policy, 2
			r.connect("s", persistent).subscribe("t/#", 1).disconnect()
			publisher, c := overfill(r), r.connect("s", persistent)
			c.expectOnly(kept...)
			publisher.count(6, 8)
			c.expectOnly("6", "7", "8")
		}}, rule{"max_queued_messages", string(policy) + " spares the delivery that has begun", func(r *rig) {
			r.config.QueueOverflow, r.config.MaxQueuedMessages = policy, 2
			c := r.connect("s", persistent, receiveMax(1)).subscribe("t/#", 1)
			r.inject(1, "t", "begun")
			c.peek("begun")
			overfill(r)
			c.drop()
			r.connect("s", persistent).expectOnly(append([]string{"begun"}, kept...)...)
		}}, rule{"max_queued_memory", string(policy), func(r *rig) {
			r.config.QueueOverflow = policy
			c := r.connect("s", receiveMax(1)).subscribe("t/#", 1)
			r.inject(1, "t/0", "0")
			begun := c.peek("0")
			r.config.MaxQueuedMemory = 3 * r.broker.Stats().queuedBytes
			r.reload()
			overfill(r)
			c.finish(begun)
			c.expectOnly(kept...)
		}})
	}
	check(t, append(rules, []rule{
		{"max_offline_messages", "0 queues nothing, and refuses nobody", func(r *rig) {
			r.config.QueueOverflow, r.config.MaxOfflineMessages = config.Reject, 0
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			publisher, c := r.connect("p").count(1, 2), r.connect("s", persistent).expectSession(true)
			publisher.count(3, 3)
			c.expectOnly("3")
			r.expectLost(droppedOffline, 2)
		}},
		{"max_queued_messages", "a longer offline queue loses one message for each new one, not all its excess", func(r *rig) {
			r.config.MaxQueuedMessages = 2
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			publisher, c := r.connect("p").count(1, 6), r.connect("s", persistent, receiveMax(1))
			first := c.peek("1")
			publisher.count(7, 7)
			c.finish(first)
			c.expectOnly("3", "4", "5", "6", "7")
			r.expectLost(droppedOverflow, 1)
		}},
		{"max_offline_messages", "a queue that was longer while connected is cut by the next message", func(r *rig) {
			r.config.MaxOfflineMessages = 2
			c := r.connect("s", persistent, receiveMax(1)).subscribe("t", 1)
			publisher := r.connect("p").count(1, 6)
			c.peek("1")
			c.drop()
			publisher.count(7, 7)
			r.connect("s", persistent).expectOnly("1", "6", "7")
		}},
		{"max_queued_messages", "a burst that fits the window does not overflow", func(r *rig) {
			r.config.MaxQueuedMessages = 1
			c := r.connect("s", receiveMax(3)).subscribe("t", 1)
			r.inject(5, "t", "x")
			c.expectOnly("x", "x", "x", "x")
			r.expectLost(droppedOverflow, 1)
		}},
		{"queue_overflow", "reject gives the message to nobody, and disconnects a 3.x publisher", func(r *rig) {
			r.config.QueueOverflow, r.config.MaxOfflineMessages = config.Reject, 1
			other := r.connect("other").subscribe("t", 0)
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			publisher := r.connect("p", v311).count(1, 1)
			publisher.write(retained("t", "2", 1))
			publisher.expectClosed()
			other.expectOnly("1")
			other.subscribe("t", 0).expectNothing()
		}},
		{"queue_overflow", "reject costs a will only the copy for the full queue", func(r *rig) {
			r.config.QueueOverflow, r.config.MaxOfflineMessages = config.Reject, 1
			r.connect("full", persistent).subscribe("#", 1).disconnect()
			r.connect("absent", persistent).subscribe("will", 1).disconnect()
			r.connect("p", will(0), retainWill).count(1, 1).drop()
			r.connect("absent", persistent).expectOnly("gone")
			r.connect("late").subscribe("will", 1).expectOnly("gone")
			r.connect("full", persistent).expectOnly("1")
			r.expectLost(droppedOverflow, 1)
		}},
		{"queue_overflow", "a refused 3.x publisher may first drain its own queue, which may be the cause", func(r *rig) {
			r.config.QueueOverflow, r.config.MaxQueuedMessages, r.config.MaxInflightMessages = config.Reject, 1, 1
			r.connect("s", v311, persistent).subscribe("t", 1).disconnect()
			r.connect("p").count(1, 4)
			c := r.connect("s", v311, persistent)
			first := c.peek("1")
			c.write(message("t", "refused", 1))
			c.write(message("u", "must not overtake it", 1))
			c.finish(first)
			for _, payload := range []string{"2", "3", "4"} {
				r.wait(deferredCloseTimeout / 2)
				c.take(payload)
			}
			r.wait(sweepInterval)
			c.expectClosed()
			r.connect("s", v311, persistent).publish(message("t", "again", 1)).expectOnly("again")
		}},
		{"queue_overflow", "a refused 3.x publisher that drains nothing is disconnected all the same", func(r *rig) {
			r.gate = fullGate{}
			c := r.connect("s", v311).subscribe("t", 1)
			r.inject(1, "t", "x")
			c.peek("x")
			c.write(message("u", "refused", 1))
			r.wait(deferredCloseTimeout + sweepInterval)
			c.expectClosed()
		}},
		{"routes", "a full one refuses a publish, but hides neither QoS 0 nor a will from local subscribers", func(r *rig) {
			r.gate = fullGate{}
			watcher, publisher := r.connect("watcher").subscribe("#", 1), r.connect("p", will(0))
			equal(r, "PUBACK", publisher.try(message("t", "refused", 1)), mqtt.QuotaExceeded)
			publisher.publish(message("t", "passing", 0)).drop()
			watcher.take("passing")
			equal(r, "QoS", watcher.take("gone").QoS, 1)
		}},
		{"slow reader", "one that never reads holds a bounded amount, and slows nobody", func(r *rig) {
			r.config.MaxQueuedMemory = 1 << 20
			deaf, healthy, publisher := r.connect("deaf").subscribe("t", 0), r.connect("healthy").subscribe("t", 0), r.connect("p")
			defer deaf.stopReading()()
			payload := strings.Repeat("x", 10_000)
			for range 500 {
				publisher.publish(message("t", payload, 0))
				healthy.take(payload)
			}
			if kept := 500 - r.broker.Stats().lost[discardedSlowReader]; kept < 100 || kept > 170 {
				r.Fatalf("%d messages of 10 kB are kept", kept)
			}
		}},
		{"slow reader", "one that sends without reading is itself held back", func(r *rig) {
			c := r.connect("deaf")
			resume := c.stopReading()
			defer resume()
			filters := make([]string, 20_000)
			for i := range filters {
				filters[i] = "t"
			}
			packet := (&mqtt.Unsubscribe{PacketID: 1, Filters: filters}).Append(nil, mqtt.V5)
			r.must(c.socket.SetWriteDeadline(time.Now().Add(time.Second)))
			for sent := 0; ; sent++ {
				if _, err := c.socket.Write(packet); err != nil {
					break
				} else if sent > 2*maxReplyBytes/len(filters) {
					r.Fatal("replies pile up without bound")
				}
			}
			r.connect("other").ping()
		}},
	}...))
}

func TestTimeLimits(t *testing.T) {
	check(t, []rule{
		{"connect_timeout", "closes a socket with no whole CONNECT", func(r *rig) {
			c, connected := r.dial(loopback), r.connect("a")
			c.send(connectPacket("b").Append(nil)[:5])
			r.wait(r.config.ConnectTimeout - 100*time.Millisecond)
			c.expectNothing()
			c.expectClosed()
			connected.ping()
		}},
		{"max_keepalive", "is told to MQTT 5 clients, and refuses no older one", func(r *rig) {
			r.config.MaxKeepalive = 10 * time.Second
			long, none, old := r.connect("long", keepalive(600)), r.connect("none"), r.connect("old", v311, keepalive(600))
			equal(r, "Server Keep Alive", r.connect("short", keepalive(5)).connack.Properties.ServerKeepAliveSeconds, nil)
			r.wait(16 * time.Second)
			for _, c := range []*client{long, none} {
				equal(r, "Server Keep Alive", *c.connack.Properties.ServerKeepAliveSeconds, 10)
				c.expectDisconnect(mqtt.KeepAliveTimeout)
			}
			old.ping()
		}},
		{"retry_interval", "resends PUBLISH and PUBREL to 3.x clients only", func(r *rig) {
			r.config.RetryInterval = 5 * time.Second
			old, modern := r.connect("old", v311).subscribe("t", 2), r.connect("modern").subscribe("t", 2)
			r.connect("p").publish(message("t", "x", 2))
			id := old.peek("x").PacketID
			modern.peek("x")
			for range 2 {
				r.wait(4900 * time.Millisecond)
				old.expectNothing()
				again := old.peek("x")
				equal(r, "a duplicate with the same ID", again.Dup && again.PacketID == id, true)
			}
			old.ack(mqtt.PUBREC, id)
			old.expectAck(mqtt.PUBREL, id)
			r.wait(5 * time.Second)
			old.expectAck(mqtt.PUBREL, id)
			old.ack(mqtt.PUBCOMP, id)
			r.wait(time.Minute)
			old.expectNothing()
			modern.expectNothing()
		}},
		{"session_ttl", "runs from each disconnect, and caps an MQTT 5 expiry", func(r *rig) {
			r.config.SessionTTL = time.Minute
			equal(r, "expiry", *r.connect("long", persistent).connack.Properties.SessionExpirySeconds, 60)
			equal(r, "expiry", r.connect("short", expiry(5)).connack.Properties.SessionExpirySeconds, nil)
			c := r.connect("a", v311, persistent)
			r.wait(2 * time.Minute)
			for range 2 {
				c.disconnect()
				r.wait(59 * time.Second)
				c = r.connect("a", v311, persistent).expectSession(true)
			}
			c.disconnect()
			r.wait(time.Minute)
			r.connect("a", v311, persistent).expectSession(false)
		}},
		{"session_ttl", "a reload applies it to absent clients, and 0 keeps no session", func(r *rig) {
			r.connect("a", persistent).disconnect()
			r.config.SessionTTL = config.Immediately
			r.reload()
			r.connect("a", v311, persistent).expectSession(false).disconnect()
			r.connect("a", v311, persistent).expectSession(false)
		}},
		{"message_ttl", "runs from arrival, and spares the delivery that has begun", func(r *rig) {
			r.config.MessageTTL = 10 * time.Second
			c, publisher := r.connect("s", persistent, receiveMax(1)).subscribe("t", 1), r.connect("p").count(1, 2)
			c.peek("1")
			c.drop()
			r.wait(6 * time.Second)
			publisher.count(3, 3)
			r.wait(6 * time.Second)
			r.expectLost(droppedExpired, 1)
			r.connect("s", persistent).expectOnly("1", "3")
		}},
		{"retained_ttl", "runs from arrival, and message_ttl leaves retained messages alone", func(r *rig) {
			r.config.RetainedTTL, r.config.MessageTTL = time.Minute, time.Second
			r.connect("p").publish(retained("t", "x", 1))
			r.wait(59 * time.Second)
			c := r.connect("s").subscribe("t", 1)
			c.expectOnly("x")
			r.wait(time.Second)
			c.subscribe("t", 1).expectNothing()
			r.wait(sweepInterval)
			r.expectLost(droppedRetainedExpired, 1)
		}},
	})
}

func TestStateLimits(t *testing.T) {
	check(t, []rule{
		{"max_client_id_length", "rejects a longer identifier", func(r *rig) {
			r.config.MaxClientIDLength = 4
			r.connect("1234")
			r.connect("")
			r.expectRefusal(mqtt.ClientIDNotValid, "12345")
			r.expectRefusal(mqtt.ClientIDNotValid, "12345", v311)
		}},
		{"max_client_id_length", "the longest identifier, filter and topic survive a crash", func(r *rig) {
			longest := strings.Repeat("x", mqtt.MaxStringBytes)
			r.connect(longest, persistent).subscribe(longest, 1).subscribe("$share/"+longest[9:]+"/t", 1).disconnect()
			r.connect("p").publish(message(longest, "1", 1), message("t", "2", 1))
			r.crash()
			r.connect(longest, persistent).expectOnly("1", "2")
		}},
		{"max_packet_size", "is announced, and refuses by the header alone", func(r *rig) {
			r.config.MaxPacketSize = 100
			c := r.connect("a").publish(message("t", strings.Repeat("x", 92), 1))
			equal(r, "Maximum Packet Size", c.connack.Properties.MaximumPacketBytes, 100)
			c.send([]byte{0x30, 99})
			c.expectDisconnect(mqtt.PacketTooLarge)
		}},
		{"utf8_validation", "covers topics and client IDs", func(r *rig) {
			r.expectRefusal(mqtt.MalformedPacket, "\xff")
			strict := r.connect("a")
			strict.write(message("\xff", "x", 0))
			strict.expectDisconnect(mqtt.MalformedPacket)
			r.config.UTF8Validation = false
			r.reload()
			r.connect("\xff", persistent).subscribe("\xfe/+", 1).disconnect()
			r.crash()
			r.connect("p").publish(message("\xfe/\xfd", "x", 1))
			equal(r, "topic", r.connect("\xff", persistent).take("x").Topic, "\xfe/\xfd")
		}},
		{"max_connections", "refuses one more, but not a takeover", func(r *rig) {
			r.config.MaxConnections = 1
			r.connect("a")
			r.expectRefusal(mqtt.QuotaExceeded, "b")
			r.expectRefusal(mqtt.ServerUnavailable, "b", v311)
			r.connect("a").disconnect()
			r.connect("b")
		}},
		{"max_sessions", "refuses a new persistent session only", func(r *rig) {
			r.config.MaxSessions = 1
			r.connect("a", persistent).disconnect()
			r.expectRefusal(mqtt.QuotaExceeded, "b", persistent)
			r.expectRefusal(mqtt.ServerUnavailable, "b", persistent, v311)
			r.connect("b").disconnect()
			r.connect("a", persistent).expectSession(true).disconnect()
			r.connect("a", persistent, clean).disconnect()
			r.connect("a").disconnect()
			r.connect("b", persistent)
		}},
		{"max_subscriptions", "refuses one more, but not a replacement", func(r *rig) {
			r.config.MaxSubscriptions = 1
			c := r.connect("a").subscribe("a", 0).subscribe("a", 1)
			equal(r, "SUBACK", c.subscribeWith(0, mqtt.Subscription{Filter: "b"})[0], mqtt.QuotaExceeded)
			c.unsubscribe("a")
			c.subscribe("b", 0)
		}},
		{"max_topic_depth", "covers topics, filters and wills", func(r *rig) {
			r.config.MaxTopicDepth = 2
			c := r.connect("a").publish(message("a/b", "", 1)).subscribe("$share/g/c/d", 0)
			equal(r, "PUBACK", c.try(message("a/b/c", "", 1)), mqtt.TopicNameInvalid)
			equal(r, "SUBACK", c.subscribeWith(0, mqtt.Subscription{Filter: "a/b/#"})[0], mqtt.TopicFilterInvalid)
			c.write(message("//", "", 0))
			c.expectDisconnect(mqtt.TopicNameInvalid)
			r.expectRefusal(mqtt.TopicNameInvalid, "b", will(0), func(c *mqtt.Connect) { c.Will.Topic = "a/b/c" })
		}},
		{"max_retained_bytes", "refuses growth, but not a replacement, a deletion or live QoS 0", func(r *rig) {
			r.config.MaxRetainedBytes = 1500
			large := strings.Repeat("x", 1000)
			watcher, c := r.connect("w").subscribe("b", 0), r.connect("p").publish(retained("a", large, 1), retained("a", large, 1))
			equal(r, "PUBACK", c.try(retained("b", large, 1)), mqtt.QuotaExceeded)
			c.publish(retained("b", large, 0))
			watcher.expectOnly(large)
			r.expectLost(refusedRetainedFull, 2)
			c.publish(retained("a", "", 1), retained("b", large, 1))
		}},
		{"3.1.1 MQTT-3.3.1-7", "a will or QoS 0 that cannot be retained still ends the value it replaces", func(r *rig) {
			r.connect("p").publish(retained("will", "up", 1), retained("t", "old", 1))
			r.config.MaxRetainedBytes = 1
			r.reload()
			r.connect("absent", persistent).subscribeWith(0, mqtt.Subscription{Filter: "will", QoS: 1, RetainHandling: mqtt.SendNoRetained})
			r.connect("absent", persistent).disconnect()
			r.connect("p", will(0), retainWill).publish(retained("t", "longer", 0)).drop()
			r.connect("late").subscribe("#", 1).expectNothing()
			r.connect("absent", persistent).expectOnly("gone")
			r.expectLost(droppedWill, 1)
		}},
		{"max_inflight_messages", "is the window of a 3.x client", func(r *rig) {
			r.config.MaxInflightMessages = 1
			c := r.connect("s", v311).subscribe("t", 1)
			r.connect("p").count(1, 2)
			first := c.peek("1")
			c.expectNothing()
			c.finish(first)
			c.expectOnly("2")
		}},
	})
}
