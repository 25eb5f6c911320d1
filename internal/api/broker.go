package api

import "time"

// ClientList is the body of GET /api/v1/clients. The longest queues come first.
type ClientList struct {
	Total   int           `json:"total"`
	Clients []ClientEntry `json:"clients"`
}

// ClientEntry is one session of the local broker.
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

// RetainedList is the body of GET /api/v1/retained, in the order of the topics.
type RetainedList struct {
	Total    int             `json:"total"`
	Messages []RetainedEntry `json:"messages"`
}

// RetainedEntry is one retained message. Preview is the start of its payload, and empty if that is Binary.
type RetainedEntry struct {
	Topic     string    `json:"topic"`
	Preview   string    `json:"preview"`
	Binary    bool      `json:"binary"`
	SizeBytes int       `json:"size_bytes"`
	QoS       byte      `json:"qos"`
	ArrivedAt time.Time `json:"arrived_at"`
}
