package broker

import (
	"math"

	"holdfast/internal/config"
	"holdfast/router"
)

// heldBytes is what a held message costs besides its content.
const heldBytes = 128

// backlog is the QoS 0 messages that could not go straight to the output: it
// was full, or they would have overtaken entries of the session's queue.
type backlog struct {
	items     []held
	liveCount int
	liveBytes int64
	// stalled lets them overtake after all, because the client has stopped acknowledging.
	stalled       bool
	cursorAtSweep uint64
}

type held struct {
	message *router.Message
	tag     tag
	before  uint64 // it goes out ahead of the entry with this index
	live    bool   // false for a retained message, whose bytes are the store's
}

// liveMessage is copied at most once, however many subscribers hold it back.
type liveMessage struct{ borrowed, owned *router.Message }

func (l *liveMessage) keep() *router.Message {
	if l.owned == nil {
		l.owned = new(l.borrowed.Clone())
	}
	return l.owned
}

// sendQoS0 reports false if it discards the message.
func (b *Batch) sendQoS0(c *conn, live *liveMessage, t tag) bool {
	m := live.borrowed
	limits, lost := b.broker.settings, &b.broker.counters.lost
	b.touch(c)
	if c.canSendNow() && len(m.Payload) < largePayloadBytes {
		c.appendQoS0(m, t, b.nowUnixMs)
		return true
	}
	q := &c.backlog
	for q.liveCount > 0 && (q.liveCount-maxWindowCredit >= limits.MaxQueuedMessages || q.liveBytes+cost(m) > limits.MaxQueuedMemory) {
		lost[discardedSlowReader]++
		if limits.QueueOverflow != config.DropOldest {
			return false
		}
		q.pop()
	}
	q.liveCount++
	q.liveBytes += cost(m)
	c.holdBack(held{message: live.keep(), tag: t, live: true})
	return true
}

func (b *Batch) sendRetainedQoS0(c *conn, m *router.Message, t tag) {
	b.touch(c)
	if c.canSendNow() {
		c.appendQoS0(m, t, b.nowUnixMs)
	} else {
		c.holdBack(held{message: m, tag: t})
	}
}

func (c *conn) canSendNow() bool {
	room := min(maxDirectBytes, c.broker.settings.MaxQueuedMemory/2)
	return len(c.backlog.items) == 0 && int64(c.out.size()) < room && (c.backlog.stalled || !c.hasUnsent())
}

func (c *conn) holdBack(item held) {
	item.before = c.session.queue.NextIndex()
	c.backlog.items = append(c.backlog.items, item)
	c.broker.watch(c.session)
}

func (c *conn) appendQoS0(m *router.Message, t tag, nowUnixMs int64) {
	ttl := c.broker.settings.MessageTTL
	if m.Expired(nowUnixMs) || ttl != 0 && nowUnixMs-m.ArrivedUnixMs >= ttl.Milliseconds() {
		c.broker.counters.lost[droppedExpired]++
	} else if !c.appendPublish(m, t, 0, false, nowUnixMs) {
		c.broker.counters.lost[droppedTooLarge]++
	}
}

// backlogDueBefore is the queue index that the held messages have caught up with.
func (c *conn) backlogDueBefore() uint64 {
	if c.backlog.stalled || c.broker.stopping && !c.canTake() {
		return math.MaxUint64
	}
	return c.cursor
}

func (c *conn) backlogIsDue() bool {
	return len(c.backlog.items) > 0 && c.backlog.items[0].before <= c.backlogDueBefore()
}

// releaseBacklog encodes the messages that go ahead of an entry, until the output has maxBytes.
func (c *conn) releaseBacklog(index uint64, maxBytes int, nowUnixMs int64) {
	for q := &c.backlog; len(q.items) > 0 && q.items[0].before <= index && c.out.size() < maxBytes; {
		if item := q.pop(); c.session.permissions.CanRead(item.message.Topic) {
			c.appendQoS0(item.message, item.tag, nowUnixMs)
		} else {
			c.broker.counters.lost[droppedNotAuthorized]++
		}
	}
}

// chunkEnd is the queue index up to which about a chunk of messages is held.
func (q *backlog) chunkEnd() uint64 {
	var bytes int64
	for _, item := range q.items {
		if bytes += cost(item.message); bytes > chunkBytes {
			return item.before
		}
	}
	return math.MaxUint64
}

func (q *backlog) pop() held {
	item := q.items[0]
	q.items[0] = held{}
	if q.items = q.items[1:]; len(q.items) == 0 {
		q.items = nil
	}
	if item.live {
		q.liveCount--
		q.liveBytes -= cost(item.message)
	}
	return item
}

func (q *backlog) exceeds(limits *settings) bool {
	return int64(len(q.items))*heldBytes > limits.MaxQueuedMemory
}

func cost(m *router.Message) int64 { return int64(m.Size()) + heldBytes }
