package archive

import (
	"testing"
	"time"

	"holdfast/internal/api/clock"
	"holdfast/internal/testenv"
)

func TestRowsOfASlowClockOutliveItsCorrection(t *testing.T) {
	defer clock.Hold()()
	const day = 24 * time.Hour
	n := newNode(t).start()
	n.publish("a", "before the start")
	n.stop()

	n.advance(time.Hour)
	n.start().publish("a", "since the start")
	n.advance(10 * day)
	clock.SimulateStep(10 * day)
	defer clock.SimulateStep(-10 * day)
	n.FollowClock()
	n.stop()

	n.config.RetentionDays = 2
	for _, left := range [][]string{{"since the start"}, nil} {
		n.start()
		testenv.Eventually(t, "a row to expire", func() bool { return n.counters.expired.Load() > 0 })
		n.expectPayloads(left...)
		n.stop()
		n.advance(2*day + time.Second)
	}
}
