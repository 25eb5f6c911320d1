package mosquittodb

import (
	"fmt"
	"slices"
	"strings"

	"holdfast/internal/cli"
)

// Report says what an import brought, and what it could not.
type Report struct {
	Retained      int `json:"retained"`
	Sessions      int `json:"sessions"`
	Subscriptions int `json:"subscriptions"`
	// Queued counts the messages in the sessions' queues, RaisedFromQoS0 among them.
	Queued         int `json:"queued"`
	RaisedFromQoS0 int `json:"raised_from_qos0"`
	// Released counts the QoS 2 publishes that still awaited their PUBREL, and have been passed on.
	Released int       `json:"released"`
	Bridges  []Bridge  `json:"bridges"`
	Seeded   []Seeded  `json:"seeded"`
	LeftOut  []LeftOut `json:"left_out"`
	Notes    []string  `json:"notes"`
}

// Bridge says where one bridge's unsent messages went.
type Bridge struct {
	ClientID string `json:"client_id"`
	// Session is empty if the config has none for it.
	Session string `json:"session"`
	Queued  int    `json:"queued"`
	// Parked are dead letters, as no route to the session takes them.
	Parked int `json:"parked"`
}

// Seeded has the filters that a session's ledger record gained.
type Seeded struct {
	Session string   `json:"session"`
	Filters []string `json:"filters"`
}

// LeftOut counts what was not imported for one reason.
type LeftOut struct {
	What  string `json:"what"`
	Count int    `json:"count"`
}

const (
	leftExpired        = "messages whose expiry has passed"
	leftEndedSession   = "sessions that have expired"
	leftInEndedSession = "messages queued in those sessions"
	leftUnowned        = "messages for clean sessions, which Mosquitto does not save"
)

func newReport() *Report {
	return &Report{Bridges: []Bridge{}, Seeded: []Seeded{}, LeftOut: []LeftOut{}, Notes: []string{}}
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Report) leaveOut(what string, count int) {
	if at := slices.IndexFunc(r.LeftOut, func(l LeftOut) bool { return l.What == what }); at >= 0 {
		r.LeftOut[at].Count += count
	} else if count > 0 {
		r.LeftOut = append(r.LeftOut, LeftOut{what, count})
	}
}

// String is the report for people.
func (r *Report) String() string {
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(cli.Escape(fmt.Sprintf(format, args...)) + "\n") }
	line("Imported:")
	line("  %s", cli.Count(r.Retained, "retained value", "retained values"))
	line("  %s, with %s and %s", cli.Count(r.Sessions, "session", "sessions"),
		cli.Count(r.Subscriptions, "subscription", "subscriptions"), cli.Count(r.Queued, "queued message", "queued messages"))
	for _, b := range r.Bridges {
		if b.Session != "" {
			line("  %s of the bridge %s, into the outbox of %s", cli.Count(b.Queued, "unsent message", "unsent messages"), b.ClientID, b.Session)
		}
		if b.Parked > 0 {
			line("  %s of the bridge %s, as dead letters", cli.Count(b.Parked, "unsent message", "unsent messages"), b.ClientID)
		}
	}
	if r.Released > 0 {
		line("  %s that awaited PUBREL, now passed on", cli.Count(r.Released, "QoS 2 publish", "QoS 2 publishes"))
	}
	for _, s := range r.Seeded {
		line("Seeded the ledger for %s, with %s.", s.Session, cli.Count(len(s.Filters), "filter", "filters"))
	}
	line("Not imported:")
	for _, l := range r.LeftOut {
		line("  %s: %d", l.What, l.Count)
	}
	line("  wills and shared subscriptions, which Mosquitto does not save; clients set them again when they connect")
	for _, note := range r.Notes {
		line("Note: %s", note)
	}
	return text.String()
}
