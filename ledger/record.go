package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/router"
)

// State is where a filter stands between the config and the broker.
type State string

// A filter is recorded as Pending before SUBSCRIBE and is never dropped while
// the broker could hold a message for it: it ends as a Retired tombstone.
const (
	Pending  State = "pending"
	Active   State = "active"
	Retiring State = "retiring"
	Retired  State = "retired"
)

const (
	maxSubscriptionID = 268_435_455 // [MQTT 5, 3.8.2.1.2]

	unsubackSuccess        = 0x00
	unsubackNoSubscription = 0x11
)

// Record is all that is known of one broker session. Its methods change only
// the copy in memory; Ledger.Update stores the result.
type Record struct {
	Identity
	// Session, Mode and Expiry are as the config last had them.
	Session string
	Mode    string
	Expiry  time.Duration
	// Filters is sorted by Filter.
	Filters []Filter
	// LastSubscriptionID is the highest identifier ever given out.
	LastSubscriptionID uint32
	// Revision is set by the Ledger, and differs after every stored change.
	Revision int64
}

// Filter is one exact filter that the broker has, may have, or once had.
type Filter struct {
	// Filter includes the $share prefix, if it has one.
	Filter string
	State  State
	// SubscriptionID stays with this filter for good and is never given to another.
	SubscriptionID uint32
	// Routes are those that want the filter, or last wanted it.
	Routes []router.Route
	// Seeded is set while an operator's word is the only reason for the entry.
	Seeded bool
	// Barrier marks the subscription to a barrier topic, which has no route and
	// is recorded as retired from the start.
	Barrier bool
	// Unsubscribed is set once the broker has answered an UNSUBSCRIBE with
	// UnsubackCode. A success is kept, since any repeat is answered with 0x11.
	Unsubscribed bool
	UnsubackCode byte
}

// Wanted reports whether the filter is pending or active.
func (f Filter) Wanted() bool { return f.State == Pending || f.State == Active }

// qos is the highest of the filter's routes.
func (f Filter) qos() byte {
	var qos byte
	for _, route := range f.Routes {
		qos = max(qos, route.QoS)
	}
	return qos
}

// Clone returns a copy that shares no memory with r.
func (r *Record) Clone() Record {
	clone := *r
	clone.Filters = slices.Clone(r.Filters)
	for i := range clone.Filters {
		clone.Filters[i].Routes = slices.Clone(clone.Filters[i].Routes)
	}
	return clone
}

// Find returns the entry for an exact filter, or nil. The pointer is good
// until a filter is added or forgotten.
func (r *Record) Find(filter string) *Filter {
	if i, found := r.search(filter); found {
		return &r.Filters[i]
	}
	return nil
}

// InState lists the filters that are in any of the states.
func (r *Record) InState(states ...State) []string {
	var filters []string
	for _, f := range r.Filters {
		if slices.Contains(states, f.State) {
			filters = append(filters, f.Filter)
		}
	}
	return filters
}

// Live lists the filters that are not retired.
func (r *Record) Live() []string { return r.InState(Pending, Active, Retiring) }

// MarkActive notes that the broker granted pending filters.
func (r *Record) MarkActive(filters ...string) { r.shift(filters, Pending, Active) }

// MarkPending notes that the broker refused active filters, or lost them.
func (r *Record) MarkPending(filters ...string) { r.shift(filters, Active, Pending) }

// MarkRetired notes that a window passed with no replay for retiring filters.
func (r *Record) MarkRetired(filters ...string) { r.shift(filters, Retiring, Retired) }

// MarkRetiring notes a late replay for retired filters, which need a new window.
func (r *Record) MarkRetiring(filters ...string) { r.shift(filters, Retired, Retiring) }

// MarkUnsubscribed notes the broker's answer to UNSUBSCRIBE for a filter that
// is not wanted. MQTT 3.1.1 has no code: pass 0.
func (r *Record) MarkUnsubscribed(filter string, code byte) {
	f := r.Find(filter)
	if f == nil || f.Wanted() || f.Unsubscribed && f.UnsubackCode == unsubackSuccess {
		return
	}
	f.Unsubscribed, f.UnsubackCode = true, code
}

// shift passes over filters in any other state, because the record may have
// changed since the caller decided.
func (r *Record) shift(filters []string, from, to State) {
	for _, filter := range filters {
		if f := r.Find(filter); f != nil && f.State == from {
			f.State = to
		}
	}
}

// Seed adds filters that an operator attests the broker to hold. It leaves
// those already recorded as they are.
func (r *Record) Seed(filters ...string) error {
	for _, filter := range filters {
		if err := router.ValidateFilter(filter); err != nil {
			return fmt.Errorf("filter %q: %w", filter, err)
		}
	}
	for _, filter := range filters {
		if r.Find(filter) != nil {
			continue
		}
		if err := r.add(Filter{Filter: filter, State: Active, Seeded: true}); err != nil {
			return err
		}
	}
	return nil
}

// AddBarrier records the subscription to a barrier topic, unless that filter
// is recorded already.
func (r *Record) AddBarrier(topic string) error {
	if r.Find(topic) != nil {
		return nil
	}
	return r.add(Filter{Filter: topic, State: Retired, Barrier: true})
}

// ErrNotDisproved is Forget's refusal of a seeded filter that the broker may have had.
var ErrNotDisproved = errors.New("the broker has not said that it never had this filter")

// Forget withdraws a seeded filter that the broker said it never had. With
// force it takes the operator's word instead, for brokers that cannot say so.
// A filter that a route ever wanted is never forgotten.
func (r *Record) Forget(filter string, force bool) error {
	i, found := r.search(filter)
	if !found {
		return fmt.Errorf("the ledger has no filter %q", filter)
	}
	switch f := r.Filters[i]; {
	case !f.Seeded:
		return fmt.Errorf("filter %q was subscribed by Holdfast, not just seeded, so the broker may hold messages for it: remove its route and let it retire", filter)
	case force:
	case !f.Unsubscribed:
		return fmt.Errorf("filter %q: %w: it has not answered an UNSUBSCRIBE for it yet", filter, ErrNotDisproved)
	case f.UnsubackCode != unsubackNoSubscription:
		return fmt.Errorf("filter %q: %w: it answered UNSUBSCRIBE with 0x%02x, not 0x11", filter, ErrNotDisproved, f.UnsubackCode)
	}
	r.Filters = slices.Delete(r.Filters, i, i+1)
	return nil
}

func (r *Record) search(filter string) (int, bool) {
	return slices.BinarySearchFunc(r.Filters, filter, func(f Filter, filter string) int {
		return strings.Compare(f.Filter, filter)
	})
}

func (r *Record) add(f Filter) error {
	if r.LastSubscriptionID >= maxSubscriptionID {
		return errors.New("the session has used every Subscription Identifier: retire it and start another")
	}
	r.LastSubscriptionID++
	f.SubscriptionID = r.LastSubscriptionID
	i, _ := r.search(f.Filter)
	r.Filters = slices.Insert(r.Filters, i, f)
	return nil
}
