package outbox

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/router"
)

// readings queues messages of about 90 bytes.
func (f *fixture) readings(route string, count int) {
	for _, number := range numbers(0, count) {
		f.add(router.Route{Name: route}, router.Message{Topic: strings.Repeat("t", 85), Payload: []byte(number), QoS: 1})
	}
}

// delayOf publishes a message and returns how long it took to arrive.
func (f *fixture) delayOf(b *broker, route, payload string) time.Duration {
	f.t.Helper()
	began, before := time.Now(), len(b.arrivals())
	f.queue(route, payload)
	time.Sleep(5 * time.Second)
	for _, got := range b.arrivals()[before:] {
		if string(got.Payload) == payload {
			return got.at.Sub(began)
		}
	}
	f.t.Fatalf("%s took more than 5 s", payload)
	return 0
}

func thinLink(t *testing.T) *broker {
	return &broker{t: t, bytesPerSecond: 8000, oneWay: 300 * time.Millisecond}
}

func TestThinLinkIsFullAndAnAlarmDoesNotWait(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.Configure(Settings{ConfirmTimeout: 3 * time.Second, LoopGuard: router.NewLoopGuard("edge")})
		f.setPolicy("telemetry", Policy{LiveFirst: true})
		f.readings("telemetry", 2500)
		f.readings("logs", 2500)
		b := thinLink(t)
		w := f.connect(b)
		for i, number := range numbers(0, 12) {
			if delay := f.delayOf(b, []string{"alarms", "telemetry"}[i%2], "fresh "+number); delay > 1500*time.Millisecond {
				t.Errorf("message %s took %v", number, delay)
			}
		}
		bytes := 0
		for _, got := range b.arrivals() {
			bytes += got.Size() + packetOverheadBytes
		}
		if w.ctx.Err() != nil || bytes < 60*8000*95/100 {
			t.Fatalf("%d bytes crossed in a minute; Serve gave %v", bytes, w.err)
		}
		if a, b := f.lane("telemetry").Len(), f.lane("logs").Len(); max(a, b) > 1500 {
			t.Fatalf("the backlogs do not share the link: %d and %d are left", a, b)
		}
	})
}

func TestLongRoundTripIsFilled(t *testing.T) {
	for name, test := range map[string]struct {
		broker         *broker
		payload, count int
		within         time.Duration
	}{
		"a fast link":                    {&broker{window: 8192, bytesPerSecond: 10 << 20, oneWay: 300 * time.Millisecond}, 1000, 20_000, 7 * time.Second},
		"slow to acknowledge":            {&broker{window: 1000, ackDelay: time.Second}, 100, 3000, 12 * time.Second},
		"slow to acknowledge large ones": {&broker{window: 1000, ackDelay: time.Second}, 20_000, 500, 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				f.queue("r", slices.Repeat([]string{strings.Repeat("x", test.payload)}, test.count)...)
				if f.drain(test.broker, test.within); f.Len() > 0 {
					t.Fatalf("%d are left", f.Len())
				}
			})
		})
	}
}

func TestASlowDiskIsNotTakenForASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newDisk(1)
		var syncs atomic.Int64
		// An even delay would be learnt as part of the round trip.
		disk.BeforeSync = func(string) { time.Sleep(time.Duration(5+syncs.Add(1)*3%7) * 100 * time.Millisecond) }
		f := onDisk(t, disk)
		f.readings("telemetry", 3000)
		f.connect(&broker{t: t, window: 1000, oneWay: 20 * time.Millisecond})
		for end := time.Now().Add(time.Minute); f.lane("telemetry").Len() > 0; time.Sleep(100 * time.Millisecond) {
			f.queueOnce("so that each round waits for a sync")
			if time.Now().After(end) {
				t.Fatalf("%d are left", f.lane("telemetry").Len())
			}
		}
	})
}

func TestSlowLinkIsNotStalled(t *testing.T) {
	for _, bytesPerSecond := range []int{8000, 600} {
		simulate(t, func(t *testing.T, f *fixture) {
			f.Configure(Settings{ConfirmTimeout: 30 * time.Second})
			if bytesPerSecond < 4<<10 { // it has to be measured first
				f.readings("r", 200)
			}
			f.queue("r", strings.Repeat("x", 1<<20), "small")
			b := thinLink(t)
			b.bytesPerSecond = bytesPerSecond
			if connections := f.drain(b, time.Hour); connections != 1 || f.Len() > 0 {
				t.Fatalf("%d connections at %d bytes a second", connections, bytesPerSecond)
			}
		})
	}
}

func TestAutoFindsAWindowThatWorks(t *testing.T) {
	for _, limit := range []int{100, 10} {
		simulate(t, func(t *testing.T, f *fixture) {
			f.Configure(Settings{ConfirmTimeout: 30 * time.Second})
			for _, number := range numbers(0, 1500) {
				f.add(router.Route{Name: "r"}, router.Message{Topic: "t" + number[len(number)-1:], Payload: []byte(number), QoS: 1, Retain: true})
			}
			b := &broker{t: t, ackDelay: 50 * time.Millisecond, judge: func(w *wire, _ *router.Message) verdict { return verdict{ignore: w.unanswered >= limit} }}
			if connections := f.drain(b, 15*time.Second); connections > 2 || len(f.Warnings()) != 1 {
				t.Fatalf("%d connections, and the warnings %q", connections, f.Warnings())
			}
			expectAllArrived(t, b, numbers(0, 1500))
			for _, number := range numbers(1500-10, 1500) {
				if got := b.retained["t"+number[len(number)-1:]]; got != number {
					t.Errorf("a topic ends on %s instead of %s", got, number)
				}
			}
		})
	}
}

func TestMaxInFlightIsACeiling(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.Configure(Settings{MaxInFlight: 7})
		f.queue("a", numbers(0, 100)...)
		f.queueOnce(numbers(100, 200)...)
		w := f.connect(&broker{t: t, ackDelay: time.Second})
		time.Sleep(time.Minute)
		if w.cut(); w.peak != 7 || f.Len() > 0 {
			t.Fatalf("%d were in flight at once, and %d are left", w.peak, f.Len())
		}
	})
}
