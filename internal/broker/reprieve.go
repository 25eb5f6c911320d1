package broker

import "time"

// drainPatience is how long a reprieve lasts without an acknowledgement.
const drainPatience = 3 * time.Second

// reprieve puts off the close by which a 3.x client learns that a publish found
// no room. What fills the log or the queue may be that client's own messages:
// closed at once, it would come back with the same publish and never take them.
// Meanwhile its publishes go unanswered, so it sends them again in order.
type reprieve struct {
	cause       error
	until       uint64 // the queue index at which it has taken all that it had
	oldest      uint64 // its oldest unacknowledged entry, at movedUnixMs
	movedUnixMs int64
}

// closeWhenDrained returns the cause if the connection is to end at once.
func (c *conn) closeWhenDrained(batch *Batch, cause error) error {
	queue := c.session.queue
	if queue.Len() == 0 {
		return cause
	}
	c.reprieve = &reprieve{cause: cause, until: queue.NextIndex(), oldest: c.window.oldestOr(c.cursor), movedUnixMs: batch.nowUnixMs}
	c.broker.watch(c.session)
	return nil
}

func (c *conn) reviewReprieve(batch *Batch) {
	r := c.reprieve
	if oldest := c.window.oldestOr(c.cursor); oldest != r.oldest {
		r.oldest, r.movedUnixMs = oldest, batch.nowUnixMs
	}
	if r.oldest >= r.until || batch.nowUnixMs-r.movedUnixMs >= drainPatience.Milliseconds() {
		c.close(batch, r.cause)
	}
}
