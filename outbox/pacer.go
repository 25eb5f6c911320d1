package outbox

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// pacer applies MaxPublishRate. It outlives connections, so reconnecting earns no burst.
type pacer struct {
	perSecond float64
	limiter   *rate.Limiter // nil without a limit
}

// allowance returns how many messages may be sent now, and if none, when to ask again.
func (p *pacer) allowance(now time.Time, perSecond float64) (messages int, retryAt time.Time) {
	if perSecond <= 0 {
		*p = pacer{}
		return math.MaxInt, time.Time{}
	}
	if perSecond != p.perSecond {
		// A small burst makes up for late timers. The refill leaves room for it, so
		// that no second holds more than the rate.
		burst := max(1, int(min(perSecond/50, math.MaxInt32)))
		*p = pacer{perSecond, rate.NewLimiter(rate.Limit(perSecond-float64(burst-1)), burst)}
	}
	tokens := p.limiter.TokensAt(now)
	if tokens >= 1 {
		return int(tokens), time.Time{}
	}
	seconds := min((1-tokens)/float64(p.limiter.Limit()), time.Hour.Seconds())
	return 0, now.Add(time.Duration(seconds*float64(time.Second)) + time.Microsecond)
}

func (p *pacer) spend() {
	if p.limiter != nil {
		p.limiter.Reserve()
	}
}
