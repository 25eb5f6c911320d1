package upstream

import (
	"hash/maphash"
	"slices"
	"strings"

	"holdfast/internal/upstream/link"
	"holdfast/router"
)

const (
	maxRememberedTopics     = 100_000
	maxRememberedTopicBytes = 256
)

var retainedSeed = maphash.MakeSeed()

// retainedFilter does for MQTT 3.1.1 what Retain Handling does for 5. There,
// every SUBSCRIBE brings the retained messages again, and every connection
// subscribes, so a flapping link would multiply them. Forgetting is always
// safe: it costs only a repeat.
type retainedFilter struct{ topics map[string]retainedValue }

type retainedValue struct {
	payloadHash uint64
	routes      []router.Route
}

func (f *retainedFilter) forget() { f.topics = nil }

// unseen returns the routes less those that already had this retained message
// as the topic's latest.
func (f *retainedFilter) unseen(m *router.Message, routes []router.Route) []router.Route {
	last, known := f.topics[m.Topic]
	if !m.Retain {
		if known {
			delete(f.topics, m.Topic)
		}
		return routes
	}
	if !known && (len(f.topics) >= maxRememberedTopics || len(m.Topic) > maxRememberedTopicBytes) {
		return routes
	}
	if hash := maphash.Bytes(retainedSeed, m.Payload); hash != last.payloadHash {
		last = retainedValue{payloadHash: hash}
	}
	fresh := slices.DeleteFunc(slices.Clone(routes), func(r router.Route) bool { return slices.Contains(last.routes, r) })
	if f.topics == nil {
		f.topics = map[string]retainedValue{}
	}
	f.topics[strings.Clone(m.Topic)] = retainedValue{last.payloadHash, slices.Clone(routes)}
	return fresh
}

// withoutRepeats applies the retainedFilter. Under try_private live messages keep their retain flag
// too, and a device may well repeat its state. So only the copies that a SUBSCRIBE brings are
// left out: one per topic and filter, while they are due.
func (in *intake) withoutRepeats(d *link.Delivery, routes []router.Route) []router.Route {
	m := &d.Message
	fresh := in.session.retained.unseen(m, routes)
	if len(fresh) == len(routes) || !in.session.settings.Load().TryPrivate {
		return fresh
	}
	if !in.copiesDue.Load() {
		in.copies = nil
		return routes
	} else if d.Dup { // this connection's SUBSCRIBE did not bring it
		return routes
	}
	filters := map[string]bool{}
	for i := range routes {
		filters[routes[i].Filter] = true
	}
	if in.copies[m.Topic] >= len(filters) {
		return routes
	}
	if in.copies == nil {
		in.copies = map[string]int{}
	}
	in.copies[strings.Clone(m.Topic)]++
	return fresh
}
