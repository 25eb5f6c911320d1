package lease

import (
	"time"

	"golang.org/x/sys/unix"
)

// monotonicNow reads a clock that no one can set and that, unlike Go's own,
// keeps counting while the machine is suspended.
func monotonicNow() instant {
	var now unix.Timespec
	if err := unix.ClockGettime(clockThroughSuspend, &now); err != nil {
		panic("lease: the system has no monotonic clock: " + err.Error())
	}
	return time.Duration(now.Nano())
}
