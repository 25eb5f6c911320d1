package mqtt

import "fmt"

const (
	idPayloadFormat     = 0x01
	idMessageExpiry     = 0x02
	idContentType       = 0x03
	idResponseTopic     = 0x08
	idCorrelationData   = 0x09
	idSubscriptionID    = 0x0B
	idSessionExpiry     = 0x11
	idAssignedClientID  = 0x12
	idServerKeepAlive   = 0x13
	idAuthMethod        = 0x15
	idAuthData          = 0x16
	idRequestProblem    = 0x17
	idWillDelay         = 0x18
	idRequestResponse   = 0x19
	idResponseInfo      = 0x1A
	idServerReference   = 0x1C
	idReasonString      = 0x1F
	idReceiveMaximum    = 0x21
	idTopicAliasMaximum = 0x22
	idTopicAlias        = 0x23
	idMaximumQoS        = 0x24
	idRetainAvailable   = 0x25
	idUser              = 0x26
	idMaximumPacketSize = 0x27
	idWildcardAvailable = 0x28
	idSubIDAvailable    = 0x29
	idSharedAvailable   = 0x2A
)

// propertySet has one bit per property identifier.
type propertySet uint64

func (s propertySet) has(id byte) bool { return s&(1<<id) != 0 }

// Which properties each packet may carry: table 2-4 of the specification.
const (
	forwarded  propertySet = 1<<idPayloadFormat | 1<<idContentType | 1<<idResponseTopic | 1<<idCorrelationData | 1<<idUser
	negotiated propertySet = 1<<idSessionExpiry | 1<<idReceiveMaximum | 1<<idMaximumPacketSize | 1<<idTopicAliasMaximum |
		1<<idAuthMethod | 1<<idAuthData

	inUnsubscribe propertySet = 1 << idUser
	inSubscribe               = inUnsubscribe | 1<<idSubscriptionID
	inAck                     = inUnsubscribe | 1<<idReasonString
	inPublish                 = forwarded | 1<<idMessageExpiry | 1<<idTopicAlias | 1<<idSubscriptionID
	inWill                    = forwarded | 1<<idMessageExpiry | 1<<idWillDelay
	inConnect                 = negotiated | 1<<idUser | 1<<idRequestProblem | 1<<idRequestResponse
	inDisconnect              = inAck | 1<<idSessionExpiry | 1<<idServerReference
	inAuth                    = inAck | 1<<idAuthMethod | 1<<idAuthData
	inConnack                 = negotiated | inAck | 1<<idAssignedClientID | 1<<idServerKeepAlive | 1<<idResponseInfo |
		1<<idServerReference | 1<<idMaximumQoS | 1<<idRetainAvailable | 1<<idWildcardAvailable | 1<<idSubIDAvailable |
		1<<idSharedAvailable
)

// property is one checked property. It points into the frame.
type property struct {
	id        byte
	number    uint32
	key, text string
	data      []byte
	encoded   []byte
}

// propertyList walks the properties of a packet.
type propertyList struct {
	allowed, seen propertySet
	// after is how many bytes of the packet follow the list.
	after int
}

// openProperties reads the list's length. Before MQTT 5 the list is empty.
func (f *fields) openProperties(allowed propertySet) propertyList {
	length := 0
	if f.Version == V5 {
		length = int(f.varint())
	}
	if length > len(f.rest) {
		f.malformed("", "has properties that run past its end")
		length = 0
	}
	return propertyList{allowed: allowed, after: len(f.rest) - length}
}

func (l *propertyList) next(f *fields, p *property) bool {
	if len(f.rest) <= l.after {
		return false
	}
	start := f.rest
	p.id = f.byte()
	repeats := p.id == idUser || p.id == idSubscriptionID && f.packet == PUBLISH
	switch {
	case !l.allowed.has(p.id):
		f.malformed("", fmt.Sprintf("cannot carry property 0x%02X", p.id))
	case l.seen.has(p.id) && !repeats:
		f.illegal("", fmt.Sprintf("repeats property 0x%02X", p.id))
	}
	l.seen |= 1 << p.id
	f.propertyValue(p)
	if len(f.rest) < l.after {
		f.malformed("", "has a property that runs past the list's end")
	}
	p.encoded = start[:len(start)-len(f.rest)]
	f.checkProperty(p)
	return f.err == nil
}

func (f *fields) propertyValue(p *property) {
	switch p.id {
	case idMessageExpiry, idSessionExpiry, idWillDelay, idMaximumPacketSize:
		p.number = f.uint32()
	case idServerKeepAlive, idReceiveMaximum, idTopicAliasMaximum, idTopicAlias:
		p.number = uint32(f.uint16())
	case idSubscriptionID:
		p.number = f.varint()
	case idContentType, idResponseTopic, idAssignedClientID, idAuthMethod, idResponseInfo, idServerReference, idReasonString:
		p.text = f.text()
	case idCorrelationData, idAuthData:
		p.data = f.binary()
	case idUser:
		p.key, p.text = f.text(), f.text()
	default:
		p.number = uint32(f.byte())
	}
}

func (f *fields) checkProperty(p *property) {
	switch p.id {
	case idSubscriptionID, idReceiveMaximum, idMaximumPacketSize:
		if p.number == 0 && !f.FromServer {
			f.illegal("", fmt.Sprintf("has property 0x%02X with the value 0", p.id))
		}
	case idTopicAlias:
		if p.number == 0 {
			f.fail(TopicAliasInvalid, "MQTT-3.3.2-8", "has topic alias 0")
		}
	case idResponseTopic:
		if p.text == "" || hasWildcard(p.text) {
			f.badMessageProperty(p, "MQTT-3.3.2-14", "has a response topic that is empty or holds a wildcard")
		}
	case idPayloadFormat:
		if p.number > 1 {
			f.badMessageProperty(p, "", "has an unknown payload format")
		}
	case idRequestProblem, idRequestResponse, idMaximumQoS, idRetainAvailable, idWildcardAvailable, idSubIDAvailable, idSharedAvailable:
		if p.number > 1 && !f.FromServer { // brokers do announce a Maximum QoS of 2
			f.illegal("", fmt.Sprintf("has property 0x%02X with a value other than 0 or 1", p.id))
		}
	}
}

// badMessageProperty leaves the property out if a server relayed it. Brokers
// pass these on unchecked, and would replay the message after every disconnect.
func (f *fields) badMessageProperty(p *property, clause, detail string) {
	if f.FromServer {
		p.encoded = nil
		return
	}
	f.illegal(clause, detail)
}
