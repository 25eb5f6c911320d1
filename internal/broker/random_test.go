package broker

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/internal/mqtt"
)

// erratic is a correct subscriber that answers late, out of order, or not before it disconnects.
type erratic struct {
	*client
	random *rand.Rand
	window int
	owed   []mqtt.Ack
	held   map[uint16]bool // QoS 2 packet IDs that await PUBREL
	next   int             // the number that is to come first
}

func (e *erratic) reconnect(r *rig) {
	e.window, e.owed = 1+e.random.IntN(5), nil
	e.client = r.connect("s", persistent, receiveMax(uint16(e.window)))
}

func (e *erratic) read() {
	synctest.Wait()
	for len(e.frames) > 0 {
		frame := <-e.frames
		if frame.Type == mqtt.PUBREL {
			pubrel, err := e.decoder.Ack(frame)
			e.must(err)
			delete(e.held, pubrel.PacketID)
			e.owed = append(e.owed, mqtt.Ack{Type: mqtt.PUBCOMP, PacketID: pubrel.PacketID})
			continue
		}
		var p mqtt.Publish
		e.must(e.decoder.Publish(frame, &p))
		e.accept(p)
	}
	equal(e.rig, "more in flight than Receive Maximum", len(e.owed) > e.window, false)
}

func (e *erratic) accept(p mqtt.Publish) {
	switch number, _ := strconv.Atoi(string(p.Payload)); {
	case p.QoS == 2 && e.held[p.PacketID]:
	case number == e.next:
		e.next++
	case number > e.next || p.QoS == 2 || !p.Dup:
		e.Fatalf("got %d at QoS %d with DUP %v, want %d", number, p.QoS, p.Dup, e.next)
	}
	ack := mqtt.Ack{Type: mqtt.PUBACK, PacketID: p.PacketID}
	if p.QoS == 2 {
		ack.Type, e.held[p.PacketID] = mqtt.PUBREC, true
	}
	e.owed = append(e.owed, ack)
}

func (e *erratic) answerOne() {
	if e.read(); len(e.owed) > 0 {
		i := e.random.IntN(len(e.owed))
		e.ack(e.owed[i].Type, e.owed[i].PacketID)
		e.owed = slices.Delete(e.owed, i, i+1)
	}
}

func TestRandomLivesLoseNothing(t *testing.T) {
	var rules []rule
	for seed := range uint64(6) {
		rules = append(rules, rule{"seed", strconv.FormatUint(seed, 10), func(r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			subscriber := &erratic{random: random, held: map[uint16]bool{}}
			subscriber.reconnect(r)
			subscriber.subscribe("t", 2)
			publisher, published := r.connect("p"), 0
			for range 200 {
				switch step := random.IntN(100); {
				case step < 30:
					publisher.publish(message("t", strconv.Itoa(published), byte(1+random.IntN(2))))
					published++
				case step < 92:
					subscriber.answerOne()
				case step < 97:
					subscriber.reconnect(r)
				default:
					r.crash()
					subscriber.reconnect(r)
					publisher = r.connect("p")
				}
			}
			for subscriber.read(); len(subscriber.owed) > 0; subscriber.read() {
				subscriber.answerOne()
			}
			equal(r, "messages received", subscriber.next, published)
			r.expectQueued(0)
		}})
	}
	check(t, rules)
}

// FuzzConnection sends any bytes at all, twice, and wants the broker to go on serving others.
func FuzzConnection(f *testing.F) {
	for _, version := range []option{clean, v311, v31} {
		connect := connectPacket("a", version, persistent, will(1), receiveMax(1))
		subscribe := mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{{Filter: "#", QoS: 2}, {Filter: "$share/g/+", QoS: 1}}}
		script := subscribe.Append(connect.Append(nil), connect.Version)
		for qos := range byte(3) {
			p := mqtt.Publish{Topic: "t", Payload: []byte("x"), QoS: qos, PacketID: 2, Retain: true, TopicAlias: 1}
			script = p.Append(script, connect.Version)
		}
		for _, kind := range []mqtt.Type{mqtt.PUBREL, mqtt.PUBACK, mqtt.PUBREC, mqtt.PUBCOMP} {
			script = mqtt.Ack{Type: kind, PacketID: 2}.Append(script, connect.Version)
		}
		f.Add((&mqtt.Unsubscribe{PacketID: 3, Filters: []string{"#"}}).Append(script, connect.Version))
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			defer r.stop()
			r.logOptions.Disabled = true
			for range 2 {
				c := r.dial(loopback)
				go func() {
					for range c.frames {
					}
				}()
				_, _ = c.socket.Write(script) // the broker may hang up
				r.wait(time.Second)
			}
			r.connect("").subscribe("$alive", 1).publish(message("$alive", "x", 0)).next(mqtt.PUBLISH)
		})
	})
}
