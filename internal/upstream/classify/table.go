// Package classify decides what a delivery from an upstream broker is for:
// which routes take it, and whether it is a replay for a removed filter. It
// does no I/O.
package classify

import (
	"holdfast/internal/mqtt/topictree"
	"holdfast/router"
)

// Policy says what becomes of a replay.
type Policy int

// The replay policies.
const (
	// Hold leaves a replay unacknowledged.
	Hold Policy = iota
	// Drain sends it through its recorded routes.
	Drain
	// Park makes a dead letter of it.
	Park
	// Pass is for a session that ends with its connection: nothing is a replay,
	// and what was under way at a removal takes its old routes.
	Pass
	// HoldUnknown is for a session without a baseline, where any delivery may be for a
	// forgotten filter. One that would be unmatched is held as a replay of no filter.
	HoldUnknown
)

// Filter is one exact filter that the broker may deliver for.
type Filter struct {
	Filter string
	// ID is its Subscription Identifier, or 0.
	ID uint32
	// Routes are the wanted routes or, once Removed, the recorded ones.
	Routes  []router.Route
	Removed bool
	// Leaving marks a filter that works as before until its removal is recorded,
	// but whose routes cover no removed filter's.
	Leaving bool
	// Barrier marks a filter that exists only to bring markers back.
	Barrier bool
}

// Table indexes a session's filters. It is immutable, so that a connection's
// reader can use it without a lock.
type Table struct {
	policy Policy
	// identified means that live traffic carries Subscription Identifiers.
	identified bool
	byID       map[uint32]*Filter
	byTopic    topictree.Filters[*[]*Filter]
	// barrierTopics are where markers travel, now or under an earlier config.
	barrierTopics map[string]bool
}

// NewTable keeps the filters, which must not change afterwards. Identified
// says whether this connection subscribes with Subscription Identifiers.
func NewTable(filters []Filter, policy Policy, barrierTopic string, identified bool) *Table {
	t := &Table{
		policy:        policy,
		identified:    identified,
		byID:          make(map[uint32]*Filter, len(filters)),
		barrierTopics: map[string]bool{barrierTopic: true},
	}
	for i := range filters {
		filter := &filters[i]
		if filter.Barrier {
			t.barrierTopics[filter.Filter] = true
			continue
		}
		if filter.ID != 0 {
			t.byID[filter.ID] = filter
		}
		inner, _ := router.UpstreamFilter(filter.Filter)
		t.index(inner, filter)
		if _, literal := router.SplitShare(filter.Filter); literal != inner { // only EMQX strips its prefixes
			t.index(literal, filter)
		}
	}
	return t
}

func (t *Table) index(topics string, filter *Filter) {
	sameTopics, ok := t.byTopic.Get(topics)
	if !ok {
		sameTopics = new([]*Filter)
		t.byTopic.Set(topics, sameTopics)
	}
	*sameTopics = append(*sameTopics, filter)
}

func (f *Filter) matches(topic string) bool {
	if router.Match(f.Filter, topic) {
		return true
	}
	inner, _ := router.UpstreamFilter(f.Filter)
	return router.Match(inner, topic)
}

// identify appends the filters that the identifiers name. An adopted session
// can hold another program's identifiers, so one counts as ours only if its
// filter matches the topic.
func (t *Table) identify(found []*Filter, topic string, ids []uint32) []*Filter {
	for _, id := range ids {
		if filter := t.byID[id]; filter != nil && filter.matches(topic) {
			found = append(found, filter)
		}
	}
	return found
}

func (t *Table) match(found []*Filter, topic string) []*Filter {
	t.byTopic.Match(topic, func(filters *[]*Filter) bool {
		found = append(found, *filters...)
		return true
	})
	return found
}

// coveringRoute finds a wanted route that does with the topic what a recorded one did.
func (t *Table) coveringRoute(recorded router.Route, topic string) (route router.Route, found bool) {
	if recorded.Exclude.Match(topic) {
		return recorded, true // it did nothing with it
	}
	rewritten := recorded.Rewrite(topic)
	t.byTopic.Match(topic, func(filters *[]*Filter) bool {
		for _, filter := range *filters {
			for _, wanted := range filter.Routes {
				better := !found || wanted.Name == recorded.Name
				if better && !filter.Removed && !filter.Leaving &&
					wanted.To == recorded.To && !wanted.Exclude.Match(topic) && wanted.Rewrite(topic) == rewritten {
					route, found = wanted, true
				}
			}
		}
		return true
	})
	return route, found
}
