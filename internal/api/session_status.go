package api

import "time"

// SessionStatus describes one upstream session.
type SessionStatus struct {
	Name string `json:"name"`
	URL  string `json:"url"`
	// URLInUse is URL or one of the fallbacks, and empty while the session is disconnected.
	URLInUse string `json:"url_in_use,omitempty"`
	ClientID string `json:"client_id"`
	Mode     string `json:"mode"`
	State    string `json:"state"`
	// Level is the highest readiness level that this session allows.
	Level   Level          `json:"level"`
	Reason  string         `json:"reason"`
	Advice  string         `json:"advice"`
	Filters []FilterStatus `json:"filters"`
	Lease   *LeaseStatus   `json:"lease,omitempty"`
	// Unmatched counts deliveries that matched no route and nothing in the ledger, since start.
	Unmatched uint64 `json:"unmatched"`
	// Compression is "permessage-deflate" or "none", and empty while the session is disconnected.
	Compression string `json:"compression,omitempty"`
	// SentBytes and ReceivedBytes are counted at the socket, since start.
	SentBytes     uint64 `json:"sent_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	// Task is what a running `migrate` or `session` command is doing.
	Task string `json:"task,omitempty"`
	// ExpiresAt is when the upstream would expire the session, while it is disconnected.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// FilterStatus describes one exact filter of a session.
type FilterStatus struct {
	Filter string `json:"filter"`
	State  string `json:"state"`
	// Problem names a refusal or a lowered QoS.
	Problem string `json:"problem,omitempty"`
	// UnsubackCode is the broker's answer to UNSUBSCRIBE, such as "0x11".
	UnsubackCode string `json:"unsuback_code,omitempty"`
}

// LeaseStatus says who owns an exclusive session.
type LeaseStatus struct {
	Owner            string  `json:"owner"`
	Token            uint64  `json:"token"`
	RemainingSeconds float64 `json:"remaining_seconds"`
}
