package broker

import (
	"math"
	"sync"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/api/memory"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

const maxTakeCount = 1024

var entryBuffers = sync.Pool{New: func() any { return new([maxTakeCount]durability.Entry) }}

// sender delivers a session's messages on one connection, in order, and follows
// their acknowledgements. The broker's lock guards it, and its methods need that.
type sender struct {
	conn *conn
	// cursor is the next queue index to send. Each entry below it is in the window or has left the queue.
	cursor     uint64
	resumeEnd  uint64 // entries below this index may have begun on an earlier connection
	window     window
	qos0       qos0Queue
	retryTimer *time.Timer // set while a retry is pending or running
	// forgottenBefore is the index below which the queue no longer has the entries in flight. See forgetOneSent.
	forgottenBefore uint64
	// reservation, unless nil, is for the next message, of reservedFor bytes. Nothing is sent until it is granted.
	reservation *reservation
	reservedFor int
	// awaitsSuback holds all messages back while a long SUBSCRIBE is handled in slices.
	awaitsSuback bool
	// traced has the deliveries in flight that a trace has seen, by packet ID.
	traced map[uint16]router.Message
}

// start resumes where the session's last connection stopped.
func (sn *sender) start(batch *Batch) {
	s := sn.conn.session
	sn.cursor, sn.resumeEnd = max(s.resumeFrom, 1), s.queue.NextIndex()
	if s.queue.Len() == 0 && len(s.feeds) == 0 {
		sn.cursor = sn.resumeEnd
	}
	batch.touch(sn.conn)
}

// stop leaves the unacknowledged entries to the session's next connection.
func (sn *sender) stop(batch *Batch) {
	c := sn.conn
	if sn.retryTimer != nil {
		sn.retryTimer.Stop()
	}
	c.session.resumeFrom = sn.window.oldestOr(sn.cursor)
	c.broker.loseMany(discardedAbsent, c.session, nil, len(sn.qos0.items), "")
	c.broker.loseMany(discardedCleanSession, c.session, nil, sn.countForgotten(), "")
	for len(sn.qos0.items) > 0 {
		sn.qos0.pop(c.broker.memory)
	}
	if len(c.session.feeds) > 0 {
		c.session.dropFeeds(batch, func(f *retainedFeed) bool { return !f.isAcknowledged() })
	}
	sn.releaseReservation()
}

// hasWork includes a reservation that has been granted, which must be used or given back.
func (sn *sender) hasWork() bool {
	if sn.reservation != nil {
		return !sn.awaitsMemory()
	}
	return !sn.awaitsSuback && (sn.canTake() || sn.qos0IsDue())
}

func (sn *sender) awaitsMemory() bool { return sn.reservation != nil && !sn.reservation.granted.Load() }

// reserve ends the reservation of the last round, and asks for one for a message of so many bytes, unless that is 0.
// The writer does not wait for it, so replies go on leaving.
func (sn *sender) reserve(bytes int) {
	if sn.releaseReservation(); bytes == 0 {
		return
	}
	c, b := sn.conn, sn.conn.broker
	cost := int64(bytes)
	if !c.session.queue.InMemory() {
		cost *= 2 // it may have to be read from disk
	}
	sn.reservedFor, sn.reservation = bytes, &reservation{use: memory.Output, bytes: cost, onGrant: func() { go c.writer.wakeLocking() }}
	if !b.reservations.request(sn.reservation) {
		b.watchStalls()
	}
}

func (sn *sender) releaseReservation() {
	if sn.reservation != nil {
		sn.conn.broker.reservations.release(sn.reservation)
		sn.reservation, sn.reservedFor = nil, 0
	}
}

func (sn *sender) hasUnsent() bool { return sn.cursor < sn.conn.session.queue.NextIndex() }

// canTake is false during a shutdown for a queue that the next run can deliver.
func (sn *sender) canTake() bool {
	return sn.hasUnsent() && sn.window.hasRoom(sn.cursor) && (!sn.conn.broker.stopping || sn.conn.session.queue.InMemory())
}

// nextRead encodes the QoS 0 messages that are due, and then says which entries
// of the queue to take, if the output has room for any.
func (sn *sender) nextRead() (options durability.ReadOptions, ok bool) {
	c := sn.conn
	for round := c.broker.roundBytes(); !c.closing && !sn.awaitsSuback && !sn.awaitsMemory() && c.writer.out.size() < round; {
		largest := max(round, sn.reservedFor)
		if sn.qos0IsDue() {
			sn.reserve(sn.flushQoS0(sn.qos0DueBefore(), round, largest, clock.NowUnixMs()))
			continue
		}
		if !sn.canTake() {
			break
		}
		spanEnd := sn.window.oldestOr(sn.cursor) + packetIDs
		before := min(spanEnd, sn.qos0.chunkEnd(round), c.session.queue.NextIndex())
		if f := c.session.feedFrom(sn.cursor); f != nil && f.from > sn.cursor {
			before = min(before, f.from)
		}
		return durability.ReadOptions{
			From: sn.cursor, Before: before,
			MaxCount: min(sn.window.size-sn.window.count, int(spanEnd-sn.cursor), maxTakeCount*round/chunkBytes),
			MaxBytes: round, MaxEntryBytes: largest,
			MaxAge: c.broker.settings.MessageTTL,
		}, true
	}
	return options, false
}

// deliver adds the entries that were taken with the options of nextRead to the output and to the window.
// It takes over encoded, which is nil or what encodeAhead made of them.
func (sn *sender) deliver(options durability.ReadOptions, taken durability.Taken, encoded *output) {
	c, s, nowUnixMs := sn.conn, sn.conn.session, options.NowUnixMs
	sn.releaseStale(taken.Entries)
	isEncoded := encoded != nil && c.writer.encodesPlainly(options.From)
	if isEncoded {
		c.writer.adopt(encoded, len(taken.Entries))
	} else if encoded != nil {
		encoded.release()
	}
	if c.broker.counters.lost[droppedExpired] += uint64(taken.Expired); c.closing {
		return
	}
	if sn.cursor = taken.Next; len(taken.Entries) == 0 && taken.StoppedBytes == 0 {
		sn.cursor = options.Before // the range is empty
	}
	var undeliverable []uint64
	hasQoS2 := false
	for i := range taken.Entries {
		e := &taken.Entries[i]
		if len(sn.qos0.items) > 0 {
			sn.flushQoS0(e.Index, math.MaxInt, math.MaxInt, nowUnixMs) // nextRead has bounded these
		}
		awaited, ok := firstAnswer(e), true
		if !isEncoded {
			awaited, ok = sn.deliverEntry(e, nowUnixMs)
		}
		if !ok {
			undeliverable = append(undeliverable, e.Index)
			continue
		}
		sn.window.push(slot{index: e.Index, awaited: awaited, sentUnixMs: nowUnixMs})
		hasQoS2 = hasQoS2 || awaited != mqtt.PUBACK
	}
	if len(undeliverable) > 0 {
		tx := c.broker.log.Begin()
		for _, index := range undeliverable {
			tx.Remove(s.queue, index)
		}
		tx.Commit()
	}
	if c.writer.out != nil {
		c.writer.out.committed = max(c.writer.out.committed, taken.Position)
		if hasQoS2 && s.qos2Wait() == afterSync {
			c.writer.out.synced = c.broker.log.End()
		}
	}
	sn.reserve(taken.StoppedBytes)
	sn.afterRound(nowUnixMs)
}

func (sn *sender) afterRound(nowUnixMs int64) {
	if sn.window.isLarge() {
		sn.conn.broker.watch(sn.conn.session)
		sn.limitWindow()
	}
	sn.armRetry(nowUnixMs)
}

// firstAnswer is what the client answers an entry's PUBLISH with.
func firstAnswer(e *durability.Entry) mqtt.Type {
	if tag(e.Tag).qosFor(&e.Message) == 2 {
		return mqtt.PUBREC
	}
	return mqtt.PUBACK
}

// deliverEntry encodes an entry's next step, and returns the answer to expect.
func (sn *sender) deliverEntry(e *durability.Entry, nowUnixMs int64) (awaited mqtt.Type, ok bool) {
	c := sn.conn
	s, t := c.session, tag(e.Tag)
	if awaited = firstAnswer(e); awaited == mqtt.PUBREC {
		if _, released := s.released[e.Index]; released { // [MQTT-4.3.3-6], [MQTT-4.4.0-1]
			c.writer.appendPubrel(e.Index)
			return mqtt.PUBCOMP, true
		}
	}
	switch {
	case e.Index < s.recheckBefore && !s.permissions.CanRead(e.Message.Topic):
		c.broker.lose(droppedNotAuthorized, s, &e.Message)
	case !c.writer.appendPublish(&e.Message, t, packetID(e.Index), e.Resent, nowUnixMs):
		c.broker.lose(droppedTooLarge, s, &e.Message)
	default:
		return awaited, true
	}
	if awaited == mqtt.PUBREC && e.Resent {
		// The client may hold the packet ID, and must let go of it before it comes round again.
		c.writer.appendPubrel(e.Index)
		return mqtt.PUBCOMP, true
	}
	return 0, false
}

// onShortAcks handles the first of them, or as many as answer the oldest deliveries in order, and returns how many.
func (sn *sender) onShortAcks(batch *Batch, acks []mqtt.ShortAck) (handled int, err error) {
	c := sn.conn
	if sn.traced == nil && !c.broker.tracer.On() && len(c.session.feeds) == 0 {
		if first, count := sn.window.settleRun(acks); count > 0 {
			batch.tx.RemoveRange(c.session.queue, first, first+uint64(count))
			sn.qos0.stalled = false
			return count, nil
		}
	}
	return 1, sn.onAck(batch, &mqtt.Ack{Type: acks[0].Type, PacketID: acks[0].PacketID})
}

// onAck handles the client's PUBACK, PUBREC or PUBCOMP.
func (sn *sender) onAck(batch *Batch, ack *mqtt.Ack) error {
	c := sn.conn
	s, inFlight := c.session, sn.window.find(ack.PacketID)
	switch {
	case inFlight == nil:
		// Until the resending is over, the ID may belong to a PUBLISH that is still to come. Releasing it would deliver that twice.
		if ack.Type == mqtt.PUBREC && !ack.Reason.Failed() && sn.cursor >= sn.resumeEnd {
			pubrel := mqtt.Ack{Type: mqtt.PUBREL, PacketID: ack.PacketID, Reason: mqtt.PacketIDNotFound}
			c.writer.reply(batch, s.qos2Wait(), pubrel.Append(c.writer.buffer(), c.version))
		}
	case ack.Type == mqtt.PUBREC && inFlight.awaited != mqtt.PUBACK && !ack.Reason.Failed():
		sn.release(batch, inFlight)
	case ack.Type == inFlight.awaited: // a PUBREC that refuses also ends the delivery [MQTT-4.4.0-2]
		if sn.traced != nil || c.broker.tracer.On() {
			sn.reportAck(ack)
		}
		s.removeDelivered(batch, inFlight)
		sn.window.settle(inFlight)
		sn.qos0.stalled = false
	case ack.Type == mqtt.PUBCOMP && inFlight.index < s.staleBefore: // it answers releaseStale
	default:
		return refusal(mqtt.ProtocolError, ack.Type.String()+" does not answer the packet that has this ID")
	}
	return nil
}

// release keeps the entry, marked, so that a resumed session finds its PUBREL in the right place.
func (sn *sender) release(batch *Batch, inFlight *slot) {
	c, s := sn.conn, sn.conn.session
	inFlight.awaited, inFlight.sentUnixMs = mqtt.PUBCOMP, batch.nowUnixMs
	s.released = with(s.released, inFlight.index)
	s.recharge(c.broker)
	if s.durable() {
		batch.tx.Put(s.queue, releasedKey(inFlight.index), markValue)
	}
	pubrel := mqtt.Ack{Type: mqtt.PUBREL, PacketID: packetID(inFlight.index)}
	c.writer.reply(batch, s.qos2Wait(), pubrel.Append(c.writer.buffer(), c.version))
}

func (s *session) removeDelivered(batch *Batch, inFlight *slot) {
	if !batch.tx.Remove(s.queue, inFlight.index) {
		s.settleFeed(batch, inFlight.index)
	}
	if inFlight.awaited == mqtt.PUBCOMP {
		delete(s.released, inFlight.index)
		s.forgetMarks(batch.broker)
		if s.durable() {
			batch.tx.Delete(s.queue, releasedKey(inFlight.index))
		}
	}
}
