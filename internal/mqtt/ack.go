package mqtt

import "strings"

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP packet. Its user properties are
// checked and dropped.
type Ack struct {
	Type         Type
	Reason       Reason
	PacketID     uint16
	ReasonString string
}

// Ack decodes any of the four acknowledgements.
func (d Decoder) Ack(frame Frame) (Ack, error) {
	f := d.open(frame)
	ack := Ack{Type: frame.Type, PacketID: f.packetID()}
	if d.Version == V5 && f.more() {
		ack.Reason = f.reason()
	}
	if d.Version == V5 && f.more() {
		var next property
		for list := f.openProperties(inAck); list.next(&f, &next); {
			if next.id == idReasonString {
				ack.ReasonString = strings.Clone(next.text)
			}
		}
	}
	return ack, f.finish()
}

// Append encodes the packet in its shortest form. Before MQTT 5 it has no
// reason, so a refusal would read as a success.
func (a Ack) Append(b []byte, v Version) []byte {
	first := byte(a.Type)<<4 | a.Type.flags()
	switch {
	case v != V5 || a.Reason == Success && a.ReasonString == "":
		return append(b, first, 2, byte(a.PacketID>>8), byte(a.PacketID))
	case a.ReasonString == "":
		return append(b, first, 3, byte(a.PacketID>>8), byte(a.PacketID), byte(a.Reason))
	}
	b, body := beginPacket(b, a.Type)
	b = append(appendUint16(b, a.PacketID), byte(a.Reason))
	b = prefixLength(appendTextProperty(b, idReasonString, a.ReasonString), len(b))
	return prefixLength(b, body)
}
