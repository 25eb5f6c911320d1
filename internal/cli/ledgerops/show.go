package ledgerops

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/cli"
	"holdfast/lease"
	"holdfast/ledger"
)

// Listing is what `ledger show` prints.
type Listing struct {
	Records []RecordView `json:"records"`
}

// RecordView is one record with its lease.
type RecordView struct {
	Session string `json:"session"`
	// Configured is false for a record that this config does not mention.
	Configured bool `json:"configured"`
	ledger.Identity
	Mode          string       `json:"mode"`
	ExpirySeconds int64        `json:"session_expiry_seconds"`
	Filters       []FilterView `json:"filters"`
	Lease         *LeaseView   `json:"lease,omitempty"`
}

// FilterView is one filter of a record.
type FilterView struct {
	Filter         string  `json:"filter"`
	State          string  `json:"state"`
	SubscriptionID uint32  `json:"subscription_id"`
	Seeded         bool    `json:"seeded"`
	Barrier        bool    `json:"barrier,omitempty"`
	UnsubackCode   string  `json:"unsuback_code,omitempty"`
	Routes         []Route `json:"routes"`
}

// LeaseView is a lease as stored. WrittenAt is the writer's wall clock.
type LeaseView struct {
	Owner      string    `json:"owner"`
	Token      uint64    `json:"token"`
	TTLSeconds float64   `json:"ttl_seconds"`
	Released   bool      `json:"released"`
	WrittenAt  time.Time `json:"written_at"`
}

// Show returns the record of one session, or every record if name is empty.
func (o *Operator) Show(ctx context.Context, name string) (Listing, error) {
	records := make([]ledger.Record, 1)
	var err error
	if name == "" {
		records, err = o.ledger.List(ctx)
	} else {
		records[0], err = o.find(ctx, name)
	}
	if err != nil {
		return Listing{}, err
	}
	listing := Listing{Records: make([]RecordView, len(records))}
	for i, record := range records {
		if listing.Records[i], err = o.view(ctx, record); err != nil {
			return Listing{}, err
		}
	}
	return listing, nil
}

func (o *Operator) view(ctx context.Context, record ledger.Record) (RecordView, error) {
	view := RecordView{
		Session: record.Session, Identity: record.Identity, Mode: record.Mode,
		ExpirySeconds: int64(record.Expiry / time.Second), Filters: []FilterView{},
	}
	if name := o.configured()[record.Identity]; name != "" {
		view.Session, view.Configured = name, true
	}
	for _, f := range record.Filters {
		filter := FilterView{Filter: f.Filter, State: string(f.State), SubscriptionID: f.SubscriptionID, Seeded: f.Seeded, Barrier: f.Barrier, Routes: []Route{}}
		if f.Unsubscribed {
			filter.UnsubackCode = fmt.Sprintf("0x%02x", f.UnsubackCode)
		}
		for _, route := range f.Routes {
			filter.Routes = append(filter.Routes, asConfig(route))
		}
		view.Filters = append(view.Filters, filter)
	}
	info, err := lease.Inspect(ctx, o.store, record.Key())
	if info.Token != 0 {
		view.Lease = &LeaseView{Owner: info.Owner, Token: info.Token, TTLSeconds: info.TTL.Seconds(), Released: info.Released, WrittenAt: info.Written.UTC()}
	}
	return view, err
}

// Print writes the listing for people.
func (l Listing) Print(w io.Writer) error {
	var text strings.Builder
	if len(l.Records) == 0 {
		text.WriteString("The ledger has no records. One is made when a persistent or exclusive session first connects.\n")
	}
	for i, record := range l.Records {
		if i > 0 {
			text.WriteString("\n")
		}
		if err := record.print(&text); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (r RecordView) print(text *strings.Builder) error {
	line := func(label, value string) { fmt.Fprintf(text, "%-10s %s\n", label, cli.Escape(value)) }
	if r.Configured {
		line("Session", r.Session)
	} else {
		line("Session", r.Session+" (not in this config)")
	}
	line("Broker", r.Broker)
	line("Client ID", r.ClientID)
	line("Mode", fmt.Sprintf("%s, session expiry %s", r.Mode, time.Duration(r.ExpirySeconds)*time.Second))
	if l := r.Lease; l != nil {
		state := "not released"
		if l.Released {
			state = "released"
		}
		line("Lease", fmt.Sprintf("%s, token %d, TTL %gs, %s, written %s", l.Owner, l.Token, l.TTLSeconds, state, l.WrittenAt.Format(time.RFC3339)))
	}
	if len(r.Filters) == 0 {
		line("Filters", "none")
		return nil
	}
	text.WriteString("\n")
	table := cli.NewTable(text, "FILTER", "STATE", "ID", "UNSUBACK", "ROUTES")
	for _, f := range r.Filters {
		code := f.UnsubackCode
		if code == "" {
			code = "-"
		}
		table.Row(f.Filter, f.State, strconv.FormatUint(uint64(f.SubscriptionID), 10), code, f.purpose())
	}
	return table.Flush()
}

func (f FilterView) purpose() string {
	switch {
	case f.Seeded:
		return "(seeded)"
	case f.Barrier:
		return "(barrier)"
	}
	routes := make([]string, len(f.Routes))
	for i, route := range f.Routes {
		routes[i] = route.Name + " -> " + route.To
	}
	return strings.Join(routes, ", ")
}

// Print writes the outcome for people.
func (s Seeded) Print(w io.Writer) error {
	lines := []string{fmt.Sprintf("The record of %s already had every filter given.", s.Identity)}
	if s.Created {
		lines[0] = fmt.Sprintf("Recorded a baseline for %s.", s.Identity)
	} else if len(s.Added) > 0 {
		lines[0] = fmt.Sprintf("Added to the record of %s.", s.Identity)
	}
	if s.NewStore {
		lines[0] = "The ledger's file was gone, so a new one was started. " + lines[0]
	}
	for _, filter := range s.Added {
		if slices.Contains(s.Unwanted, filter) {
			filter += "  (no route wants it, so it will be unsubscribed)"
		}
		lines = append(lines, "  "+filter)
	}
	for i, line := range lines {
		lines[i] = cli.Escape(line) + "\n"
	}
	_, err := io.WriteString(w, strings.Join(lines, ""))
	return err
}
