package mqtt

import (
	"bytes"
	"strings"

	"holdfast/router"
)

const (
	flagReserved   = 0x01
	flagCleanStart = 0x02
	flagWill       = 0x04
	willQoSShift   = 3
	flagWillRetain = 0x20
	flagPassword   = 0x40
	flagUsername   = 0x80

	bridgeBit = 0x80
)

// Connect is a CONNECT packet.
type Connect struct {
	Version Version
	// Bridge is Mosquitto's mark on protocol level 3 or 4. It asks for No Local
	// and Retain As Published on every subscription.
	Bridge           bool
	CleanStart       bool
	KeepAliveSeconds uint16
	ClientID         string
	Will             *Will

	HasUsername, HasPassword bool
	Username                 string
	Password                 []byte

	Properties Properties
}

// Will is the message that a server publishes for a client that has vanished.
type Will struct {
	Topic         string
	Payload       []byte
	Properties    router.Properties
	DelaySeconds  uint32
	ExpirySeconds uint32
	QoS           byte
	Retain        bool
	HasExpiry     bool
}

// Message returns the will as published now. It shares w's memory.
func (w *Will) Message(nowUnixMs int64) router.Message {
	p := Publish{
		Topic: w.Topic, Payload: w.Payload, Properties: w.Properties,
		QoS: w.QoS, Retain: w.Retain, HasExpiry: w.HasExpiry, ExpirySeconds: w.ExpirySeconds,
	}
	return p.Message(nowUnixMs)
}

func (v Version) protocolName() string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// Connect decodes the first packet of a connection, whatever d.Version is. With
// an error, the result's Version says how to encode the refusal; it is 0 if the
// peer does not speak MQTT and should get none.
func (d Decoder) Connect(frame Frame) (Connect, error) {
	var c Connect
	d.Version = V31 // which leaves the header's flags open
	f := d.open(frame)
	if frame.Type != CONNECT {
		f.illegal("MQTT-3.1.0-1", "came before CONNECT")
	}
	if f.protocol(&c); f.err != nil {
		return c, f.err
	}
	f.Version = c.Version
	f.checkHeaderFlags(&frame)

	flags := f.connectFlags()
	c.CleanStart = flags&flagCleanStart != 0
	c.KeepAliveSeconds = f.uint16()
	c.Properties = f.properties(inConnect)
	c.ClientID = strings.Clone(f.name())
	if flags&flagWill != 0 {
		c.Will = f.will(flags)
	}
	// In 3.1 the packet's length overrules these two flags.
	if c.HasUsername = flags&flagUsername != 0 && (f.more() || c.Version != V31); c.HasUsername {
		c.Username = strings.Clone(f.text())
	}
	if c.HasPassword = flags&flagPassword != 0 && (f.more() || c.Version != V31); c.HasPassword {
		c.Password = bytes.Clone(f.binary())
	}
	if !f.more() && c.ClientID == "" && (c.Version == V31 || c.Version == V311 && !c.CleanStart) {
		f.fail(ClientIDNotValid, "3.1.1 MQTT-3.1.3-8", "needs a client identifier")
	}
	return c, f.finish()
}

func (f *fields) protocol(c *Connect) {
	name, level := string(f.binary()), f.byte()
	if f.err != nil || name != V31.protocolName() && name != V311.protocolName() {
		f.fail(UnsupportedProtocolVersion, "MQTT-3.1.2-1", "names another protocol")
		return
	}
	c.Version, c.Bridge = Version(level&^bridgeBit), level&bridgeBit != 0
	if c.Version < V31 || c.Version > V5 || name != c.Version.protocolName() || c.Bridge && c.Version == V5 {
		c.Version = V311 // every client can read that refusal
		f.fail(UnsupportedProtocolVersion, "MQTT-3.1.2-2", "asks for a version other than 3.1, 3.1.1 or 5")
	}
}

func (f *fields) connectFlags() byte {
	flags := f.byte()
	willQoS := flags >> willQoSShift & 3
	switch {
	case willQoS == 3:
		f.malformed("MQTT-3.1.2-12", "has will QoS 3")
	case f.Version == V31:
		// It leaves the unused flag open, and the will's flags when there is no will.
	case flags&flagReserved != 0:
		f.malformed("MQTT-3.1.2-3", "has its reserved flag set")
	case flags&flagWill == 0 && willQoS != 0:
		f.malformed("MQTT-3.1.2-11", "has a will QoS but no will")
	case flags&flagWill == 0 && flags&flagWillRetain != 0:
		f.malformed("MQTT-3.1.2-13", "has will retain but no will")
	case f.Version == V311 && flags&(flagUsername|flagPassword) == flagPassword:
		f.malformed("3.1.1 MQTT-3.1.2-22", "has a password but no user name")
	}
	return flags
}

func (f *fields) will(flags byte) *Will {
	var p Publish
	w := &Will{QoS: flags >> willQoSShift & 3, Retain: flags&flagWillRetain != 0}
	w.DelaySeconds = f.messageProperties(inWill, &p)
	w.Properties, w.HasExpiry, w.ExpirySeconds = bytes.Clone(p.Properties), p.HasExpiry, p.ExpirySeconds
	w.Topic = strings.Clone(f.name())
	w.Payload = bytes.Clone(f.binary())
	if w.Topic == "" || hasWildcard(w.Topic) {
		f.fail(TopicNameInvalid, "MQTT-4.7.0-1", "has a will topic that is empty or holds a wildcard")
	}
	return w
}

// Append encodes the packet in its own Version.
func (c *Connect) Append(b []byte) []byte {
	flags := bit(c.CleanStart, flagCleanStart) | bit(c.HasUsername, flagUsername) | bit(c.HasPassword, flagPassword)
	if c.Will != nil {
		flags |= flagWill | c.Will.QoS<<willQoSShift | bit(c.Will.Retain, flagWillRetain)
	}
	b, body := beginPacket(b, CONNECT)
	b = append(appendField(b, c.Version.protocolName()), byte(c.Version)|bit(c.Bridge, bridgeBit), flags)
	b = c.Properties.append(appendUint16(b, c.KeepAliveSeconds), c.Version)
	b = appendField(b, c.ClientID)
	if c.Will != nil {
		b = c.Will.append(b, c.Version)
	}
	if c.HasUsername {
		b = appendField(b, c.Username)
	}
	if c.HasPassword {
		b = appendField(b, c.Password)
	}
	return prefixLength(b, body)
}

func (w *Will) append(b []byte, v Version) []byte {
	if v == V5 {
		start := len(b)
		b = append(b, w.Properties...)
		if w.HasExpiry {
			b = appendUint32Property(b, idMessageExpiry, w.ExpirySeconds)
		}
		if w.DelaySeconds != 0 {
			b = appendUint32Property(b, idWillDelay, w.DelaySeconds)
		}
		b = prefixLength(b, start)
	}
	return appendField(appendField(b, w.Topic), w.Payload)
}
