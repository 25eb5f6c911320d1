package api

import (
	"time"
	"unicode/utf8"
)

// RetainedQuery asks for one page of retained messages.
type RetainedQuery struct {
	Filter string
	// Search is a part of the topic, in any case.
	Search string
	// After is the Next of the page before.
	After string
	Limit int
}

// RetainedList is the body of GET /api/v1/retained, in the order of the topics.
type RetainedList struct {
	// Total counts the matches on all pages.
	Total    int             `json:"total"`
	Messages []RetainedEntry `json:"messages"`
	// Next is empty on the last page.
	Next string `json:"next"`
	// AsOf lets a delete spare the values that came after this listing.
	AsOf int64 `json:"as_of"`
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

// Message is a whole message, as `retained get` and `sub` give it.
type Message struct {
	Topic     string    `json:"topic"`
	QoS       byte      `json:"qos"`
	Retain    bool      `json:"retain"`
	ArrivedAt time.Time `json:"arrived_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`

	// Payload holds UTF-8 text, and PayloadBase64 anything else.
	Payload       string `json:"payload"`
	PayloadBase64 []byte `json:"payload_base64,omitempty"`
	PayloadBytes  int    `json:"payload_bytes"`

	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data_base64,omitempty"`
	UserProperties  [][2]string `json:"user_properties,omitempty"`
}

// SetPayload keeps a reference to a payload that is not text.
func (m *Message) SetPayload(payload []byte) {
	if m.PayloadBytes = len(payload); utf8.Valid(payload) {
		m.Payload = string(payload)
	} else {
		m.PayloadBase64 = payload
	}
}

// RetainedDeletion is the body of POST /api/v1/retained/delete.
type RetainedDeletion struct {
	Filter string `json:"filter"`
	// LocalOnly tells nobody. Otherwise an empty retained message is published on each topic, and takes its routes.
	LocalOnly bool `json:"local_only,omitempty"`
	// AsOf, unless 0, spares the values that came after the listing that gave it.
	AsOf int64 `json:"as_of,omitempty"`
}

// RetainedDeleted is what a deletion did.
type RetainedDeleted struct {
	Deleted int `json:"deleted"`
	// Spared counts the matching values that were newer than the request, or than its AsOf.
	Spared int `json:"spared"`
}
