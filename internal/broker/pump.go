package broker

import (
	"fmt"
	"time"

	"holdfast/durability"
	"holdfast/internal/broker/listener"
	"holdfast/internal/mqtt"
)

// A connection has at most one pump. Whoever sets c.pumping must run it, and
// the pump clears it, under the lock, when it finds nothing more to do.

func (c *conn) claimPump() bool {
	if c.pumping || !c.hasWork() {
		return false
	}
	c.pumping = true
	return true
}

// wake starts the pump from outside a batch, but under the lock.
func (c *conn) wake() {
	if c.claimPump() {
		go c.pump()
	}
}

func (c *conn) hasWork() bool {
	return c.out != nil || c.closing || c.canTake() || c.backlogIsDue()
}

func (c *conn) pump() {
	for out := c.collect(); out != nil; out = c.collect() {
		c.send(out)
	}
}

// maxInlineWaiting is the queue length from which messages may have to be read from disk.
const maxInlineWaiting = 8192

// pumpInline runs one round on the caller's goroutine, which saves a hand-off.
// Whatever might wait, for the disk or for the peer, moves to a goroutine of its own.
func (c *conn) pumpInline() {
	if c.direct == nil || c.session != nil && c.session.queue.Waiting() > maxInlineWaiting {
		go c.pump()
		return
	}
	out := c.collect()
	if out == nil {
		return
	}
	if !c.sendWithoutWaiting(out) {
		go func() {
			c.send(out)
			c.pump()
		}()
		return
	}
	c.broker.mu.Lock()
	c.pumping = false
	c.wake()
	c.broker.mu.Unlock()
}

// collect returns the next output, or nil when the pump is to end.
func (c *conn) collect() *output {
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	for !c.closing && c.out.size() < chunkBytes && (c.backlogIsDue() || c.canTake()) {
		if c.backlogIsDue() {
			c.releaseBacklog(c.backlogDueBefore(), chunkBytes, time.Now().UnixMilli())
			continue
		}
		if c.take(); c.out != nil {
			break
		}
	}
	out := c.out
	switch {
	case out != nil:
		c.out, c.largestOutputBytes = nil, max(c.largestOutputBytes, len(out.bytes))
		c.resumeReader()
		b.counters.bytesSent += uint64(out.size())
	case c.closing:
		go c.finishWriting() // c.pumping stays set, so this is the last pump
	default:
		c.pumping = false
	}
	return out
}

func (c *conn) sendWithoutWaiting(out *output) bool {
	log := c.broker.log
	ready := !c.broken && len(out.large) == 0 && log.Reached(out.synced, durability.Synced) &&
		log.Wait(out.committed, durability.Written) == nil && log.Reached(out.committed, durability.Policy)
	if !ready {
		return false
	}
	if out.sent = c.direct.write(out.bytes); out.sent < len(out.bytes) {
		return false
	}
	out.release()
	return true
}

func (c *conn) send(out *output) {
	defer out.release()
	if c.broken || out.size() == 0 {
		return
	}
	err := c.broker.log.Wait(out.synced, durability.Synced)
	if err == nil {
		err = c.broker.log.Wait(out.committed, durability.Policy)
	}
	if err != nil {
		c.broken = true // nothing that follows may be sent either
		c.fail(err)
	} else if out.writeTo(c.socket) != nil {
		// The reader ends the connection, since a DISCONNECT may still be waiting for it.
		c.broken = true
		time.AfterFunc(lingerTimeout, func() { listener.Abort(c.socket) })
	}
}

// fail ends the connection for a fault of the log's.
func (c *conn) fail(err error) {
	batch := c.broker.Begin()
	c.close(batch, fmt.Errorf("%w: %w", refusal(mqtt.UnspecifiedError, "the broker cannot use its log"), err))
	batch.Commit()
}
