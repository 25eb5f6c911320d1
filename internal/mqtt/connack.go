package mqtt

import "slices"

// Connack is a CONNACK packet.
type Connack struct {
	SessionPresent bool
	Reason         Reason
	Properties     Properties
}

// returnCodes holds the reason for each CONNACK return code of 3.x.
var returnCodes = []Reason{
	Success, UnsupportedProtocolVersion, ClientIDNotValid, ServerUnavailable, BadUsernameOrPassword, NotAuthorized,
}

// Connack decodes a CONNACK. It reads an older server's refusal of MQTT 5 too.
func (d Decoder) Connack(frame Frame) (Connack, error) {
	f := d.open(frame)
	flags, code := f.byte(), f.byte()
	c := Connack{SessionPresent: flags == 1, Reason: Reason(code)}
	if d.Version == V5 && (f.more() || code == 0) {
		c.Properties = f.properties(inConnack)
	} else if int(code) < len(returnCodes) {
		c.Reason = returnCodes[code]
	}
	switch {
	case flags > 1:
		f.malformed("MQTT-3.2.2-1", "has reserved flags set")
	case c.Reason != Success && !c.Reason.Failed():
		f.illegal("MQTT-3.2.2-8", "has an unknown reason code")
	case c.Reason != Success && c.SessionPresent:
		f.illegal("MQTT-3.2.2-6", "refuses the connection but reports a session")
	}
	return c, f.finish()
}

// Append encodes the packet. Before MQTT 5 it uses the nearest return code, and
// appends nothing for a breach of the protocol, which those versions answer by
// closing the connection [3.1.1 MQTT-3.1.4-1].
func (c *Connack) Append(b []byte, v Version) []byte {
	code := byte(c.Reason)
	if v != V5 {
		nearest := ServerUnavailable
		switch c.Reason {
		case MalformedPacket, ProtocolError, TopicNameInvalid, PacketTooLarge:
			return b
		case Banned, BadAuthenticationMethod:
			nearest = NotAuthorized
		}
		if slices.Contains(returnCodes, c.Reason) {
			nearest = c.Reason
		}
		code = byte(slices.Index(returnCodes, nearest))
	}
	b, body := beginPacket(b, CONNACK)
	b = append(b, bit(c.SessionPresent && c.Reason == Success && v != V31, 1), code)
	return prefixLength(c.Properties.append(b, v), body)
}
