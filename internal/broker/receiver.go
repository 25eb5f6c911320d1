package broker

import (
	"errors"

	"holdfast/durability"
	"holdfast/internal/mqtt"
)

// receiver answers what a client publishes and asks for. The broker's lock guards it.
type receiver struct {
	conn          *conn
	unreleased    int // QoS 2 publishes on this connection that await PUBREL
	deferredClose *deferredClose
}

// outcome is the answer to a publish. The detail explains a refusal.
type outcome struct {
	reason mqtt.Reason
	detail string
}

func (rc *receiver) onPublish(batch *Batch, p *mqtt.Publish) error {
	switch {
	case p.QoS > 0 && (batch.broker.stopping || rc.deferredClose != nil):
		return nil // unacknowledged, so the client sends it again on its next connection
	case p.QoS == 2:
		return rc.onPublishQoS2(batch, p)
	}
	return rc.answer(batch, p, rc.accept(batch, p))
}

// onPublishQoS2 logs the packet ID in the same commit as the message, so that
// after a crash a resend is either new or known, and never both.
func (rc *receiver) onPublishQoS2(batch *Batch, p *mqtt.Publish) error {
	c, s := rc.conn, rc.conn.session
	fresh := receipt{connection: c.serial}
	if s.persistent {
		fresh.checksum = contentChecksum(p)
	}
	if earlier, known := s.received[p.PacketID]; known && (p.Dup || earlier.isRepeatedBy(fresh)) { // [MQTT-4.3.3-10]
		c.writer.reply(batch, afterSync, mqtt.Ack{Type: mqtt.PUBREC, PacketID: p.PacketID}.Append(c.writer.buffer(), c.version))
		return nil
	}
	if c.version == mqtt.V5 && rc.unreleased >= receiveMaximum {
		return refusal(mqtt.ReceiveMaximumExceeded, "more QoS 2 publishes await PUBREL than Receive Maximum allows")
	}
	if len(s.received) >= max(fewMarks, s.mostMarks) && !s.admitsGrowth(c.broker, markBytes) {
		return rc.answer(batch, p, rc.refuse(batch, p, refusedNoMemory, outcome{mqtt.QuotaExceeded, "max_memory has no room for more QoS 2 publishes that await PUBREL"}))
	}
	if v := rc.accept(batch, p); v.reason.Failed() {
		return rc.answer(batch, p, v) // [MQTT-4.3.3-9]
	}
	s.noteReceived(p.PacketID, fresh)
	s.recharge(c.broker)
	rc.unreleased++
	if s.durable() {
		batch.tx.Put(s.queue, receivedKey(p.PacketID), encodeReceipt(fresh))
	}
	return rc.answer(batch, p, outcome{})
}

// accept checks a publish and passes it through the gate.
func (rc *receiver) accept(batch *Batch, p *mqtt.Publish) outcome {
	b, s := rc.conn.broker, rc.conn.session
	b.counters.messagesReceived++
	if b.tracer.On() {
		b.tracePublish(s, p.Message(batch.nowUnixMs), "")
	}
	switch {
	case batch.publishing != nil && batch.publishing.foreseen.allowedBy == rc.conn.rules():
	case b.settings.tooDeep(p.Topic):
		return rc.refuse(batch, p, refusedTooDeep, outcome{mqtt.TopicNameInvalid, lossDetails[refusedTooDeep]})
	case !s.mayPublish(p.Topic):
		return rc.refuse(batch, p, refusedNotAuthorized, outcome{mqtt.NotAuthorized, lossDetails[refusedNotAuthorized]})
	}
	from := Publisher{session: s, Resent: p.Dup && p.QoS == 1} // a repeat at QoS 2 never gets this far
	p.MessageInto(&batch.message, batch.nowUnixMs)
	heard, err := batch.enterMessage(from)
	switch {
	case err != nil:
		refused := rc.refuse(batch, p, refusalOf(err), outcome{mqtt.QuotaExceeded, err.Error()})
		if p.QoS == 0 {
			batch.publishRefused(from, p.Message(batch.nowUnixMs))
		}
		return refused
	case !heard:
		m := p.Message(batch.nowUnixMs)
		b.noteUnheard(s, &m)
		return outcome{reason: mqtt.NoMatchingSubscribers}
	}
	return outcome{}
}

func (rc *receiver) refuse(batch *Batch, p *mqtt.Publish, kind loss, answer outcome) outcome {
	m := p.Message(batch.nowUnixMs)
	batch.broker.loseMany(kind, rc.conn.session, &m, 1, answer.detail)
	return answer
}

func refusalOf(err error) loss {
	switch {
	case errors.Is(err, durability.ErrFull):
		return refusedLogFull
	case errors.Is(err, ErrQueueFull):
		return refusedQueueFull
	case errors.Is(err, ErrRetainedMemory):
		return refusedNoMemory
	case errors.Is(err, ErrRetainedFull):
		return refusedRetainedFull
	}
	return refusedByRoute
}

// answer acknowledges or refuses a publish. Where no packet can carry a
// refusal the connection ends, except that a publish denied by the ACL is passed
// over, as in Mosquitto: a client would only send it again, for ever.
func (rc *receiver) answer(batch *Batch, p *mqtt.Publish, v outcome) error {
	c := rc.conn
	switch {
	case p.QoS > 0 && v.reason == mqtt.QuotaExceeded && c.version != mqtt.V5:
		return rc.deferClose(batch, refusal(v.reason, v.detail))
	case p.QoS == 0 && v.reason == mqtt.TopicNameInvalid,
		p.QoS > 0 && v.reason.Failed() && v.reason != mqtt.NotAuthorized && c.version != mqtt.V5:
		return refusal(v.reason, v.detail)
	case p.QoS == 0:
		return nil
	}
	ack := mqtt.Ack{Type: mqtt.PUBACK, PacketID: p.PacketID, Reason: v.reason}
	if p.QoS == 2 {
		ack.Type = mqtt.PUBREC
	}
	if v.detail != "" && c.wantsProblemInfo { // [MQTT-3.1.2-29]
		ack.ReasonString = c.reasonString(v.detail)
	}
	wait := afterCommit
	if batch.mustSync {
		wait = afterSync
	}
	c.writer.reply(batch, wait, ack.Append(c.writer.buffer(), c.version))
	return nil
}

func (rc *receiver) onPubrel(batch *Batch, pubrel *mqtt.Ack) error {
	c := rc.conn
	s := c.session
	pubcomp := mqtt.Ack{Type: mqtt.PUBCOMP, PacketID: pubrel.PacketID, Reason: mqtt.PacketIDNotFound}
	if released, known := s.received[pubrel.PacketID]; known {
		pubcomp.Reason = mqtt.Success
		delete(s.received, pubrel.PacketID) // [MQTT-4.3.3-12]
		s.forgetMarks(c.broker)
		if released.connection == c.serial {
			rc.unreleased--
		}
		if s.durable() {
			batch.tx.Delete(s.queue, receivedKey(pubrel.PacketID))
		}
	}
	c.writer.reply(batch, s.qos2Wait(), pubcomp.Append(c.writer.buffer(), c.version))
	return nil
}

// qos2Wait is what a QoS 2 step waits for. It lets the client move on, so if a
// power cut undid its record, a reused packet ID would swallow a new message.
func (s *session) qos2Wait() replyWait {
	if s.durable() {
		return afterSync
	}
	return atOnce
}

func (rc *receiver) onDisconnect(batch *Batch, packet *mqtt.Disconnect) error {
	c := rc.conn
	s := c.session
	if expiry := packet.Properties.SessionExpirySeconds; expiry != nil {
		capped := c.broker.settings.capExpiry(*expiry, c.version)
		if s.expirySeconds == 0 && capped != 0 {
			return refusal(mqtt.ProtocolError, "DISCONNECT cannot give an expiry to a session that had none")
		}
		s.expirySeconds = capped
	}
	if packet.Reason == mqtt.Success {
		s.setWill(batch, nil) // [MQTT-3.14.4-3]
	}
	return errDisconnect
}
