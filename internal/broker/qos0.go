package broker

import (
	"math"

	"holdfast/internal/config"
	"holdfast/router"
)

// qos0OverheadBytes is what a waiting QoS 0 message costs besides its content.
const qos0OverheadBytes = 128

// qos0Queue is the QoS 0 messages that could not go straight to the output: it
// was full, or they would have overtaken entries of the session's queue.
// The broker's lock guards it.
type qos0Queue struct {
	items []qos0Item // in order of before
	// liveCount and liveBytes sum up the items that are live.
	liveCount int
	liveBytes int64
	// stalled lets the items overtake after all, because the client has stopped acknowledging.
	stalled       bool
	cursorAtSweep uint64 // tells housekeeping whether the sender has moved since
}

type qos0Item struct {
	message *router.Message
	tag     tag
	before  uint64 // it goes out ahead of the queue entry with this index
	live    bool   // false for a retained message, whose bytes are the store's
}

// sharedCopy copies a borrowed message at most once, however many subscribers keep it.
type sharedCopy struct{ borrowed, owned *router.Message }

func (l *sharedCopy) keep() *router.Message {
	if l.owned == nil {
		l.owned = new(l.borrowed.Clone())
	}
	return l.owned
}

// sendQoS0 reports false if it discards the message.
func (sn *sender) sendQoS0(batch *Batch, live *sharedCopy, t tag) bool {
	m := live.borrowed
	limits, s := batch.broker.settings, sn.conn.session
	batch.touch(sn.conn)
	if sn.canSendNow() && len(m.Payload) < largePayloadBytes {
		sn.appendQoS0(m, t, batch.nowUnixMs)
		return true
	}
	q := &sn.qos0
	for q.liveCount > 0 && (q.liveCount-maxWindowCredit >= limits.MaxQueuedMessages || q.liveBytes+qos0Bytes(m) > limits.MaxQueuedMemory) {
		if limits.QueueOverflow != config.DropOldest {
			batch.broker.lose(discardedSlowReader, s, m)
			return false
		}
		batch.broker.lose(discardedSlowReader, s, q.pop().message)
	}
	q.liveCount++
	q.liveBytes += qos0Bytes(m)
	sn.queueQoS0(qos0Item{message: live.keep(), tag: t, live: true})
	return true
}

func (sn *sender) sendRetainedQoS0(batch *Batch, m *router.Message, t tag) {
	batch.touch(sn.conn)
	if sn.canSendNow() {
		sn.appendQoS0(m, t, batch.nowUnixMs)
	} else {
		sn.queueQoS0(qos0Item{message: m, tag: t})
	}
}

func (sn *sender) canSendNow() bool {
	room := min(maxDirectBytes, sn.conn.broker.settings.MaxQueuedMemory/2)
	return len(sn.qos0.items) == 0 && int64(sn.conn.writer.out.size()) < room && (sn.qos0.stalled || !sn.hasUnsent())
}

func (sn *sender) queueQoS0(item qos0Item) {
	c := sn.conn
	item.before = c.session.queue.NextIndex()
	sn.qos0.items = append(sn.qos0.items, item)
	c.broker.watch(c.session)
}

func (sn *sender) appendQoS0(m *router.Message, t tag, nowUnixMs int64) {
	c := sn.conn
	ttl := c.broker.settings.MessageTTL
	if m.Expired(nowUnixMs) || ttl != 0 && nowUnixMs-m.ArrivedUnixMs >= ttl.Milliseconds() {
		c.broker.lose(droppedExpired, c.session, m)
	} else if !c.writer.appendPublish(m, t, 0, false, nowUnixMs) {
		c.broker.lose(droppedTooLarge, c.session, m)
	}
}

// qos0DueBefore is the queue index that the QoS 0 messages may be sent up to.
func (sn *sender) qos0DueBefore() uint64 {
	if sn.qos0.stalled || sn.conn.broker.stopping && !sn.canTake() {
		return math.MaxUint64
	}
	return sn.cursor
}

func (sn *sender) qos0IsDue() bool {
	return len(sn.qos0.items) > 0 && sn.qos0.items[0].before <= sn.qos0DueBefore()
}

// flushQoS0 encodes the messages that go ahead of an entry, until the output has maxBytes.
func (sn *sender) flushQoS0(index uint64, maxBytes int, nowUnixMs int64) {
	c := sn.conn
	for q := &sn.qos0; len(q.items) > 0 && q.items[0].before <= index && c.writer.out.size() < maxBytes; {
		if item := q.pop(); c.session.permissions.CanRead(item.message.Topic) {
			sn.appendQoS0(item.message, item.tag, nowUnixMs)
		} else {
			c.broker.lose(droppedNotAuthorized, c.session, item.message)
		}
	}
}

// chunkEnd is the queue index up to which about a chunk of messages waits.
func (q *qos0Queue) chunkEnd() uint64 {
	var bytes int64
	for _, item := range q.items {
		if bytes += qos0Bytes(item.message); bytes > chunkBytes {
			return item.before
		}
	}
	return math.MaxUint64
}

func (q *qos0Queue) pop() qos0Item {
	item := q.items[0]
	q.items[0] = qos0Item{}
	if q.items = q.items[1:]; len(q.items) == 0 {
		q.items = nil
	}
	if item.live {
		q.liveCount--
		q.liveBytes -= qos0Bytes(item.message)
	}
	return item
}

func (q *qos0Queue) exceeds(limits *settings) bool {
	return int64(len(q.items))*qos0OverheadBytes > limits.MaxQueuedMemory
}

func qos0Bytes(m *router.Message) int64 { return int64(m.Size()) + qos0OverheadBytes }
