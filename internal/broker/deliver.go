package broker

import (
	"math"
	"sync"
	"time"

	"holdfast/durability"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

const maxTakeCount = 1024

var entryBuffers = sync.Pool{New: func() any { return new([maxTakeCount]durability.Entry) }}

func (c *conn) hasUnsent() bool { return c.cursor < c.session.queue.NextIndex() }

// canTake is false during a shutdown for a queue that the next run can deliver.
func (c *conn) canTake() bool {
	return c.hasUnsent() && c.window.hasRoom(c.cursor) && (!c.broker.stopping || c.session.queue.InMemory())
}

// take moves the next entries of the session's queue to the output. It lets go
// of the lock meanwhile, since they may have to be read from disk.
func (c *conn) take() {
	b, queue := c.broker, c.session.queue
	options := durability.ReadOptions{
		From:     c.cursor,
		Before:   min(c.window.oldestOr(c.cursor)+packetIDs, c.backlog.chunkEnd(), queue.NextIndex()),
		MaxCount: min(c.window.size-c.window.count, maxTakeCount),
		MaxBytes: chunkBytes,
		MaxAge:   b.settings.MessageTTL,
	}
	b.mu.Unlock()
	options.NowUnixMs = time.Now().UnixMilli()
	buffer := entryBuffers.Get().(*[maxTakeCount]durability.Entry)
	taken, err := queue.Take(options, buffer[:0])
	if err != nil {
		c.fail(err)
	}
	b.mu.Lock()
	b.counters.lost[droppedExpired] += uint64(taken.Expired)
	if !c.closing {
		if c.cursor = taken.Next; len(taken.Entries) == 0 {
			c.cursor = options.Before // the range is empty
		}
		c.deliver(taken, options.NowUnixMs)
	}
	clear(taken.Entries)
	entryBuffers.Put(buffer)
}

func (c *conn) deliver(taken durability.Taken, nowUnixMs int64) {
	s := c.session
	var undeliverable []uint64
	hasQoS2 := false
	for i := range taken.Entries {
		e := &taken.Entries[i]
		if len(c.backlog.items) > 0 {
			c.releaseBacklog(e.Index, math.MaxInt, nowUnixMs) // take has bounded these
		}
		awaited, ok := c.deliverEntry(e, nowUnixMs)
		if !ok {
			undeliverable = append(undeliverable, e.Index)
			continue
		}
		c.window.push(slot{index: e.Index, awaited: awaited, sentUnixMs: nowUnixMs})
		hasQoS2 = hasQoS2 || awaited != mqtt.PUBACK
	}
	if len(undeliverable) > 0 {
		tx := c.broker.log.Begin()
		for _, index := range undeliverable {
			tx.Remove(s.queue, index)
		}
		tx.Commit()
	}
	if c.out != nil {
		c.out.committed = max(c.out.committed, taken.Position)
		if hasQoS2 && s.qos2Hold() == afterSync {
			c.out.synced = c.broker.log.End()
		}
	}
	if c.window.isLarge() {
		c.broker.watch(s)
	}
	c.armRetry(nowUnixMs)
}

// deliverEntry encodes an entry's next step, and returns the answer to expect.
func (c *conn) deliverEntry(e *durability.Entry, nowUnixMs int64) (awaited mqtt.Type, ok bool) {
	s, t := c.session, tag(e.Tag)
	awaited = mqtt.PUBACK
	if t.qosFor(&e.Message) == 2 {
		if _, released := s.released[e.Index]; released { // [MQTT-4.3.3-6], [MQTT-4.4.0-1]
			c.appendPubrel(e.Index)
			return mqtt.PUBCOMP, true
		}
		awaited = mqtt.PUBREC
	}
	switch {
	case e.Index < s.recheckBefore && !s.permissions.CanRead(e.Message.Topic):
		c.broker.counters.lost[droppedNotAuthorized]++
	case !c.appendPublish(&e.Message, t, packetID(e.Index), e.Resent, nowUnixMs):
		c.broker.counters.lost[droppedTooLarge]++
	default:
		return awaited, true
	}
	if awaited == mqtt.PUBREC && e.Resent {
		// The client may hold the packet ID, and must let go of it before it comes round again.
		c.appendPubrel(e.Index)
		return mqtt.PUBCOMP, true
	}
	return 0, false
}

func (c *conn) appendPubrel(index uint64) {
	extended := mqtt.Ack{Type: mqtt.PUBREL, PacketID: packetID(index)}.Append(c.buffer(), c.version)
	c.out.bytes = extended
	c.broker.counters.packetsSent++
}

// appendPublish encodes a message, unless it is too large for the client
// [MQTT-3.1.2-25]. A large payload is not copied, so it must never change.
func (c *conn) appendPublish(m *router.Message, t tag, packetID uint16, dup bool, nowUnixMs int64) bool {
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
	if c.aliases.maxOutbound > 0 && spareBytes >= maxAliasBytes {
		p.Topic, p.TopicAlias = c.aliases.shorten(m.Topic)
	}
	buffer := c.buffer()
	if out := c.out; len(p.Payload) < largePayloadBytes {
		out.bytes = p.Append(buffer, c.version)
	} else {
		out.bytes = p.AppendHeader(buffer, c.version)
		out.large = append(out.large, largePayload{len(out.bytes), m.Payload})
		out.largeBytes += len(m.Payload)
	}
	c.broker.counters.packetsSent++
	c.broker.counters.messagesSent++
	return true
}

// onAck handles the client's PUBACK, PUBREC or PUBCOMP.
func (c *conn) onAck(batch *Batch, frame mqtt.Frame) error {
	ack, err := c.decoder.Ack(frame)
	if err != nil {
		return err
	}
	s, inFlight := c.session, c.window.find(ack.PacketID)
	switch {
	case inFlight == nil:
		// Until the resending is over, the ID may belong to a PUBLISH that is still to come. Releasing it would deliver that twice.
		if ack.Type == mqtt.PUBREC && !ack.Reason.Failed() && c.cursor >= c.resumeEnd {
			pubrel := mqtt.Ack{Type: mqtt.PUBREL, PacketID: ack.PacketID, Reason: mqtt.PacketIDNotFound}
			c.reply(batch, s.qos2Hold(), pubrel.Append(c.buffer(), c.version))
		}
	case ack.Type == mqtt.PUBREC && inFlight.awaited != mqtt.PUBACK && !ack.Reason.Failed():
		c.release(batch, inFlight)
	case ack.Type == inFlight.awaited: // a PUBREC that refuses also ends the delivery [MQTT-4.4.0-2]
		batch.settle(s, inFlight)
		c.window.settle(inFlight)
		c.backlog.stalled = false
	default:
		return refusal(mqtt.ProtocolError, ack.Type.String()+" does not answer the packet that has this ID")
	}
	return nil
}

// release keeps the entry, marked, so that a resumed session finds its PUBREL in the right place.
func (c *conn) release(batch *Batch, inFlight *slot) {
	s := c.session
	inFlight.awaited, inFlight.sentUnixMs = mqtt.PUBCOMP, batch.nowUnixMs
	s.released = with(s.released, inFlight.index)
	if s.durable() {
		batch.tx.Put(s.queue, releasedKey(inFlight.index), markValue)
	}
	pubrel := mqtt.Ack{Type: mqtt.PUBREL, PacketID: packetID(inFlight.index)}
	c.reply(batch, s.qos2Hold(), pubrel.Append(c.buffer(), c.version))
}

func (b *Batch) settle(s *session, inFlight *slot) {
	b.tx.Remove(s.queue, inFlight.index)
	if inFlight.awaited == mqtt.PUBCOMP {
		delete(s.released, inFlight.index)
		if s.durable() {
			b.tx.Delete(s.queue, releasedKey(inFlight.index))
		}
	}
}
