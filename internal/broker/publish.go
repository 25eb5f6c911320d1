package broker

import (
	"errors"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/router"
)

// Errors that refuse a publish, besides durability.ErrFull.
var (
	ErrQueueFull    = errors.New("a subscriber's queue is full, and queue_overflow is reject")
	ErrRetainedFull = errors.New("the retained messages have reached max_retained_bytes")
)

// fate is what becomes of one session's copy of a message.
type fate byte

const (
	sendNow      fate = iota // QoS 0: never queued
	enqueue                  // there is room
	displace                 // queued at the cost of the oldest
	overflow                 // dropped: the queue is full
	noOfflineUse             // dropped: nothing is queued for absent clients
)

type delivery struct {
	session *session
	tag     tag
	fate    fate
}

// Publish hands m to the local subscribers, the retained store and the queues
// in also, all or nothing. It keeps no reference to m or also. A message is
// heard if a subscription matches, whether or not its client is connected.
func (b *Batch) Publish(m *router.Message, also []durability.Target) (heard bool, err error) {
	if !m.Retain {
		return b.route(m, also, false)
	}
	if !b.hasRetainedRoom(m) {
		return false, ErrRetainedFull
	}
	if heard, err = b.route(m, also, true); err == nil {
		b.broker.retainedDueUnixMs = min(b.broker.retainedDueUnixMs, b.broker.settings.retainedUntilUnixMs(m))
	}
	return heard, err
}

// HasSubscriber reports whether Publish would find a subscriber for the topic.
func (b *Batch) HasSubscriber(topic string) bool {
	found := b.broker.index.match(topic)
	return len(found.recipients) > 0 || len(found.groups) > 0
}

// Rejects reports whether Publish would now give ErrQueueFull.
func (b *Batch) Rejects(m *router.Message) bool {
	if b.broker.settings.QueueOverflow != config.Reject {
		return false
	}
	b.deliveries, b.targets = b.deliveries[:0], b.targets[:0]
	found := b.broker.index.match(m.Topic)
	for i := range found.recipients {
		if r := &found.recipients[i]; r.tag != "" && !b.plan(r.session, r.tag, m) {
			return true
		}
	}
	for _, group := range found.groups {
		turn := group.turn
		member := group.pick(b.broker.settings, m)
		if group.turn = turn; member != nil && !b.plan(member.session, member.tag, m) {
			return true
		}
	}
	return false
}

// route decides every copy's fate first, so that a refusal leaves no trace.
func (b *Batch) route(m *router.Message, also []durability.Target, retain bool) (heard bool, err error) {
	b.deliveries, b.targets = b.deliveries[:0], append(b.targets[:0], also...)
	found := b.broker.index.match(m.Topic)
	for i := range found.recipients {
		r := &found.recipients[i]
		t := r.tag
		if r.session == b.origin {
			t = r.ownTag // [MQTT-3.8.3-3]
		}
		if t != "" && !b.plan(r.session, t, m) {
			return false, ErrQueueFull
		}
	}
	for _, group := range found.groups {
		if member := group.pick(b.broker.settings, m); member != nil && !b.plan(member.session, member.tag, m) {
			return false, ErrQueueFull
		}
	}
	if err := b.carryOut(m, retain); err != nil {
		return false, err
	}
	return len(b.deliveries) > 0, nil
}

// plan adds a session's copy, and reports false if that refuses the whole message.
func (b *Batch) plan(s *session, t tag, m *router.Message) bool {
	limits := b.broker.settings
	d := delivery{session: s, tag: t}
	switch {
	case t.qosFor(m) == 0:
		d.fate = sendNow
	case s.hasRoom(limits, 1, m.Size()):
		d.fate = enqueue
	case s.conn == nil && limits.MaxOfflineMessages == 0:
		d.fate = noOfflineUse
	case limits.QueueOverflow == config.Reject && !b.isWill:
		return false
	case limits.QueueOverflow == config.Reject, limits.QueueOverflow == config.DropNewest:
		d.fate = overflow
	default:
		d.fate = displace
	}
	if d.fate == enqueue || d.fate == displace {
		b.targets = append(b.targets, durability.Target{Queue: s.queue, Tag: string(t)})
	}
	b.deliveries = append(b.deliveries, d)
	return true
}

// carryOut logs the message, and only then does what was planned.
func (b *Batch) carryOut(m *router.Message, retain bool) error {
	if len(b.targets) > 0 || retain {
		if err := b.tx.Append(m, b.targets, retain); err != nil {
			return err
		}
	}
	lost := &b.broker.counters.lost
	live := liveMessage{borrowed: m}
	for _, d := range b.deliveries {
		switch d.fate {
		case sendNow:
			b.sendQoS0(d.session, &live, d.tag)
		case enqueue:
			b.noteQueued(d.session, d.tag, m)
		case displace:
			b.noteQueued(d.session, d.tag, m)
			b.displaceOldest(d.session)
		case overflow:
			lost[droppedOverflow]++
		case noOfflineUse:
			lost[droppedOffline]++
		}
	}
	return nil
}

// displaceOldest pays for a message that a full queue has taken. A connected
// client may be working off a longer offline queue, so its count only stops growing.
func (b *Batch) displaceOldest(s *session) {
	limits := b.broker.settings
	for over := !s.hasRoom(limits, 0, 0); over && b.tx.DropOldest(s.queue); {
		b.broker.counters.lost[droppedOverflow]++
		over = !s.hasMemory(limits, 0, 0) || s.conn == nil && !s.hasRoom(limits, 0, 0)
	}
}

func (b *Batch) noteQueued(s *session, t tag, m *router.Message) {
	if t.shared() {
		s.mayHoldShared = true
	}
	if m.ExpiresUnixMs != 0 {
		s.lastExpiryUnixMs = max(s.lastExpiryUnixMs, m.ExpiresUnixMs)
	}
	if m.ExpiresUnixMs != 0 || b.broker.settings.MessageTTL != 0 {
		b.broker.watch(s)
	}
	if s.conn != nil {
		b.touch(s.conn)
	}
}

// maxWindowCredit bounds how many waiting messages pass as about to be sent.
const maxWindowCredit = 1024

// hasRoom reports whether the queue is within its limits with so much more in it.
// Deliveries that have begun do not count, nor do those that are about to: a
// burst must not overflow only because the pump has not had its turn.
func (s *session) hasRoom(limits *settings, messages, bytes int) bool {
	waiting, length := s.queue.Waiting(), s.queue.Len()
	excess := waiting + messages - limits.MaxOfflineMessages
	if s.conn != nil {
		credit := min(max(s.conn.window.size-(length-waiting), 0), maxWindowCredit)
		excess = waiting + messages - credit - limits.MaxQueuedMessages
	}
	return excess <= 0 && s.hasMemory(limits, messages, bytes)
}

// hasMemory always lets one message fit, or a large one could never be delivered.
func (s *session) hasMemory(limits *settings, messages, bytes int) bool {
	return !s.queue.InMemory() || s.queue.Len()+messages <= 1 || s.queue.Bytes()+int64(bytes) <= limits.MaxQueuedMemory
}
