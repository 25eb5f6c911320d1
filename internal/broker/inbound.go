package broker

import (
	"errors"

	"holdfast/durability"
	"holdfast/internal/mqtt"
)

// verdict is the answer to a publish. The detail explains a refusal.
type verdict struct {
	reason mqtt.Reason
	detail string
}

func (c *conn) onPublish(batch *Batch, frame mqtt.Frame) error {
	var p mqtt.Publish
	if err := c.decoder.Publish(frame, &p); err != nil {
		return err
	}
	if p.TopicAlias != 0 {
		if err := c.aliases.resolve(&p); err != nil {
			return err
		}
	}
	switch {
	case p.QoS > 0 && (c.broker.stopping || c.reprieve != nil):
		return nil // unacknowledged, so the client sends it again on its next connection
	case p.QoS == 2:
		return c.onPublishQoS2(batch, &p)
	}
	return c.answer(batch, &p, c.accept(batch, &p))
}

// onPublishQoS2 logs the packet ID in the same commit as the message, so that
// after a crash a resend is either new or known, and never both.
func (c *conn) onPublishQoS2(batch *Batch, p *mqtt.Publish) error {
	s := c.session
	fresh := receipt{connection: c.serial}
	if s.persistent {
		fresh.checksum = contentChecksum(p)
	}
	if earlier, known := s.received[p.PacketID]; known && (p.Dup || earlier.isRepeatedBy(fresh)) { // [MQTT-4.3.3-10]
		c.reply(batch, afterAll, mqtt.Ack{Type: mqtt.PUBREC, PacketID: p.PacketID}.Append(c.buffer(), c.version))
		return nil
	}
	if c.version == mqtt.V5 && c.unreleased >= receiveMaximum {
		return refusal(mqtt.ReceiveMaximumExceeded, "more QoS 2 publishes await PUBREL than Receive Maximum allows")
	}
	if v := c.accept(batch, p); v.reason.Failed() {
		return c.answer(batch, p, v) // [MQTT-4.3.3-9]
	}
	s.noteReceived(p.PacketID, fresh)
	c.unreleased++
	if s.durable() {
		batch.tx.Put(s.queue, receivedKey(p.PacketID), encodeReceipt(fresh))
	}
	return c.answer(batch, p, verdict{})
}

func (c *conn) accept(batch *Batch, p *mqtt.Publish) verdict {
	counters := &c.broker.counters
	counters.messagesReceived++
	if c.broker.settings.tooDeep(p.Topic) {
		counters.lost[refusedTooDeep]++
		return verdict{mqtt.TopicNameInvalid, "the topic has more levels than max_topic_depth"}
	}
	if !c.session.mayPublish(p.Topic) {
		counters.lost[refusedNotAuthorized]++
		return verdict{mqtt.NotAuthorized, "this client may not publish on the topic"}
	}
	from := Publisher{session: c.session, Resent: p.Dup && p.QoS == 1} // a repeat at QoS 2 never gets this far
	heard, err := batch.enter(from, p.Message(batch.nowUnixMs))
	switch {
	case err != nil:
		counters.lost[refusalOf(err)]++
		if p.QoS == 0 {
			batch.publishRefused(from, p.Message(batch.nowUnixMs))
		}
		return verdict{mqtt.QuotaExceeded, err.Error()}
	case !heard:
		counters.unheard++
		return verdict{reason: mqtt.NoMatchingSubscribers}
	}
	return verdict{}
}

func refusalOf(err error) loss {
	switch {
	case errors.Is(err, durability.ErrFull):
		return refusedLogFull
	case errors.Is(err, ErrQueueFull):
		return refusedQueueFull
	case errors.Is(err, ErrRetainedFull):
		return refusedRetainedFull
	}
	return refusedByRoute
}

// answer acknowledges or refuses a publish. Where no packet can carry a
// refusal the connection ends, except that a publish denied by the ACL is passed
// over, as in Mosquitto: a client would only send it again, for ever.
func (c *conn) answer(batch *Batch, p *mqtt.Publish, v verdict) error {
	switch {
	case p.QoS > 0 && v.reason == mqtt.QuotaExceeded && c.version != mqtt.V5:
		return c.closeWhenDrained(batch, refusal(v.reason, v.detail))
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
	c.reply(batch, afterCommit, ack.Append(c.buffer(), c.version))
	return nil
}

func (c *conn) onPubrel(batch *Batch, frame mqtt.Frame) error {
	pubrel, err := c.decoder.Ack(frame)
	if err != nil {
		return err
	}
	s := c.session
	pubcomp := mqtt.Ack{Type: mqtt.PUBCOMP, PacketID: pubrel.PacketID, Reason: mqtt.PacketIDNotFound}
	if released, known := s.received[pubrel.PacketID]; known {
		pubcomp.Reason = mqtt.Success
		delete(s.received, pubrel.PacketID) // [MQTT-4.3.3-12]
		if released.connection == c.serial {
			c.unreleased--
		}
		if s.durable() {
			batch.tx.Delete(s.queue, receivedKey(pubrel.PacketID))
		}
	}
	c.reply(batch, s.qos2Hold(), pubcomp.Append(c.buffer(), c.version))
	return nil
}

// qos2Hold is what a QoS 2 step waits for. It lets the client move on, so if a
// power cut undid its record, a reused packet ID would swallow a new message.
func (s *session) qos2Hold() hold {
	if s.durable() {
		return afterSync
	}
	return atOnce
}
