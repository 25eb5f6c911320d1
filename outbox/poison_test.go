package outbox

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// reconnect serves new links until the outbox is empty, and returns how many it took.
func (f *fixture) reconnect(limit int, newLink func() *fakeLink, lifetime func() time.Duration) (links int) {
	for ; links < limit && f.Len() > 0; links++ {
		link := f.serve(newLink())
		select {
		case <-link.done:
		case <-time.After(lifetime()):
			link.cut()
		}
	}
	return links
}

func forADay() time.Duration { return 24 * time.Hour }

// poisoned hangs up at a payload that starts with "poison", losing the
// confirmations of the last round trip too.
func poisoned(received *[]string) func() *fakeLink {
	return func() *fakeLink {
		dead := false
		return &fakeLink{window: 64, onMessage: func(l *fakeLink, token uint64, payload string) {
			if dead = dead || strings.HasPrefix(payload, "poison"); dead {
				l.hangUp()
				return
			}
			if !slices.Contains(*received, payload) {
				*received = append(*received, payload)
			}
			time.AfterFunc(time.Millisecond, func() { l.answer(token, Accepted) })
		}}
	}
}

func TestMessageThatDropsTheConnectionIsParkedAlone(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", numbers(0, 20)...)
		f.queue("r", "poison 1", "poison 2")
		f.queue("r", numbers(20, 40)...)
		var received []string
		if links := f.reconnect(100, poisoned(&received), forADay); links > 14 {
			t.Errorf("it took %d connections", links)
		}
		f.expectLetters("drops_connection:poison 1", "drops_connection:poison 2")
		expect(t, "received", received, numbers(0, 40))
	})
}

func TestPoisonInOneRouteSparesAnother(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("first", numbers(0, 200)...)
		f.queue("second", "poison")
		var received []string
		f.reconnect(100, poisoned(&received), forADay)
		f.expectLetters("drops_connection:poison")
		expect(t, "received", received, numbers(0, 200))
	})
}

func TestRoutesOfNothingButPoisonStarveNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("first", slices.Repeat([]string{"poison"}, 100)...)
		f.queue("second", slices.Repeat([]string{"poison"}, 100)...)
		f.queue("alarms", numbers(0, 200)...)
		var received []string
		f.reconnect(20, poisoned(&received), forADay)
		expect(t, "received", received, numbers(0, 200))
	})
}

func TestOutageMakesNoDeadLetter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	fixed := func(d time.Duration) func() time.Duration { return func() time.Duration { return d } }
	for name, lifetime := range map[string]func() time.Duration{
		"cut at once":       fixed(0),
		"cut after 150ms":   fixed(150 * time.Millisecond),
		"cut after 1s":      fixed(time.Second),
		"keep-alive expiry": fixed(45 * time.Second),
		"cut after 1 to 2s": func() time.Duration { return time.Second + time.Duration(random.Int64N(int64(time.Second))) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				f.queue("r", "a", "b")
				f.reconnect(100, func() *fakeLink { return &fakeLink{window: 9} }, lifetime)
				f.reconnect(1, func() *fakeLink { return &fakeLink{window: 9, onMessage: acceptAll} }, forADay)
				f.expectLetters()
				f.expectFate(Delivered, 2)
			})
		})
	}
}

func TestHangingUpForAPassingReasonBlamesNoMessage(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", "a")
		f.reconnect(30, func() *fakeLink {
			return &fakeLink{window: 9, onMessage: func(l *fakeLink, token uint64, _ string) {
				l.answer(token, Retry)
				l.hangUp()
			}}
		}, forADay)
		f.expectLetters()
	})
}

func TestLargeMessageThatTimesOutIsNotParked(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", strings.Repeat("x", 1<<20))
		f.reconnect(20, func() *fakeLink {
			return &fakeLink{window: 9, blameless: true, onMessage: func(l *fakeLink, _ uint64, _ string) {
				time.AfterFunc(30*time.Second, l.hangUp)
			}}
		}, forADay)
		if parked := f.letters.Stats().Letters; parked != 0 || f.Len() != 1 {
			t.Fatalf("%d are parked and %d queued", parked, f.Len())
		}
	})
}
