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
		b := w.conn.broker
		if w.out, _ = outputPool(min(w.largestOutputBytes, b.roundBytes())).Get().(*output); w.out == nil {
			w.out = new(output)
		}
		w.out.broker = b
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
	p := mqtt.NewPublish(m, nowUnixMs)
	p.QoS, p.Retain, p.PacketID, p.Dup = t.qosFor(m), m.Retain && t.keepsRetain(), packetID, dup
	if len(t) > 1 {
		var few [4]uint32
		p.SubscriptionIDs = t.appendSubscriptionIDs(few[:0])
	}
	spareBytes := c.maxPacketBytes - p.Size(c.version)
	if spareBytes < 0 {
		return false
	}
	if w.aliases.limit > 0 && spareBytes >= maxAliasBytes {
		p.Topic, p.TopicAlias = w.aliases.shorten(m.Topic)
	}
	buffer := w.buffer()
	if out := w.out; len(p.Payload) < largePayloadBytes {
		out.extend(p.Append(buffer, c.version))
	} else {
		out.extend(p.AppendHeader(buffer, c.version))
		c.broker.reservations.pin(m.Payload)
		out.large = append(out.large, largePayload{len(out.bytes), m.Payload})
		out.largeBytes += len(m.Payload)
	}
	c.broker.counters.packetsSent++
	c.broker.counters.messagesSent++
	if c.broker.tracer.On() {
		c.sender.traceSent(m, p.QoS, packetID, dup)
	}
	return true
}
