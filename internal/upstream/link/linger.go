package link

import "time"

const (
	// A run of at least burstAcks acknowledgements has ended once none has come for
	// burstGaps times their usual gap, and for a burstShare of the linger.
	burstAcks, burstGaps, burstShare = 10, 4, 20
)

// linger holds publishes and acknowledgements back, so that many share the framing
// of one write. Conn.mu guards it.
type linger struct {
	// limit is 0 when nothing is held back.
	limit time.Duration
	timer *time.Timer
	// since is when the oldest unwritten packet was queued, and zero if there is none.
	// acksSince is the same for the unwritten acknowledgements, which acks counts.
	since, acksSince time.Time
	acks             int
}

// written notes that the writer has taken all that was queued.
func (l *linger) written() {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.since, l.acksSince, l.acks = time.Time{}, time.Time{}, 0
}

// flushSoon has the output written within the linger. It is told how many acknowledgements
// were just added, because a broker whose window is full sends nothing until it has them.
// Only MQTT 5 lets us know that window, so a burst that stops is taken for a full one. It needs c.mu.
func (c *Conn) flushSoon(acks int) {
	l := &c.output.linger
	if l.acks += acks; l.limit == 0 || len(c.output.bytes) >= writeBytes || l.acks > 0 && 2*l.acks >= c.options.receiveMaximum() {
		c.output.flush()
		return
	}
	if len(c.output.bytes) == 0 {
		return
	}
	now := time.Now()
	if l.since.IsZero() {
		l.since = now
	} else if acks == 0 {
		return
	}
	if acks > 0 && l.acksSince.IsZero() {
		l.acksSince = now
	}
	wait := l.limit - now.Sub(l.since)
	if l.acks >= burstAcks {
		wait = min(wait, max(burstGaps*now.Sub(l.acksSince)/time.Duration(l.acks), l.limit/burstShare))
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(wait, c.output.flush)
	} else {
		l.timer.Reset(wait)
	}
}

// FlushNow is Flush without the linger, for a sender that can add nothing until it has an answer.
func (c *Conn) FlushNow() error {
	c.output.flush()
	return c.Err()
}

// StopLingering writes what is held back, and holds nothing back from then on.
func (c *Conn) StopLingering() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output.linger.limit = 0
	c.output.flush()
}
