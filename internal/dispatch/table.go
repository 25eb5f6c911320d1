package dispatch

import (
	"cmp"
	"errors"
	"slices"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/internal/mqtt/topictree"
	"holdfast/outbox"
	"holdfast/router"
)

// route is a router.Route made ready for use.
type route struct {
	router.Route
	counts *routeCounts
	// lane is nil for a route to local, and for one whose session is gone.
	lane   *outbox.Lane
	target durability.Target
	// order is the place in the config.
	order int
	// syncMark is set for a route that sends the values stored before it.
	syncMark string
}

type destination struct {
	outbox *outbox.Outbox
	// marks says whether loop marks travel over the session.
	marks bool
}

// table holds the routes of one config. Only the last match changes once it is built, under the log's lock.
type table struct {
	maxHops            int
	validateUTF8       bool
	validateProperties bool
	// retainedLasts is set if the retained store lasts as long as the dead letters.
	retainedLasts bool
	routes        []*route
	byName        map[string]*route
	lanes         map[*outbox.Lane]bool
	destinations  map[string]destination
	counts        *counters

	local topictree.Filters[*localMatch]
	// Publishers repeat their topics, so the last match is kept.
	lastTopic []byte
	lastMatch localMatch
	gather    func(*localMatch) bool
}

// localMatch is what the routes have to say about a local topic.
type localMatch struct {
	routes []*route
	// comesIn is set if a route brings such topics in, and mayReturn if its session also has marks. Whoever
	// takes the message from us might feed that route, so it needs our mark before anyone sees it.
	comesIn, mayReturn bool
}

func newTable(tx *durability.Tx, c *config.Config, destinations map[string]destination, counts *counters) *table {
	t := &table{
		maxHops: c.MaxHops, validateUTF8: c.Broker.UTF8Validation, validateProperties: c.Broker.ValidateProperties,
		destinations: destinations, counts: counts,
		byName: map[string]*route{}, lanes: map[*outbox.Lane]bool{},
		retainedLasts: c.Durability.Persist.Retained == config.PersistFile || !c.Durability.Enabled,
	}
	t.gather = func(found *localMatch) bool {
		t.lastMatch.routes = append(t.lastMatch.routes, found.routes...)
		t.lastMatch.mayReturn = t.lastMatch.mayReturn || found.mayReturn
		t.lastMatch.comesIn = t.lastMatch.comesIn || found.comesIn
		return true
	}
	for i, configured := range c.Routes {
		r := t.prepare(tx, configured.Router())
		r.order, r.syncMark = i, syncMark(c, configured)
		t.routes, t.byName[r.Name] = append(t.routes, r), r
		_, filter := router.SplitShare(r.Filter)
		if r.lane != nil {
			t.lanes[r.lane] = true
			r.lane.SetLimits(limitsOf(configured, c.Durability.Enabled))
			r.lane.SetPolicy(tx, outbox.Policy{LiveFirst: configured.Order == config.OrderLiveFirst, ExactlyOnce: r.ExactlyOnce})
		}
		switch {
		case r.From == router.Local && r.lane != nil:
			match := t.at(filter)
			match.routes = append(match.routes, r)
		case r.To == router.Local:
			match := t.at(r.DestinationFilter())
			match.comesIn, match.mayReturn = true, match.mayReturn || destinations[r.From].marks
		}
	}
	return t
}

// checkLocalTopic holds a routed topic to the rule that local publishers are held to.
func (t *table) checkLocalTopic(topic string) error {
	if t.validateUTF8 && !mqtt.IsPortableName(topic) {
		return errors.New("the topic has a character that broker.utf8_validation refuses, such as a line break")
	}
	return nil
}

// memoryQueueBytes stands in for an unlimited max_queued_bytes when there is no log.
const memoryQueueBytes = 256 << 20

func limitsOf(r config.Route, logged bool) outbox.Limits {
	limits := outbox.Limits{MaxBytes: r.MaxQueuedBytes, Overflow: outbox.Overflow(r.Overflow), MessageTTL: r.MessageTTL}
	if !logged && limits.MaxBytes == 0 {
		limits.MaxBytes = memoryQueueBytes
	}
	return limits
}

func (t *table) at(filter string) *localMatch {
	match, ok := t.local.Get(filter)
	if !ok {
		match = &localMatch{}
		t.local.Set(filter, match)
	}
	return match
}

func (t *table) prepare(tx *durability.Tx, r router.Route) *route {
	prepared := &route{Route: r, counts: t.counts.of(r.Name)}
	if to, ok := t.destinations[r.To]; ok {
		prepared.lane = to.outbox.Lane(tx, r.Name)
		prepared.target = prepared.lane.Target(r)
	}
	return prepared
}

// resolve also serves routes that only the ledger or a dead letter remembers.
func (t *table) resolve(tx *durability.Tx, r *router.Route) *route {
	if known := t.byName[r.Name]; known != nil && known.Route == *r {
		return known
	}
	return t.prepare(tx, *r)
}

func (t *table) uses(lane *outbox.Lane) bool { return t.lanes[lane] }

// match returns a result that is valid until the next call.
func (t *table) match(topic string) *localMatch {
	if t.local.Len() == 0 || string(t.lastTopic) == topic {
		return &t.lastMatch
	}
	t.lastTopic = append(t.lastTopic[:0], topic...)
	t.lastMatch = localMatch{routes: t.lastMatch.routes[:0]}
	t.local.Match(topic, t.gather)
	if len(t.lastMatch.routes) > 1 {
		slices.SortFunc(t.lastMatch.routes, func(a, b *route) int { return cmp.Compare(a.order, b.order) })
	}
	return &t.lastMatch
}
