package mqtt

import (
	"bytes"
	"encoding/binary"
	"strings"
)

// Properties are the MQTT 5 properties of every packet but PUBLISH and its
// acknowledgements. A zero field is absent from the wire and means the
// specification's default. Set only those that the packet may carry. Before
// MQTT 5 none is encoded.
type Properties struct {
	// CONNECT, CONNACK and DISCONNECT.
	SessionExpirySeconds *uint32

	// CONNECT and CONNACK.
	ReceiveMaximum     uint16 // 0 stands for 65,535
	MaximumPacketBytes uint32 // 0 stands for no limit
	TopicAliasMaximum  uint16

	// CONNECT, CONNACK and AUTH.
	AuthMethod *string
	AuthData   []byte

	// CONNECT.
	RequestResponseInfo bool
	NoProblemInfo       bool

	// CONNACK.
	AssignedClientID       string
	ServerKeepAliveSeconds *uint16
	ResponseInfo           string
	MaximumQoS             *byte
	NoRetain               bool
	NoWildcards            bool
	NoSubscriptionIDs      bool
	NoSharedSubscriptions  bool

	// CONNACK and DISCONNECT.
	ServerReference string

	// SUBSCRIBE.
	SubscriptionID uint32

	// CONNACK, SUBACK, UNSUBACK, DISCONNECT and AUTH.
	ReasonString string

	Users []UserProperty
}

// UserProperty is a name and a value that MQTT does not interpret.
type UserProperty struct{ Key, Value string }

func (f *fields) properties(allowed propertySet) Properties {
	var all Properties
	var next property
	list := f.openProperties(allowed)
	for list.next(f, &next) {
		all.set(&next)
	}
	if list.seen.has(idAuthData) && !list.seen.has(idAuthMethod) {
		f.illegal("", "has authentication data without a method")
	}
	return all
}

func (p *Properties) set(from *property) {
	text := func() string { return strings.Clone(from.text) }
	switch from.id {
	case idSessionExpiry:
		p.SessionExpirySeconds = new(from.number)
	case idReceiveMaximum:
		p.ReceiveMaximum = uint16(from.number)
	case idMaximumPacketSize:
		p.MaximumPacketBytes = from.number
	case idTopicAliasMaximum:
		p.TopicAliasMaximum = uint16(from.number)
	case idAuthMethod:
		p.AuthMethod = new(text())
	case idAuthData:
		p.AuthData = bytes.Clone(from.data)
	case idRequestResponse:
		p.RequestResponseInfo = from.number == 1
	case idRequestProblem:
		p.NoProblemInfo = from.number == 0
	case idAssignedClientID:
		p.AssignedClientID = text()
	case idServerKeepAlive:
		p.ServerKeepAliveSeconds = new(uint16(from.number))
	case idResponseInfo:
		p.ResponseInfo = text()
	case idMaximumQoS:
		p.MaximumQoS = new(byte(from.number))
	case idRetainAvailable:
		p.NoRetain = from.number == 0
	case idWildcardAvailable:
		p.NoWildcards = from.number == 0
	case idSubIDAvailable:
		p.NoSubscriptionIDs = from.number == 0
	case idSharedAvailable:
		p.NoSharedSubscriptions = from.number == 0
	case idServerReference:
		p.ServerReference = text()
	case idSubscriptionID:
		p.SubscriptionID = from.number
	case idReasonString:
		p.ReasonString = text()
	case idUser:
		p.Users = append(p.Users, UserProperty{Key: strings.Clone(from.key), Value: text()})
	}
}

func (p *Properties) append(b []byte, v Version) []byte {
	if v != V5 {
		return b
	}
	return prefixLength(p.appendTexts(p.appendFlags(p.appendNumbers(b))), len(b))
}

func (p *Properties) appendNumbers(b []byte) []byte {
	if p.SessionExpirySeconds != nil {
		b = appendUint32Property(b, idSessionExpiry, *p.SessionExpirySeconds)
	}
	if p.ReceiveMaximum != 0 {
		b = appendUint16(append(b, idReceiveMaximum), p.ReceiveMaximum)
	}
	if p.MaximumPacketBytes != 0 {
		b = appendUint32Property(b, idMaximumPacketSize, p.MaximumPacketBytes)
	}
	if p.TopicAliasMaximum != 0 {
		b = appendUint16(append(b, idTopicAliasMaximum), p.TopicAliasMaximum)
	}
	if p.ServerKeepAliveSeconds != nil {
		b = appendUint16(append(b, idServerKeepAlive), *p.ServerKeepAliveSeconds)
	}
	if p.MaximumQoS != nil {
		b = append(b, idMaximumQoS, *p.MaximumQoS)
	}
	if p.SubscriptionID != 0 {
		b = appendVarint(append(b, idSubscriptionID), int(p.SubscriptionID))
	}
	return b
}

func (p *Properties) appendFlags(b []byte) []byte {
	for _, flag := range [...]struct {
		present   bool
		id, value byte
	}{
		{p.RequestResponseInfo, idRequestResponse, 1},
		{p.NoProblemInfo, idRequestProblem, 0},
		{p.NoRetain, idRetainAvailable, 0},
		{p.NoWildcards, idWildcardAvailable, 0},
		{p.NoSubscriptionIDs, idSubIDAvailable, 0},
		{p.NoSharedSubscriptions, idSharedAvailable, 0},
	} {
		if flag.present {
			b = append(b, flag.id, flag.value)
		}
	}
	return b
}

func (p *Properties) appendTexts(b []byte) []byte {
	if p.AuthMethod != nil {
		b = appendField(append(b, idAuthMethod), *p.AuthMethod)
	}
	if p.AuthData != nil {
		b = appendField(append(b, idAuthData), p.AuthData)
	}
	b = appendTextProperty(b, idAssignedClientID, p.AssignedClientID)
	b = appendTextProperty(b, idResponseInfo, p.ResponseInfo)
	b = appendTextProperty(b, idServerReference, p.ServerReference)
	b = appendTextProperty(b, idReasonString, p.ReasonString)
	for _, user := range p.Users {
		b = appendField(appendField(append(b, idUser), user.Key), user.Value)
	}
	return b
}

func appendUint32Property(b []byte, id byte, value uint32) []byte {
	return binary.BigEndian.AppendUint32(append(b, id), value)
}

func appendTextProperty(b []byte, id byte, text string) []byte {
	if text == "" {
		return b
	}
	return appendField(append(b, id), text)
}
