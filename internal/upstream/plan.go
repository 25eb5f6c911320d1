package upstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/ledger"
)

// Prepare adds to the plan what the next config would do to the sessions, and
// what forbids it. It changes nothing until apply is called.
func (all *Sessions) Prepare(ctx context.Context, current, next *config.Config, plan *api.Plan) (apply func()) {
	for _, before := range current.Sessions {
		after, named := next.Session(before.Name)
		if named && sameSession(before, after) {
			removes := planFilters(plan, before.Name, filtersOf(current, before.Name), filtersOf(next, before.Name))
			if needsReconnect(before, after) || removes && before.Mode != config.Ephemeral {
				plan.Reconnect = append(plan.Reconnect, before.Name)
			}
			continue
		}
		if named {
			plan.Reconnect = append(plan.Reconnect, before.Name)
			planFilters(plan, before.Name, all.recordedFilters(ctx, after), filtersOf(next, before.Name))
		} else {
			plan.RemoveSessions = append(plan.RemoveSessions, before.Name)
			if !all.retired(before.Name) {
				planFilters(plan, before.Name, filtersOf(current, before.Name), nil)
			}
		}
		all.checkReplacement(ctx, before, after, plan)
	}
	for _, after := range next.Sessions {
		if _, known := current.Session(after.Name); !known {
			plan.AddSessions = append(plan.AddSessions, after.Name)
			planFilters(plan, after.Name, all.recordedFilters(ctx, after), filtersOf(next, after.Name))
		}
	}
	return func() {
		if err := all.apply(next); err != nil {
			all.options.Logger.Error("a session did not start", "error", err)
		}
	}
}

func (all *Sessions) retired(name string) bool {
	s := all.find(name)
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Retired()
}

func filtersOf(c *config.Config, session string) map[string]bool {
	filters := map[string]bool{}
	for _, route := range c.RoutesFrom(session) {
		filters[route.Filter] = true
	}
	return filters
}

// recordedFilters are those that a session about to start would find on its broker.
func (all *Sessions) recordedFilters(ctx context.Context, session config.Session) map[string]bool {
	filters := map[string]bool{}
	if session.Mode == config.Ephemeral {
		return filters
	}
	// A store that cannot be read makes the plan list every filter as new; the session itself will wait.
	record, _ := ledger.New(all.options.Store).Load(ctx, identityOf(session))
	for _, filter := range record.InState(ledger.Pending, ledger.Active) {
		filters[filter] = true
	}
	return filters
}

func planFilters(plan *api.Plan, session string, held, wanted map[string]bool) (removes bool) {
	for _, filter := range slices.Sorted(maps.Keys(wanted)) {
		if !held[filter] {
			plan.AddFilters = append(plan.AddFilters, api.FilterChange{Session: session, Filter: filter})
		}
	}
	for _, filter := range slices.Sorted(maps.Keys(held)) {
		if !wanted[filter] {
			plan.RemoveFilters, removes = append(plan.RemoveFilters, api.FilterChange{Session: session, Filter: filter}), true
		}
	}
	return removes
}

// checkReplacement refuses to leave a broker session or an outbox behind with
// nobody to empty it. After is zero for a session that is removed or renamed.
func (all *Sessions) checkReplacement(ctx context.Context, before, after config.Session, plan *api.Plan) {
	var obstacles []string
	if before.Mode != config.Ephemeral {
		record, err := ledger.New(all.options.Store).Load(ctx, identityOf(before))
		moved, _ := errors.AsType[*ledger.MovedError](err)
		switch live := record.Live(); {
		case moved != nil && moved.To == identityOf(after) && after.Mode == before.Mode:
			return
		case moved != nil:
			obstacles = append(obstacles, moved.Error())
		case err != nil && !errors.Is(err, ledger.ErrNoRecord):
			obstacles = append(obstacles, fmt.Sprintf("the ledger cannot say whether its filters are retired (%v)", err))
		case len(live) > 0:
			obstacles = append(obstacles, "it has filters that are not retired ("+strings.Join(live, ", ")+")")
		}
	} else if after.Name != "" {
		return // its outbox goes with its name
	}
	if queued := all.options.Sink.Queued(before.Name); queued > 0 {
		obstacles = append(obstacles, fmt.Sprintf("it has %d messages queued", queued))
	}
	if len(obstacles) > 0 {
		plan.Refuse("session %s cannot %s while %s. %s", before.Name, changeOf(before, after), strings.Join(obstacles, " and "), safeSteps(before, after))
	}
}

func changeOf(before, after config.Session) string {
	switch {
	case after.Name == "":
		return "be removed or renamed"
	case before.ClientID != after.ClientID:
		return "change its client_id"
	case before.Mode != after.Mode:
		return "change its mode"
	}
	return "change its url"
}

func safeSteps(before, after config.Session) string {
	steps := fmt.Sprintf("Safe steps: put the session back as it was, remove its routes and reload, wait with `holdfast status --wait full` "+
		"until the filters are retired and the outbox is empty, then make this change. Or run `holdfast session retire %s` first "+
		"(with --abandon if the upstream is gone); see runbooks/session-retire.md.", before.Name)
	if before.ClientID == after.ClientID && before.Mode == after.Mode {
		steps += fmt.Sprintf(" If it is the same broker at a new address, run `holdfast ledger move %s --from %s` instead.", before.Name, identityOf(before).Broker)
	}
	return steps
}
