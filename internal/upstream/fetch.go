package upstream

import (
	"context"

	"holdfast/durability"
	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/machine"
	"holdfast/ledger"
	"holdfast/router"
)

// unfetched returns, by filter, the routes of each filter whose retained values this log still needs.
func (s *session) unfetched() map[string][]router.Route {
	byFilter := map[string][]router.Route{}
	for _, route := range s.settings.Load().routes {
		if _, shared := router.UpstreamFilter(route.Filter); !shared { // a shared subscription brings none [MQTT 5, 4.8.2]
			byFilter[route.Filter] = append(byFilter[route.Filter], route)
		}
	}
	for filter, routes := range byFilter {
		if !s.source.Unfetched(routes) {
			delete(byFilter, filter)
		}
	}
	return byFilter
}

// subscribe also asks for the retained values that are needed. They follow the
// SUBACK, so they count as fetched only once a ping has come back behind them.
func (s *session) subscribe(ctx context.Context, subscriptions []machine.Subscription) []machine.Answer {
	conn, unfetched := s.conn, s.unfetched()
	conn.intake.fetching.Store(len(unfetched) > 0)
	defer conn.intake.fetching.Store(false)
	copiesDue := conn.intake.repeatsRetained && conn.settings.TryPrivate
	conn.intake.copiesDue.Store(copiesDue)
	defer conn.intake.copiesDue.Store(false)
	owes, endFetching := s.outbox.Fetching()
	defer endFetching()
	answers := conn.subscribe(ctx, subscriptions, func(filter string) bool { return unfetched[filter] != nil })
	var fetched []router.Route
	for i, answer := range answers {
		if answer.Err == nil && !mqtt.Reason(answer.Code).Failed() {
			fetched = append(fetched, unfetched[subscriptions[i].Filter]...)
		}
	}
	if (len(fetched) > 0 || copiesDue || owes && conn.intake.repeatsRetained) && conn.ping(ctx) && conn.intake.keptAll() {
		if err := s.options.Log.Wait(s.source.Fetched(fetched, s.identity.Key()), durability.Written); err != nil {
			conn.fail(err)
		}
	}
	return answers
}

// keptAll reports whether every delivery so far has been dispatched.
func (in *intake) keptAll() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return !in.discarding && in.blocked.Load() == nil && in.holdsLease()
}

// wantRefetch may be called from any goroutine.
func (s *session) wantRefetch() {
	s.refetchDue.Store(true)
	s.signal()
}

// refetch subscribes again to the filters whose retained values have come to be needed during a connection.
func (s *session) refetch() {
	if !s.refetchDue.Swap(false) || s.conn == nil || s.conn.intake == nil {
		return
	}
	for filter := range s.unfetched() {
		s.mu.Lock()
		again := s.machine.Resubscribe(filter)
		s.mu.Unlock()
		if again {
			s.conn.intake.mu.Lock()
			s.retained.forget()
			s.conn.intake.mu.Unlock()
		}
	}
}

// noteSeeded must see a record before the machine does, whose first save forgets that a filter was seeded.
func (s *session) noteSeeded(record *ledger.Record) {
	for _, f := range record.Filters {
		if f.Seeded {
			s.source.Seeded(f.Filter, s.identity.Key())
		}
	}
}
