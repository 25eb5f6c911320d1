package broker

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

func TestRestarts(t *testing.T) {
	watch := func(r *rig) *client { return r.connect("watcher", persistent).subscribe("will", 1) }
	var rules []rule
	for how, end := range map[string]func(*rig){"crash": (*rig).crash, "stop": (*rig).stop} {
		rules = append(rules, []rule{
			{how, "subscriptions keep their options, and removed ones stay removed", func(r *rig) {
				c := r.connect("s", persistent).subscribe("gone", 1)
				c.subscribeWith(7, mqtt.Subscription{Filter: "t", QoS: 1, NoLocal: true, RetainAsPublished: true})
				c.unsubscribe("gone")
				r.connect("clean").subscribe("t", 1)
				end(r)
				c = r.connect("s", persistent).expectSession(true).publish(message("t", "own", 1))
				r.connect("p").publish(message("gone", "gone", 1), retained("t", "x", 2))
				got := c.take("x")
				equal(r, "options", fmt.Sprint(got.QoS, got.Retain, got.SubscriptionIDs), "1 true [7]")
				equal(r, "subscriptions", r.broker.Stats().Subscriptions, 1)
			}},
			{how, "deliveries resume at the step they had reached", func(r *rig) {
				c := r.connect("s", persistent, receiveMax(3)).subscribe("t", 2)
				r.connect("p").publish(message("t", "1", 1), message("t", "2", 2), message("t", "3", 2), message("t", "4", 1))
				first, second, third := c.peek("1"), c.peek("2"), c.peek("3")
				c.ack(mqtt.PUBREC, second.PacketID)
				c.expectAck(mqtt.PUBREL, second.PacketID)
				end(r)
				c = r.connect("s", persistent)
				again := c.peek("1")
				equal(r, "a duplicate with the same ID", again.Dup && again.PacketID == first.PacketID, true)
				c.expectAck(mqtt.PUBREL, second.PacketID)
				equal(r, "packet ID", c.peek("3").PacketID, third.PacketID)
				equal(r, "DUP", c.peek("4").Dup, false)
			}},
			{how, "a QoS 2 publish is known until its PUBREL, and its ID is free after", func(r *rig) {
				r.connect("s", persistent).subscribe("t", 1).disconnect()
				publisher, p := r.connect("p", persistent), mqtt.Publish{Topic: "t", Payload: []byte("first"), QoS: 2, PacketID: 1}
				publisher.expectAck(mqtt.PUBREC, publisher.write(p))
				end(r)
				r.connect("p", persistent).publish(p)
				end(r)
				p.Payload = []byte("second")
				r.connect("p", persistent).publish(p)
				r.connect("s", persistent).expectOnly("first", "second")
			}},
			{how, "a device that has forgotten its QoS 2 publish may reuse the ID for another", func(r *rig) {
				r.connect("s", persistent).subscribe("t", 1).disconnect()
				begin := func(publisher *client, payload string, dup bool) {
					publisher.expectAck(mqtt.PUBREC, publisher.write(mqtt.Publish{Topic: "t", Payload: []byte(payload), QoS: 2, PacketID: 1, Dup: dup}))
				}
				begin(r.connect("p", persistent), "first", false)
				end(r)
				publisher := r.connect("p", persistent)
				begin(publisher, "marked as a duplicate", true)
				begin(publisher, "second", false)
				begin(publisher, "on the same connection", false)
				publisher.drop()
				begin(r.connect("p", persistent), "third", false)
				end(r)
				begin(r.connect("p", persistent), "third", false)
				r.connect("s", persistent).expectOnly("first", "second", "third")
			}},
			{how, "expiry runs on while the broker is down", func(r *rig) {
				r.config.MessageTTL, r.config.RetainedTTL = time.Minute, time.Minute
				r.connect("short", expiry(60)).disconnect()
				r.connect("long", expiry(100)).subscribe("t", 1).disconnect()
				r.connect("connected", expiry(60))
				r.connect("p").publish(retained("t", "old", 1))
				r.wait(30 * time.Second)
				r.connect("p").count(1, 1)
				end(r)
				r.wait(31 * time.Second)
				r.connect("short", expiry(60)).expectSession(false).subscribe("t", 1).expectNothing()
				r.connect("connected", expiry(60)).expectSession(true)
				r.connect("long", expiry(100)).expectOnly("1")
			}},
			{how, "the will of a connected client is published once, even from a clean session", func(r *rig) {
				watch(r).disconnect()
				r.connect("polite", will(0)).disconnect()
				r.connect("a", will(0))
				end(r)
				r.start()
				r.wait(time.Second)
				end(r)
				watch := r.connect("watcher", persistent)
				watch.expectOnly("gone")
				equal(r, "sessions", r.broker.Stats().Sessions, 1)
			}},
			{how, "a delayed will keeps its time, and can still be withdrawn", func(r *rig) {
				r.connect("a", will(60), persistent).drop()
				r.connect("b", will(60), persistent).drop()
				r.wait(30 * time.Second)
				end(r)
				watcher := watch(r)
				r.connect("b", persistent)
				r.wait(29 * time.Second)
				watcher.expectNothing()
				r.wait(time.Second)
				watcher.expectOnly("gone")
			}},
		}...)
	}
	check(t, rules)
}

func TestStorage(t *testing.T) {
	queueOne := func(r *rig) {
		r.connect("s", persistent).subscribe("t", 1).disconnect()
		r.connect("p").count(1, 1)
	}
	check(t, []rule{
		{"persist", "queues in memory keep the subscriptions only", func(r *rig) {
			r.persist.Queues = config.PersistMemory
			queueOne(r)
			r.crash()
			r.connect("p").count(2, 2)
			r.connect("s", persistent).expectSession(true).expectOnly("2")
		}},
		{"persist", "sessions in memory write nothing", func(r *rig) {
			r.persist = config.Persist{Sessions: config.PersistMemory, Queues: config.PersistMemory}
			queueOne(r)
			r.connect("s", persistent, will(0)).expectOnly("1")
			equal(r, "the log's end", r.log.End(), r.emptyLogEnd)
			r.crash()
			r.connect("s", persistent).expectSession(false)
		}},
		{"persist", "a change applies to the sessions that exist", func(r *rig) {
			r.persist.Queues = config.PersistMemory
			queueOne(r)
			r.crash()
			r.persist.Queues = config.PersistFile
			r.connect("p").count(2, 2)
			r.crash()
			r.persist = config.Persist{Sessions: config.PersistMemory, Queues: config.PersistMemory}
			r.connect("s", persistent).expectOnly("2")
			r.stop()
			r.connect("s", persistent).expectSession(false)
		}},
		{"log", "what a client did before it saw the close is written", func(r *rig) {
			queueOne(r)
			c := r.connect("s", persistent, will(0))
			c.take("1")
			c.subscribe("will", 1)
			c.disconnect()
			r.crash()
			r.expectQueued(0)
		}},
		{"log", "clean sessions and QoS 0 write nothing", func(r *rig) {
			r.connect("absent", persistent).subscribe("quiet", 1).disconnect()
			before := r.log.End()
			c := r.connect("s").subscribe("t", 2)
			r.connect("p").publish(message("t", "x", 2), message("quiet", "x", 0), message("nobody", "x", 1)).disconnect()
			c.expectOnly("x")
			r.wait(time.Minute)
			equal(r, "the log's end", r.log.End(), before)
		}},
		{"log", "under fsync_policy always a PUBACK follows the sync", func(r *rig) {
			r.logOptions.SyncAlways, r.logOptions.SyncInterval = true, time.Hour
			queueOne(r)
			r.expectSynced()
		}},
		{"log", "each QoS 2 step towards a persistent session follows the sync", func(r *rig) {
			r.logOptions.SyncInterval = time.Hour
			c := r.connect("s", persistent).subscribe("t", 2)
			r.connect("clean").publish(message("t", "x", 2))
			id := c.peek("x").PacketID
			r.expectSynced()
			c.ack(mqtt.PUBREC, id)
			c.expectAck(mqtt.PUBREL, id)
			r.expectSynced()
			c.publish(message("other", "x", 2))
			r.expectSynced()
		}},
		{"log", "QoS 0 cannot run far ahead of the disk", func(r *rig) {
			publisher, value := r.connect("p"), strings.Repeat("x", 1<<20)
			for range 12 { // the clock stands still, so no timer writes
				publisher.publish(retained("t", value, 0))
			}
			equal(r, "most is written", r.log.Stats().WrittenBytes >= 6<<20, true)
		}},
		{"log", "a full one takes only so many more sessions and subscriptions", func(r *rig) {
			r.logOptions.MaxDiskBytes, r.logOptions.MaxSegmentBytes = 2<<20, 64<<10
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			publisher, long := r.connect("p"), strings.Repeat("x", 60_000)
			for publisher.try(message("t", long[:50_000], 1)) == mqtt.Success {
			}
			c := r.connect("late", persistent)
			for n := 0; c.subscribeWith(0, mqtt.Subscription{Filter: fmt.Sprint(n, long)})[0] != mqtt.QuotaExceeded; n++ {
				equal(r, "too much accepted", n > 2*maxOverdraftBytes/len(long), false)
			}
			r.expectRefusal(mqtt.QuotaExceeded, long, persistent)
			c.subscribe("0"+long, 0)
			r.connect(long).subscribe(long, 0)
			r.connect("s", persistent, clean) // which empties the log
			r.wait(10 * time.Second)
			r.connect("new"+long, persistent)
		}},
		{"log", "a full one refuses durable publishes only, and recovers by draining", func(r *rig) {
			r.logOptions.MaxDiskBytes, r.logOptions.MaxSegmentBytes = 2<<20, 64<<10
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			publisher, payload, accepted := r.connect("p").publish(retained("r", strings.Repeat("r", 50_000), 1)), strings.Repeat("x", 50_000), 0
			for ; publisher.try(message("t", payload, 1)) == mqtt.Success; accepted++ {
				equal(r, "too much accepted", accepted > 100, false)
			}
			equal(r, "PUBREC", publisher.try(message("t", payload, 2)), mqtt.QuotaExceeded)
			old := r.connect("old", v311)
			old.write(message("t", payload, 1))
			old.expectClosed()
			r.expectLost(refusedLogFull, 3)

			r.connect("late", persistent).subscribe("r", 1).take(strings.Repeat("r", 50_000))
			live := r.connect("live").subscribe("u", 1)
			publisher.publish(message("u", "1", 1), retained("u", payload, 0))
			live.expectOnly("1", payload)

			c := r.connect("s", persistent)
			for range accepted {
				c.take(payload)
			}
			r.wait(10 * time.Second)
			publisher.publish(message("t", payload, 1))
		}},
	})
}

func (r *rig) expectSynced() {
	r.Helper()
	equal(r, "everything synced", r.log.Reached(r.log.End(), durability.Synced), true)
}

func TestShutdown(t *testing.T) {
	shutDown := func(r *rig) (done chan error) {
		done = make(chan error, 1)
		go func() { done <- r.broker.Shutdown(context.Background()) }()
		r.wait(time.Second)
		return done
	}
	check(t, []rule{
		{"shutdown", "waits for deliveries in flight, and leaves the rest queued", func(r *rig) {
			c, publisher := r.connect("s", persistent, receiveMax(1)).subscribe("t", 1), r.connect("p").count(1, 2)
			first, done := c.peek("1"), shutDown(r)
			publisher.write(message("t", "unacknowledged", 1))
			c.finish(first)
			c.expectDisconnect(mqtt.ServerShuttingDown)
			publisher.expectDisconnect(mqtt.ServerShuttingDown)
			r.must(<-done)
			r.stop()
			equal(r, "DUP", r.connect("s", persistent).take("2").Dup, false)
			r.expectQueued(0)
		}},
		{"shutdown", "drains the queues that would not survive it", func(r *rig) {
			c := r.connect("s", receiveMax(1)).subscribe("t", 1)
			r.connect("p").count(1, 3)
			done := shutDown(r)
			for _, payload := range []string{"1", "2", "3"} {
				c.take(payload)
			}
			c.expectDisconnect(mqtt.ServerShuttingDown)
			r.must(<-done)
		}},
		{"shutdown", "is not held up for long by a client that does nothing", func(r *rig) {
			defer r.connect("s").subscribe("t", 1).stopReading()()
			r.connect("p").count(1, 3)
			r.dial(loopback)
			began := time.Now()
			r.must(<-shutDown(r))
			equal(r, "too slow", time.Since(began) > drainTimeout+shutdownLinger, false)
		}},
	})
}
