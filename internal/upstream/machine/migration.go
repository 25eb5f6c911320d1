package machine

import (
	"slices"
	"time"

	"holdfast/internal/upstream/classify"
	"holdfast/ledger"
	"holdfast/router"
)

// migration is the removal of the retiring filters:
//
//	mark retiring -> UNSUBSCRIBE -> settle -> reconnect -> quiet window -> mark retired
//
// Only the first and last steps are stored. A crash repeats those between.
type migration struct {
	// unsubscribedOn is the first connection on which each retiring filter was
	// unsubscribed. A broker replays what it pinned on the next one.
	unsubscribedOn map[string]uint64
	window         *window
	deadline       time.Time
	timedOut       bool
	replays        uint64
}

// halt is why the session is terminal.
type halt struct {
	reason string
	// filters were found pinned, by a delivery with this topic and these identifiers.
	filters []string
	topic   string
	ids     []uint32
	// mayBeLive means that new traffic for a wanted filter would look the same.
	mayBeLive bool
	// recorded means that the ledger has been seen to have the filters as not retired.
	recorded bool
	// wouldDiscard means that an ephemeral session found a durable one's record.
	wouldDiscard bool
	// forRoutes means that a baseline is required only because routes lead from the session.
	forRoutes bool
	// deleted is the error of a store that no longer exists.
	deleted error
}

func (m *Machine) noteUnsubscribed(filter string) {
	f := m.cache.record.Find(filter)
	switch {
	case f == nil || f.State != ledger.Retiring || m.wanted[filter] != nil:
	case m.settings.Ephemeral:
		m.cache.mark(filter, ledger.Retired)
	case m.migration.unsubscribedOn[filter] == 0:
		m.migration.unsubscribedOn[filter] = m.conn.number
	}
}

func (m *Machine) migrate(now time.Time) Action {
	g, retiring := &m.migration, m.retiring()
	if len(retiring) == 0 {
		g.window, g.deadline, g.timedOut = nil, time.Time{}, false
		return nil
	}
	if !m.live() {
		return nil
	}
	if g.deadline.IsZero() {
		g.deadline = now.Add(m.settings.ReconcileTimeout)
	}
	watched := slices.DeleteFunc(retiring, func(filter string) bool { return !m.conn.unsubscribed[filter] })
	for _, filter := range watched {
		if on := g.unsubscribedOn[filter]; on == 0 || on == m.conn.number {
			g.unsubscribedOn[filter] = m.conn.number
			m.conn.closing = true
		}
	}
	if m.conn.closing {
		return Hangup{}
	}
	return m.watch(now, watched)
}

// watch retires the filters once a whole window has passed without a replay.
func (m *Machine) watch(now time.Time, filters []string) Action {
	g := &m.migration
	if len(filters) == 0 {
		g.window = nil
	} else if g.window == nil || !slices.Equal(g.window.filters, filters) {
		g.window = m.openWindow(now)
		g.window.filters = filters
		return runAgain(now)
	}
	expired := m.due(g.deadline, now)
	if g.window != nil && m.passed(g.window, now) && (!expired || g.window.proven || !m.end(g.window).After(g.deadline)) {
		for _, filter := range filters {
			m.cache.mark(filter, ledger.Retired)
			delete(g.unsubscribedOn, filter)
		}
		g.window = nil
		return runAgain(now)
	}
	if expired { // Fail closed: the filters stay retiring, and the next attempt starts from nothing.
		m.counters.ReconcileTimeouts++
		g.window, g.deadline, g.timedOut = nil, time.Time{}, true
		return runAgain(now)
	}
	return nil
}

// Replayed reports replays that the policy has drained or parked.
func (m *Machine) Replayed(now time.Time, replay *classify.Replay) {
	m.migration.replays++
	// Traffic that cannot be told from a wanted filter's would keep the window
	// open for as long as its publishers run. It is handled as a replay all the
	// same, before and after the filter is retired.
	if replay.MayBeLive {
		return
	}
	m.reopen(replay.Filters)
	if w := m.migration.window; w != nil {
		w.quietSince, w.proven = now, false
	}
}

// reopen takes back the retirement of filters that a late replay has disproved.
func (m *Machine) reopen(filters []string) {
	for _, filter := range filters {
		f := m.cache.record.Find(filter)
		if f != nil && m.wanted[filter] == nil && (f.State == ledger.Retired || m.cache.states[filter] == ledger.Retired) {
			m.cache.mark(filter, ledger.Retiring)
			if m.conn != nil {
				delete(m.conn.unsubscribed, filter)
			}
		}
	}
}

// Held reports a replay that was left unacknowledged. Nothing after it on this
// connection is acknowledged either.
func (m *Machine) Held(replay *classify.Replay, topic string, ids []uint32) {
	m.reopen(replay.Filters)
	m.halt = &halt{reason: ReasonMigrationRequired, filters: replay.Filters, topic: topic, ids: ids, mayBeLive: replay.MayBeLive}
	if len(replay.Filters) == 0 {
		m.halt.reason = ReasonBaselineRequired
	}
	// The reader may have judged by a table that was being replaced.
	if m.recheckHalt(); m.halt != nil {
		m.finishTask(ErrPinned)
	}
}

// StoreDeleted follows a Loaded whose error will not pass by itself. A session
// that has its record carries on; one without needs an operator's baseline.
func (m *Machine) StoreDeleted(err error) {
	if !m.settings.Ephemeral && !m.retired && !m.cache.found && m.conn == nil {
		m.halt = &halt{reason: ReasonBaselineRequired, deleted: err}
		m.finishTask(ErrNoBaseline)
	}
}

// guardCleanStart keeps a session that was made ephemeral from discarding what
// the broker holds for its durable past.
func (m *Machine) guardCleanStart(record ledger.Record, err error) {
	if live := record.Live(); len(live) > 0 {
		m.halt = &halt{reason: ReasonMigrationRequired, filters: live, wouldDiscard: true}
		m.finishTask(ErrPinned)
	} else if err == nil || !isOutage(err) {
		m.halt = nil
	}
}

// recheckHalt ends the terminal state once its cause is gone.
func (m *Machine) recheckHalt() {
	h := m.halt
	switch {
	case h == nil || h.wouldDiscard:
		return
	case h.deleted != nil:
		if m.cache.loadErr != nil {
			return
		}
	case h.reason == ReasonBaselineRequired:
		if !m.cache.found && m.cache.moved == nil && (!h.forRoutes || len(m.settings.Routes) > 0) {
			return
		}
	default:
		verdict := new(classify.Classifier).Classify(m.Table(), &router.Message{Topic: h.topic, QoS: 1}, h.ids)
		if verdict.Replay != nil && verdict.Replay.Held && !m.retiredElsewhere(verdict.Replay.Filters) {
			h.filters = verdict.Replay.Filters
			return
		}
	}
	m.halt = nil
	m.Reconnect()
}

// retiredElsewhere reports whether another owner has finished the migration
// that stopped this one, which can then be its standby.
func (m *Machine) retiredElsewhere(filters []string) bool {
	retired := !slices.ContainsFunc(filters, func(filter string) bool { return m.cache.record.Find(filter).State != ledger.Retired })
	m.halt.recorded = m.halt.recorded || !retired
	return retired && m.halt.recorded && m.standby()
}
