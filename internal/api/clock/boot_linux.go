package clock

import "golang.org/x/sys/unix"

const clockThroughSuspend = unix.CLOCK_BOOTTIME
