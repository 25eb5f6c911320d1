package broker

import "testing"

func TestABusyLockIsSampledSeldom(t *testing.T) {
	const holds = 200_000
	var m timedMutex
	samples := 0
	for range holds {
		m.Lock()
		if m.skip < 0 {
			samples++
		}
		m.Unlock()
	}
	if samples < holds/(2*mostPerSample) || samples > holds/(2*fewestPerSample) {
		t.Errorf("%d of %d holds were sampled", samples, holds)
	}
}
