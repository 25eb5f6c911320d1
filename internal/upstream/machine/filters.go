package machine

import (
	"fmt"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/classify"
	"holdfast/ledger"
	"holdfast/router"
)

const (
	firstRetryDelay = time.Second
	maxRetryDelay   = 30 * time.Second
	// firstRefusalCode is the lowest reason code that means failure.
	firstRefusalCode = 0x80
)

// failedRequest is why a request for one filter has to be repeated.
type failedRequest struct {
	reason, problem string
	refusals        int
	retryAt         time.Time
	// unanswered counts the connections that ended before the answer came.
	unanswered int
}

type failedRequests map[string]*failedRequest

func (f failedRequests) of(filter string) *failedRequest {
	if f[filter] == nil {
		f[filter] = &failedRequest{}
	}
	return f[filter]
}

func (f failedRequests) retryNow() {
	for _, failed := range f {
		failed.retryAt = time.Time{}
	}
}

func (f *failedRequest) refuse(now time.Time, reason, problem string) {
	f.reason, f.problem, f.unanswered = reason, problem, 0
	f.retryAt = now.Add(doubled(firstRetryDelay, f.refusals, maxRetryDelay))
	f.refusals++
}

func (f *failedRequest) noAnswer(reason, packet string, err error) {
	f.reason, f.problem = reason, fmt.Sprintf("%s got no answer: %v", packet, err)
	f.unanswered++
}

// dropsConnection means that the broker may be hanging up on this very request.
func (f *failedRequest) dropsConnection() bool { return f != nil && f.unanswered > 1 }

// mayRetry reports whether a request's back-off is over. One that seems to drop the
// connection waits longer on each new one, so that other traffic gets through first.
func (m *Machine) mayRetry(f *failedRequest, now time.Time) bool {
	if f.dropsConnection() && !m.due(m.conn.since.Add(doubled(firstRetryDelay, f.unanswered-2, maxRetryDelay)), now) {
		return false
	}
	return f == nil || m.due(f.retryAt, now)
}

// nextRequests picks the filters to send now. Those that seem to drop the connection
// go last and one at a time, which shows which of them really does.
func (m *Machine) nextRequests(owed []string, failed failedRequests, now time.Time) (filters []string) {
	var isolated []string
	for _, filter := range owed {
		switch f := failed[filter]; {
		case !m.mayRetry(f, now):
		case !f.dropsConnection():
			filters = append(filters, filter)
		case isolated == nil:
			isolated = []string{filter}
		}
	}
	if filters == nil {
		return isolated
	}
	return filters
}

// subscription is what a recorded filter should be on this connection.
func (m *Machine) subscription(f *ledger.Filter) Subscription {
	_, shared := router.UpstreamFilter(f.Filter)
	// No Local is a protocol error on a shared filter, and would hide our marker.
	s := Subscription{Filter: f.Filter, NoLocal: !shared && f.Filter != m.settings.BarrierTopic}
	for _, route := range m.wanted[f.Filter] {
		s.QoS = max(s.QoS, route.QoS)
	}
	if m.wanted[f.Filter] == nil {
		s.QoS = 1
	}
	s.QoS = min(s.QoS, m.conn.MaxQoS)
	if m.conn.Identifiers {
		s.ID = f.SubscriptionID
	}
	return s
}

// needs reports whether the filter should be on the broker, and the stored record allows it.
func (m *Machine) needs(f *ledger.Filter) bool {
	return f.Wanted() && m.wanted[f.Filter] != nil || f.Barrier && f.Filter == m.barrierInUse()
}

// owedSubscribes are needed and not granted on this connection. Every
// connection subscribes anew, because a broker can lose filters and still
// report Session Present.
func (m *Machine) owedSubscribes() (owed []string) {
	for i := range m.cache.record.Filters {
		if f := &m.cache.record.Filters[i]; m.needs(f) && m.conn.granted[f.Filter] != m.subscription(f) {
			owed = append(owed, f.Filter)
		}
	}
	return owed
}

func (m *Machine) subscribe(now time.Time) Action {
	if !m.live() || m.cache.cleared {
		return nil
	}
	var action Subscribe
	for _, filter := range m.nextRequests(m.owedSubscribes(), m.subscribing, now) {
		delete(m.conn.unsubscribed, filter)
		action.Subscriptions = append(action.Subscriptions, m.subscription(m.cache.record.Find(filter)))
	}
	if action.Subscriptions == nil {
		return nil
	}
	return action
}

// Resubscribe has a filter subscribed to again, and reports whether this connection had been granted it.
func (m *Machine) Resubscribe(filter string) bool {
	if m.conn == nil || m.wanted[filter] == nil {
		return false
	}
	_, granted := m.conn.granted[filter]
	delete(m.conn.granted, filter)
	return granted
}

func (m *Machine) markWanted(filter string, state ledger.State) {
	if m.wanted[filter] != nil {
		m.cache.mark(filter, state)
	}
}

// Subscribed reports the result of Subscribe, an answer for each subscription.
func (m *Machine) Subscribed(now time.Time, action Subscribe, answers []Answer) {
	for i, s := range action.Subscriptions {
		delete(m.conn.granted, s.Filter)
		switch answer := answers[i]; {
		case answer.Err != nil:
			m.subscribing.of(s.Filter).noAnswer(ReasonFilterRefused, "SUBSCRIBE", answer.Err)
		case answer.Code >= firstRefusalCode:
			m.subscribing.of(s.Filter).refuse(now, ReasonFilterRefused, fmt.Sprintf("the broker refused it: %v", mqtt.Reason(answer.Code)))
			m.markWanted(s.Filter, ledger.Pending)
		case answer.Code < min(s.QoS, 1): // a route's qos is a ceiling, and only QoS 0 loses messages
			m.subscribing.of(s.Filter).refuse(now, ReasonQoSLowered, fmt.Sprintf("the broker lowered QoS %d to QoS %d", s.QoS, answer.Code))
			m.markWanted(s.Filter, ledger.Active)
		default:
			m.conn.granted[s.Filter] = s
			delete(m.subscribing, s.Filter)
			m.markWanted(s.Filter, ledger.Active)
		}
	}
}

// owedUnsubscribes lists the removed filters that this connection has not unsubscribed.
// That includes tombstones, because a broker that crashes can bring a filter
// back from an old snapshot.
func (m *Machine) owedUnsubscribes() (owed []string) {
	for i := range m.cache.record.Filters {
		f := &m.cache.record.Filters[i]
		if !f.Wanted() && m.wanted[f.Filter] == nil && !m.needs(f) && !m.conn.unsubscribed[f.Filter] {
			owed = append(owed, f.Filter)
		}
	}
	return owed
}

func (m *Machine) unsubscribe(now time.Time) Action {
	if !m.live() || m.cache.cleared {
		return nil
	}
	filters := m.nextRequests(m.owedUnsubscribes(), m.unsubscribing, now)
	if filters == nil {
		return nil
	}
	for _, filter := range filters {
		delete(m.conn.granted, filter)
	}
	return Unsubscribe{filters}
}

// Unsubscribed reports the result of Unsubscribe, an answer for each filter.
// Both "success" and "no subscription existed" count as removed.
func (m *Machine) Unsubscribed(now time.Time, action Unsubscribe, answers []Answer) {
	for i, filter := range action.Filters {
		answer := answers[i]
		if answer.Err != nil {
			m.unsubscribing.of(filter).noAnswer(ReasonUnsubscribeFailed, "UNSUBSCRIBE", answer.Err)
			continue
		}
		m.cache.codes[filter], m.cache.dirty = answer.Code, true
		if answer.Code >= firstRefusalCode {
			m.unsubscribing.of(filter).refuse(now, ReasonUnsubscribeFailed, fmt.Sprintf("the broker refused UNSUBSCRIBE: %v", mqtt.Reason(answer.Code)))
			continue
		}
		delete(m.unsubscribing, filter)
		m.conn.unsubscribed[filter] = true
		m.noteUnsubscribed(filter)
	}
}

// Table returns what the connection's reader should classify with. The driver
// installs it before each action and after each event.
func (m *Machine) Table() *classify.Table {
	if m.table == nil {
		m.table = classify.NewTable(m.tableFilters(), m.policy(), m.settings.BarrierTopic, m.conn == nil || m.conn.Identifiers)
	}
	return m.table
}

func (m *Machine) tableFilters() (filters []classify.Filter) {
	for _, f := range m.cache.record.Filters {
		entry := classify.Filter{Filter: f.Filter, ID: f.SubscriptionID, Routes: m.wanted[f.Filter]}
		if entry.Routes == nil {
			// Until the store takes the change, a filter that this connection
			// subscribed to goes on as before.
			entry.Leaving = f.Wanted() && m.conn != nil && m.conn.granted[f.Filter].Filter != ""
			entry.Routes, entry.Removed, entry.Barrier = f.Routes, !entry.Leaving, f.Barrier
		}
		filters = append(filters, entry)
	}
	for filter, routes := range m.wanted {
		if m.cache.record.Find(filter) == nil {
			filters = append(filters, classify.Filter{Filter: filter, Routes: routes})
		}
	}
	return filters
}

func (m *Machine) policy() classify.Policy {
	switch {
	case m.settings.Ephemeral:
		return classify.Pass
	case !m.cache.found && !m.cache.create && m.conn != nil:
		return classify.HoldUnknown
	case m.task != nil && m.task.Kind != Verify && (m.settings.Policy == classify.Hold || m.task.Kind == Drain || m.task.dropsFilters()):
		return classify.Drain
	}
	return m.settings.Policy
}
