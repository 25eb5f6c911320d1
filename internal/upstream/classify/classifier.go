package classify

import (
	"bytes"
	"slices"

	"holdfast/router"
)

const markerPrefix = "holdfast-barrier "

// Marker returns the message whose return shows that the backlog ahead of it is gone.
func Marker(topic, nonce string) *router.Message {
	return &router.Message{Topic: topic, Payload: []byte(markerPrefix + nonce), QoS: 1}
}

// Verdict says what to do with one delivery.
type Verdict struct {
	// Routes each take the message once.
	Routes []router.Route
	// Replay is set if the delivery is a replay.
	Replay *Replay
	// Unmatched means that no route and nothing in the ledger matches it.
	Unmatched bool
	// Marker is the nonce of a barrier marker, which goes nowhere.
	Marker string
	// Park asks for a dead letter, beside any Routes.
	Park bool
	// ParkedRoutes are the recorded routes that the dead letter did not take.
	ParkedRoutes []router.Route
}

// Replay describes a QoS 1 or 2 delivery for removed filters.
type Replay struct {
	Filters []string
	// Held means that it goes nowhere and must not be acknowledged.
	Held bool
	// MayBeLive means that nothing tells it from new traffic for a wanted filter.
	MayBeLive bool
}

// Classifier holds the scratch space of one reader. The zero value is ready.
type Classifier struct {
	filters []*Filter
	routes  []router.Route
}

// Reset ends the life of the Routes in all earlier verdicts.
func (c *Classifier) Reset() { c.routes = c.routes[:0] }

// Classify tells a delivery by its identifiers where it carries one of ours,
// and otherwise by its topic. A broker that sends a copy per filter names one
// filter in each, and one that sends a single copy names them all, so each
// route gets the message once either way. Ordinary traffic allocates nothing.
func (c *Classifier) Classify(t *Table, m *router.Message, ids []uint32) Verdict {
	if nonce, ok := bytes.CutPrefix(m.Payload, []byte(markerPrefix)); ok && len(nonce) > 0 && t.barrierTopics[m.Topic] {
		return Verdict{Marker: string(nonce)}
	}
	c.filters = t.identify(c.filters[:0], m.Topic, ids)
	byTopic := len(c.filters) == 0
	if byTopic {
		c.filters = t.match(c.filters, m.Topic)
	}
	switch {
	case len(c.filters) == 0 && t.policy == HoldUnknown && m.QoS > 0:
		return Verdict{Replay: &Replay{Held: true}}
	case len(c.filters) == 0:
		return Verdict{Unmatched: true}
	case len(c.filters) == 1 && !c.filters[0].Removed:
		return Verdict{Routes: c.filters[0].Routes}
	}
	return c.combine(t, m, byTopic)
}

// combine handles a delivery for several filters, or for a removed one.
func (c *Classifier) combine(t *Table, m *router.Message, byTopic bool) (v Verdict) {
	start := len(c.routes)
	for i, filter := range c.filters {
		if !filter.Removed && !slices.Contains(c.filters[:i], filter) {
			c.routes = append(c.routes, filter.Routes...)
		}
	}
	mayBeLive := byTopic && !t.identified && len(c.routes) > start
	for _, filter := range c.filters {
		if !filter.Removed || mayBeLive && t.policy == Pass {
			continue
		}
		uncovered := c.addCoveringRoutes(t, filter, m.Topic, start)
		unrouted := len(filter.Routes) == 0
		if len(uncovered) == 0 && !unrouted {
			continue
		}
		isReplay := m.QoS > 0 && t.policy != Pass
		if isReplay {
			if v.Replay == nil {
				v.Replay = &Replay{Held: t.policy == Hold, MayBeLive: mayBeLive}
			}
			v.Replay.Filters = append(v.Replay.Filters, filter.Filter)
		}
		if isReplay && (unrouted || t.policy == Park) {
			v.Park, v.ParkedRoutes = true, append(v.ParkedRoutes, uncovered...)
		} else {
			c.addOnce(start, uncovered...)
		}
	}
	if v.Replay != nil && v.Replay.Held {
		return Verdict{Replay: v.Replay}
	}
	v.Routes = slices.Clip(c.routes[start:])
	v.Park = v.Park || len(v.Routes) == 0
	return v
}

// addCoveringRoutes adds the wanted routes that cover a removed filter's own, and
// returns the recorded routes that have none.
func (c *Classifier) addCoveringRoutes(t *Table, removed *Filter, topic string, start int) (uncovered []router.Route) {
	for _, recorded := range removed.Routes {
		if wanted, ok := t.coveringRoute(recorded, topic); ok {
			c.addOnce(start, wanted)
		} else {
			uncovered = append(uncovered, recorded)
		}
	}
	return uncovered
}

func (c *Classifier) addOnce(start int, routes ...router.Route) {
	for _, route := range routes {
		same := func(other router.Route) bool { return other.Name == route.Name && other.SameDelivery(route) }
		if !slices.ContainsFunc(c.routes[start:], same) {
			c.routes = append(c.routes, route)
		}
	}
}
