package broker

import (
	"sync"
	"time"
)

// timedMutex adds up how long it is held. No number of cores takes that beyond one second a second.
type timedMutex struct {
	sync.Mutex
	lockedAt time.Duration // since lockEpoch
	held     time.Duration
}

// lockEpoch lets a reading of the monotonic clock alone stand for time.Now, which reads two.
var lockEpoch = time.Now()

func (m *timedMutex) Lock() {
	m.Mutex.Lock()
	m.lockedAt = time.Since(lockEpoch)
}

func (m *timedMutex) Unlock() {
	m.held += time.Since(lockEpoch) - m.lockedAt
	m.Mutex.Unlock()
}
