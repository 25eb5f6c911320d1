package link

import (
	"context"
	"sync/atomic"
	"time"
)

// minHold is how long the handler may take before the reader counts as held up.
const minHold = 100 * time.Millisecond

// holds tracks when the handler, waiting for our own disk, keeps the reader from
// reading. The broker's answers then wait in the socket, so no timeout may blame it.
// Both times are on the socket's clock. Only the reader writes them, and it sets
// until before it clears since.
type holds struct {
	// since is when the handler was called, and 0 once it has returned.
	since atomic.Int64
	// until is when the last hold ended.
	until atomic.Int64
}

func (c *Conn) callHandlers(b *batch) {
	s := c.socket
	began := s.age()
	s.holds.since.Store(int64(began))
	if len(b.released) > 0 {
		c.onRelease(b.released)
	}
	if len(b.deliveries) > 0 {
		c.handler(b.deliveries)
	}
	if now := s.age(); now-began >= minHold {
		s.holds.until.Store(int64(now))
	}
	s.holds.since.Store(0)
}

// heldUntil is the end of the last hold, or now during one.
func (s *socket) heldUntil() time.Duration {
	if since, now := time.Duration(s.holds.since.Load()), s.age(); since != 0 && now-since >= minHold {
		return now
	}
	return time.Duration(s.holds.until.Load())
}

// HeldUntil is the last time at which we ourselves kept the broker's answers unread.
// A timeout starts over from there.
func (c *Conn) HeldUntil() time.Time { return c.socket.opened.Add(c.socket.heldUntil()) }

// WithTimeout is context.WithTimeoutCause for an answer from the broker: the time starts over after a hold.
func (c *Conn) WithTimeout(parent context.Context, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		for left := timeout; left > 0; left = timeout - time.Since(c.HeldUntil()) {
			select {
			case <-time.After(left):
			case <-ctx.Done():
				return
			}
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}
