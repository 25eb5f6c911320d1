// Package link is one connection to an upstream MQTT broker, over TCP, TLS or
// WebSocket. It never reconnects: packet IDs and acknowledgements mean
// something only on the connection that they came from.
//
// On MQTT 5, paho.golang sends CONNECT, SUBSCRIBE, UNSUBSCRIBE and DISCONNECT.
// Messages, their acknowledgements and all of 3.1.1 use our own codec. One
// goroutine reads and one writes, and the reader never waits for the writer.
package link

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/transport"
	"holdfast/router"
)

// Options describe one connection.
type Options struct {
	// URL has the scheme mqtt, mqtts, ws or wss. Credentials in it are ignored.
	URL    string
	Dialer transport.Dialer
	// TLS serves mqtts and wss; nil trusts the system's roots.
	TLS *tls.Config
	// Version is mqtt.V5, the default, or mqtt.V311.
	Version mqtt.Version

	ClientID, Username, Password string
	CleanStart                   bool
	// Bridge announces a bridge on 3.1.1, as Mosquitto does. A broker that knows the flag keeps
	// the retain flag of what it delivers, and does not send our own messages back.
	Bridge bool
	// KeepAlive is in whole seconds; 0 sends no pings, unless the broker asks for them.
	KeepAlive time.Duration
	// Will is optional. Its properties and expiry are not sent.
	Will *router.Message

	// SessionExpiry and ReceiveMaximum apply to MQTT 5.
	SessionExpiry  time.Duration
	ReceiveMaximum int

	// MaxQoS, if set, and NoRetain are limits that the broker does not announce. They lower what is Granted.
	MaxQoS   *byte
	NoRetain bool
	// MaxSendBytes limits the packets that carry our messages, for a broker that
	// does not announce its limit. 0 means none.
	MaxSendBytes int
	// MaxReceiveBytes marks larger deliveries as Oversize. The broker is not told,
	// because it would drop them silently. 0 means no limit.
	MaxReceiveBytes int

	// Compress offers permessage-deflate on a WebSocket. If the broker agrees, a packet that
	// expands past MaxExpandedBytes ends the connection with ErrExpandsTooFar.
	Compress         bool
	MaxExpandedBytes int
	// Linger is how long publishes and acknowledgements may wait for others to share their write.
	Linger time.Duration
	// NoAliases sends every topic in full, though the broker grants aliases.
	NoAliases bool
	// OmitProperties names user properties that are taken off every message.
	OmitProperties []string

	// Timeout bounds connecting, and a write that makes no progress. The default is 30 s.
	Timeout time.Duration
	// MayWrite, if set, is asked before every write to the socket. An error ends
	// the connection with nothing more written.
	MayWrite func() error
}

// Granted is what the broker's CONNACK says, with defaults filled in.
type Granted struct {
	SessionPresent bool
	// SessionExpiry is what we asked for, unless the broker changed it.
	SessionExpiry time.Duration
	KeepAlive     time.Duration
	// ReceiveMaximum is the most publishes that may be unacknowledged.
	ReceiveMaximum int
	// MaxPacketBytes is the lower of the broker's limit and Options.MaxSendBytes.
	MaxPacketBytes int
	MaxQoS         byte

	Retain, Wildcards, SharedSubscriptions bool
	// SubscriptionIDs is false on 3.1.1.
	SubscriptionIDs bool
	// Compressed means that the broker has agreed to Options.Compress.
	Compressed bool
}

// Subscription is a filter to subscribe to.
type Subscription struct {
	Filter string
	QoS    byte
	// ID is the Subscription Identifier, or 0. It is left out if the broker has none.
	ID uint32
	// NoLocal is left out on a shared filter and on 3.1.1.
	NoLocal bool
	// SendRetained asks for the retained messages even if the subscription exists, as 3.1.1 always does.
	SendRetained bool
}

// Delivery is a message from the broker. Its topic may not be UTF-8, and its packet may be
// Malformed, since refusing it would only make the broker send it again.
type Delivery struct {
	Message router.Message
	// SubscriptionIDs holds every identifier in the packet.
	SubscriptionIDs []uint32
	// Ack is the zero value at QoS 0.
	Ack Ack
	Dup bool
	// AfterSuback means that a SUBSCRIBE of this connection had been answered before it came.
	AfterSuback bool
	// Oversize means that the packet, which is whole, exceeds Options.MaxReceiveBytes.
	Oversize bool
	// Malformed means that the topic is not a valid one, or that some properties were unreadable and are left out.
	Malformed bool
}

// Ack is the right to acknowledge one delivery, on its own connection. It may
// be kept after the Delivery is gone.
type Ack struct {
	conn     *Conn
	sequence uint64
	packetID uint16
	qos      byte
}

// QoS2PacketID is the packet ID of a QoS 2 delivery, and 0 for any other.
func (a Ack) QoS2PacketID() uint16 {
	if a.qos < 2 {
		return 0
	}
	return a.packetID
}

// Goodbye says how Disconnect leaves.
type Goodbye struct {
	// WithWill has the broker publish our will.
	WithWill bool
	// ExpireSession ends the session on MQTT 5. On 3.1.1 only a connection with CleanStart can.
	ExpireSession bool
}

// ErrClosed is the error of a connection that we ended ourselves.
var ErrClosed = errors.New("the connection is closed")

// ErrExpandsTooFar ends a compressed connection before it inflates a packet above Options.MaxExpandedBytes.
var ErrExpandsTooFar = errors.New("a compressed message expands past broker.max_packet_size or max_memory")

// HandshakeError is a failure of Dial after the broker has seen what we ask for,
// so that asking for less might succeed.
type HandshakeError struct{ error }

func (e *HandshakeError) Unwrap() error { return e.error }

// BrokerError is a refusal in a CONNACK or a PUBACK, or the broker's DISCONNECT.
type BrokerError struct {
	Packet mqtt.Type
	Reason mqtt.Reason
	// Text is the broker's own explanation, or the server that it points to.
	Text string
}

func (e *BrokerError) Error() string {
	what := "ended the connection"
	switch e.Packet {
	case mqtt.CONNACK:
		what = "refused the connection"
	case mqtt.PUBACK:
		what = "refused the message"
	}
	return fmt.Sprintf("the broker %s: %s", what, explain(e.Reason, e.Text))
}

func explain(reason mqtt.Reason, text string) string {
	if text == "" {
		return reason.String()
	}
	return fmt.Sprintf("%s: %.200q", reason, text)
}
