package broker

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

// Go's maps keep their largest size, which nothing is charged for once the entries have gone.
func TestWhatIsUnchargedIsFreed(t *testing.T) {
	const count = 20_000
	retain := func(payload string) func(*Batch, *session, int) {
		return func(batch *Batch, _ *session, n int) {
			_ = batch.tx.Append(&router.Message{Topic: "r/" + strconv.Itoa(n), Payload: []byte(payload)}, nil, true)
		}
	}
	subscribe := func(format string) func(*Batch, *session, int) {
		return func(batch *Batch, s *session, n int) {
			s.subscribe(batch, newSubscription(mqtt.Subscription{Filter: fmt.Sprintf(format, n)}, 0))
		}
	}
	unsubscribe := func(format string) func(*Batch, *session, int) {
		return func(batch *Batch, s *session, n int) { s.unsubscribe(batch, fmt.Sprintf(format, n)) }
	}
	for name, steps := range map[string][2]func(*Batch, *session, int){
		"retained values": {retain("x"), retain("")},
		"subscriptions":   {subscribe("f/%d"), unsubscribe("f/%d")},
		"share groups":    {subscribe("$share/%d/f"), unsubscribe("$share/%d/f")},
		"attributes": {
			func(batch *Batch, s *session, n int) { batch.tx.Put(s.queue, receivedKey(uint16(n)), markValue) },
			func(batch *Batch, s *session, n int) { batch.tx.Delete(s.queue, receivedKey(uint16(n))) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.logOptions.Disabled = true
				defer r.stop()
				batch := r.start().Begin()
				defer batch.Commit()
				s := r.broker.sessions.create(batch, "s", true, false)
				uncharged := liveHeap() - r.broker.memory.Used()
				for n := range count {
					steps[0](batch, s, n)
				}
				for n := range count - 2 {
					steps[1](batch, s, n+2)
				}
				if uncharged = liveHeap() - r.broker.memory.Used() - uncharged; uncharged > 8*count {
					t.Errorf("%d bytes are held and not charged", uncharged)
				}
			})
		})
	}
}

func TestNothingPilesUp(t *testing.T) {
	check(t, []rule{
		{"retained values", "a client that keeps reconnecting and subscribing is not owed them ever more often", func(r *rig) {
			r.retainMany(1, "")
			for range 20 {
				c := r.connect("s", persistent, receiveMax(1))
				c.send((&mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{{Filter: "r/#", QoS: 1}}}).Append(nil, mqtt.V5))
				synctest.Wait()
				c.socket.Close()
				synctest.Wait()
			}
			r.connect("p").publish(message("r/0", "newer", 1))
			c := r.connect("s", persistent, receiveMax(100))
			for range 4 {
				c.takeRetained(0, 1)
			}
			c.expectOnly("newer")
		}},
		{"MQTT-3.3.4-4", "a message has the identifiers of all overlapping subscriptions, and they count towards the caches", func(r *rig) {
			const levels = 10
			c, topic := r.connect("s"), strings.Repeat("a/", levels)
			var filters []mqtt.Subscription
			for n := range 1 << levels {
				filter := strings.NewReplacer("0", "a/", "1", "+/").Replace(fmt.Sprintf("%0*b#", levels, n))
				filters = append(filters, mqtt.Subscription{Filter: filter, NoLocal: n%2 == 0})
			}
			filters[len(filters)-1].QoS = 1
			c.subscribeWith(300, filters...)
			r.connect("p").publish(message(topic, "theirs", 1))
			p := c.take("theirs")
			equal(r, "QoS", p.QoS, 1)
			equal(r, "identifiers", len(p.SubscriptionIDs), len(filters))
			c.write(message(topic, "own", 0))
			equal(r, "identifiers without No Local", len(c.take("own").SubscriptionIDs), len(filters)/2)
			r.wait(sweepInterval)
			equal(r, "counted", r.broker.index.chargedBytes > 2*len(filters), true)
		}},
		{"large packet", "one that only trickles in does not keep others waiting for hours", func(r *rig) {
			const size = 3 * mib
			r.limitMemory(8 * mib)
			slow, other := r.connect("slow"), r.connect("other")
			slow.sendPart(size, size/2)
			other.sendWhole(size)
			for range 4 {
				_, _ = slow.socket.Write(make([]byte, 2*minProgressBytes)) // it fails once the client is cut off
				r.wait(time.Second)
			}
			other.expectAck(mqtt.PUBACK, 1)
			slow.expectDisconnect(mqtt.QuotaExceeded)
		}},
		{"idle", "many queues that wait are looked at seldom, and still expire", func(r *rig) {
			const count = 20_000
			r.config.MessageTTL, r.logOptions.Disabled = time.Minute, true
			batch := r.start().Begin()
			for n := range count {
				s := r.broker.sessions.create(batch, strconv.Itoa(n), true, false)
				s.setPermissions(r.broker)
				s.subscribe(batch, newSubscription(mqtt.Subscription{Filter: "t", QoS: 1}, 0))
			}
			batch.Commit()
			r.connect("p").count(1, 1)
			r.wait(3 * sweepInterval)
			batch = r.broker.Begin()
			watched := len(r.broker.watched)
			batch.Commit()
			equal(r, "sessions that each sweep visits", watched, 0)
			r.wait(time.Minute + 5*time.Second)
			r.expectLost(droppedExpired, count)
		}},
	})
}
