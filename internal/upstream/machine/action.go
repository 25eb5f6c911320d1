package machine

import "time"

// Action is one step for the driver. Each type names the event that reports its result.
type Action interface{ action() }

// Wait has no result. Ask again at Until, or after any event.
type Wait struct{ Until time.Time }

// Acquire starts waiting for the lease in the background. Result: Acquired.
type Acquire struct{}

// GiveUpLease stops renewing, and frees the lease if Release is set. It has no result.
type GiveUpLease struct{ Release bool }

// Load reads the ledger record. Result: Loaded.
type Load struct{}

// Save applies an edit to the ledger record. Result: Saved.
type Save struct{ Edit Edit }

// Remove deletes the ledger record. Result: Removed.
type Remove struct{}

// Dial connects. Result: Connected, DialFailed or LoginRefused.
type Dial struct {
	// Address is 0 for the session's url, and counts its fallbacks from 1.
	Address int
	// CleanStart discards the broker's session, and asks for one that ends with
	// the connection. MQTT 3.1.1 cannot do one without the other.
	CleanStart bool
}

// Serve starts taking deliveries and sending the outbox. It has no result.
type Serve struct{}

// Subscribe sends a SUBSCRIBE for each filter. Result: Subscribed.
type Subscribe struct{ Subscriptions []Subscription }

// Subscription is one filter as it goes on the wire.
type Subscription struct {
	Filter string
	// ID is 0 where the broker takes no Subscription Identifiers.
	ID      uint32
	QoS     byte
	NoLocal bool
}

// Unsubscribe sends an UNSUBSCRIBE for each exact filter. Result: Unsubscribed.
type Unsubscribe struct{ Filters []string }

// Answer is the outcome of SUBSCRIBE or UNSUBSCRIBE for one filter.
type Answer struct {
	Code byte
	// Err means that no answer came. The driver then ends the connection.
	Err error
}

// SendMarker publishes a barrier marker. Result: MarkerSent.
type SendMarker struct{ Topic, Nonce string }

// Probe makes a round trip to the broker, which begins no earlier than At. Result: Probed.
type Probe struct{ At time.Time }

// Hangup acknowledges what was dispatched, then disconnects. Result: Disconnected.
type Hangup struct{}

// AbandonOutbox moves the outbox to the dead letters. Result: OutboxAbandoned.
type AbandonOutbox struct{}

func (Wait) action()          {}
func (Acquire) action()       {}
func (GiveUpLease) action()   {}
func (Load) action()          {}
func (Save) action()          {}
func (Remove) action()        {}
func (Dial) action()          {}
func (Serve) action()         {}
func (Subscribe) action()     {}
func (Unsubscribe) action()   {}
func (SendMarker) action()    {}
func (Probe) action()         {}
func (Hangup) action()        {}
func (AbandonOutbox) action() {}
