package broker

import (
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/mqtt"
)

// armRetry sets the timer of retry_interval. MQTT 5 forbids a resend on a live connection [MQTT-4.4.0-1].
func (sn *sender) armRetry(nowUnixMs int64) {
	interval := sn.conn.broker.settings.RetryInterval
	if interval == 0 || sn.conn.version == mqtt.V5 || sn.retryTimer != nil || sn.window.count == 0 {
		return
	}
	oldestUnixMs := nowUnixMs
	for _, inFlight := range sn.window.slots {
		if inFlight.awaited != 0 {
			oldestUnixMs = min(oldestUnixMs, inFlight.sentUnixMs)
		}
	}
	wait := interval - time.Duration(nowUnixMs-oldestUnixMs)*time.Millisecond
	sn.retryTimer = time.AfterFunc(max(wait, min(interval, 10*time.Millisecond)), sn.retry)
}

// retry resends a chunk of the deliveries that have gone unanswered for too long.
// It takes the lock, and lets go of it while it reads the queue.
func (sn *sender) retry() {
	c, b := sn.conn, sn.conn.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	nowUnixMs := clock.NowUnixMs()
	options := durability.ReadOptions{MaxBytes: chunkBytes}
	for i := range sn.window.slots {
		if inFlight := &sn.window.slots[i]; sn.isOverdue(inFlight, nowUnixMs) {
			if options.From == 0 {
				options.From = inFlight.index
			}
			options.Before = inFlight.index + 1
		}
	}
	// While the writer runs, the first copy may not even have left.
	if options.From != 0 && !c.closing && !c.writer.running {
		b.mu.Unlock()
		entries, err := c.session.queue.Peek(options, nil)
		b.mu.Lock()
		if err == nil && !c.closing {
			sn.resend(entries, nowUnixMs)
		}
	}
	if sn.retryTimer = nil; !c.closing {
		sn.armRetry(nowUnixMs)
	}
}

func (sn *sender) isOverdue(inFlight *slot, nowUnixMs int64) bool {
	interval := sn.conn.broker.settings.RetryInterval
	return inFlight.awaited != 0 && interval != 0 && nowUnixMs-inFlight.sentUnixMs >= interval.Milliseconds()
}

func (sn *sender) resend(entries []durability.Entry, nowUnixMs int64) {
	c := sn.conn
	for i := range entries {
		e := &entries[i]
		inFlight := sn.window.find(packetID(e.Index))
		if inFlight == nil || inFlight.index != e.Index || !sn.isOverdue(inFlight, nowUnixMs) {
			continue
		}
		inFlight.sentUnixMs = nowUnixMs
		if inFlight.awaited == mqtt.PUBCOMP {
			c.writer.appendPubrel(e.Index)
		} else {
			c.writer.appendPublish(&e.Message, tag(e.Tag), packetID(e.Index), true, nowUnixMs)
		}
	}
	c.writer.wake()
}
