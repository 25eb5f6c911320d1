package outbox

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"holdfast/durability"
	"holdfast/router"
)

// Refusals, poison, reloads and lost sessions all meet begun messages here.
func TestExactlyOnceAmongOtherTroubles(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, random *rand.Rand) {
		b := &broker{t: t, window: []int{0, 1, 2, 5, 20}[random.IntN(5)], oneWay: 2 * time.Millisecond, bytesPerSecond: 50_000, onRelease: seed%2 == 0}
		calm, losesSession, refusals := random.IntN(2) == 0, random.IntN(3) == 0, rand.New(rand.NewPCG(seed, 2))
		b.judge = func(_ *wire, m *router.Message) (v verdict) {
			switch number, _ := strconv.Atoi(string(m.Payload)); {
			case m.Topic == "" || calm:
			case number%61 == 0:
				v.hangUp = true
			case number%23 == 0:
				v.outcome = Refused
			case refusals.IntN(30) == 0:
				v.outcome = []Outcome{Retry, Failed}[refusals.IntN(2)]
			}
			return v
		}
		f := openFixture(t, durability.Options{Disabled: true})
		f.Configure(Settings{ConfirmTimeout: 30 * time.Second})
		f.queueOnce("1") // cuts before the first PUBREC look like a broker without QoS 2
		f.drain(b, time.Minute)
		var sent []router.Message
		var sentOnce []bool
		policies := map[string]Policy{"a": {ExactlyOnce: true}, "b": {ExactlyOnce: true}}
		for range 40 {
			if name := []string{"a", "b"}[random.IntN(2)]; random.IntN(4) == 0 {
				policies[name] = Policy{ExactlyOnce: random.IntN(3) > 0, LiveFirst: name == "a" && random.IntN(2) == 0}
			}
			for name, policy := range policies {
				f.setPolicy(name, policy)
			}
			if losesSession && random.IntN(6) == 0 {
				b.loseSession()
			}
			b.failingWrite = random.IntN(30)
			w := f.connect(b)
			for range random.IntN(4) {
				for range random.IntN(6) {
					name := []string{"a", "b"}[random.IntN(2)]
					m := router.Message{Topic: name + strconv.Itoa(random.IntN(6)), Payload: []byte(strconv.Itoa(len(sent) + 2)), QoS: 1, Retain: random.IntN(3) == 0}
					sent, sentOnce = append(sent, m), append(sentOnce, policies[name].ExactlyOnce)
					f.add(router.Route{Name: name, ExactlyOnce: policies[name].ExactlyOnce}, m)
				}
				time.Sleep(time.Duration(random.IntN(15000)) * time.Microsecond)
			}
			if random.IntN(4) == 0 {
				time.Sleep(200 * time.Millisecond)
			}
			w.cut()
		}
		b.failingWrite = 0
		if f.drain(b, time.Hour); f.Len() > 0 {
			t.Fatalf("%d stay queued", f.Len())
		}
		copies, parked, latest, repeats := map[string]int{}, map[string]bool{}, map[string]string{}, 0
		for _, payload := range b.payloads() {
			copies[payload]++
		}
		for letter, err := range f.letters.After("") {
			if err != nil {
				t.Fatal(err)
			}
			parked[string(letter.Message.Payload)] = true
		}
		for i, m := range sent {
			payload := string(m.Payload)
			if copies[payload] == 0 && !parked[payload] {
				t.Errorf("message %s is lost", payload)
			}
			if sentOnce[i] {
				repeats += max(copies[payload]-1, 0)
			}
			if m.Retain {
				latest[m.Topic] = payload
			}
		}
		if repeats > f.fates[InDoubt] || calm && !losesSession && f.fates[InDoubt] > 0 {
			t.Errorf("%d repeats, and %d in doubt", repeats, f.fates[InDoubt])
		}
		for topic, payload := range latest {
			if b.retained[topic] != payload && !parked[payload] {
				t.Errorf("%s ends as %s, want %s", topic, b.retained[topic], payload)
			}
		}
	})
}

func TestARetainedValueEndsRightWhenTheAnswersAreLost(t *testing.T) {
	for _, olderIsOnce := range []bool{true, false} {
		simulate(t, func(t *testing.T, f *fixture) {
			f.add(router.Route{Name: "r", ExactlyOnce: olderIsOnce}, router.Message{Topic: "t", Payload: []byte("CLOSED"), QoS: 1, Retain: true})
			f.add(once("r"), router.Message{Topic: "t", Payload: []byte("OPEN"), QoS: 1, Retain: true})
			b := &broker{t: t, window: 9, ackDelay: time.Second, judge: func(_ *wire, m *router.Message) verdict {
				return map[string]verdict{"CLOSED": {outcome: Retry}}[string(m.Payload)]
			}}
			f.connect(b).cut()
			b.judge = nil
			f.drain(b, time.Minute)
			if expect(t, "delivered", b.payloads(), []string{"OPEN", "CLOSED"}); b.retained["t"] != "OPEN" {
				t.Fatalf("retained %q", b.retained["t"])
			}
		})
	}
}
