// Package outbox delivers the queues of the log to a destination, in order and
// at least once, and keeps what can never be delivered as dead letters.
package outbox

import (
	"errors"

	"holdfast/router"
)

// Link is one live connection to a destination. Serve calls it from one goroutine.
//
// If the destination gives a passing reason for hanging up, the link answers
// Retry for all that is in flight, so that no message is blamed. A link that
// also has the method Blocked() string is not given up as stalled while that
// names a reason, such as a RabbitMQ memory alarm. One that has Blameless() bool
// says with it that no message can have caused its end, as after a timeout.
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
)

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
	ReasonNoSubscriber    = "no_subscriber"    // on_no_subscriber: dead_letter
	ReasonNoDestination   = "no_destination"   // its route ends at a session that is gone
	ReasonAbandoned       = "abandoned"        // session retire --abandon
	ReasonPinnedReplay    = "pinned_replay"    // a replay for a removed filter
	ReasonUnmatched       = "unmatched"        // no route and nothing in the ledger matches it
)
