package clock

import (
	"testing"
	"time"
)

func TestSteadyTimeIgnoresAStepAndCountsASuspend(t *testing.T) {
	defer Hold()()
	start := NowUnixMs()
	expect := func(when string, passed, offset time.Duration) {
		t.Helper()
		gotOffset := time.Duration(OffsetMs()) * time.Millisecond
		gotPassed := time.Duration(NowUnixMs()-start) * time.Millisecond
		if gotPassed.Round(time.Hour) != passed || gotOffset.Round(time.Hour) != offset {
			t.Fatalf("%s: %s have passed and the offset is %s, want %s and %s", when, gotPassed, gotOffset, passed, offset)
		}
	}
	expect("at first", 0, 0)
	SimulateStep(240 * time.Hour)
	expect("after a step forward", 0, 240*time.Hour)
	SimulateSuspend(5 * time.Hour)
	expect("after a suspend", 5*time.Hour, 240*time.Hour)
	SimulateStep(-300 * time.Hour)
	expect("after a step back", 5*time.Hour, -60*time.Hour)
	if got := Wall(start).Sub(time.UnixMilli(start)).Round(time.Hour); got != -60*time.Hour {
		t.Fatalf("the start is shown %s off", got)
	}
}
