package mqtt

import (
	"strings"

	"holdfast/router"
)

// The values of Subscription.RetainHandling.
const (
	SendRetained      = 0
	SendRetainedIfNew = 1
	SendNoRetained    = 2
)

const (
	optionNoLocal           = 0x04
	optionRetainAsPublished = 0x08
	retainHandlingShift     = 4
	optionsReserved         = 0xC0
)

// Subscription is a filter with its options. Before MQTT 5 the only option is QoS.
type Subscription struct {
	Filter            string
	QoS               byte
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    byte
}

// Subscribe is a SUBSCRIBE packet.
type Subscribe struct {
	PacketID      uint16
	Subscriptions []Subscription
	Properties    Properties
}

// Unsubscribe is an UNSUBSCRIBE packet.
type Unsubscribe struct {
	PacketID   uint16
	Filters    []string
	Properties Properties
}

// Suback is a SUBACK or UNSUBACK packet, with a reason for each filter. A
// granted QoS is Reason(qos). Before MQTT 5 an UNSUBACK has no reasons.
type Suback struct {
	Type       Type
	PacketID   uint16
	Reasons    []Reason
	Properties Properties
}

// ValidateFilter checks the wildcards and the share group of a decoded filter.
// The Decoder leaves that to its caller, who can refuse one filter and grant
// the rest; whether it must be UTF-8 the Decoder has already settled.
func ValidateFilter(filter string) error {
	return router.ValidateFilter(strings.ToValidUTF8(filter, "?"))
}

// Subscribe decodes a SUBSCRIBE. See ValidateFilter.
func (d Decoder) Subscribe(frame Frame) (Subscribe, error) {
	f := d.open(frame)
	s := Subscribe{PacketID: f.packetID(), Properties: f.properties(inSubscribe)}
	if !f.more() {
		f.illegal("MQTT-3.8.3-2", "has no filter")
	}
	for f.more() {
		s.Subscriptions = append(s.Subscriptions, f.subscription())
	}
	return s, f.finish()
}

func (f *fields) filter() string {
	filter := strings.Clone(f.name())
	if filter == "" {
		f.malformed("MQTT-4.7.3-1", "has an empty filter")
	}
	return filter
}

func (f *fields) subscription() Subscription {
	filter, options := f.filter(), f.byte()
	s := Subscription{
		Filter: filter, QoS: options & 3, RetainHandling: options >> retainHandlingShift & 3,
		NoLocal: options&optionNoLocal != 0, RetainAsPublished: options&optionRetainAsPublished != 0,
	}
	switch {
	case options&optionsReserved != 0, f.Version != V5 && options > 2:
		f.malformed("MQTT-3.8.3-5", "has reserved option bits set")
	case s.QoS == 3:
		f.illegal("", "asks for QoS 3")
	case s.RetainHandling == 3:
		f.illegal("", "asks for Retain Handling 3")
	case s.NoLocal && strings.HasPrefix(filter, "$share/"):
		f.illegal("MQTT-3.8.3-4", "sets No Local on a shared filter")
	}
	return s
}

// Append encodes the packet.
func (s *Subscribe) Append(b []byte, v Version) []byte {
	b, body := beginPacket(b, SUBSCRIBE)
	b = s.Properties.append(appendUint16(b, s.PacketID), v)
	for _, one := range s.Subscriptions {
		options := one.QoS
		if v == V5 {
			options |= bit(one.NoLocal, optionNoLocal) | bit(one.RetainAsPublished, optionRetainAsPublished) |
				one.RetainHandling<<retainHandlingShift
		}
		b = append(appendField(b, one.Filter), options)
	}
	return prefixLength(b, body)
}

// Unsubscribe decodes an UNSUBSCRIBE. See ValidateFilter.
func (d Decoder) Unsubscribe(frame Frame) (Unsubscribe, error) {
	f := d.open(frame)
	u := Unsubscribe{PacketID: f.packetID(), Properties: f.properties(inUnsubscribe)}
	if !f.more() {
		f.illegal("MQTT-3.10.3-2", "has no filter")
	}
	for f.more() {
		u.Filters = append(u.Filters, f.filter())
	}
	return u, f.finish()
}

// Append encodes the packet.
func (u *Unsubscribe) Append(b []byte, v Version) []byte {
	b, body := beginPacket(b, UNSUBSCRIBE)
	b = u.Properties.append(appendUint16(b, u.PacketID), v)
	for _, filter := range u.Filters {
		b = appendField(b, filter)
	}
	return prefixLength(b, body)
}

// Suback decodes a SUBACK or an UNSUBACK.
func (d Decoder) Suback(frame Frame) (Suback, error) {
	f := d.open(frame)
	s := Suback{Type: frame.Type, PacketID: f.packetID(), Properties: f.properties(inAck)}
	if s.Type == UNSUBACK && d.Version != V5 {
		return s, f.finish()
	}
	if !f.more() {
		f.illegal("MQTT-3.8.4-6", "has no reason code")
	}
	for f.more() {
		reason := Reason(f.byte())
		granted := s.Type == SUBACK && reason <= GrantedQoS2
		removed := s.Type == UNSUBACK && (reason == Success || reason == NoSubscriptionExisted)
		if !granted && !removed && !reason.Failed() {
			f.illegal("MQTT-3.9.3-2", "has an unknown reason code")
		}
		s.Reasons = append(s.Reasons, reason)
	}
	return s, f.finish()
}

// Append encodes the packet. Before MQTT 5 every refusal is 0x80.
func (s *Suback) Append(b []byte, v Version) []byte {
	b, body := beginPacket(b, s.Type)
	b = s.Properties.append(appendUint16(b, s.PacketID), v)
	for _, reason := range s.Reasons {
		if v == V5 {
			b = append(b, byte(reason))
		} else if s.Type == SUBACK {
			b = append(b, byte(min(reason, UnspecifiedError)))
		}
	}
	return prefixLength(b, body)
}
