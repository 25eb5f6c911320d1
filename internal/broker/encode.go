package broker

import (
	"holdfast/durability"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

// The writer's methods in this file add to its output. They need the broker's lock.

// buffer returns the bytes that the next packet is appended to.
func (w *writer) buffer() []byte {
	if w.out == nil {
		w.out = w.conn.broker.newOutput(w.largestOutputBytes)
	}
	return w.out.bytes
}

// reply takes c.buffer() with one more packet in it.
func (w *writer) reply(batch *Batch, h replyWait, extended []byte) {
	w.out.replyBytes += len(extended) - len(w.out.bytes)
	w.out.extend(extended)
	w.wait = max(w.wait, h)
	w.conn.broker.counters.packetsSent++
	batch.touch(w.conn)
}

// tieReplies makes the replies of a batch wait for its commit.
func (w *writer) tieReplies(commit durability.Position) {
	switch w.wait {
	case afterCommit:
		w.out.committed = max(w.out.committed, commit)
	case afterAll:
		w.out.committed = w.conn.broker.log.End()
	case afterSync:
		w.out.synced = w.conn.broker.log.End()
	}
	w.wait = atOnce
}

func (w *writer) appendPubrel(index uint64) {
	extended := mqtt.Ack{Type: mqtt.PUBREL, PacketID: packetID(index)}.Append(w.buffer(), w.conn.version)
	w.out.extend(extended)
	w.conn.broker.counters.packetsSent++
}

// appendPublish encodes a message, unless it is too large for the client
// [MQTT-3.1.2-25]. A large payload is not copied, so it must never change.
func (w *writer) appendPublish(m *router.Message, t tag, packetID uint16, dup bool, nowUnixMs int64) bool {
	c := w.conn
	var few [4]uint32
	var p mqtt.Publish
	t.fill(&p, m, nowUnixMs)
	if p.PacketID, p.Dup = packetID, dup; len(t) > 1 {
		p.SubscriptionIDs = t.appendSubscriptionIDs(few[:0])
	}
	spareBytes := c.maxPacketBytes - p.Size(c.version)
	if spareBytes < 0 {
		return false
	}
	if w.aliases.limit > 0 && spareBytes >= maxAliasBytes {
		p.Topic, p.TopicAlias = w.aliases.shorten(m.Topic)
	}
	w.buffer()
	w.out.appendPublish(&p, m.Payload, c.version)
	c.broker.counters.packetsSent++
	c.broker.counters.messagesSent++
	if c.broker.tracer.On() {
		c.sender.traceSent(m, p.QoS, packetID, dup)
	}
	return true
}

// fill makes p a session's copy of a message, but for its packet ID.
func (t tag) fill(p *mqtt.Publish, m *router.Message, nowUnixMs int64) {
	p.SetMessage(m, nowUnixMs)
	p.QoS, p.Retain = t.qosFor(m), m.Retain && t.keepsRetain()
}

// encodesPlainly reports whether the entries from an index on need no decision that takes the lock.
func (w *writer) encodesPlainly(from uint64) bool {
	c := w.conn
	s := c.session
	return w.aliases.limit == 0 && len(c.sender.qos0.items) == 0 && !c.closing && !c.broker.tracer.On() &&
		from >= c.sender.resumeEnd && from >= s.recheckBefore
}

// encodeAhead encodes entries without the lock, for use if encodesPlainly still holds once it is taken.
// It returns nil if one is too large for the client.
func (c *conn) encodeAhead(entries []durability.Entry, likelyBytes int, nowUnixMs int64) *output {
	out := c.broker.newOutput(likelyBytes)
	var few [4]uint32
	var p mqtt.Publish
	for i := range entries {
		e, t := &entries[i], tag(entries[i].Tag)
		t.fill(&p, &e.Message, nowUnixMs)
		if p.SubscriptionIDs = nil; len(t) > 1 {
			p.SubscriptionIDs = t.appendSubscriptionIDs(few[:0])
		}
		if p.PacketID, p.Dup = packetID(e.Index), e.Resent; p.Size(c.version) > c.maxPacketBytes {
			out.release()
			return nil
		}
		out.appendPublish(&p, e.Message.Payload, c.version)
	}
	return out
}

// adopt puts so many messages from encodeAhead behind what the output has.
func (w *writer) adopt(encoded *output, messages int) {
	w.conn.broker.counters.packetsSent += uint64(messages)
	w.conn.broker.counters.messagesSent += uint64(messages)
	if w.out == nil {
		w.out = encoded
		return
	}
	for _, large := range encoded.large {
		w.out.large = append(w.out.large, largePayload{len(w.out.bytes) + large.offset, large.payload})
	}
	w.out.extend(append(w.out.bytes, encoded.bytes...))
	w.out.largeBytes, encoded.large = w.out.largeBytes+encoded.largeBytes, nil
	encoded.release()
}
