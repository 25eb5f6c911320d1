package link

import (
	"errors"
	"math"

	"holdfast/internal/mqtt"
)

// maxReplies bounds what a broker that does not read can make the reader queue.
const maxReplies = 4 * math.MaxUint16

var (
	errWrongConnection = errors.New("the acknowledgement belongs to another connection")
	errAckOrder        = errors.New("deliveries must be acknowledged once each, in order")
	errNotReading      = errors.New("the broker keeps sending but does not read our replies")
)

// inbound is the state of the broker's deliveries. Conn.mu guards it.
type inbound struct {
	// delivered and acknowledged count deliveries above QoS 0; acknowledged <= delivered.
	delivered, acknowledged uint64
	// unreleased holds the QoS 2 packet IDs that await PUBREL: true once PUBREC is queued.
	// It ends with the connection, so a delivery whose PUBREC was lost comes again.
	unreleased map[uint16]bool
	// subscribed is set by the first SUBACK.
	subscribed bool
}

// Ack queues a PUBACK or PUBREC for each delivery, and never blocks. The
// deliveries must be the oldest unacknowledged ones of this connection, in order
// [MQTT-4.6.0-2]; it stops at the first that is not. Zero values are skipped.
func (c *Conn) Ack(acks []Ack) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output.closed {
		return c.closedErr()
	}
	defer c.flushSoon(len(acks))
	for _, ack := range acks {
		switch {
		case ack.conn == nil:
			continue
		case ack.conn != c:
			return errWrongConnection
		case ack.sequence != c.inbound.acknowledged+1:
			return errAckOrder
		}
		c.inbound.acknowledged++
		packet := mqtt.Ack{Type: mqtt.PUBACK, PacketID: ack.packetID}
		if ack.qos == 2 {
			packet.Type = mqtt.PUBREC
			c.inbound.unreleased[ack.packetID] = true
		}
		c.output.bytes = packet.Append(c.output.bytes, c.options.Version)
	}
	return nil
}

func (c *Conn) nextAck(p *mqtt.Publish) Ack {
	if p.QoS == 0 {
		return Ack{}
	}
	if p.QoS == 2 {
		c.inbound.unreleased[p.PacketID] = false
	}
	c.inbound.delivered++
	return Ack{conn: c, sequence: c.inbound.delivered, packetID: p.PacketID, qos: p.QoS}
}

// repeatsQoS2 reports whether a QoS 2 message was already delivered on this
// connection, and repeats its PUBREC if that was sent [MQTT-4.3.3-10].
func (c *Conn) repeatsQoS2(p *mqtt.Publish) (bool, error) {
	if p.QoS != 2 || !p.Dup {
		return false, nil
	}
	acknowledged, known := c.inbound.unreleased[p.PacketID]
	if acknowledged {
		return true, c.reply(mqtt.PUBREC, p.PacketID)
	}
	return known, nil
}

// onPubrel also completes an ID that it does not know, whose PUBREC went out on an earlier connection.
func (c *Conn) onPubrel(frame mqtt.Frame, b *batch) error {
	release, err := c.decodeAck(frame)
	if err != nil {
		return err
	}
	delete(c.inbound.unreleased, release.PacketID)
	if c.onRelease != nil {
		b.released = append(b.released, release.PacketID)
		return nil
	}
	return c.reply(mqtt.PUBCOMP, release.PacketID)
}

// OnRelease leaves PUBREL to a handler, which answers with Complete. It is called as the
// one of Start is, and before it for the same read: a repeated PUBREL can be followed
// by a new message with its packet ID. Call OnRelease before Start.
func (c *Conn) OnRelease(handler func(packetIDs []uint16)) { c.onRelease = handler }

// Complete queues a PUBCOMP for each packet ID, and never blocks.
func (c *Conn) Complete(packetIDs []uint16) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, packetID := range packetIDs {
		if err := c.reply(mqtt.PUBCOMP, packetID); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) reply(t mqtt.Type, packetID uint16) error {
	if c.output.closed {
		return nil
	}
	if c.output.replies++; c.output.replies > maxReplies {
		return errNotReading
	}
	c.output.bytes = mqtt.Ack{Type: t, PacketID: packetID}.Append(c.output.bytes, c.options.Version)
	c.flushSoon(1)
	return nil
}
