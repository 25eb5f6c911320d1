package broker

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

// many is more retained values than a SUBSCRIBE looks through under the lock.
const many = maxLookupSteps + 100

// retainMany gives each topic r/N the value N, followed by a suffix.
func (r *rig) retainMany(qos byte, suffix string) {
	batch := r.start().Begin()
	defer batch.Commit()
	for n := range many {
		m := &router.Message{Topic: "r/" + strconv.Itoa(n), Payload: []byte(strconv.Itoa(n) + suffix), QoS: qos, ArrivedUnixMs: batch.nowUnixMs, Retain: true}
		_, err := batch.publish(Publisher{}, m, true)
		r.must(err)
	}
}

// takeRetained takes the values from first up to many, which a feed sends in the order that they were first set.
func (c *client) takeRetained(first int, qos byte) {
	c.Helper()
	for n := first; n < many; n++ {
		if p := c.take(strconv.Itoa(n)); !p.Retain || p.QoS != qos {
			c.Fatalf("value %d came with retain %v at QoS %d", n, p.Retain, p.QoS)
		}
	}
}

func TestManyRetainedValues(t *testing.T) {
	var rules []rule
	for qos := range byte(3) {
		rules = append(rules, rule{"order", fmt.Sprint("they follow older messages and come before newer ones, at QoS ", qos), func(r *rig) {
			r.retainMany(2, "")
			c, publisher := r.connect("s", receiveMax(1)).subscribe("t", 1), r.connect("p").count(1, 2)
			first := c.peek("1")
			c.subscribe("r/#", qos)
			last := "r/" + strconv.Itoa(many-1)
			publisher.publish(retained(last, "newer", 1), message("t", "passing", 0), retained("r/5", "", 0), retained("r/new", "new", 1))
			r.wait(3 * sweepInterval) // long enough for QoS 0 to overtake anything else
			c.finish(first)
			c.take("2")
			c.takeRetained(0, qos)
			c.expectOnly("newer", "passing", "", "new")
			equal(r, "feeds", len(r.broker.retained.feeds), 0)
		}})
	}
	check(t, append(rules, []rule{
		{"cost", "each overlapping filter gets its copies, which are neither queued nor logged", func(r *rig) {
			r.retainMany(1, "")
			c := r.connect("s", persistent, receiveMax(10))
			before := r.log.Stats().Appends
			c.subscribeWith(7, mqtt.Subscription{Filter: "r/#", QoS: 1}, mqtt.Subscription{Filter: "+/+", QoS: 1}, mqtt.Subscription{Filter: "r/+/x"})
			r.expectQueued(0)
			for n := range 2 * many {
				equal(r, "identifiers", fmt.Sprint(c.take(strconv.Itoa(n/2)).SubscriptionIDs), "[7]")
			}
			c.expectNothing()
			equal(r, "few records", r.log.Stats().Appends-before < 10, true)
		}},
		{"cost", "filters that match nothing hold nothing back", func(r *rig) {
			r.retainMany(1, "")
			c := r.connect("s", persistent).subscribe("+/+/alarm", 1).subscribe("t", 1)
			r.connect("p").count(1, 1)
			c.expectOnly("1")
			equal(r, "feeds", len(r.broker.retained.feeds), 0)
		}},
		{"MQTT-4.4.0-1", "a resumed session gets the unacknowledged ones again, and then the rest", func(r *rig) {
			r.retainMany(2, "")
			c := r.connect("s", persistent, receiveMax(3)).subscribe("r/#", 2)
			first, second := c.peek("0"), c.peek("1")
			c.peek("2")
			c.finish(second)
			c.peek("3")
			c.drop()
			r.connect("p").publish(message("r/0", "newer", 1))
			c = r.connect("s", persistent, receiveMax(2))
			again := c.take("0")
			equal(r, "a duplicate with the same ID", again.Dup && again.PacketID == first.PacketID, true)
			c.takeRetained(2, 1)
			c.expectOnly("newer")
		}},
		{"crash", "those still owed come after it, ahead of newer messages and only then never again", func(r *rig) {
			r.retainMany(1, "")
			r.connect("s", persistent, receiveMax(1)).subscribe("r/#", 1).peek("0")
			r.wait(time.Millisecond)
			r.connect("p").publish(retained("r/0", "newer", 1), retained("r/0", "newest", 1))
			r.crash()
			c := r.connect("s", persistent, receiveMax(100))
			c.takeRetained(1, 1)
			c.expectOnly("newer", "newest")
			c.disconnect()
			r.crash()
			r.connect("s", persistent).expectNothing()
		}},
		{"QoS 0", "they are not kept for an absent client", func(r *rig) {
			r.retainMany(1, "")
			c := r.connect("s", persistent, receiveMax(1)).subscribe("t", 1)
			publisher := r.connect("p").count(1, 1)
			c.peek("1")
			c.subscribe("r/#", 0).drop()
			publisher.count(2, 2)
			r.connect("s", persistent).expectOnly("1", "2")
		}},
		{"purge", "ends them, and later messages go on", func(r *rig) {
			r.retainMany(1, "")
			c := r.connect("s", persistent, receiveMax(1)).subscribe("r/#", 1)
			c.peek("0")
			c.drop()
			batch := r.broker.Begin()
			s := r.broker.sessions.byID["s"][0]
			s.purgeWaiting(batch, s.queue.NextIndex())
			batch.Commit()
			r.connect("p").publish(message("r/0", "later", 1))
			r.crash()
			r.connect("s", persistent).expectOnly("later")
		}},
		{"retry_interval", "resends them too", func(r *rig) {
			r.config.RetryInterval, r.config.MaxInflightMessages = time.Second, 1
			r.retainMany(1, "")
			c := r.connect("s", v311).subscribe("r/#", 1)
			c.peek("0")
			r.wait(time.Second)
			equal(r, "DUP", c.take("0").Dup, true)
			c.takeRetained(1, 1)
		}},
		{"max_memory", "an absent client does not keep replaced values in memory, and ends on the new ones", func(r *rig) {
			r.limitMemory(2 << 20)
			r.retainMany(1, "")
			c := r.connect("s", persistent, receiveMax(1)).subscribe("r/#", 1)
			c.peek("0")
			c.drop()
			r.wait(time.Millisecond)
			r.retainMany(1, "b")
			r.retainMany(1, "c")
			c = r.connect("s", persistent, receiveMax(100))
			stale, last := 0, map[string]string{}
			for live := 0; live < 2*many; {
				var p mqtt.Publish
				r.must(c.decoder.Publish(c.next(mqtt.PUBLISH), &p))
				if c.finish(p); p.Retain {
					equal(r, "live messages before a retained one", live, 0)
					stale++
				} else {
					live++
				}
				last[p.Topic] = string(p.Payload)
			}
			equal(r, "most old values are let go of", stale < many/2, true)
			for topic, value := range last {
				equal(r, "the last value", value, strings.TrimPrefix(topic, "r/")+"c")
			}
		}},
		{"retained_ttl", "expires them in slices, but not one that is set again", func(r *rig) {
			r.config.RetainedTTL = time.Minute
			r.sliceAlways()
			r.retainMany(0, "")
			r.wait(30 * time.Second)
			r.connect("p").publish(retained("r/1", "again", 0))
			r.wait(32 * time.Second)
			r.expectLost(droppedRetainedExpired, many-1)
			r.connect("s").subscribe("r/#", 0).expectOnly("again")
		}},
	}...))
}

// sliceAlways stands in for the time that work takes, which the test's clock does not count.
func (r *rig) sliceAlways() {
	batch := r.start().Begin()
	defer batch.Commit()
	r.broker.sliceTime = 0
}

// turnsGate counts the commits that the messages which enter are spread over.
type turnsGate struct {
	openGate
	ends *[]uint64
}

func (g turnsGate) Enter(b *Batch, from Publisher, m *router.Message) (bool, error) {
	*g.ends = slices.Compact(append(*g.ends, uint64(b.broker.log.End())))
	return g.openGate.Enter(b, from, m)
}

func TestLongWorkGoesInSlices(t *testing.T) {
	check(t, []rule{
		{"publishes", "a read of many is several commits, in order", func(r *rig) {
			var ends []uint64
			r.gate = turnsGate{ends: &ends}
			r.sliceAlways()
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			publisher := r.connect("p")
			var packets []byte
			for n := range 1500 {
				packets = (&mqtt.Publish{Topic: "t", Payload: []byte(strconv.Itoa(n)), QoS: 1, PacketID: uint16(n + 1)}).Append(packets, mqtt.V5)
			}
			publisher.send(packets)
			for n := range 1500 {
				publisher.expectAck(mqtt.PUBACK, uint16(n+1))
			}
			equal(r, "several commits", len(ends) > 5, true)
			r.crash()
			c := r.connect("s", persistent)
			for n := range 1500 {
				c.take(strconv.Itoa(n))
			}
		}},
		{"SUBSCRIBE", "one of many filters is several commits, and still answers first", func(r *rig) {
			r.sliceAlways()
			publisher, c := r.connect("p").publish(retained("f/0", "first", 1), retained("f/4999", "last", 0)), r.connect("s", persistent)
			var filters []mqtt.Subscription
			var names []string
			for n := range 5000 {
				names = append(names, "f/"+strconv.Itoa(n))
				filters = append(filters, mqtt.Subscription{Filter: names[n], QoS: 1})
			}
			before := r.log.End()
			equal(r, "answers", len(c.subscribeWith(0, filters...)), 5000)
			equal(r, "several commits", r.log.End()-before > 5, true)
			c.expectOnly("first", "last")
			equal(r, "answers", len(c.unsubscribe(names[:2000]...)), 2000)
			c.disconnect()
			r.connect("s")
			equal(r, "PUBACK", publisher.try(message("f/4999", "x", 1)), mqtt.NoMatchingSubscribers)
			r.wait(0)
			equal(r, "subscriptions", r.broker.Stats().Subscriptions, 0)
		}},
		{"expiry", "sessions that end together do so in slices, each at its time", func(r *rig) {
			r.sliceAlways()
			for n := range 300 {
				r.connect(strconv.Itoa(n), expiry(uint32(10+n%3*100))).disconnect()
			}
			r.connect("3", expiry(1000)).disconnect()
			before := r.log.End()
			for _, left := range []int{201, 101, 1} {
				r.wait(100 * time.Second)
				equal(r, "sessions", r.broker.Stats().Sessions, left)
			}
			commits := r.log.End() - before
			equal(r, "some commits, but not one each", commits > 6 && commits < 100, true)
		}},
	})
}

func TestStoredFeed(t *testing.T) {
	const golden = "\x01\xac\x02\xe8\x07\x03a/#\x01\x05\x01+\x02\x04\x07"
	f, err := decodeFeed("5", []byte(golden))
	if err != nil || fmt.Sprintf("%d %d %d %q", f.from, f.before, f.subscribedUnixMs, f.filters) != `5 300 1000 [{"a/#" "\x05"} {"+" "\x04\a"}]` {
		t.Fatalf("got %+v, %v", f, err)
	}
	if encoded := string(f.encode(0)); encoded != golden {
		t.Errorf("it encodes as %q", encoded)
	}
	for _, bad := range []string{"", "\x02" + golden[1:], golden[:len(golden)-1], golden[:9] + "\x00"} {
		if _, err := decodeFeed("5", []byte(bad)); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
