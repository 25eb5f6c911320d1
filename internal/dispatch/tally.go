package dispatch

import (
	"sync"
	"sync/atomic"

	"holdfast/outbox"
)

// drop is a stated rule by which a route discards a message.
type drop int

const (
	dropNoSubscriber drop = iota
	dropLoop
	dropHopLimit
	dropExpired
	dropOverflow
	dropLinkDown
	dropKinds
)

var dropNames = [dropKinds]string{"no_subscriber", "loop", "hop_limit", "expired", "overflow", "link_down"}

// routeCounts count since start. They outlive reloads.
type routeCounts struct {
	messages, delivered, parked, rejected atomic.Uint64
	dropped                               [dropKinds]atomic.Uint64
}

func (c *routeCounts) droppedInAll() (sum uint64) {
	for i := range c.dropped {
		sum += c.dropped[i].Load()
	}
	return sum
}

type tally struct {
	// Messages that the loop guard stopped, on a route or not.
	returned, overHopLimit atomic.Uint64

	mu     sync.Mutex
	routes map[string]*routeCounts
}

func (t *tally) of(route string) *routeCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := t.routes[route]
	if counts == nil {
		if t.routes == nil {
			t.routes = map[string]*routeCounts{}
		}
		counts = &routeCounts{}
		t.routes[route] = counts
	}
	return counts
}

func (t *tally) observe(route string, fate outbox.Fate, messages int) {
	counts := t.of(route)
	switch fate {
	case outbox.Delivered:
		counts.delivered.Add(uint64(messages))
	case outbox.Parked:
		counts.parked.Add(uint64(messages))
	case outbox.Expired:
		counts.dropped[dropExpired].Add(uint64(messages))
	case outbox.Overflowed:
		counts.dropped[dropOverflow].Add(uint64(messages))
	case outbox.LinkDown:
		counts.dropped[dropLinkDown].Add(uint64(messages))
	}
}
