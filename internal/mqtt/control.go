package mqtt

// Disconnect is a DISCONNECT packet. Before MQTT 5 it is empty, and only a
// client sends it.
type Disconnect struct {
	Reason     Reason
	Properties Properties
}

// Disconnect decodes a DISCONNECT.
func (d Decoder) Disconnect(frame Frame) (Disconnect, error) {
	f := d.open(frame)
	var p Disconnect
	if d.Version == V5 {
		p.Reason, p.Properties = f.optionalReason(inDisconnect)
	}
	if d.FromServer && p.Properties.SessionExpirySeconds != nil {
		f.illegal("MQTT-3.14.2-2", "from a server has a session expiry interval")
	}
	return p, f.finish()
}

// Append encodes the packet.
func (p *Disconnect) Append(b []byte, v Version) []byte {
	b, body := beginPacket(b, DISCONNECT)
	if v == V5 {
		b = p.Properties.append(append(b, byte(p.Reason)), v)
	}
	return prefixLength(b, body)
}

// Auth is an AUTH packet of MQTT 5.
type Auth struct {
	Reason     Reason
	Properties Properties
}

// Auth decodes an AUTH.
func (d Decoder) Auth(frame Frame) (Auth, error) {
	f := d.open(frame)
	if d.Version != V5 {
		f.malformed("", "is reserved before MQTT 5")
	}
	var p Auth
	p.Reason, p.Properties = f.optionalReason(inAuth)
	return p, f.finish()
}

// Append encodes the packet.
func (p *Auth) Append(b []byte) []byte {
	b, body := beginPacket(b, AUTH)
	return prefixLength(p.Properties.append(append(b, byte(p.Reason)), V5), body)
}

func (f *fields) optionalReason(allowed propertySet) (reason Reason, properties Properties) {
	if f.more() {
		reason = f.reason()
	}
	if f.more() {
		properties = f.properties(allowed)
	}
	return reason, properties
}

// Ping checks a PINGREQ or a PINGRESP.
func (d Decoder) Ping(frame Frame) error {
	f := d.open(frame)
	return f.finish()
}

// AppendPing encodes a PINGREQ or a PINGRESP.
func AppendPing(b []byte, t Type) []byte { return append(b, byte(t)<<4, 0) }
