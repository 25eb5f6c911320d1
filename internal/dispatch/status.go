package dispatch

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/api/clock"
	"holdfast/outbox"
)

// currentTable returns the table, of which only the routes and destinations may be read outside a Tx.
func (d *Dispatcher) currentTable() *table { return d.published.Load() }

// Describe fills in the routes, the dead letters, and a warning for each stranded outbox.
func (d *Dispatcher) Describe(status *api.Status) {
	stats := d.letters.Stats()
	status.DeadLetters = stats.Letters + stats.Unmatched
	status.Routes = d.routeStatuses(d.currentTable())
	status.Warnings = append(status.Warnings, d.Stranded()...)
	status.Warnings = append(status.Warnings, d.deliveryWarnings(status.Routes)...)
}

// deliveryWarnings say where delivery is weaker or slower than the config asks.
func (d *Dispatcher) deliveryWarnings(routes []api.RouteStatus) (warnings []string) {
	outboxes := d.snapshot()
	for _, session := range slices.Sorted(maps.Keys(outboxes)) {
		for _, warning := range outboxes[session].Warnings() {
			warnings = append(warnings, "session "+session+": "+warning)
		}
	}
	for _, route := range routes {
		if route.InDoubt > 0 {
			warnings = append(warnings, fmt.Sprintf(
				"route %s: %d messages are in doubt, and were delivered at least once instead of exactly once, after a lost upstream session, "+
					"a restore or a broker without QoS 2; see docs/exactly-once.md", route.Name, route.InDoubt))
		}
	}
	return warnings
}

// Stranded describes each outbox that holds messages for a session that the config does not have.
func (d *Dispatcher) Stranded() (warnings []string) {
	t, outboxes := d.currentTable(), d.snapshot()
	for _, session := range slices.Sorted(maps.Keys(outboxes)) {
		if _, configured := t.destinations[session]; !configured && outboxes[session].Len() > 0 {
			warnings = append(warnings, fmt.Sprintf(
				"the outbox of session %[1]s holds %[2]d messages, but the config has no such session: "+
					"put the session back to deliver them, or move them to the dead letters with `holdfast session retire %[1]s --abandon`",
				session, outboxes[session].Len()))
		}
	}
	return warnings
}

// routeStatuses lists the config's routes, then the removed ones that still hold messages.
func (d *Dispatcher) routeStatuses(t *table) []api.RouteStatus {
	statuses := make([]api.RouteStatus, 0, len(t.routes))
	for _, r := range t.routes {
		status := api.RouteStatus{
			Name: r.Name, From: r.From, To: r.To, Filter: r.Filter,
			Messages: r.counts.messages.Load(), Dropped: r.counts.droppedInAll(),
			InDoubt: r.counts.inDoubt.Load(), Excluded: r.counts.excluded.Load(),
		}
		if r.lane != nil {
			describeLane(&status, r.lane)
		}
		r.counts.describe(&status)
		statuses = append(statuses, status)
	}
	outboxes := d.snapshot()
	for _, session := range slices.Sorted(maps.Keys(outboxes)) {
		for _, lane := range outboxes[session].Lanes() {
			if !t.uses(lane) && lane.Len()+lane.Owed() > 0 {
				status := api.RouteStatus{Name: lane.Route(), To: session, Removed: true}
				describeLane(&status, lane)
				d.counts.of(lane.Route()).describe(&status)
				statuses = append(statuses, status)
			}
		}
	}
	return statuses
}

func describeLane(status *api.RouteStatus, lane *outbox.Lane) {
	status.Queued, status.QueuedBytes, status.RetainedPending = lane.Len(), lane.Bytes(), lane.Owed()
	limits := lane.Limits()
	status.MaxQueuedBytes, status.Overflow, status.MessageTTLSeconds = limits.MaxBytes, string(limits.Overflow), limits.MessageTTL.Seconds()
	if oldest := lane.Oldest(); !oldest.IsZero() {
		status.OldestAgeSeconds = max(0, time.Since(oldest).Round(time.Millisecond).Seconds())
	}
}

// A route is dropping for this long after it last dropped, and refusing for at least this long after it last refused.
const droppingSeconds, refusingSeconds = 60, 10

// describe adds what has left the route, and whether it is losing messages now. It follows describeLane.
func (c *routeCounts) describe(status *api.RouteStatus) {
	nowUnixMs := clock.NowUnixMs()
	ago := func(count *timedCount) float64 { return float64(nowUnixMs-count.lastUnixMs.Load()) / 1000 }
	// A source that found the route full may not try again for long, so silence is no sign of room.
	stillFull := func(count *timedCount) bool {
		return count.Load() > 0 && status.MaxQueuedBytes > 0 && status.QueuedBytes > status.MaxQueuedBytes/2 && status.OldestAgeSeconds+1 >= ago(count)
	}
	status.Delivered, status.Parked, status.Refused = c.delivered.Load(), c.parked.Load(), c.rejected.Load()
	status.Refusing = stillFull(&c.rejected) || status.Refused > 0 && status.Queued > 0 && ago(&c.rejected) < refusingSeconds
	status.DroppedBy, status.Dropping = map[string]uint64{}, []string{}
	for why := range dropKinds {
		count := &c.dropped[why]
		if count.Load() == 0 {
			continue
		}
		status.DroppedBy[dropNames[why]] = count.Load()
		// An echo, or a message that nobody wants, is no loss.
		if why != dropLoop && why != dropNoSubscriber && (ago(count) < droppingSeconds || why == dropOverflow && stillFull(count)) {
			status.Dropping = append(status.Dropping, dropNames[why])
		}
	}
}
