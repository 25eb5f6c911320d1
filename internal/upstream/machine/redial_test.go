package machine

import (
	"slices"
	"testing"
	"time"
)

type attempt struct {
	address int
	after   time.Duration
}

// attempts fails every Dial for a while, and lists them with their time since the start.
func (w *world) attempts(d time.Duration, fail func(time.Time, error)) (all []attempt) {
	for start := w.now; w.now.Sub(start) < d; {
		switch action := w.m.Next(w.now).(type) {
		case Dial:
			all = append(all, attempt{action.Address, w.now.Sub(start)})
			fail(w.now, errInjected)
		case Wait:
			w.now = action.Until
		default:
			w.perform(action)
		}
	}
	return all
}

func TestAnHourOfRefusedLoginsTakesFewConnections(t *testing.T) {
	for _, fallbacks := range []int{0, 3} {
		w := newWorld(t)
		w.settings.Fallbacks = fallbacks
		w.want()
		w.m.options.Jitter = func(d time.Duration) time.Duration { return d / 2 } // the worst case
		if count := len(w.attempts(time.Hour, w.m.LoginRefused)); count >= 30 || count < 12 {
			t.Errorf("%d attempts with %d fallbacks", count, fallbacks)
		}
		w.m.DialNow()
		w.expect(len(w.attempts(time.Second, w.m.LoginRefused)) > 2, "a reload to start the back-off over")
	}
}

func TestEveryAddressIsTriedBeforeEachWait(t *testing.T) {
	const s = time.Second
	w := newWorld(t)
	w.settings.Fallbacks, w.settings.Backoff = 1, Backoff{MinDelay: 30 * s, MaxDelay: 50 * s}
	w.want()
	want := []attempt{{0, 0}, {1, 0}, {0, 30 * s}, {1, 30 * s}, {0, 80 * s}, {1, 80 * s}, {0, 130 * s}, {1, 130 * s}}
	if got := w.attempts(140*s, w.m.DialFailed); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	w.expectTrouble(ReasonConnectionFailed, "Retrying: injected fault; fallback 1: injected fault")
}

func TestFirstAddressThatAnswersButDoesNotHoldIsCheckedLessOften(t *testing.T) {
	w := newWorld(t)
	w.settings.Fallbacks = 1
	w.want()
	var intervals []time.Duration
	for range 3 {
		w.run(time.Minute, func() bool { _, dials := w.action.(Dial); return dials })
		w.expect(w.action == Dial{}, "the first address")
		w.action = nil
		w.m.DialFailed(w.now, errInjected)
		w.reach(StateFull)
		intervals = append(intervals, w.m.ReturnInterval(0))
		w.m.FirstAddressAnswered()
	}
	w.expect(slices.Equal(intervals, []time.Duration{5 * time.Second, 10 * time.Second, 20 * time.Second}), "growing intervals")
	w.expect(w.m.ReturnInterval(24*time.Hour) == maxReturnInterval, "a bound on the interval")
}
