package broker

import (
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// holdsPerSample spreads the cost of reading a thread's clock, which is a system call.
const holdsPerSample = 16

// timedMutex estimates the CPU time spent holding it. No number of cores takes that beyond one second a second.
type timedMutex struct {
	sync.Mutex
	cpu time.Duration

	sampling  bool // this hold; the rest is from its start
	lockedAt  time.Time
	lockedCPU time.Duration
}

func (m *timedMutex) Lock() {
	m.Mutex.Lock()
	if m.sampling = rand.Uint32()%holdsPerSample == 0; m.sampling { //nolint:gosec // only a sample
		m.lockedCPU, m.lockedAt = threadCPU(), time.Now()
	}
}

func (m *timedMutex) Unlock() {
	if m.sampling {
		passed, used := time.Since(m.lockedAt), threadCPU()-m.lockedCPU
		if used < 0 || used > passed { // it includes the system calls, or the goroutine has changed threads
			used = passed
		}
		m.cpu += used * holdsPerSample
	}
	m.Mutex.Unlock()
}

func threadCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // every supported system has it
	return time.Duration(used.Nano())
}
