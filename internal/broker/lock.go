package broker

import (
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Reading a thread's clock is a system call, at which the kernel may well switch threads with the lock held.
// So samples are about sampleGap apart, however many holds that makes.
const (
	sampleGap                      = 2 * time.Millisecond
	fewestPerSample, mostPerSample = 16, 1024
)

// timedMutex estimates the CPU time spent holding it. No number of cores takes that beyond one second a second.
type timedMutex struct {
	sync.Mutex
	cpu time.Duration

	skip      int // the holds to come before the next sample; below 0 during it
	perSample int // the holds that it stands for
	// These are from the start of the latest sample.
	lockedAt  time.Time
	lockedCPU time.Duration
	gap       time.Duration // since the one before
}

func (m *timedMutex) Lock() {
	m.Mutex.Lock()
	if m.skip--; m.skip < 0 {
		m.gap = time.Since(m.lockedAt)
		m.lockedCPU, m.lockedAt = threadCPU(), time.Now()
	}
}

func (m *timedMutex) Unlock() {
	if m.skip < 0 {
		m.endSample()
	}
	m.Mutex.Unlock()
}

func (m *timedMutex) endSample() {
	passed, used := time.Since(m.lockedAt), threadCPU()-m.lockedCPU
	if used < 0 || used > passed { // it includes the system calls, or the goroutine has changed threads
		used = passed
	}
	m.cpu += used * time.Duration(m.perSample)
	if m.gap < sampleGap {
		m.perSample = min(2*m.perSample, mostPerSample)
	} else {
		m.perSample = max(m.perSample/2, fewestPerSample)
	}
	m.skip = rand.IntN(2*m.perSample - 1) //nolint:gosec // a fixed count could fall in step with the work
}

func threadCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // every supported system has it
	return time.Duration(used.Nano())
}
