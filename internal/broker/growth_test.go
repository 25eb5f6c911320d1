package broker

import (
	"strconv"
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
	for name, steps := range map[string][2]func(*Batch, *session, int){
		"retained values": {retain("x"), retain("")},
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
