package runtime

import (
	"context"
	"math"
	"time"

	"holdfast/internal/api/clock"
	"holdfast/internal/config"
)

// clockCheckInterval is how long after the wall clock is set a crash would leave the old times in the log.
const clockCheckInterval = 200 * time.Millisecond

func (r *Runtime) holdClock(context.Context, *config.Config) error {
	release := clock.Hold()
	r.parts.add(part{stop: func(context.Context) error {
		release()
		return nil
	}})
	return nil
}

// readClock comes before anything reads the log, whose times are taken to be this machine's wall time.
func (s *service) readClock(*config.Config) error {
	tx := s.log.Begin()
	tx.SetClockOffset(clock.OffsetMs(), math.MaxInt64)
	tx.Commit()
	return nil
}

// followClock keeps the stored times true when the wall clock is set.
func (s *service) followClock(*config.Config) error {
	offsetMs := clock.OffsetMs()
	s.broker.SetClockOffset(offsetMs, clock.StartUnixMs())
	follow := func() {
		nowMs := clock.OffsetMs()
		if nowMs == offsetMs {
			return
		}
		s.broker.SetClockOffset(nowMs, clock.StartUnixMs())
		if s.archive != nil {
			s.archive.FollowClock()
		}
		s.logger.Warn("the clock was set; what arrived since the start keeps its age, and what is older ages by the new time",
			"by", time.Duration(nowMs-offsetMs)*time.Millisecond)
		offsetMs = nowMs
	}
	s.parts.add(part{stop: background(func(ctx context.Context) {
		tick := time.NewTicker(clockCheckInterval)
		defer tick.Stop()
		for ctx.Err() == nil {
			select {
			case <-tick.C:
			case <-ctx.Done():
			}
			follow()
		}
	})})
	return nil
}
