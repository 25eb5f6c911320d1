package broker

import (
	"cmp"
	"slices"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/mqtt"
)

// resendsWhileConnected is false for MQTT 5, which forbids that [MQTT-4.4.0-1].
func (c *conn) resendsWhileConnected() bool {
	return c.broker.settings.RetryInterval != 0 && c.version != mqtt.V5
}

// armRetry sets the timer of retry_interval.
func (sn *sender) armRetry(nowUnixMs int64) {
	interval := sn.conn.broker.settings.RetryInterval
	if !sn.conn.resendsWhileConnected() || sn.retryTimer != nil || sn.window.count == 0 {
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
	if options.From != 0 && !c.closing && !c.writer.running && b.roundBytes() == chunkBytes {
		b.mu.Unlock()
		entries, err := c.session.queue.Peek(options, nil)
		b.mu.Lock()
		if err == nil && !c.closing {
			sn.resend(sn.withOverdueFromFeeds(entries, nowUnixMs), nowUnixMs)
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

// withOverdueFromFeeds adds a chunk of the retained values, which the queue does not have, in order of index.
func (sn *sender) withOverdueFromFeeds(entries []durability.Entry, nowUnixMs int64) []durability.Entry {
	s, bytes := sn.conn.session, 0
	for i := 0; i < len(sn.window.slots) && len(s.feeds) > 0 && bytes < chunkBytes; i++ {
		inFlight := &sn.window.slots[i]
		f := s.feedFrom(inFlight.index)
		if f == nil || inFlight.index < f.from || !sn.isOverdue(inFlight, nowUnixMs) {
			continue
		}
		if e, ok := f.entry(inFlight.index); ok {
			entries, bytes = append(entries, e), bytes+e.Message.Size()
		} else {
			inFlight.sentUnixMs = nowUnixMs
		}
	}
	slices.SortFunc(entries, func(x, y durability.Entry) int { return cmp.Compare(x.Index, y.Index) })
	return entries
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
