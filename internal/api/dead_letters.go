package api

import (
	"context"
	"time"
)

// DeadLetter is a parked message.
type DeadLetter struct {
	ID     string `json:"id"`
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	// Route and To are empty if the message was on no route.
	Route string `json:"route"`
	From  string `json:"from"`
	To    string `json:"to"`
	// Topic is the one it arrived with, and DestinationTopic the route's rewrite of it.
	Topic            string    `json:"topic"`
	DestinationTopic string    `json:"destination_topic"`
	QoS              byte      `json:"qos"`
	Retain           bool      `json:"retain"`
	ArrivedAt        time.Time `json:"arrived_at"`
	ParkedAt         time.Time `json:"parked_at"`
	ExpiresAt        time.Time `json:"expires_at,omitzero"`

	// Payload holds UTF-8 text, and PayloadBase64 anything else. A list has only their start.
	Payload          string `json:"payload"`
	PayloadBase64    []byte `json:"payload_base64,omitempty"`
	PayloadBytes     int    `json:"payload_bytes"`
	PayloadTruncated bool   `json:"payload_truncated,omitempty"`

	// A list leaves these out.
	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data_base64,omitempty"`
	UserProperties  [][2]string `json:"user_properties,omitempty"`
}

// LetterQuery asks for one page of dead letters. Empty fields match all.
type LetterQuery struct {
	Route, Reason string
	// After is the Next of the page before.
	After string
	Limit int
}

// LetterPage lists dead letters, oldest first.
type LetterPage struct {
	Letters []DeadLetter `json:"letters"`
	// Next is empty on the last page.
	Next string `json:"next"`
	// Total counts all dead letters, whether they match or not.
	Total int `json:"total"`
}

// LetterCount is how many dead letters match now.
type LetterCount struct {
	Count   int    `json:"count"`
	Through string `json:"through"`
}

// LetterSelection names the dead letters that meet every given condition.
// With no condition, All must be set.
type LetterSelection struct {
	IDs    []string `json:"ids,omitempty"`
	Route  string   `json:"route,omitempty"`
	Reason string   `json:"reason,omitempty"`
	All    bool     `json:"all,omitempty"`
	// Through, from a LetterCount, leaves out the letters that were parked after that count.
	Through string `json:"through,omitempty"`
}

// Empty reports whether nothing was selected.
func (s LetterSelection) Empty() bool {
	return len(s.IDs) == 0 && s.Route == "" && s.Reason == "" && !s.All
}

// RedriveRequest sends dead letters on: each through its own route, unless Via
// names a route or CurrentRoutes is set.
type RedriveRequest struct {
	LetterSelection
	Via           string `json:"via,omitempty"`
	CurrentRoutes bool   `json:"current_routes,omitempty"`
	// Superseded also sends the retained messages that a newer value has replaced, without their retain flag.
	Superseded bool `json:"superseded,omitempty"`
}

// LetterResult is the outcome of a redrive or a delete.
type LetterResult struct {
	// Done counts the letters that were queued again, or deleted.
	Done int `json:"done"`
	// Failed counts the letters that stay, and Failures explains the first of them.
	Failed   int             `json:"failed"`
	Failures []LetterFailure `json:"failures"`
	// ParkedAgain counts those of Done that a destination refused again, and Reparked has the first by their new IDs.
	ParkedAgain int             `json:"parked_again,omitempty"`
	Reparked    []LetterFailure `json:"reparked,omitempty"`
	// StillQueued is set if a destination had not answered for all of them yet, so more may be parked again.
	StillQueued bool `json:"still_queued,omitempty"`
}

// LetterFailure says why a letter stays.
type LetterFailure struct {
	ID    string `json:"id"`
	Error string `json:"error"`
}

// DeadLetters is what the API needs of the dead letters.
type DeadLetters interface {
	ListLetters(context.Context, LetterQuery) (LetterPage, error)
	CountLetters(context.Context, LetterQuery) (LetterCount, error)
	ShowLetter(ctx context.Context, id string) (DeadLetter, error)
	RedriveLetters(context.Context, RedriveRequest) (LetterResult, error)
	DeleteLetters(context.Context, LetterSelection) (LetterResult, error)
}
