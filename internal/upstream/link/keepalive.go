package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/mqtt"
)

// pings pairs each PINGRESP with its PINGREQ, by counting. Conn.mu guards it.
type pings struct {
	sent, answered uint64 // answered <= sent
	// changed is closed and replaced when answered grows.
	changed chan struct{}
	// roundTrip is how long CONNACK took. It is set before Dial returns.
	roundTrip time.Duration
}

// slowestBytesPerSecond is the rate that a publish may take to cross, ahead of a ping.
const slowestBytesPerSecond = 1 << 10

// RoundTrip is the time that the broker took to answer CONNECT.
func (c *Conn) RoundTrip() time.Duration { return c.pings.roundTrip }

// BeginPing sends a PINGREQ without waiting for the answer.
func (c *Conn) BeginPing() (result func() (answered bool, silence time.Duration)) {
	number := c.sendPing()
	return func() (bool, time.Duration) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.pings.answered >= number, c.socket.age() - max(time.Duration(c.socket.lastReceived.Load()), c.socket.heldUntil())
	}
}

// Ping returns nil once the broker has answered a PINGREQ, and the handler has
// had every delivery that came before the answer.
func (c *Conn) Ping(ctx context.Context) error {
	number := c.sendPing()
	for {
		c.mu.Lock()
		now := c.pings
		c.mu.Unlock()
		if now.answered >= number {
			return nil
		}
		select {
		case <-now.changed:
		case <-c.ctx.Done():
			return c.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *Conn) sendPing() (number uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.output.closed {
		c.output.bytes = mqtt.AppendPing(c.output.bytes, mqtt.PINGREQ)
		c.output.flush()
	}
	c.pings.sent++
	return c.pings.sent
}

func (c *Conn) answerPings(count uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.pings.changed)
	c.pings.answered, c.pings.changed = min(c.pings.answered+count, c.pings.sent), make(chan struct{})
}

var errNoPingAnswer = errors.New("the broker has not answered a ping")

// keepAlive pings when either direction has been quiet for most of the
// interval, and ends the connection if a ping is followed by an interval of
// silence. Any byte counts as an answer, since on a slow link the PINGRESP can
// be far behind a backlog. Silence while we are not reading counts for nothing.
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
		received, sent := time.Duration(c.socket.lastReceived.Load()), time.Duration(c.socket.lastSent.Load())
		unanswered := pinged > received && c.isStarted()
		if silence := now - max(pinged, c.socket.heldUntil()); unanswered && silence >= interval && silence >= interval+c.uploadTime() {
			c.end(fmt.Errorf("%w for %s", errNoPingAnswer, interval))
			return
		}
		if quiet := interval * 5 / 8; !unanswered && now-min(received, sent) >= quiet {
			pinged = now
			c.sendPing()
		} else if now-sent >= quiet { // the broker still has to hear from us
			c.sendPing()
		}
	}
}

// uploadTime allows for a large publish that has left our socket and is still in
// a modem's or a proxy's buffer. The outbox's own timeout bounds the wait for it.
func (c *Conn) uploadTime() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Duration(c.exchanges.largestPublishBytes()) * time.Second / slowestBytesPerSecond
}

func (c *Conn) isStarted() bool {
	select {
	case <-c.started:
		return true
	default:
		return false
	}
}
