package broker

import "time"

// deferredCloseTimeout is how long a close is deferred without an acknowledgement.
const deferredCloseTimeout = 3 * time.Second

// deferredClose puts off the close by which a 3.x client learns that a publish found
// no room. What fills the log or the queue may be that client's own messages:
// closed at once, it would come back with the same publish and never take them.
// Meanwhile its publishes go unanswered, so it sends them again in order.
type deferredClose struct {
	cause       error
	until       uint64 // the queue index at which it has taken all that it had
	oldest      uint64 // its oldest unacknowledged entry, at movedUnixMs
	movedUnixMs int64
}

// deferClose returns the cause if the client has nothing queued, and so is to go at once.
func (rc *receiver) deferClose(batch *Batch, cause error) error {
	c := rc.conn
	queue := c.session.queue
	if queue.Len() == 0 {
		return cause
	}
	rc.deferredClose = &deferredClose{cause: cause, until: queue.NextIndex(), oldest: c.sender.window.oldestOr(c.sender.cursor), movedUnixMs: batch.nowUnixMs}
	c.broker.watch(c.session)
	return nil
}

// reviewDeferredClose closes once the client has taken its messages, or has stopped taking them.
func (rc *receiver) reviewDeferredClose(batch *Batch) {
	c := rc.conn
	r := rc.deferredClose
	if oldest := c.sender.window.oldestOr(c.sender.cursor); oldest != r.oldest {
		r.oldest, r.movedUnixMs = oldest, batch.nowUnixMs
	}
	if r.oldest >= r.until || batch.nowUnixMs-r.movedUnixMs >= deferredCloseTimeout.Milliseconds() {
		c.close(batch, r.cause)
	}
}
