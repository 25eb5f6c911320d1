// Package outbox delivers the queues of the log to a destination, at least once
// or exactly once, and keeps what can never be delivered as dead letters.
package outbox

import (
	"errors"
	"time"

	"holdfast/router"
)

// Link is one live connection to a destination. Serve calls it from one goroutine.
//
// A link that also has the method Blocked() string is not given up as stalled
// while that names a reason, such as a RabbitMQ memory alarm. One that has
// Blameless() bool says with it that no message can have caused its end, as after
// a timeout. Answering Retry for all that is in flight does the same.
type Link interface {
	// Window is the most messages that may be unconfirmed at a time.
	Window() int
	// Send copies a message, whose QoS is 0 or 1, into the link's buffer. It
	// returns a *Refusal if this message can never go on this link; any other
	// error means that the link has ended. A QoS 1 message gets one Confirm with
	// its token, even if the destination's limit lowers it to QoS 0. A QoS 0
	// message gets none.
	Send(token uint64, m *router.Message) error
	// Flush writes the buffer. Send and Flush may block only for a bounded time.
	Flush() error
	// Confirms yields the destination's answers, in any order, and is closed when
	// the link ends. Each slice then belongs to the receiver. The link must not
	// stop reading from the network while the receiver is busy.
	Confirms() <-chan []Confirm
}

type (
	blockingLink  interface{ Blocked() string }
	blamelessLink interface{ Blameless() bool }
	// A lingeringLink's Flush may hold the buffer back for a while, to write more at once.
	lingeringLink interface{ FlushNow() error }
	// A heldLink tells when our own side last kept it from reading, which is not the destination's delay.
	heldLink interface{ HeldUntil() time.Time }
)

// MQTTLink is a Link to an MQTT broker, which can also carry messages exactly once.
// It answers Retry only for a message that the broker has refused.
type MQTTLink interface {
	Link

	// HasQoS2 reports whether the broker may be sent QoS 2.
	HasQoS2() bool
	// SendQoS2 is Send with a packet ID from FirstQoS2PacketID on, which the link uses for nothing else.
	// PUBREC confirms it as Received. Accepted means that the broker took it at QoS 1.
	SendQoS2(token uint64, m *router.Message, packetID uint16, dup bool) error
	// Release buffers a PUBREL, whose PUBCOMP confirms it as Accepted.
	Release(token uint64, packetID uint16) error

	// AnnouncesWindow is false if the protocol gives the broker no way to state its limit.
	AnnouncesWindow() bool
	// RoundTrip is the least time that a confirmation is expected to take.
	RoundTrip() time.Duration
	// BeginPing sends a ping behind all that was flushed. Its result says whether the answer
	// has come, after every earlier confirmation, and for how long nothing at all has.
	BeginPing() (result func() (answered bool, silence time.Duration))
	// Complaint is the broker's reason for hanging up, if that may be about a message or
	// about the broker's own load. Otherwise it is empty.
	Complaint() string
}

// FirstQoS2PacketID starts the packet IDs that outlive a connection. They go up to 65,535.
const FirstQoS2PacketID = 1<<16 - qos2PacketIDs

const qos2PacketIDs = 4096

// Confirm is the destination's answer to one message.
type Confirm struct {
	Token   uint64
	Outcome Outcome
	// Reason is the destination's own explanation, such as "0x87 not authorized".
	Reason string
}

// Outcome says what becomes of a message that was sent.
type Outcome byte

// The outcomes.
const (
	Accepted Outcome = iota // it leaves the outbox
	Retry                   // a passing refusal: it is sent again
	Refused                 // refused for good: it becomes a dead letter
	Failed                  // refused, perhaps for good: it is sent again, and parked if only others get through
	Received                // the first half of QoS 2: it is never sent again, and is to be released
)

// Refusal is the error for a message that a link can never carry.
type Refusal struct {
	// Reason is a dead-letter reason, such as ReasonTooLarge.
	Reason string
	// Detail is for people, such as "2048 bytes, and the limit is 1024".
	Detail string
}

func (r *Refusal) Error() string { return r.Reason + ": " + r.Detail }

// ErrStalled means that the destination stopped confirming. The link should be replaced.
var ErrStalled = errors.New("the destination has stopped confirming messages")

// errLinkEnded means that a write failed, or that the link closed its channel of confirmations.
var errLinkEnded = errors.New("the connection ended")

// Why a message is a dead letter.
const (
	ReasonTooLarge        = "too_large"        // above the destination's packet size
	ReasonRefused         = "refused"          // the destination refused it for good
	ReasonDropsConnection = "drops_connection" // the destination hangs up whenever it is sent
	ReasonInvalidTopic    = "invalid_topic"    // the route's rewrite gives no valid topic
	ReasonMalformed       = "malformed"        // an upstream sent it in a packet that breaks the protocol
	ReasonNoSubscriber    = "no_subscriber"    // on_no_subscriber: dead_letter
	ReasonNoDestination   = "no_destination"   // its route ends at a session that is gone
	ReasonAbandoned       = "abandoned"        // session retire --abandon
	ReasonPinnedReplay    = "pinned_replay"    // a replay for a removed filter
	ReasonUnmatched       = "unmatched"        // no route and nothing in the ledger matches it
)
