package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/router"
)

// A record is written in the oldest format that can hold it, so that an older Holdfast
// on the same store reads all that it can obey, and refuses the rest.
const (
	formatVersion = 1
	// formatVersion2 adds a route's min_qos, topic, exclude and exactly_once.
	formatVersion2 = 2
)

// storedRecord is a record as JSON in the store, or the forwarding note that
// a move leaves in its place. The stored types are apart from the exported
// ones so that neither can change the other by accident.
type storedRecord struct {
	Version int `json:"version"`
	Identity
	MovedTo            *Identity      `json:"moved_to,omitempty"`
	Session            string         `json:"session,omitempty"`
	Mode               string         `json:"mode,omitempty"`
	ExpirySeconds      uint32         `json:"expiry_seconds,omitempty"`
	LastSubscriptionID uint32         `json:"last_subscription_id,omitempty"`
	Filters            []storedFilter `json:"filters,omitempty"`
}

type storedFilter struct {
	Filter         string        `json:"filter"`
	State          State         `json:"state"`
	SubscriptionID uint32        `json:"subscription_id"`
	Seeded         bool          `json:"seeded,omitempty"`
	Barrier        bool          `json:"barrier,omitempty"`
	UnsubackCode   *byte         `json:"unsuback_code,omitempty"`
	Routes         []storedRoute `json:"routes,omitempty"`
}

type storedRoute struct {
	Name        string `json:"name"`
	From        string `json:"from"`
	To          string `json:"to"`
	QoS         byte   `json:"qos"`
	StripPrefix string `json:"strip_prefix,omitempty"`
	AddPrefix   string `json:"add_prefix,omitempty"`
	ParkUnheard bool   `json:"park_unheard,omitempty"`

	MinQoS      byte     `json:"min_qos,omitempty"`
	Topic       string   `json:"topic,omitempty"`
	Exclude     []string `json:"exclude,omitempty"`
	ExactlyOnce bool     `json:"exactly_once,omitempty"`
}

func needsVersion2(r router.Route) bool {
	return r.MinQoS != 0 || r.Topic != "" || r.Exclude != router.FilterList{} || r.ExactlyOnce
}

// validateRoute checks what version 2 added.
func validateRoute(r router.Route) error {
	if r.MinQoS > r.QoS {
		return errors.New("its min_qos is above its qos")
	}
	for _, filter := range r.Exclude.Filters() {
		if err := router.ValidateFilter(filter); err != nil {
			return fmt.Errorf("exclude %q: %w", filter, err)
		}
	}
	if r.Topic == "" {
		return nil
	}
	return router.ValidateTemplate(r.Topic, r.Filter)
}

// encode refuses what decode would, so that no write can make a record unreadable.
func encode(r Record) ([]byte, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	stored := storedRecord{
		Version: formatVersion, Identity: r.Identity, Session: r.Session, Mode: r.Mode,
		ExpirySeconds:      uint32(min(max(r.Expiry/time.Second, 0), 1<<32-1)),
		LastSubscriptionID: r.LastSubscriptionID,
	}
	for _, f := range r.Filters {
		filter := storedFilter{Filter: f.Filter, State: f.State, SubscriptionID: f.SubscriptionID, Seeded: f.Seeded, Barrier: f.Barrier}
		if f.Unsubscribed {
			filter.UnsubackCode = &f.UnsubackCode
		}
		for _, route := range f.Routes {
			filter.Routes = append(filter.Routes, storedRoute{
				Name: route.Name, From: route.From, To: route.To, QoS: route.QoS,
				StripPrefix: route.StripPrefix, AddPrefix: route.AddPrefix, ParkUnheard: route.ParkUnheard,
				MinQoS: route.MinQoS, Topic: route.Topic, Exclude: route.Exclude.Filters(), ExactlyOnce: route.ExactlyOnce,
			})
			if needsVersion2(route) {
				stored.Version = formatVersion2
			}
		}
		stored.Filters = append(stored.Filters, filter)
	}
	return json.Marshal(stored)
}

func encodeMoved(from, to Identity) ([]byte, error) {
	return json.Marshal(storedRecord{Version: formatVersion, Identity: from, MovedTo: &to})
}

// decode returns a *MovedError for a forwarding note.
func decode(data []byte) (Record, error) {
	var stored storedRecord
	err := json.Unmarshal(data, &stored)
	switch {
	case stored.Version > formatVersion2: // before err: a newer format may have other types
		return Record{}, fmt.Errorf("it has format %d and this Holdfast reads only up to %d: run the newer Holdfast that wrote it", stored.Version, formatVersion2)
	case err != nil:
		return Record{}, fmt.Errorf("it is damaged: %w", err)
	case stored.Version < formatVersion:
		return Record{}, errors.New("it is damaged: it has no format version")
	case stored.MovedTo != nil:
		return Record{}, &MovedError{From: stored.Identity, To: *stored.MovedTo}
	}
	r := Record{
		Identity: stored.Identity, Session: stored.Session, Mode: stored.Mode,
		Expiry:             time.Duration(stored.ExpirySeconds) * time.Second,
		LastSubscriptionID: stored.LastSubscriptionID,
	}
	for _, filter := range stored.Filters {
		r.Filters = append(r.Filters, filter.load())
	}
	if err := r.validate(); err != nil {
		return Record{}, fmt.Errorf("it is damaged: %w", err)
	}
	return r, nil
}

func (s storedFilter) load() Filter {
	f := Filter{Filter: s.Filter, State: s.State, SubscriptionID: s.SubscriptionID, Seeded: s.Seeded, Barrier: s.Barrier}
	if s.UnsubackCode != nil {
		f.Unsubscribed, f.UnsubackCode = true, *s.UnsubackCode
	}
	for _, route := range s.Routes {
		f.Routes = append(f.Routes, router.Route{
			Name: route.Name, From: route.From, To: route.To, Filter: s.Filter, QoS: route.QoS,
			StripPrefix: route.StripPrefix, AddPrefix: route.AddPrefix, ParkUnheard: route.ParkUnheard,
			MinQoS: route.MinQoS, Topic: route.Topic, Exclude: router.NewFilterList(route.Exclude...), ExactlyOnce: route.ExactlyOnce,
		})
	}
	return f
}

func (r *Record) validate() error {
	if r.Broker == "" || r.ClientID == "" {
		return errors.New("the broker or the client ID is missing")
	}
	used := make(map[uint32]bool, len(r.Filters))
	for i, f := range r.Filters {
		if err := router.ValidateFilter(f.Filter); err != nil {
			return fmt.Errorf("filter %q: %w", f.Filter, err)
		}
		switch id := f.SubscriptionID; {
		case i > 0 && r.Filters[i-1].Filter >= f.Filter:
			return fmt.Errorf("filter %q is repeated or out of order", f.Filter)
		case !slices.Contains([]State{Pending, Active, Retiring, Retired}, f.State):
			return fmt.Errorf("filter %q has the unknown state %q", f.Filter, f.State)
		case id == 0 || id > min(r.LastSubscriptionID, maxSubscriptionID) || used[id]:
			return fmt.Errorf("filter %q cannot have Subscription Identifier %d", f.Filter, id)
		case f.qos() > 2:
			return fmt.Errorf("filter %q has a route with QoS %d", f.Filter, f.qos())
		}
		for _, route := range f.Routes {
			route.Filter = f.Filter
			if err := validateRoute(route); err != nil {
				return fmt.Errorf("route %s of filter %q: %w", route.Name, f.Filter, err)
			}
		}
		used[f.SubscriptionID] = true
	}
	return nil
}
