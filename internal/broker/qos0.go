package broker

import (
	"math"

	"holdfast/internal/api/memory"
	"holdfast/internal/config"
	"holdfast/router"
)

const (
	// qos0OverheadBytes is what a waiting QoS 0 message counts for in its client's limits, besides its content.
	qos0OverheadBytes = 128
	// The budget is charged for each item, and once for a message however many items have it.
	qos0ItemBytes, heldMessageBytes = 48, 128
)

// qos0Queue is the QoS 0 messages that could not go straight to the output: it
// was full, or they would have overtaken entries of the session's queue.
// The broker's lock guards it.
type qos0Queue struct {
	items []qos0Item // in order of before
	bytes int64      // the sum of their qos0Bytes
	// stalled lets the items overtake after all, because the client has stopped acknowledging.
	stalled       bool
	cursorAtSweep uint64 // tells housekeeping whether the sender has moved since
}

type qos0Item struct {
	message *heldMessage
	tag     tag
	before  uint64 // it goes out ahead of the queue entry with this index
}

type heldMessage struct {
	router.Message
	holders int // the items that have it
}

func (h *heldMessage) bytes() int64 { return heldMessageBytes + memory.Allocated(h.Size()) }

// sharedCopy copies a borrowed message at most once, however many subscribers keep it.
type sharedCopy struct {
	borrowed *router.Message
	owned    *heldMessage
}

func (l *sharedCopy) keep(batch *Batch) *heldMessage {
	switch payload := l.borrowed.Payload; {
	case l.owned != nil:
	case len(payload) > 0 && &payload[0] == batch.lastingPayload:
		head := *l.borrowed
		head.Payload = nil
		l.owned = &heldMessage{Message: head.Clone()}
		l.owned.Payload = payload
	default:
		l.owned = &heldMessage{Message: l.borrowed.Clone()}
	}
	return l.owned
}

// sendQoS0 reports false if it discards the message.
func (sn *sender) sendQoS0(batch *Batch, live *sharedCopy, t tag) bool {
	b, s, m := batch.broker, sn.conn.session, live.borrowed
	batch.touch(sn.conn)
	if sn.canSendNow(m.Size()) {
		sn.appendQoS0(m, t, batch.nowUnixMs)
		return true
	}
	q, limits, needed := &sn.qos0, b.settings, qos0Bytes(m)
	if live.owned != nil && live.owned.holders > 0 {
		needed = qos0ItemBytes
	}
	for dropped := 0; dropped < maxGiveWayMessages; dropped++ {
		lose := b.lose
		if len(q.items) == 0 || len(q.items)-maxWindowCredit < limits.MaxQueuedMessages && q.bytes+qos0Bytes(m) <= limits.MaxQueuedMemory {
			if b.memory.Fits(q.bytes, needed) && !s.isCutBack(qos0Bytes(m)) {
				sn.queueQoS0(live.keep(batch), t)
				return true
			}
			lose = b.loseToMemory
		}
		if limits.QueueOverflow != config.DropOldest || len(q.items) == 0 || needed > b.memory.QueueRoom()+q.bytes {
			lose(discardedSlowReader, s, m)
			return false
		}
		batch.steps++
		lose(discardedSlowReader, s, &q.pop(b.memory).message.Message)
	}
	b.lose(discardedSlowReader, s, m)
	return false
}

// canSendNow lets a burst be encoded ahead of the socket, less far as the outputs of all clients grow.
func (sn *sender) canSendNow(size int) bool {
	b := sn.conn.broker
	room := min(maxDirectBytes, b.settings.MaxQueuedMemory/2)
	if b.memory.Of(memory.Output) >= b.memory.Limit()/16 {
		room = min(room, int64(b.roundBytes()-size))
	}
	return size < largePayloadBytes && len(sn.qos0.items) == 0 && int64(sn.conn.writer.out.size()) < room &&
		!sn.awaitsSuback && (!sn.hasUnsent() || sn.mayOvertake())
}

// mayOvertake is never true of retained values, which would then follow newer ones.
func (sn *sender) mayOvertake() bool {
	return sn.qos0.stalled && sn.conn.session.feedFrom(sn.cursor) == nil
}

func (sn *sender) queueQoS0(m *heldMessage, t tag) {
	b, s, q := sn.conn.broker, sn.conn.session, &sn.qos0
	q.items = append(q.items, qos0Item{message: m, tag: t, before: s.queue.NextIndex()})
	q.bytes += qos0Bytes(&m.Message) + t.extraBytes()
	charge := qos0ItemBytes + t.extraBytes()
	if m.holders++; m.holders == 1 {
		charge += m.bytes()
	}
	b.memory.Add(memory.Queues, charge)
	b.watch(s)
	b.noteBacklog(s)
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
	if sn.mayOvertake() || sn.conn.broker.stopping && !sn.canTake() {
		return math.MaxUint64
	}
	return sn.cursor
}

func (sn *sender) qos0IsDue() bool {
	return len(sn.qos0.items) > 0 && sn.qos0.items[0].before <= sn.qos0DueBefore()
}

// flushQoS0 encodes the messages that go ahead of an entry, until the output has maxBytes.
// It returns the size of one that stopped it by being above largest.
func (sn *sender) flushQoS0(index uint64, maxBytes, largest int, nowUnixMs int64) (stoppedBytes int) {
	c := sn.conn
	for q := &sn.qos0; len(q.items) > 0 && q.items[0].before <= index && c.writer.out.size() < maxBytes; {
		if size := q.items[0].message.Size(); size > largest {
			return size
		}
		item := q.pop(c.broker.memory)
		if m := &item.message.Message; c.session.permissions.CanRead(m.Topic) {
			sn.appendQoS0(m, item.tag, nowUnixMs)
		} else {
			c.broker.lose(droppedNotAuthorized, c.session, m)
		}
	}
	return 0
}

// chunkEnd is the queue index up to which about so many bytes of messages wait.
func (q *qos0Queue) chunkEnd(maxBytes int) uint64 {
	var bytes int64
	for _, item := range q.items {
		if bytes += qos0Bytes(&item.message.Message); bytes > int64(maxBytes) {
			return item.before
		}
	}
	return math.MaxUint64
}

func (q *qos0Queue) pop(budget *memory.Budget) qos0Item { return q.remove(budget, 0, q.items[1:]) }

func (q *qos0Queue) popNewest(budget *memory.Budget) qos0Item {
	return q.remove(budget, len(q.items)-1, q.items[:len(q.items)-1])
}

func (q *qos0Queue) remove(budget *memory.Budget, at int, rest []qos0Item) qos0Item {
	item := q.items[at]
	if q.items[at], q.items = (qos0Item{}), rest; len(rest) == 0 {
		q.items = nil
	}
	q.bytes -= qos0Bytes(&item.message.Message) + item.tag.extraBytes()
	charge := qos0ItemBytes + item.tag.extraBytes()
	if item.message.holders--; item.message.holders == 0 {
		charge += item.message.bytes()
	}
	budget.Add(memory.Queues, -charge)
	return item
}

func qos0Bytes(m *router.Message) int64 { return int64(m.Size()) + qos0OverheadBytes }
