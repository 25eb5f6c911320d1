package dispatch

import (
	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/router"
)

// Enter routes a local client's message. It reports as heard one that only a route takes.
func (d *Dispatcher) Enter(b *broker.Batch, m *router.Message) (heard bool, err error) {
	match := d.table.match(m.Topic)
	if len(match.routes) == 0 && !match.mayReturn && len(m.Properties) == 0 && d.archive == nil {
		return b.Publish(m, nil)
	}
	returned, hops := d.guard.Check(m, m.Topic)
	if returned {
		d.counts.returned.Add(1)
		countAll(match.routes, dropLoop)
		return false, nil
	}
	routes := match.routes
	if hops >= d.table.maxHops && len(routes) > 0 {
		d.counts.overHopLimit.Add(1)
		countAll(routes, dropHopLimit)
		routes = nil
	}
	var feed durability.Target
	if d.archive != nil {
		feed = d.stamp(b.Tx(), m, b.Resent())
	}
	if match.mayReturn {
		d.scratch.marked = d.guard.Mark(d.scratch.marked[:0], m, m.Topic)
		m.Properties = d.scratch.marked
	}
	f := &d.scratch.fanout
	f.reset()
	for _, r := range routes {
		if err := f.add(r, m); err != nil {
			r.counts.rejected.Add(1)
			return false, err
		}
	}
	if heard, err = f.store(b, m, feed, true); err != nil && m.QoS == 0 {
		f.forward(m) // only its retained value needed room
	}
	return err == nil && (heard || len(routes) > 0), err
}

// stamp returns a target with no queue for a message that is not archived.
func (d *Dispatcher) stamp(tx *durability.Tx, m *router.Message, resent bool) durability.Target {
	if feed, archived := d.archive.Stamp(tx, m, resent); archived {
		return feed
	}
	return durability.Target{}
}

func countAll(routes []*route, why drop) {
	for _, r := range routes {
		r.count(why)
	}
}
