//go:build !linux

package lease

import "golang.org/x/sys/unix"

const clockThroughSuspend = unix.CLOCK_MONOTONIC
