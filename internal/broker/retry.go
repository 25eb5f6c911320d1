package broker

import (
	"time"

	"holdfast/durability"
	"holdfast/internal/mqtt"
)

// armRetry sets the timer of retry_interval. MQTT 5 forbids a resend on a live connection [MQTT-4.4.0-1].
func (c *conn) armRetry(nowUnixMs int64) {
	interval := c.broker.settings.RetryInterval
	if interval == 0 || c.version == mqtt.V5 || c.retryTimer != nil || c.window.count == 0 {
		return
	}
	oldestUnixMs := nowUnixMs
	for _, inFlight := range c.window.slots {
		if inFlight.awaited != 0 {
			oldestUnixMs = min(oldestUnixMs, inFlight.sentUnixMs)
		}
	}
	wait := interval - time.Duration(nowUnixMs-oldestUnixMs)*time.Millisecond
	c.retryTimer = time.AfterFunc(max(wait, min(interval, 10*time.Millisecond)), c.retry)
}

// retry resends a chunk of the deliveries that have gone unanswered for too long.
func (c *conn) retry() {
	b := c.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	nowUnixMs := time.Now().UnixMilli()
	options := durability.ReadOptions{MaxBytes: chunkBytes}
	for i := range c.window.slots {
		if inFlight := &c.window.slots[i]; c.isOverdue(inFlight, nowUnixMs) {
			if options.From == 0 {
				options.From = inFlight.index
			}
			options.Before = inFlight.index + 1
		}
	}
	// While the pump runs, the first copy may not even have left.
	if options.From != 0 && !c.closing && !c.pumping {
		b.mu.Unlock()
		entries, err := c.session.queue.Peek(options, nil)
		b.mu.Lock()
		if err == nil && !c.closing {
			c.resend(entries, nowUnixMs)
		}
	}
	if c.retryTimer = nil; !c.closing {
		c.armRetry(nowUnixMs)
	}
}

func (c *conn) isOverdue(inFlight *slot, nowUnixMs int64) bool {
	interval := c.broker.settings.RetryInterval
	return inFlight.awaited != 0 && interval != 0 && nowUnixMs-inFlight.sentUnixMs >= interval.Milliseconds()
}

func (c *conn) resend(entries []durability.Entry, nowUnixMs int64) {
	for i := range entries {
		e := &entries[i]
		inFlight := c.window.find(packetID(e.Index))
		if inFlight == nil || inFlight.index != e.Index || !c.isOverdue(inFlight, nowUnixMs) {
			continue
		}
		inFlight.sentUnixMs = nowUnixMs
		if inFlight.awaited == mqtt.PUBCOMP {
			c.appendPubrel(e.Index)
		} else {
			c.appendPublish(&e.Message, tag(e.Tag), packetID(e.Index), true, nowUnixMs)
		}
	}
	c.wake()
}
