// Package mqtt is a strict codec for MQTT 3.1, 3.1.1 and 5, in both directions.
//
// A Reader cuts a stream into frames, a Decoder turns a frame into a packet,
// and each packet has an Append method that encodes it. A decoded Publish
// points into the Reader's buffer; every other packet owns its memory.
//
// Clauses such as [MQTT-3.3.1-2] are numbered as in MQTT 5, unless marked 3.1.1.
package mqtt

import "fmt"

// Version is the protocol level of a CONNECT packet.
type Version byte

// The protocol versions.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5"
	}
	return fmt.Sprintf("level %d", byte(v))
}

// Type is the kind of a control packet.
type Type byte

// The packet types.
const (
	CONNECT Type = iota + 1
	CONNACK
	PUBLISH
	PUBACK
	PUBREC
	PUBREL
	PUBCOMP
	SUBSCRIBE
	SUBACK
	UNSUBSCRIBE
	UNSUBACK
	PINGREQ
	PINGRESP
	DISCONNECT
	AUTH
)

var typeNames = [16]string{
	"reserved packet", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
	"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

func (t Type) String() string { return typeNames[t&0x0F] }

// flags are the fixed header flags of every type but PUBLISH.
func (t Type) flags() byte {
	if t == PUBREL || t == SUBSCRIBE || t == UNSUBSCRIBE {
		return 0x02
	}
	return 0
}

const (
	maxVarint = 1<<28 - 1
	// MaxPacketBytes is the size of the largest packet that MQTT can frame.
	MaxPacketBytes = 5 + maxVarint
	// MaxStringBytes is the length of the longest string or binary field.
	MaxStringBytes = 65535
	// MaxSubscriptionID is the highest Subscription Identifier.
	MaxSubscriptionID = maxVarint
)

// Frame is one packet, not yet decoded.
type Frame struct {
	Type  Type
	Flags byte
	// Body is what follows the fixed header.
	Body []byte
	// Size is the length of the whole packet on the wire.
	Size int
}

// Decoder decodes the frames of one connection. Its errors are all *Error.
type Decoder struct {
	Version Version
	// FromServer is set by a client. It allows Subscription Identifiers in
	// PUBLISH, and reason codes that the specification does not list for a
	// packet, which real brokers send. A message's illegal response topic or
	// payload format is then left out rather than refused.
	FromServer bool
	// AllowInvalidUTF8 lets topics, filters and client IDs hold any byte but NUL.
	AllowInvalidUTF8 bool
	// ValidateProperties refuses a message or a will whose properties fail HasPortableProperties.
	ValidateProperties bool
}

// Error is a peer's breach of the protocol, which ends the connection.
type Error struct {
	// Reason is the code to send in CONNACK or DISCONNECT.
	Reason Reason
	// Clause names the rule, such as MQTT-3.3.1-2, where it has a number.
	Clause string
	// Detail quotes nothing that the peer sent, so it is safe to log.
	Detail string
}

func (e *Error) Error() string {
	if e.Clause == "" {
		return fmt.Sprintf("%s: %s", e.Reason, e.Detail)
	}
	return fmt.Sprintf("%s: %s [%s]", e.Reason, e.Detail, e.Clause)
}
