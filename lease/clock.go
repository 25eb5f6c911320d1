package lease

import "holdfast/internal/api/clock"

// monotonicNow must count through a suspend, during which a lease runs out too.
func monotonicNow() instant { return clock.SinceBoot() }
