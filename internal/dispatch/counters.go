package dispatch

import (
	"sync"
	"sync/atomic"

	"holdfast/internal/api/clock"
	"holdfast/outbox"
)

// drop is a stated rule by which a route discards a message.
type drop int

const (
	notDropped drop = iota
	dropNoSubscriber
	dropLoop
	dropHopLimit
	dropExpired
	dropOverflow
	dropLinkDown
	dropKinds
)

var dropNames = [dropKinds]string{
	dropNoSubscriber: "no_subscriber", dropLoop: "loop", dropHopLimit: "hop_limit",
	dropExpired: "expired", dropOverflow: "overflow", dropLinkDown: "link_down",
}

// routeCounts count since start. They outlive reloads.
type routeCounts struct {
	messages, delivered, parked, excluded atomic.Uint64
	rejected                              timedCount
	dropped                               [dropKinds]timedCount

	// inDoubt counts the exactly-once messages that may have been delivered twice.
	inDoubt atomic.Uint64
}

// timedCount also knows when it last rose.
type timedCount struct {
	atomic.Uint64
	lastUnixMs atomic.Int64
}

func (c *timedCount) Add(delta uint64) {
	c.Uint64.Add(delta)
	c.lastUnixMs.Store(clock.NowUnixMs())
}

func (c *routeCounts) droppedInAll() (sum uint64) {
	for i := range c.dropped {
		sum += c.dropped[i].Load()
	}
	return sum
}

// count records a message that took the route and was discarded at once.
func (r *route) count(why drop) {
	r.counts.messages.Add(1)
	r.counts.dropped[why].Add(1)
}

// counters holds the counts of every route that has had a message or a place in a config.
type counters struct {
	// Messages that the loop guard stopped, on a route or not.
	returned, overHopLimit atomic.Uint64
	lettersDeleted         atomic.Uint64

	// mu guards routes, from which nothing is removed. It may be taken inside a Tx.
	mu     sync.Mutex
	routes map[string]*routeCounts
}

func (c *counters) of(route string) *routeCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.routes[route]
	if counts == nil {
		if c.routes == nil {
			c.routes = map[string]*routeCounts{}
		}
		counts = &routeCounts{}
		c.routes[route] = counts
	}
	return counts
}

func (c *counters) observe(route string, fate outbox.Fate, messages int) {
	counts := c.of(route)
	switch fate {
	case outbox.Delivered:
		counts.delivered.Add(uint64(messages))
	case outbox.Requeued:
		counts.messages.Add(uint64(messages))
	case outbox.Parked:
		counts.parked.Add(uint64(messages))
	case outbox.InDoubt:
		counts.inDoubt.Add(uint64(messages))
	case outbox.Expired:
		counts.dropped[dropExpired].Add(uint64(messages))
	case outbox.Overflowed:
		counts.dropped[dropOverflow].Add(uint64(messages))
	case outbox.LinkDown:
		counts.dropped[dropLinkDown].Add(uint64(messages))
	}
}
