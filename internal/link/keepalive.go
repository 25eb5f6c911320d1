package link

import (
	"context"
	"fmt"
	"time"

	"holdfast/internal/mqtt"
)

// keepAlive pings when either direction has been quiet for most of the
// interval, and ends the connection if a ping is followed by an interval of
// silence. Any byte counts as an answer, since on a slow link the PINGRESP can
// be far behind a backlog.
func (c *Conn) keepAlive(ctx context.Context) {
	interval := c.granted.KeepAlive
	if interval == 0 {
		return
	}
	ticker := time.NewTicker(interval / 4)
	defer ticker.Stop()
	var pinged time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := c.socket.age()
		heard, wrote := time.Duration(c.socket.lastHeard.Load()), time.Duration(c.socket.lastWrote.Load())
		unanswered := pinged > heard && c.isStarted()
		if unanswered && now-pinged >= interval {
			c.end(fmt.Errorf("the broker has not answered a ping for %s", interval))
			return
		}
		if !unanswered && now-min(heard, wrote) >= interval*5/8 {
			pinged = now
			_ = c.enqueue(mqtt.AppendPing(nil, mqtt.PINGREQ), false) // it fails only once the connection is ending
		}
	}
}

func (c *Conn) isStarted() bool {
	select {
	case <-c.started:
		return true
	default:
		return false
	}
}
