package ledger

import (
	"maps"
	"slices"

	"holdfast/router"
)

// plan is the way from the filters a record holds to those that routes want.
// Each list is sorted.
type plan struct {
	// add are wanted filters that are new, retiring or retired.
	add []string
	// change are held filters whose routes differ from the recorded ones.
	change []string
	// remove are pending or active filters that no route wants.
	remove []string
}

// plan compares the record with all the routes from its session. The zero
// Record plans a first start.
func (r *Record) plan(routes []router.Route) plan {
	var steps plan
	wanted := byFilter(routes)
	for _, filter := range slices.Sorted(maps.Keys(wanted)) {
		switch f := r.Find(filter); {
		case f == nil || !f.Wanted():
			steps.add = append(steps.add, filter)
		case !slices.Equal(f.Routes, wanted[filter]):
			steps.change = append(steps.change, filter)
		}
	}
	for _, f := range r.Filters {
		if f.Wanted() && wanted[f.Filter] == nil {
			steps.remove = append(steps.remove, f.Filter)
		}
	}
	return steps
}

// Want applies the plan for routes. Added filters become pending, as do those
// that need another QoS or were only seeded. Removed ones become retiring and
// keep their routes, through which a replay can still be drained.
func (r *Record) Want(routes []router.Route) error {
	steps, wanted := r.plan(routes), byFilter(routes)
	for _, filter := range slices.Concat(steps.add, steps.change) {
		next := Filter{Filter: filter, State: Pending, Routes: wanted[filter]}
		held := r.Find(filter)
		if held == nil {
			if err := r.add(next); err != nil {
				return err
			}
			continue
		}
		next.SubscriptionID = held.SubscriptionID
		if held.State == Active && !held.Seeded && held.qos() == next.qos() {
			next.State = Active
		}
		*held = next
	}
	for _, filter := range steps.remove {
		r.Find(filter).State = Retiring
	}
	return nil
}

func byFilter(routes []router.Route) map[string][]router.Route {
	grouped := make(map[string][]router.Route)
	for _, route := range routes {
		grouped[route.Filter] = append(grouped[route.Filter], route)
	}
	return grouped
}
