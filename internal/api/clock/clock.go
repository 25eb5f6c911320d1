// Package clock is the time by which messages and sessions age.
//
// This steady time starts at the wall clock's, and then moves by the time that
// really passes, through a suspend too, however the wall clock is set. Arrivals
// and expiries in memory are in steady time. Files and people get wall time,
// which is steady time plus an offset that is 0 until the wall clock is set.
package clock

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// tolerance is how far two clocks may seem apart from being read one after the other.
const tolerance = time.Second / 4

// origin is the moment at which steady time was wall time.
type origin struct {
	at        time.Time // with Go's monotonic reading, which stops in a suspend
	unixNs    int64
	sinceBoot time.Duration
	// suspended only grows, and offset is wall time less steady time. measure sets
	// both, and runs only when they no longer add up, as its system call is slow.
	suspended, offset atomic.Int64
	// reported follows offset in whole seconds, and not back and forth around a half.
	reported atomic.Int64
}

var (
	current atomic.Pointer[origin] // nil while nothing holds the clock

	mu      sync.Mutex
	holders int

	simulatedStep, simulatedSuspend atomic.Int64
)

// Hold keeps the clock steady until release. With no holder it is the wall clock.
func Hold() (release func()) {
	mu.Lock()
	defer mu.Unlock()
	if holders++; holders == 1 {
		now := time.Now()
		current.Store(&origin{at: now, unixNs: wallNs(now), sinceBoot: SinceBoot()})
	}
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if holders--; holders == 0 {
			current.Store(nil)
		}
	}
}

// NowUnixMs is the steady time.
func NowUnixMs() int64 { return UnixMs(time.Now()) }

// UnixMs is the steady time of a reading of time.Now.
func UnixMs(t time.Time) int64 {
	o := current.Load()
	if o == nil {
		return t.UnixMilli()
	}
	if time.Duration(wallNs(t)-o.steadyNs(t)-o.offset.Load()).Abs() > tolerance {
		o.measure()
	}
	return o.steadyNs(t) / 1e6
}

// StartUnixMs is the steady time at which the clock began to be held.
func StartUnixMs() int64 {
	if o := current.Load(); o != nil {
		return o.unixNs / 1e6
	}
	return NowUnixMs()
}

// Wall is a steady time as the wall clock now sees it, for people and other systems.
func Wall(unixMs int64) time.Time { return time.UnixMilli(unixMs + OffsetMs()) }

// OffsetMs is how far the wall clock is ahead of steady time, rounded to a
// second.
func OffsetMs() int64 {
	o := current.Load()
	if o == nil {
		return 0
	}
	o.measure()
	if offset := time.Duration(o.offset.Load()); (offset - time.Duration(o.reported.Load())).Abs() > time.Second {
		o.reported.Store(int64(offset.Round(time.Second)))
	}
	return time.Duration(o.reported.Load()).Milliseconds()
}

// measure tells a suspend from a step of the wall clock, which look the same in a reading of time.Now.
func (o *origin) measure() {
	up := SinceBoot() // first, so that a delay between the two readings is never taken for a suspend
	now := time.Now()
	if suspended := up - o.sinceBoot - now.Sub(o.at); suspended > time.Duration(o.suspended.Load())+tolerance {
		o.suspended.Store(int64(suspended))
	}
	o.offset.Store(wallNs(now) - o.steadyNs(now))
}

func (o *origin) steadyNs(t time.Time) int64 {
	return o.unixNs + int64(t.Sub(o.at)) + o.suspended.Load()
}

func wallNs(t time.Time) int64 { return t.UnixNano() + simulatedStep.Load() + simulatedSuspend.Load() }

// SinceBoot reads a clock that no one can set and that, unlike Go's own, keeps
// counting while the machine is suspended.
func SinceBoot() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(clockThroughSuspend, &now); err != nil {
		panic("the system has no monotonic clock: " + err.Error())
	}
	return time.Duration(now.Nano() + simulatedSuspend.Load())
}

// SimulateStep sets this package's view of the wall clock forward, or back. It is for tests.
func SimulateStep(by time.Duration) { simulatedStep.Add(int64(by)) }

// SimulateSuspend lets time pass as it does in a suspend. It is for tests.
func SimulateSuspend(length time.Duration) { simulatedSuspend.Add(int64(length)) }
