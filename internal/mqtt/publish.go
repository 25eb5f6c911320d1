package mqtt

import (
	"math"

	"holdfast/router"
)

const (
	flagRetain = 0x01
	flagDup    = 0x08
	qosShift   = 1
)

// Publish is a PUBLISH packet.
type Publish struct {
	// Topic is empty when TopicAlias stands for it.
	Topic   string
	Payload []byte
	// Properties are those that a broker forwards with the message; the rest have fields.
	Properties      router.Properties
	SubscriptionIDs []uint32
	ExpirySeconds   uint32
	PacketID        uint16
	TopicAlias      uint16
	QoS             byte
	Retain, Dup     bool
	HasExpiry       bool
}

// NewPublish returns the packet for a message, with what is left of its expiry
// interval [MQTT-3.3.2-6]. That is a second at least: whether an expired
// message is still sent is the caller's decision.
func NewPublish(m *router.Message, nowUnixMs int64) (p Publish) {
	p.SetMessage(m, nowUnixMs)
	return p
}

// SetMessage is NewPublish in place. It sets the fields that a message has, and leaves the others.
func (p *Publish) SetMessage(m *router.Message, nowUnixMs int64) {
	p.Topic, p.Payload, p.Properties, p.QoS, p.Retain = m.Topic, m.Payload, m.Properties, m.QoS, m.Retain
	if p.HasExpiry, p.ExpirySeconds = m.ExpiresUnixMs != 0, 0; p.HasExpiry {
		p.ExpirySeconds = uint32(min(max((m.ExpiresUnixMs-nowUnixMs+999)/1000, 1), math.MaxUint32))
	}
}

// shortestLifeMs lets a message with an expiry interval of 0 reach those who can take it at once.
const shortestLifeMs = 250

// Message returns the message of a packet that has just arrived. It shares p's memory.
func (p *Publish) Message(nowUnixMs int64) (m router.Message) {
	p.MessageInto(&m, nowUnixMs)
	return m
}

// MessageInto is Message in place.
func (p *Publish) MessageInto(m *router.Message, nowUnixMs int64) {
	*m = router.Message{}
	m.Topic, m.Payload, m.Properties = p.Topic, p.Payload, p.Properties
	m.ArrivedUnixMs, m.QoS, m.Retain = nowUnixMs, p.QoS, p.Retain
	if p.HasExpiry {
		m.ExpiresUnixMs = nowUnixMs + max(int64(p.ExpirySeconds)*1000, shortestLifeMs)
	}
}

// Publish decodes into p without allocating, reusing p.SubscriptionIDs. The
// topic, properties and payload point into the frame, so clone what must
// outlive it, the topic too. The frame's properties are rearranged, so it can
// be decoded only once.
func (d Decoder) Publish(frame Frame, p *Publish) error {
	var f fields
	f.open(d, &frame)
	ids := p.SubscriptionIDs[:0]
	*p = Publish{} // field by field from here: a literal would be built elsewhere and copied
	p.QoS, p.Retain, p.Dup, p.SubscriptionIDs = frame.Flags>>qosShift&3, frame.Flags&flagRetain != 0, frame.Flags&flagDup != 0, ids
	if p.QoS == 3 {
		f.malformed("MQTT-3.3.1-4", "has QoS 3")
	}
	if p.QoS == 0 && p.Dup && d.Version != V31 {
		f.malformed("MQTT-3.3.1-2", "has DUP set at QoS 0")
	}
	p.Topic = f.name()
	if p.QoS > 0 {
		p.PacketID = f.packetID()
	}
	switch {
	case d.Version != V5:
	case f.more() && f.rest[0] == 0: // no properties
		f.rest = f.rest[1:]
	default:
		f.messageProperties(inPublish, p)
	}
	switch {
	case p.Topic == "" && p.TopicAlias == 0:
		f.illegal("MQTT-4.7.3-1", "has neither a topic nor a topic alias")
	case hasWildcard(p.Topic):
		f.fail(TopicNameInvalid, "MQTT-3.3.2-2", "has a wildcard in its topic")
	case len(p.SubscriptionIDs) > 0 && !d.FromServer:
		f.illegal("MQTT-3.3.4-6", "from a client has a subscription identifier")
	}
	p.Payload = f.take(len(f.rest))
	return f.finish()
}

// messageProperties reads the properties of a PUBLISH or a will, and moves
// those that are forwarded to the front of their list.
func (f *fields) messageProperties(allowed propertySet, p *Publish) (willDelaySeconds uint32) {
	list := f.openProperties(allowed)
	kept := f.rest[:0]
	var next property
	for list.next(f, &next) {
		switch next.id {
		case idMessageExpiry:
			p.HasExpiry, p.ExpirySeconds = true, next.number
		case idTopicAlias:
			p.TopicAlias = uint16(next.number)
		case idSubscriptionID:
			p.SubscriptionIDs = append(p.SubscriptionIDs, next.number)
		case idWillDelay:
			willDelaySeconds = next.number
		default:
			kept = append(kept, next.encoded...)
		}
	}
	if len(kept) > 0 {
		p.Properties = kept[:len(kept):len(kept)]
		if f.ValidateProperties && !HasPortableProperties(p.Properties) {
			f.malformed("", "has a control character or non-character in a property; remove it, or set broker.validate_properties: false")
		}
	}
	return willDelaySeconds
}

func (p *Publish) propertyBytes() int {
	size := len(p.Properties)
	if p.HasExpiry {
		size += 5
	}
	if p.TopicAlias != 0 {
		size += 3
	}
	for _, id := range p.SubscriptionIDs {
		size += 1 + varintSize(int(id))
	}
	return size
}

func (p *Publish) bodyBytes(v Version) int {
	size := 2 + len(p.Topic) + len(p.Payload)
	if p.QoS > 0 {
		size += 2
	}
	if v == V5 {
		properties := p.propertyBytes()
		size += varintSize(properties) + properties
	}
	return size
}

// Size is the number of bytes that Append adds. A packet above MaxPacketBytes
// cannot be sent.
func (p *Publish) Size(v Version) int { return packetSize(p.bodyBytes(v)) }

// Append encodes the packet.
func (p *Publish) Append(b []byte, v Version) []byte {
	return append(p.AppendHeader(b, v), p.Payload...)
}

// AppendHeader encodes all but the payload, for writing a large one without a copy.
func (p *Publish) AppendHeader(b []byte, v Version) []byte {
	b = append(b, byte(PUBLISH)<<4|bit(p.Dup, flagDup)|p.QoS<<qosShift|bit(p.Retain, flagRetain))
	b = appendField(appendVarint(b, p.bodyBytes(v)), p.Topic)
	if p.QoS > 0 {
		b = appendUint16(b, p.PacketID)
	}
	if v != V5 {
		return b
	}
	if size := p.propertyBytes(); size > 0 {
		return p.appendProperties(appendVarint(b, size))
	}
	return append(b, 0)
}

func (p *Publish) appendProperties(b []byte) []byte {
	b = append(b, p.Properties...)
	if p.HasExpiry {
		b = appendUint32Property(b, idMessageExpiry, p.ExpirySeconds)
	}
	if p.TopicAlias != 0 {
		b = appendUint16(append(b, idTopicAlias), p.TopicAlias)
	}
	for _, id := range p.SubscriptionIDs {
		b = appendVarint(append(b, idSubscriptionID), int(id))
	}
	return b
}
