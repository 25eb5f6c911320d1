package link

import (
	"encoding/binary"

	"holdfast/internal/mqtt"
)

// Users cannot fix their broker, and it repeats after every reconnect whatever made
// us hang up. So a packet whose meaning is plain is taken in spite of its faults.

// mendConnack clears reserved flags, and the Session Present that ThingsBoard sets even in a refusal.
func mendConnack(frame mqtt.Frame) {
	if len(frame.Body) >= 2 {
		if frame.Body[0] &= 1; frame.Body[1] != 0 {
			frame.Body[0] = 0
		}
	}
}

// decodeAck reads any of the four acknowledgements, if need be from its packet ID and reason alone.
func (c *Conn) decodeAck(frame mqtt.Frame) (mqtt.Ack, error) {
	ack, err := c.decoder.Ack(frame)
	if err == nil || len(frame.Body) < 2 {
		return ack, err
	}
	ack = mqtt.Ack{Type: frame.Type, PacketID: binary.BigEndian.Uint16(frame.Body)}
	if c.options.Version == mqtt.V5 && len(frame.Body) > 2 {
		ack.Reason = mqtt.Reason(frame.Body[2])
	}
	return ack, nil
}

// decodeSuback reads the answer to our one filter, if need be past properties that are unreadable.
func (c *Conn) decodeSuback(frame mqtt.Frame) (packetID uint16, reason mqtt.Reason, err error) {
	suback, err := c.decoder.Suback(frame)
	switch {
	case err == nil && len(suback.Reasons) > 0:
		return suback.PacketID, suback.Reasons[0], nil
	case len(frame.Body) < 2:
		return 0, 0, err
	}
	packetID = binary.BigEndian.Uint16(frame.Body)
	if c.options.Version != mqtt.V5 && frame.Type == mqtt.UNSUBACK { // it has no codes
		return packetID, mqtt.Success, nil
	}
	if codes, ok := c.afterProperties(frame.Body[2:]); ok && len(codes) > 0 {
		return packetID, mqtt.Reason(codes[0]), nil
	}
	return packetID, mqtt.UnspecifiedError, nil // so the filter is named, and asked for again
}

func (c *Conn) afterProperties(rest []byte) ([]byte, bool) {
	if c.options.Version != mqtt.V5 {
		return rest, true
	}
	length, width := binary.Uvarint(rest)
	if width <= 0 || length > uint64(len(rest)-width) {
		return rest, false
	}
	return rest[width+int(length):], true
}

// salvagePublish completes what the decoder made of a PUBLISH that it refused. It
// fails only where the packet could not be acknowledged.
func (c *Conn) salvagePublish(frame mqtt.Frame, p *mqtt.Publish) bool {
	body, topic := frame.Body, topicOf(frame)
	topicEnd := 2 + len(topic)
	idEnd := topicEnd + 2*int(min(p.QoS, 1))
	if p.QoS > 2 || idEnd > len(body) {
		return false
	}
	p.Topic = string(topic)
	if p.QoS > 0 {
		p.PacketID = binary.BigEndian.Uint16(body[topicEnd:])
	}
	p.Payload, _ = c.afterProperties(body[idEnd:])
	return true
}

// topicOf returns as much of a PUBLISH's topic as the packet holds.
func topicOf(frame mqtt.Frame) []byte {
	if len(frame.Body) < 2 {
		return nil
	}
	return frame.Body[2:min(len(frame.Body), 2+int(binary.BigEndian.Uint16(frame.Body)))]
}

// disconnectError reads the broker's DISCONNECT, if need be for its reason alone.
func (c *Conn) disconnectError(frame mqtt.Frame) error {
	packet, err := c.decoder.Disconnect(frame)
	if err != nil && len(frame.Body) > 0 {
		packet.Reason = mqtt.Reason(frame.Body[0])
	}
	return brokerError(mqtt.DISCONNECT, packet.Reason, &packet.Properties)
}
