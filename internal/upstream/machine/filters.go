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

// failure is why a request for one filter has to be repeated.
type failure struct {
	reason, problem string
	refusals        int
	retryAt         time.Time
	// cuts counts the connections that ended before the answer came.
	cuts int
}

type failures map[string]*failure

func (f failures) of(filter string) *failure {
	if f[filter] == nil {
		f[filter] = &failure{}
	}
	return f[filter]
}

func (f failures) retryNow() {
	for _, failed := range f {
		failed.retryAt = time.Time{}
	}
}

func (f *failure) refuse(now time.Time, reason, problem string) {
	f.reason, f.problem, f.cuts = reason, problem, 0
	f.retryAt = now.Add(doubled(firstRetryDelay, f.refusals, maxRetryDelay))
	f.refusals++
}

func (f *failure) cut(reason, packet string, err error) {
	f.reason, f.problem = reason, fmt.Sprintf("%s got no answer: %v", packet, err)
	f.cuts++
}

// suspect means that the broker may be hanging up on this very request.
func (f *failure) suspect() bool { return f != nil && f.cuts > 1 }

// mayTry holds a suspect request back for longer on each new connection, so
// that other traffic gets through in the meantime.
func (m *Machine) mayTry(f *failure, now time.Time) bool {
	if f.suspect() && !m.due(m.conn.since.Add(doubled(firstRetryDelay, f.cuts-2, maxRetryDelay)), now) {
		return false
	}
	return f == nil || m.due(f.retryAt, now)
}

// batch picks the filters to send now. Suspects go last, and one at a time, so
// that the innocent are cleared.
func (m *Machine) batch(owed []string, failed failures, now time.Time) (filters []string) {
	var suspect []string
	for _, filter := range owed {
		switch f := failed[filter]; {
		case !m.mayTry(f, now):
		case !f.suspect():
			filters = append(filters, filter)
		case suspect == nil:
			suspect = []string{filter}
		}
	}
	if filters == nil {
		return suspect
	}
	return filters
}

// subscription is what a recorded filter should be on this connection.
func (m *Machine) subscription(f *ledger.Filter) Subscription {
	group, _ := router.SplitShare(f.Filter)
	// No Local is a protocol error on a shared filter, and would hide our marker.
	s := Subscription{Filter: f.Filter, NoLocal: group == "" && f.Filter != m.settings.BarrierTopic}
	for _, route := range m.wanted[f.Filter] {
		s.QoS = max(s.QoS, route.QoS)
	}
	if m.wanted[f.Filter] == nil {
		s.QoS = 1
	}
	if m.conn.Identifiers {
		s.ID = f.SubscriptionID
	}
	return s
}

// needs reports whether the filter should be on the broker, and the stored record allows it.
func (m *Machine) needs(f *ledger.Filter) bool {
	return f.Wanted() && m.wanted[f.Filter] != nil || f.Barrier && f.Filter == m.barrierInUse()
}

// unsubscribedFilters are needed and not granted on this connection. Every
// connection subscribes anew, because a broker can lose filters and still
// report Session Present.
func (m *Machine) unsubscribedFilters() (owed []string) {
	for i := range m.book.record.Filters {
		if f := &m.book.record.Filters[i]; m.needs(f) && m.conn.granted[f.Filter] != m.subscription(f) {
			owed = append(owed, f.Filter)
		}
	}
	return owed
}

func (m *Machine) subscribe(now time.Time) Action {
	if !m.live() || m.book.empty {
		return nil
	}
	var action Subscribe
	for _, filter := range m.batch(m.unsubscribedFilters(), m.subscribing, now) {
		delete(m.conn.unsubscribed, filter)
		action.Subscriptions = append(action.Subscriptions, m.subscription(m.book.record.Find(filter)))
	}
	if action.Subscriptions == nil {
		return nil
	}
	return action
}

func (m *Machine) markWanted(filter string, state ledger.State) {
	if m.wanted[filter] != nil {
		m.book.mark(filter, state)
	}
}

// Subscribed reports the result of Subscribe, an answer for each subscription.
func (m *Machine) Subscribed(now time.Time, action Subscribe, answers []Answer) {
	for i, s := range action.Subscriptions {
		delete(m.conn.granted, s.Filter)
		switch answer := answers[i]; {
		case answer.Err != nil:
			m.subscribing.of(s.Filter).cut(ReasonFilterRefused, "SUBSCRIBE", answer.Err)
		case answer.Code >= firstRefusalCode:
			m.subscribing.of(s.Filter).refuse(now, ReasonFilterRefused, fmt.Sprintf("the broker refused it: %v", mqtt.Reason(answer.Code)))
			m.markWanted(s.Filter, ledger.Pending)
		case answer.Code < s.QoS:
			m.subscribing.of(s.Filter).refuse(now, ReasonQoSLowered, fmt.Sprintf("the broker lowered QoS %d to QoS %d", s.QoS, answer.Code))
			m.markWanted(s.Filter, ledger.Active)
		default:
			m.conn.granted[s.Filter] = s
			delete(m.subscribing, s.Filter)
			m.markWanted(s.Filter, ledger.Active)
		}
	}
}

// lingering lists the removed filters that this connection has not unsubscribed.
// That includes tombstones, because a broker that crashes can bring a filter
// back from an old snapshot.
func (m *Machine) lingering() (owed []string) {
	for i := range m.book.record.Filters {
		f := &m.book.record.Filters[i]
		if !f.Wanted() && m.wanted[f.Filter] == nil && !m.needs(f) && !m.conn.unsubscribed[f.Filter] {
			owed = append(owed, f.Filter)
		}
	}
	return owed
}

func (m *Machine) unsubscribe(now time.Time) Action {
	if !m.live() || m.book.empty {
		return nil
	}
	filters := m.batch(m.lingering(), m.unsubscribing, now)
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
			m.unsubscribing.of(filter).cut(ReasonUnsubscribeFailed, "UNSUBSCRIBE", answer.Err)
			continue
		}
		m.book.codes[filter], m.book.stale = answer.Code, true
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
	for _, f := range m.book.record.Filters {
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
		if m.book.record.Find(filter) == nil {
			filters = append(filters, classify.Filter{Filter: filter, Routes: routes})
		}
	}
	return filters
}

func (m *Machine) policy() classify.Policy {
	switch {
	case m.settings.Ephemeral:
		return classify.Pass
	case m.task != nil && m.task.Kind != Verify && (m.settings.Policy == classify.Hold || m.task.Kind == Drain || m.task.dropsFilters()):
		return classify.Drain
	}
	return m.settings.Policy
}
