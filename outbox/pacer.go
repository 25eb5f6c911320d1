package outbox

import (
	"math"
	"time"
)

// pacer is a token bucket. It outlives connections, so reconnecting earns no burst.
type pacer struct {
	tokens   float64
	refilled time.Time
}

// allowance returns how many messages may be sent now, and if none, when to ask again.
func (p *pacer) allowance(now time.Time, perSecond float64) (messages int, retryAt time.Time) {
	if perSecond <= 0 {
		p.tokens = 0
		return math.MaxInt, time.Time{}
	}
	// A small burst makes up for late timers. The refill leaves room for it, so
	// that no second holds more than the rate.
	burst := max(1, math.Floor(min(perSecond/50, math.MaxInt32)))
	refill := perSecond - (burst - 1)
	p.tokens = min(burst, p.tokens+now.Sub(p.refilled).Seconds()*refill)
	p.refilled = now
	if p.tokens >= 1 {
		return int(p.tokens), time.Time{}
	}
	seconds := min((1-p.tokens)/refill, time.Hour.Seconds())
	return 0, now.Add(time.Duration(seconds*float64(time.Second)) + time.Microsecond)
}

func (p *pacer) spend() { p.tokens-- }
