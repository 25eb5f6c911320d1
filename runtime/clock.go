package runtime

import (
	"context"
	"math"
	"time"

	"holdfast/internal/api/clock"
	"holdfast/internal/config"
)

const (
	// clockCheckInterval is how long after the wall clock is set a crash would leave the old times in the log.
	clockCheckInterval = 200 * time.Millisecond
	// toleratedSkew between two members' clocks may be only the delay in measuring it.
	toleratedSkew = 2 * time.Second
)

func (r *Runtime) holdClock(context.Context, *config.Config) error {
	release := clock.Hold()
	r.steadySinceUnixMs = clock.StartUnixMs()
	r.parts.add(part{stop: func(context.Context) error {
		release()
		return nil
	}})
	return nil
}

// readClock comes before anything reads the log, whose times are the wall
// time of this machine, or of the member that led before it.
func (s *service) readClock(*config.Config) error {
	offsetMs := clock.OffsetMs()
	if s.term != nil {
		if leadersMs, known := s.runtime.cluster.LeaderClockOffsetMs(); known {
			s.runtime.steadySinceUnixMs = 0 // the leader's clock has given every age
			if time.Duration(leadersMs-offsetMs).Abs()*time.Millisecond > toleratedSkew {
				offsetMs = leadersMs
			}
		}
	}
	tx := s.log.Begin()
	tx.SetClockOffset(offsetMs, math.MaxInt64)
	tx.Commit()
	return nil
}

// followClock keeps the stored times true when the wall clock is set.
func (s *service) followClock(*config.Config) error {
	offsetMs, sinceUnixMs := clock.OffsetMs(), s.runtime.steadySinceUnixMs
	s.broker.SetClockOffset(offsetMs, sinceUnixMs)
	follow := func() {
		nowMs := clock.OffsetMs()
		if nowMs == offsetMs {
			return
		}
		s.broker.SetClockOffset(nowMs, sinceUnixMs)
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
