package api

import "time"

// EventKind says what happened to a client or a message.
type EventKind string

// The kinds of event.
const (
	EventConnect      EventKind = "connect"
	EventDisconnect   EventKind = "disconnect"
	EventSubscribe    EventKind = "subscribe"
	EventUnsubscribe  EventKind = "unsubscribe"
	EventPublish      EventKind = "publish"  // a local client's message or will came in
	EventReceived     EventKind = "received" // an upstream's message came in
	EventRedrive      EventKind = "redrive"  // a dead letter came in again
	EventDenied       EventKind = "denied"   // the ACL kept a client from writing or reading it
	EventRefused      EventKind = "refused"  // a connection, a subscription or a message was not accepted
	EventRouted       EventKind = "routed"
	EventUnrouted     EventKind = "unrouted" // no route takes it
	EventQueued       EventKind = "queued"   // for a local subscriber
	EventRetained     EventKind = "retained"
	EventSent         EventKind = "sent"
	EventAcknowledged EventKind = "acknowledged"
	EventParked       EventKind = "parked"
	EventDropped      EventKind = "dropped"
	EventSkipped      EventKind = "skipped" // the trace's reader was too slow for Count events
)

// TraceEvent is one line of GET /api/v1/trace.
type TraceEvent struct {
	Time  time.Time `json:"time"`
	Event EventKind `json:"event"`

	// ClientID is the publisher until a message is routed, and the subscriber from there on.
	ClientID string `json:"client_id,omitempty"`
	Username string `json:"username,omitempty"`
	Address  string `json:"address,omitempty"`
	// Session is the upstream that the message comes from or goes to.
	Session string `json:"session,omitempty"`
	Route   string `json:"route,omitempty"`
	Filter  string `json:"filter,omitempty"`

	// Topic is empty where the message is not at hand, as when a full queue drops its oldest.
	Topic            string `json:"topic,omitempty"`
	DestinationTopic string `json:"destination_topic,omitempty"`
	// QoS, Retain and PayloadBytes describe a message as it comes in.
	QoS          *byte `json:"qos,omitempty"`
	Retain       bool  `json:"retain,omitempty"`
	PayloadBytes *int  `json:"payload_bytes,omitempty"`

	// Reason is the label under which the metrics count it, and Detail is for people.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Rule is the ACL line that decided, or says that none did.
	Rule string `json:"rule,omitempty"`
	// Count is set where the event stands for a number of messages or events.
	Count uint64 `json:"count,omitempty"`
}

// TraceSelection chooses events. Empty fields match all.
type TraceSelection struct {
	// Client is a client ID, or the name of a session.
	Client string
	Filter string
}

// TopicReport is one line of GET /api/v1/topics: the messages that came in since the line before.
type TopicReport struct {
	Time    time.Time       `json:"time"`
	Seconds float64         `json:"seconds"`
	Topics  []TopicActivity `json:"topics"`
	// Unlisted counts the messages on topics for which the report had no room.
	Unlisted uint64 `json:"unlisted"`
}

// TopicActivity is the traffic on one topic, and its latest message.
type TopicActivity struct {
	Topic    string `json:"topic"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	// Refused counts those of Messages that were denied or refused.
	Refused uint64 `json:"refused"`
	// From is a client ID, or the name of a session.
	From          string `json:"from"`
	QoS           byte   `json:"qos"`
	Retain        bool   `json:"retain"`
	PayloadBytes  int    `json:"payload_bytes"`
	PayloadBase64 []byte `json:"payload_base64"` // only the start, if shorter than PayloadBytes
}
