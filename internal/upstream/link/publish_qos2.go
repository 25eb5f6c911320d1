package link

import (
	"holdfast/internal/mqtt"
	"holdfast/outbox"
	"holdfast/router"
)

// The outbox chooses the packet IDs of QoS 2 and keeps their state in the log.
// The link only pairs each answer with its packet.

// HasQoS2 reports whether the broker's limit, announced or configured, allows QoS 2.
func (c *Conn) HasQoS2() bool { return c.granted.MaxQoS == 2 }

// SendQoS2 queues a message at QoS 2. It keeps its place in the window until PUBCOMP [MQTT-4.9.0-2].
func (c *Conn) SendQoS2(token uint64, m *router.Message, packetID uint16, dup bool) error {
	p, err := c.packet(m)
	if err != nil {
		return err
	}
	p.QoS, p.PacketID, p.Dup = 2, packetID, dup
	return c.send(&p, exchange{expects: mqtt.PUBREC, token: token, dup: dup}, false)
}

// Release queues a PUBREL, also for a packet ID of an earlier connection.
func (c *Conn) Release(token uint64, packetID uint16) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output.closed {
		return c.closedErr()
	}
	x := c.exchanges.get(packetID)
	x.expects, x.token = mqtt.PUBCOMP, token
	c.exchanges.set(packetID, x)
	c.output.bytes = mqtt.Ack{Type: mqtt.PUBREL, PacketID: packetID}.Append(c.output.bytes, c.options.Version)
	return nil
}

func (c *Conn) onPubrec(frame mqtt.Frame, b *batch) error {
	ack, err := c.decodeAck(frame)
	if err != nil {
		return err
	}
	x, ours := c.exchanges.complete(ack.PacketID, mqtt.PUBREC)
	if !ours {
		return nil
	}
	// Some brokers answer a repeat with "in use", which says that they have the message.
	if ack.Reason.Failed() && (ack.Reason != mqtt.PacketIDInUse || !x.dup) {
		<-c.window
		c.addConfirm(b, outbox.Confirm{Token: x.token, Outcome: outcomeOf(ack.Reason), Reason: explain(ack.Reason, ack.ReasonString)})
		return nil
	}
	x.expects = mqtt.PUBREL // which no answer matches, until Release
	c.exchanges.set(ack.PacketID, x)
	c.addConfirm(b, outbox.Confirm{Token: x.token, Outcome: outbox.Received})
	return nil
}

// onPubcomp takes "not found" as success: it answers a PUBREL whose first PUBCOMP was lost.
func (c *Conn) onPubcomp(frame mqtt.Frame, b *batch) error {
	ack, err := c.decodeAck(frame)
	if err != nil {
		return err
	}
	if x, ours := c.exchanges.complete(ack.PacketID, mqtt.PUBCOMP); ours {
		if x.bytes > 0 {
			<-c.window
		}
		c.addConfirm(b, outbox.Confirm{Token: x.token})
	}
	return nil
}
