package api

import "time"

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
