package upstream

import (
	"time"
)

const (
	diskStallAfter  = 2 * time.Second
	diskStallAdvice = "Writes to the log have stalled, so deliveries wait on the broker, unacknowledged. The link is up and the broker is not at fault: " +
		"check this host's disk (in a cluster, also the other members'). See runbooks/slow-fsync.md."
)

// diskWait times one goroutine's waits for the log.
type diskWait struct{ timer *time.Timer }

// during runs wait, and reports a stall for as long as it is overdue.
func (w *diskWait) during(s *session, wait func()) {
	if w.timer == nil {
		w.timer = time.AfterFunc(diskStallAfter, func() {
			if s.counts.diskStalls.Add(1) == 1 {
				s.logger.Warn("the disk has stalled", "reason", reasonDiskStalled, "advice", diskStallAdvice)
			}
		})
	} else {
		w.timer.Reset(diskStallAfter)
	}
	wait()
	if !w.timer.Stop() && s.counts.diskStalls.Add(-1) == 0 {
		s.logger.Info("the disk takes writes again")
	}
}
