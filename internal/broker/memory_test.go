package broker

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/internal/api/memory"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

const mib = 1 << 20

func (r *rig) limitMemory(bytes int64) { r.start().memory.SetLimit(bytes) }

func (r *rig) expectMemoryBelow(bytes int64) {
	r.Helper()
	synctest.Wait()
	if used := r.broker.memory.Used(); used > bytes {
		r.Fatalf("%d bytes are in use, want at most %d", used, bytes)
	}
}

// expectAllReleased follows a Shutdown, so every test checks that no charge is left behind.
func (r *rig) expectAllReleased() {
	b := r.broker
	if held := b.memory.Of(memory.Input) + b.memory.Of(memory.Output) + b.reservations.waiting.Load(); held != 0 {
		r.Errorf("%d bytes of packets are still charged", held)
	}
	if len(b.sessions.queueNames) == 0 && len(b.unsubscribing) == 0 && (b.transientBytes != 0 || b.memory.Of(memory.Queues)+b.memory.Of(memory.Sessions) != 0) {
		r.Errorf("without a session, %d bytes of queues and %d of sessions are still charged", b.memory.Of(memory.Queues), b.memory.Of(memory.Sessions))
	}
}

// sendPart sends the start of a large publish in the background, as it may have to wait.
func (c *client) sendPart(size, part int) (sendRest func()) {
	packet := (&mqtt.Publish{Topic: "large", Payload: make([]byte, size), QoS: 1, PacketID: 1}).Append(nil, mqtt.V5)
	rest := make(chan struct{})
	go func() {
		if _, err := c.socket.Write(packet[:min(part, len(packet))]); err == nil && part < len(packet) {
			select {
			case <-rest:
				_, _ = c.socket.Write(packet[part:])
			case <-c.Context().Done():
			}
		}
	}()
	synctest.Wait()
	return func() { close(rest) }
}

func (c *client) sendWhole(size int) { c.sendPart(size, 2*size) }

// fillRetained sets values until one is refused, and returns how many were not.
func (c *client) fillRetained() (count int) {
	for payload := strings.Repeat("x", 1000); c.try(retained("r/"+strconv.Itoa(count), payload, 1)) != mqtt.QuotaExceeded; {
		count++
	}
	return count
}

func TestPacketsWaitForMemory(t *testing.T) {
	check(t, []rule{
		{"large packet", "one beyond the budget is refused by its header, and clients are told the limit", func(r *rig) {
			r.limitMemory(4 * mib)
			c := r.connect("a")
			equal(r, "Maximum Packet Size", c.connack.Properties.MaximumPacketBytes, 2*mib)
			c.sendPart(5*mib, 10)
			c.expectDisconnect(mqtt.PacketTooLarge)
		}},
		{"large packet", "one that stored values leave no room for is refused", func(r *rig) {
			r.limitMemory(2 * mib)
			c := r.connect("a")
			c.fillRetained()
			c.sendWhole(mib - 100)
			c.expectDisconnect(mqtt.QuotaExceeded)
		}},
		{"large packet", "senders take turns, and neither the wait nor a slow link counts as silence", func(r *rig) {
			r.limitMemory(4 * mib)
			slow, waiting := r.connect("slow"), r.connect("waiting", keepalive(1))
			packet := (&mqtt.Publish{Topic: "large", Payload: make([]byte, mib), QoS: 1, PacketID: 1}).Append(nil, mqtt.V5)
			slow.send(packet[:mib-100_000])
			waiting.sendWhole(mib)
			for sent := mib - 100_000; sent < mib; sent += 10_000 {
				equal(r, "waiting clients", r.broker.Stats().WaitingForMemory, 1)
				r.expectMemoryBelow(4 * mib)
				r.wait(time.Second)
				slow.send(packet[sent : sent+10_000])
			}
			slow.send(packet[mib:])
			slow.expectAck(mqtt.PUBACK, 1)
			waiting.expectAck(mqtt.PUBACK, 1)
			waiting.ping()
		}},
		{"stall", "a sender may pause as long as it likes while nobody waits", func(r *rig) {
			r.limitMemory(4 * mib)
			c := r.connect("a")
			sendRest := c.sendPart(mib, mib/2)
			r.wait(time.Hour)
			sendRest()
			c.expectAck(mqtt.PUBACK, 1)
		}},
		{"stall", "many that stop half-way delay a large packet briefly, and smaller ones and acknowledgements not at all", func(r *rig) {
			r.limitMemory(4 * mib)
			var stalled []*client
			for n := range 40 {
				stalled = append(stalled, r.connect(strconv.Itoa(n)))
				stalled[n].sendPart(mib, mib/2)
			}
			r.expectMemoryBelow(4 * mib)
			c, medium := r.connect("c", receiveMax(1)).subscribe("t", 2), strings.Repeat("x", 100_000)
			c.publish(message("t", "", 0)).take("")
			r.connect("p").publish(message("t", medium, 2), message("t", "small", 1))
			c.expectOnly(medium, "small")
			c.sendWhole(mib)
			r.wait(2 * (stallReviews + 2) * stallReviewInterval)
			c.expectAck(mqtt.PUBACK, 1)
			stalled[0].expectDisconnect(mqtt.QuotaExceeded)
		}},
		{"stall", "subscribers that stop in the middle of a large message make way for one that reads", func(r *rig) {
			r.limitMemory(8 * mib)
			publisher, large := r.connect("p"), strings.Repeat("x", mib)
			for n := range 12 {
				defer r.connect(strconv.Itoa(n), persistent).subscribe(strconv.Itoa(n), 1).stopReading()()
				r.inject(1, strconv.Itoa(n), large)
			}
			r.expectMemoryBelow(8 * mib)
			c := r.connect("c", persistent).subscribe("t", 1)
			publisher.count(1, 1)
			c.take("1")
			r.inject(1, "t", large)
			c.ping()
			r.wait(3 * (stallReviews + 2) * stallReviewInterval)
			c.expectOnly(large)
			equal(r, "some were disconnected", r.broker.Stats().closed[closedNoMemory] > 0, true)
			r.connect("0", persistent).expectSession(true)
			r.expectQueued(12)
		}},
	})
}

func TestQueuesGiveWay(t *testing.T) {
	const count = 400
	numbered := func(n int) string { return fmt.Sprintf("%010000d", n) }
	var rules []rule
	for _, policy := range []config.Overflow{config.DropOldest, config.DropNewest, config.Reject} {
		rules = append(rules, rule{"max_memory", string(policy) + " costs the largest queues, and not a client that keeps up", func(r *rig) {
			r.config.QueueOverflow = policy
			r.limitMemory(4 * mib)
			publisher, healthy := r.connect("p"), r.connect("healthy").subscribe("t", 1)
			var slow []*client
			var begun []mqtt.Publish
			refused := uint64(0)
			for s := range 4 { // one after the other, so the first lie idle when the last grows
				topic := strconv.Itoa(s)
				slow = append(slow, r.connect(topic, receiveMax(1)).subscribe(topic, 1))
				for n := range count {
					if publisher.try(message(topic, numbered(n), 1)).Failed() {
						refused++
					}
					publisher.publish(message("t", "x", 1))
					healthy.take("x")
					r.expectMemoryBelow(4 * mib)
				}
				begun = append(begun, slow[s].peek(numbered(0)))
			}
			stats := r.broker.Stats()
			equal(r, "refusals under reject alone", refused > 0, policy == config.Reject)
			equal(r, "counted as overflow", stats.lost[droppedOverflow], stats.GaveWay)
			taken := uint64(0)
			for s, c := range slow {
				kept := r.broker.sessions.byID[strconv.Itoa(s)][0].queue.Waiting()
				if policy != config.Reject && (kept < 40 || kept > 100) {
					r.Fatalf("queue %d kept %d messages, which is not about its share", s, kept)
				}
				c.finish(begun[s])
				first := 1
				if policy == config.DropOldest {
					first = count - kept
				}
				for n := range kept {
					c.take(numbered(first + n))
				}
				taken += 1 + uint64(kept)
			}
			equal(r, "messages accounted for", taken+refused+stats.GaveWay, 4*count)
		}}, rule{"max_memory", string(policy) + " bounds QoS 0 for subscribers that never read", func(r *rig) {
			r.config.QueueOverflow = policy
			r.limitMemory(4 * mib)
			publisher, healthy := r.connect("p"), r.connect("healthy").subscribe("t", 0)
			for s := range 10 {
				defer r.connect(strconv.Itoa(s)).subscribe(strconv.Itoa(s), 0).stopReading()()
			}
			for n := range 5 * count {
				publisher.publish(message(strconv.Itoa(n%10), numbered(n), 0), message("t", numbered(n), 0))
				healthy.take(numbered(n))
				r.expectMemoryBelow(4 * mib)
			}
			equal(r, "counted", r.broker.Stats().GaveWay > 4*count, true)
		}})
	}
	check(t, append(rules, []rule{
		{"max_memory", "a clean session's copies in flight go first, which loses nothing", func(r *rig) {
			r.limitMemory(4 * mib)
			c, publisher := r.connect("s").subscribe("t", 1), r.connect("p")
			for n := range 2 * count {
				publisher.publish(message("t", numbered(n), 1))
				c.peek(numbered(n))
			}
			r.expectMemoryBelow(4 * mib)
			c.ack(mqtt.PUBACK, 1)
			c.disconnect()
			r.expectLost(droppedOverflow, 0)
			r.expectLost(discardedCleanSession, 2*count-1)
		}},
		{"max_memory", "a backlog that many share counts once, and one on disk hardly at all", func(r *rig) {
			r.limitMemory(8 * mib)
			r.connect("absent", persistent).subscribe("#", 1).disconnect()
			for s := range 20 {
				r.connect(strconv.Itoa(s), receiveMax(1)).subscribe("t", 1)
			}
			r.inject(200, "t", numbered(0))
			r.inject(2000, "u", numbered(0))
			r.expectQueued(21*200 + 2000)
		}},
	}...))
}

func TestNewStateIsRefused(t *testing.T) {
	check(t, []rule{
		{"max_memory", "refuses new retained topics and persistent sessions, but not what frees memory", func(r *rig) {
			r.limitMemory(2 * mib)
			r.connect("known", persistent).disconnect()
			c := r.connect("p").publish(retained("reading", "9.5", 1))
			c.fillRetained()
			r.expectLost(refusedNoMemory, 1)
			r.expectMemoryBelow(2 * mib)
			r.expectRefusal(mqtt.QuotaExceeded, "new", persistent)
			r.connect("known", persistent).expectSession(true).subscribe("t", 1)
			c.publish(retained("reading", "10.5", 1))
			for n := range 50 {
				c.publish(retained("r/"+strconv.Itoa(n), "", 1))
			}
			c.publish(retained("new", "x", 1))
			r.connect("new", persistent)
		}},
		{"max_memory", "stored data opens whole above it, and is served", func(r *rig) {
			r.limitMemory(4 * mib)
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			stored := r.connect("p").count(1, 100).fillRetained()
			r.crash()
			r.limitMemory(mib)
			c := r.connect("reader", receiveMax(100)).subscribe("r/#", 1)
			for payload := strings.Repeat("x", 1000); stored > 0; stored-- {
				c.take(payload)
			}
			c.count(101, 101)
			resumed := r.connect("s", persistent)
			for n := 1; n <= 101; n++ {
				resumed.take(strconv.Itoa(n))
			}
		}},
		{"max_memory", "bounds connections", func(r *rig) {
			r.limitMemory(mib)
			for n := 0; r.dial(loopback).hello(strconv.Itoa(n)) == mqtt.Success; n++ {
				r.expectMemoryBelow(mib)
			}
			equal(r, "refused for memory", r.broker.Stats().closed[closedNoMemory], 1)
			r.connect("0") // a takeover adds none
		}},
		{"max_memory", "bounds subscriptions", func(r *rig) {
			r.limitMemory(mib)
			c := r.connect("s", persistent)
			for n := 0; !c.subscribeWith(0, mqtt.Subscription{Filter: strconv.Itoa(n) + strings.Repeat("/", 100)})[0].Failed(); n++ {
				r.expectMemoryBelow(mib)
			}
			c.subscribe("0"+strings.Repeat("/", 100), 1)
		}},
		{"max_memory", "bounds QoS 2 publishes that are never released", func(r *rig) {
			r.limitMemory(mib)
			c := r.connect("s", persistent)
			c.fillRetained()
			for !c.expectAck(mqtt.PUBREC, c.write(message("t", "x", 2))).Failed() {
				r.expectMemoryBelow(mib)
			}
		}},
		{"max_memory", "bounds topic aliases", func(r *rig) {
			r.limitMemory(mib)
			c := r.connect("s")
			for alias := uint16(1); r.broker.Stats().Connected == 1; alias++ {
				c.publish(mqtt.Publish{Topic: strings.Repeat("x", 60_000), TopicAlias: alias})
				r.expectMemoryBelow(mib)
			}
			c.expectDisconnect(mqtt.QuotaExceeded)
		}},
		{"open files", "the surplus is told why, and sockets that say nothing do not keep a newcomer out", func(r *rig) {
			r.start().SetMaxSockets(6)
			var clients []*client
			for n := range 4 {
				clients = append(clients, r.connect(strconv.Itoa(n)))
			}
			for range 10 { // and none of them closes its socket
				c := r.dial(loopback)
				equal(r, "CONNACK", c.hello("surplus"), mqtt.QuotaExceeded)
				equal(r, "the reason names the limit", strings.Contains(c.connack.Properties.ReasonString, "open-file limit allows 4"), true)
			}
			clients[0].disconnect()
			silent := []*client{r.dial(loopback), r.dial(loopback), r.dial(loopback)}
			r.dial(loopback).expectClosed()
			r.wait(silentSocketAge)
			r.connect("newcomer")
			silent[0].expectClosed()
			clients[1].ping()
		}},
	})
}

// The constants by which things are charged must follow the structs.
func TestMemoryIsChargedInFull(t *testing.T) {
	const count = 20_000
	m := func(topic string) *router.Message {
		return &router.Message{Topic: topic, Payload: []byte("1234"), QoS: 1}
	}
	newSession := func(batch *Batch, n int) *session {
		s := batch.broker.sessions.create(batch, "client-"+strconv.Itoa(n), true, false)
		s.setPermissions(batch.broker)
		s.save(batch)
		s.setWill(batch, nil)
		return s
	}
	for name, add := range map[string]func(batch *Batch, first *session, n int){
		"retained values": func(batch *Batch, _ *session, n int) { _ = batch.tx.Append(m("r/"+strconv.Itoa(n)), nil, true) },
		"deep retained values": func(batch *Batch, _ *session, n int) {
			_ = batch.tx.Append(m(fmt.Sprintf("site/%d/line/%d/state", n/2, n%2)), nil, true)
		},
		"sessions": func(batch *Batch, _ *session, n int) {
			newSession(batch, n).subscribe(batch, newSubscription(mqtt.Subscription{Filter: fmt.Sprintf("devices/%d/set", n)}, 0))
		},
		"subscriptions": func(batch *Batch, first *session, n int) {
			first.subscribe(batch, newSubscription(mqtt.Subscription{Filter: fmt.Sprintf("%d/a/b/c", n)}, 0))
		},
		"QoS 2 receipts": func(batch *Batch, first *session, n int) {
			first.noteReceived(uint16(n), receipt{})
			first.recharge(batch.broker)
			batch.tx.Put(first.queue, receivedKey(uint16(n)), encodeReceipt(receipt{}))
		},
		"queued messages": func(batch *Batch, _ *session, _ int) { _, _ = batch.publish(Publisher{}, m("t"), false) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.logOptions.Disabled = true
				defer r.stop()
				batch := r.start().Begin()
				defer batch.Commit()
				first := newSession(batch, -1)
				first.subscribe(batch, newSubscription(mqtt.Subscription{Filter: "t", QoS: 1}, 0))
				heap, charged := liveHeap(), r.broker.memory.Used()
				for n := range count {
					add(batch, first, n)
				}
				heap, charged = liveHeap()-heap, r.broker.memory.Used()-charged
				t.Logf("each takes %d bytes, and is charged %d", heap/count, charged/count)
				if ratio := float64(charged) / float64(heap); ratio < 0.85 || ratio > 1.5 {
					t.Errorf("the charge is %.2f times the memory", ratio)
				}
			})
		})
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
