package machine

import (
	"slices"
	"time"

	"holdfast/ledger"
)

// work takes a task through its phases:
//
//	drain:  draining
//	verify: watching
//	reset:  watching -> [unsubscribing, unless quiet] -> cleaning -> resubscribing
//	retire: unsubscribing -> emptying -> ending -> removing
func (m *Machine) work(now time.Time) Action {
	t := m.task
	switch t.phase {
	case draining:
		if m.reconciled() && m.migrated() {
			m.finishTask(nil)
		}
	case watching:
		m.watchBacklog(now)
	case unsubscribing:
		if m.reconciled() && (m.migrated() || m.quietDespiteRefusals(now)) {
			m.afterDrain(now)
		}
	case resubscribing:
		if m.reconciled() {
			t.Gap = now.Sub(t.GapStart)
			m.finishTask(nil)
		}
	case emptying:
		return m.emptyOutbox(now)
	case removing:
		if m.conn == nil {
			return Remove{}
		}
	case cleaning, ending: // Dial does these.
	}
	return nil
}

// reconciled reports whether the ledger is up to date and every request has had its first try.
func (m *Machine) reconciled() bool {
	return m.live() && m.cache.found && !m.unsaved() &&
		!slices.ContainsFunc(m.owedSubscribes(), func(filter string) bool { return m.subscribing[filter] == nil }) &&
		!slices.ContainsFunc(m.owedUnsubscribes(), func(filter string) bool { return m.unsubscribing[filter] == nil })
}

func (m *Machine) migrated() bool { return len(m.cache.record.InState(ledger.Retiring)) == 0 }

// removing reports whether a retiring filter can still be expected to retire.
func (m *Machine) removing() bool {
	return slices.ContainsFunc(m.cache.record.InState(ledger.Retiring), func(filter string) bool {
		return m.unsubscribing[filter] == nil || m.unsubscribing[filter].refusals == 0
	})
}

// quietDespiteRefusals settles for a quiet window where the broker refuses
// UNSUBSCRIBE, since only the clean start can remove such a filter.
func (m *Machine) quietDespiteRefusals(now time.Time) bool {
	t := m.task
	switch {
	case m.removing():
		t.window = nil
	case t.window == nil:
		t.window = m.openWindow(now)
	}
	return t.window != nil && m.passed(t.window, now)
}

func (m *Machine) watchBacklog(now time.Time) {
	t := m.task
	if t.window == nil {
		if m.reconciled() {
			t.window = m.openWindow(now)
		}
		return
	}
	patience := m.settings.Grace
	if t.Kind == Reset && m.conn.granted[m.settings.BarrierTopic].QoS > 0 {
		patience = m.settings.ReconcileTimeout // the marker spares a long gap
	}
	switch w := t.window; {
	case w.proven:
		t.Backlog = Empty
	case m.passed(w, now):
		t.Backlog = Quiet
	case w.quietSince.Sub(w.opened) >= patience:
		t.Backlog = Flowing
	default:
		return
	}
	switch {
	case t.Kind == Verify:
		m.finishTask(nil)
	case t.Backlog != Quiet:
		// Live traffic cannot be told from a backlog, so it has to be stopped at the
		// broker. A marker says nothing of what was queued behind it.
		t.GapStart = now
		m.enter(now, unsubscribing)
	default:
		t.GapStart = now
		m.afterDrain(now)
	}
}

func (m *Machine) afterDrain(now time.Time) {
	if m.task.Kind == Retire {
		m.enter(now, emptying)
		return
	}
	if err := m.storeErr(); err != nil {
		m.finishTask(needsStore(err))
		return
	}
	m.enter(now, cleaning)
	m.Reconnect()
}

// cleanStarted notes that the broker has discarded the old session.
func (m *Machine) cleanStarted(now time.Time) {
	clear(m.migration.unsubscribedOn)
	clear(m.unsubscribing)
	if m.settings.Ephemeral {
		m.cache.record = ledger.Record{}
		return
	}
	m.conn.closing = true
	if m.task.in(ending) {
		m.task.BrokerSessionEnded = true
		m.enter(now, removing)
	} else if m.task.in(cleaning) {
		m.enter(now, resubscribing)
	}
}

func (m *Machine) emptyOutbox(now time.Time) Action {
	t := m.task
	switch {
	case t.Abandon && m.conn != nil:
		m.Reconnect() // no message may be on its way while it is moved
		t.offline, t.reachable = true, true
		return Hangup{}
	case t.Abandon:
		return AbandonOutbox{}
	case m.removing() && !m.settings.Ephemeral: // a late replay has shown that the backlog goes on
		m.enter(now, unsubscribing)
	case m.traffic.Queued == 0 || m.retired:
		m.afterOutbox(now)
	}
	return nil
}

// OutboxAbandoned reports the result of AbandonOutbox.
func (m *Machine) OutboxAbandoned(now time.Time, messages int, err error) {
	switch {
	case !m.task.in(emptying):
	case err != nil:
		m.finishTask(err)
	default:
		m.task.Abandoned += messages
		m.afterOutbox(now)
	}
}

func (m *Machine) afterOutbox(now time.Time) {
	t := m.task
	m.Reconnect()
	switch {
	case m.retired || m.settings.Ephemeral:
		t.BrokerSessionEnded = true
		m.Removed(nil)
	case t.offline && !t.reachable:
		m.enter(now, removing)
	default:
		t.offline = false
		m.enter(now, ending)
	}
}

// Removed reports the result of Remove.
func (m *Machine) Removed(err error) {
	if err == nil {
		m.retired, m.cache.record, m.cache.found = true, ledger.Record{}, false
		m.cache.discardEdits()
		m.updateWanted()
	}
	m.finishTask(err)
}
