package admin

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// DeadLettersPath is the root of the dead-letter API.
const DeadLettersPath = "/api/v1/dead-letters"

const (
	defaultLetterPage = 100
	// MaxLetterPage is the most dead letters in one reply.
	MaxLetterPage = 1000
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

// Path is the request for the query.
func (q LetterQuery) Path() string {
	return DeadLettersPath + "?" + url.Values{
		"route": {q.Route}, "reason": {q.Reason}, "after": {q.After}, "limit": {strconv.Itoa(q.Limit)},
	}.Encode()
}

// LetterPage lists dead letters, oldest first.
type LetterPage struct {
	Letters []DeadLetter `json:"letters"`
	// Next is empty on the last page.
	Next string `json:"next"`
	// Total counts all dead letters, whether they match or not.
	Total int `json:"total"`
}

// LetterSelection names the dead letters that meet every given condition.
// With no condition, All must be set.
type LetterSelection struct {
	IDs    []string `json:"ids,omitempty"`
	Route  string   `json:"route,omitempty"`
	Reason string   `json:"reason,omitempty"`
	All    bool     `json:"all,omitempty"`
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
}

// LetterResult is the outcome of a redrive or a delete.
type LetterResult struct {
	Done int `json:"done"`
	// Failed counts the letters that stay, and Failures explains the first of them.
	Failed   int             `json:"failed"`
	Failures []LetterFailure `json:"failures"`
}

// LetterFailure says why a letter stays.
type LetterFailure struct {
	ID    string `json:"id"`
	Error string `json:"error"`
}

// DeadLetters is what the API needs of the dead letters.
type DeadLetters interface {
	ListLetters(context.Context, LetterQuery) (LetterPage, error)
	ShowLetter(ctx context.Context, id string) (DeadLetter, error)
	RedriveLetters(context.Context, RedriveRequest) (LetterResult, error)
	DeleteLetters(context.Context, LetterSelection) (LetterResult, error)
}

// HandleDeadLetters adds the dead-letter API.
func (s *Server) HandleDeadLetters(letters DeadLetters) {
	s.Handle("GET "+DeadLettersPath, JSON(func(r *http.Request) (LetterPage, error) {
		query, err := parseLetterQuery(r.URL.Query())
		if err != nil {
			return LetterPage{}, err
		}
		return letters.ListLetters(r.Context(), query)
	}))
	s.Handle("GET "+DeadLettersPath+"/{id}", JSON(func(r *http.Request) (DeadLetter, error) {
		return letters.ShowLetter(r.Context(), r.PathValue("id"))
	}))
	s.Handle("POST "+DeadLettersPath+"/redrive", JSON(func(r *http.Request) (LetterResult, error) {
		request, err := Body[RedriveRequest](r)
		if err != nil {
			return LetterResult{}, err
		}
		return letters.RedriveLetters(r.Context(), request)
	}))
	s.Handle("POST "+DeadLettersPath+"/delete", JSON(func(r *http.Request) (LetterResult, error) {
		selection, err := Body[LetterSelection](r)
		if err != nil {
			return LetterResult{}, err
		}
		return letters.DeleteLetters(r.Context(), selection)
	}))
}

func parseLetterQuery(values url.Values) (query LetterQuery, err error) {
	query = LetterQuery{Route: values.Get("route"), Reason: values.Get("reason"), After: values.Get("after"), Limit: defaultLetterPage}
	if values.Has("limit") {
		if query.Limit, err = strconv.Atoi(values.Get("limit")); err != nil || query.Limit < 1 || query.Limit > MaxLetterPage {
			return query, Errorf(http.StatusBadRequest, "limit must be a number from 1 to %d", MaxLetterPage)
		}
	}
	return query, nil
}

// RemoteDeadLetters is the dead letters of a running process.
type RemoteDeadLetters struct{ Client *Client }

// ListLetters implements DeadLetters.
func (r RemoteDeadLetters) ListLetters(ctx context.Context, query LetterQuery) (LetterPage, error) {
	return Get[LetterPage](ctx, r.Client, query.Path())
}

// ShowLetter implements DeadLetters.
func (r RemoteDeadLetters) ShowLetter(ctx context.Context, id string) (DeadLetter, error) {
	return Get[DeadLetter](ctx, r.Client, DeadLettersPath+"/"+url.PathEscape(id))
}

// RedriveLetters implements DeadLetters.
func (r RemoteDeadLetters) RedriveLetters(ctx context.Context, request RedriveRequest) (LetterResult, error) {
	return Post[LetterResult](ctx, r.Client, DeadLettersPath+"/redrive", request)
}

// DeleteLetters implements DeadLetters.
func (r RemoteDeadLetters) DeleteLetters(ctx context.Context, selection LetterSelection) (LetterResult, error) {
	return Post[LetterResult](ctx, r.Client, DeadLettersPath+"/delete", selection)
}
