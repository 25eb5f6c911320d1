package machine

import (
	"time"

	"holdfast/ledger"
)

// Facts are what CONNACK said.
type Facts struct {
	SessionPresent bool
	// Identifiers means that the broker takes Subscription Identifiers.
	Identifiers bool
	// MaxQoS is the most that a subscription should ask for.
	MaxQoS byte
}

type connection struct {
	Facts
	number           uint64
	address          int
	since            time.Time
	serving, closing bool
	// granted holds the subscriptions that were granted in full, and
	// unsubscribed the filters that the broker has confirmed it does not have.
	granted      map[string]Subscription
	unsubscribed map[string]bool
}

// live reports whether there is a connection that is fit for requests.
func (m *Machine) live() bool { return m.conn != nil && m.conn.serving && !m.conn.closing }

// Reconnect ends the present connection in good order, and dials at once.
func (m *Machine) Reconnect() {
	m.DialNow()
	if m.conn != nil {
		m.conn.closing = true
	}
}

func (m *Machine) connect(now time.Time) Action {
	switch {
	case m.conn != nil && !m.conn.serving:
		m.conn.serving = true
		return Serve{}
	case m.conn != nil || !m.cache.loaded || m.cache.moved != nil || m.task.keepsOffline():
		return nil
	case !m.due(m.redial.dialAt, now):
		return nil
	}
	return Dial{Address: m.redial.address, CleanStart: m.settings.Ephemeral || m.task.in(ending) || m.task.in(cleaning)}
}

// Connected reports the result of Dial, and whether the broker has lost a
// session that the ledger knows of.
func (m *Machine) Connected(now time.Time, dial Dial, facts Facts) (sessionLost bool) {
	m.counters.Connections++
	clear(m.redial.errs)
	m.redial.refusals, m.table = 0, nil
	m.conn = &connection{
		Facts: facts, number: m.counters.Connections, address: dial.Address, since: now, closing: m.standby(),
		granted: map[string]Subscription{}, unsubscribed: map[string]bool{},
	}
	m.subscribing.retryNow()
	m.unsubscribing.retryNow()
	b, cleaned := &m.cache, m.redial.cleaned
	m.redial.cleaned = dial.CleanStart
	switch {
	case m.standby():
	case dial.CleanStart:
		b.discardEdits()
		b.cleared, b.create = true, !b.found
		m.cleanStarted(now)
	case b.found && !facts.SessionPresent && !cleaned:
		m.counters.SessionsLost++
		for _, filter := range b.record.InState(ledger.Active) {
			b.mark(filter, ledger.Pending)
		}
		return true
	case b.found || b.create:
	case facts.SessionPresent:
		m.checkBaseline()
	default:
		b.create, b.dirty = true, true
	}
	return false
}

// Disconnected reports that the connection is over, after Hangup or by itself.
func (m *Machine) Disconnected(now time.Time, err error) {
	m.planRedial(now, err)
	m.conn, m.table, m.migration.window = nil, nil, nil
	if m.task != nil {
		m.task.window, m.task.offlineSince = nil, now
	}
}
