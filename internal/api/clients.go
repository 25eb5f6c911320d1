package api

import "time"

// ClientQuery asks for one page of sessions.
type ClientQuery struct {
	// Search is a part of the client ID or the user name, in any case.
	Search        string
	Offset, Limit int
}

// ClientList is the body of GET /api/v1/clients. The longest queues come first.
type ClientList struct {
	// Total counts all sessions, and Matching those that the search finds.
	Total    int           `json:"total"`
	Matching int           `json:"matching"`
	Clients  []ClientEntry `json:"clients"`
}

// ClientEntry is one session of the local broker. Address and Protocol are empty while its client is absent.
type ClientEntry struct {
	ID            string    `json:"id"`
	Username      string    `json:"username"`
	Connected     bool      `json:"connected"`
	Persistent    bool      `json:"persistent"`
	Address       string    `json:"address"`
	Protocol      string    `json:"protocol"`
	Subscriptions int       `json:"subscriptions"`
	Queued        int       `json:"queued"`
	QueuedBytes   int64     `json:"queued_bytes"`
	InFlight      int       `json:"in_flight"`
	LeftAt        time.Time `json:"left_at,omitzero"`
	ExpiresAt     time.Time `json:"expires_at,omitzero"`
}

// ClientName picks a session. Username is needed only where several users have chosen one client ID.
type ClientName struct {
	ID       string  `json:"id"`
	Username *string `json:"username,omitempty"`
}

// ClientDetail is all that is known of one client.
type ClientDetail struct {
	// HasSession is false for a client that was refused, or whose session has ended. Only ID and Events are then set.
	HasSession bool `json:"has_session"`
	ClientEntry
	// OtherUsers have sessions of their own under this client ID.
	OtherUsers []string       `json:"other_users,omitempty"`
	Filters    []ClientFilter `json:"filters"`
	WillTopic  string         `json:"will_topic,omitempty"`

	// These are known while the client is connected.
	KeepaliveSeconds int `json:"keepalive_seconds,omitempty"`
	MaxInFlight      int `json:"max_in_flight,omitempty"`
	WaitingQoS0      int `json:"waiting_qos0,omitempty"`
	// UnacknowledgedSeconds is how long ago the oldest delivery in flight was sent.
	UnacknowledgedSeconds float64 `json:"unacknowledged_seconds,omitempty"`

	Oldest *QueuedMessage `json:"oldest,omitempty"`
	// HoldUp says why the queue does not move, if it does not.
	HoldUp string `json:"hold_up,omitempty"`
	// QueueEnd is the Before of a purge that spares what is queued after this look.
	QueueEnd uint64 `json:"queue_end,omitempty"`
	// Events has the latest first.
	Events []ClientEvent `json:"events"`
}

// ClientFilter is one subscription.
type ClientFilter struct {
	Filter            string `json:"filter"`
	QoS               byte   `json:"qos"`
	NoLocal           bool   `json:"no_local,omitempty"`
	RetainAsPublished bool   `json:"retain_as_published,omitempty"`
}

// QueuedMessage describes a message in a queue.
type QueuedMessage struct {
	Topic        string    `json:"topic"`
	PayloadBytes int       `json:"payload_bytes"`
	ArrivedAt    time.Time `json:"arrived_at"`
	AgeSeconds   float64   `json:"age_seconds"`
	// Sent is set if its delivery has begun.
	Sent bool `json:"sent"`
}

// ClientEvent is a refusal, a drop or a disconnect that a client has had, once or many times.
type ClientEvent struct {
	// Time, Topic, Username and Address are those of the latest time.
	Time     time.Time `json:"time"`
	FirstAt  time.Time `json:"first_at"`
	Count    uint64    `json:"count"`
	Event    EventKind `json:"event"`
	Reason   string    `json:"reason"`
	Detail   string    `json:"detail"`
	Rule     string    `json:"rule,omitempty"`
	Topic    string    `json:"topic,omitempty"`
	Username string    `json:"username,omitempty"`
	Address  string    `json:"address,omitempty"`
}

// ClientAction is what an operator does to a client. Each is the last element of its route.
type ClientAction string

// The actions.
const (
	ClientKick   ClientAction = "kick"
	ClientPurge  ClientAction = "purge"
	ClientDelete ClientAction = "delete"
)

// ClientRequest is the body of POST /api/v1/clients/{action}.
type ClientRequest struct {
	ClientName
	// Before, unless 0, limits a purge to what was queued when that was the QueueEnd.
	Before uint64 `json:"before,omitempty"`
}

// ClientResult is what an action did.
type ClientResult struct {
	ID           string `json:"id"`
	Disconnected bool   `json:"disconnected"`
	Discarded    int    `json:"discarded"`
	// Queued is what the session still holds. After a delete it is what came by a share group, which other members may take.
	Queued int `json:"queued"`
}
