package ledger

import (
	"maps"
	"slices"

	"holdfast/router"
)

// Plan is the way from the filters a record holds to those that routes want.
// Each list is sorted.
type Plan struct {
	// Add are wanted filters that are new, retiring or retired.
	Add []string
	// Change are held filters whose routes differ from the recorded ones.
	Change []string
	// Remove are pending or active filters that no route wants.
	Remove []string
}

// Empty reports whether the record already says what the routes want.
func (p Plan) Empty() bool { return len(p.Add)+len(p.Change)+len(p.Remove) == 0 }

// Plan compares the record with all the routes from its session. The zero
// Record plans a first start.
func (r *Record) Plan(routes []router.Route) Plan {
	var plan Plan
	wanted := byFilter(routes)
	for _, filter := range slices.Sorted(maps.Keys(wanted)) {
		switch f := r.Find(filter); {
		case f == nil || !f.Wanted():
			plan.Add = append(plan.Add, filter)
		case !slices.Equal(f.Routes, wanted[filter]):
			plan.Change = append(plan.Change, filter)
		}
	}
	for _, f := range r.Filters {
		if f.Wanted() && wanted[f.Filter] == nil {
			plan.Remove = append(plan.Remove, f.Filter)
		}
	}
	return plan
}

// Want applies the plan for routes. Added filters become pending, as do those
// that need another QoS or were only seeded. Removed ones become retiring and
// keep their routes, through which a replay can still be drained.
func (r *Record) Want(routes []router.Route) error {
	plan, wanted := r.Plan(routes), byFilter(routes)
	for _, filter := range slices.Concat(plan.Add, plan.Change) {
		next := Filter{Filter: filter, State: Pending, Routes: wanted[filter]}
		held := r.Find(filter)
		if held == nil {
			if err := r.add(next); err != nil {
				return err
			}
			continue
		}
		next.SubscriptionID = held.SubscriptionID
		if held.State == Active && !held.Seeded && held.QoS() == next.QoS() {
			next.State = Active
		}
		*held = next
	}
	for _, filter := range plan.Remove {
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
