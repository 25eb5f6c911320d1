package outbox

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"holdfast/durability"
	"holdfast/router"
)

// Letter is a parked message.
type Letter struct {
	// ID is a number, after a "u" for the copy of an unmatched delivery. None is reused.
	ID     string
	Reason string
	// Detail is for people.
	Detail   string
	ParkedAt time.Time
	// Route is the route that the message was on, as it was then, with its filter
	// only if its Topic needs that. If it was on none, only From is set.
	Route router.Route
	// Message is as it was before the route's rewrite.
	Message router.Message
	// WasRetained is set if Message has lost its retain flag, because it has set the retained value already.
	WasRetained bool
}

// A letter is stored as its message, with its version as the tag, and a
// letterHeader in a user property before the message's own properties.
// Only a route with a topic template or exactly_once needs version 2.
const (
	letterVersion   = "1"
	letterVersion2  = "2"
	letterHeaderKey = "holdfast-dead-letter"
	unmatchedPrefix = "u"
	maxDetailBytes  = 512
	maxHeaderBytes  = 65535
)

type letterHeader struct {
	Reason       string `json:"reason"`
	Detail       string `json:"detail,omitempty"`
	ParkedUnixMs int64  `json:"parked_unix_ms"`
	Route        string `json:"route,omitempty"`
	From         string `json:"from"`
	To           string `json:"to,omitempty"`
	QoS          byte   `json:"qos,omitempty"`
	StripPrefix  string `json:"strip_prefix,omitempty"`
	AddPrefix    string `json:"add_prefix,omitempty"`
	Filter       string `json:"filter,omitempty"`
	Topic        string `json:"topic,omitempty"`
	ExactlyOnce  bool   `json:"exactly_once,omitempty"`
	WasRetained  bool   `json:"was_retained,omitempty"`
}

func (l *Letter) version() string {
	if l.Route.Topic != "" || l.Route.ExactlyOnce {
		return letterVersion2
	}
	return letterVersion
}

func encodeLetter(letter *Letter) router.Message {
	route := letter.Route
	header := letterHeader{
		Reason: letter.Reason, Detail: letter.Detail[:min(len(letter.Detail), maxDetailBytes)],
		ParkedUnixMs: letter.ParkedAt.UnixMilli(), WasRetained: letter.WasRetained,
		Route: route.Name, From: route.From, To: route.To, QoS: route.QoS,
		StripPrefix: route.StripPrefix, AddPrefix: route.AddPrefix, ExactlyOnce: route.ExactlyOnce,
	}
	if route.Topic != "" {
		header.Filter, header.Topic = route.Filter, route.Topic
	}
	encoded, _ := json.Marshal(header) // strings and numbers always encode
	if len(encoded) > maxHeaderBytes {
		encoded, _ = json.Marshal(letterHeader{Reason: header.Reason, Detail: header.Detail, ParkedUnixMs: header.ParkedUnixMs})
	}
	stored := letter.Message
	stored.Properties = append(router.Properties(nil).WithUser(letterHeaderKey, string(encoded)), stored.Properties...)
	return stored
}

func decodeLetter(idPrefix string, entry *durability.Entry) (Letter, error) {
	id := idPrefix + strconv.FormatUint(entry.Index, 10)
	encoded, _ := entry.Message.Properties.User(letterHeaderKey)
	prefix := router.Properties(nil).WithUser(letterHeaderKey, encoded)
	var header letterHeader
	if entry.Tag != letterVersion && entry.Tag != letterVersion2 || !strings.HasPrefix(string(entry.Message.Properties), string(prefix)) ||
		json.Unmarshal([]byte(encoded), &header) != nil {
		return Letter{}, fmt.Errorf("dead letter %s cannot be read: %w", id, errUnknownFormat)
	}
	letter := Letter{
		ID: id, Reason: header.Reason, Detail: header.Detail, ParkedAt: time.UnixMilli(header.ParkedUnixMs),
		Route: router.Route{
			Name: header.Route, From: header.From, To: header.To, QoS: header.QoS,
			StripPrefix: header.StripPrefix, AddPrefix: header.AddPrefix,
			Filter: header.Filter, Topic: header.Topic, ExactlyOnce: header.ExactlyOnce,
		},
		Message: entry.Message, WasRetained: header.WasRetained,
	}
	letter.Message.Properties = entry.Message.Properties[len(prefix):]
	return letter, nil
}

// parseLetterID returns index 0 for what is no ID.
func parseLetterID(id string) (unmatched bool, index uint64) {
	number, unmatched := strings.CutPrefix(id, unmatchedPrefix)
	index, err := strconv.ParseUint(number, 10, 63)
	if err != nil {
		return false, 0
	}
	return unmatched, index
}
