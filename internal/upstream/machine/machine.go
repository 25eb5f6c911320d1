// Package machine makes every decision of an upstream session: when to connect,
// what to subscribe to, when a removed filter is gone, and when to stop for an
// operator. It does no I/O and reads no clock.
//
// A driver calls Next, performs the action, reports the result, and asks again.
// Other events may come at any time, even while an action is under way. Next
// looks only at what is true now and not at the step before, which is why a
// crash at any point resumes safely. Two invariants hold throughout:
//
//   - Ledger before wire: Subscribe names only filters that the stored record
//     has, and the record drops a filter only after a clean start.
//   - Table never lets a delivery pass as ordinary traffic for a filter that no
//     route wants, once that filter's removal has begun.
package machine

import (
	"time"

	"holdfast/internal/upstream/classify"
	"holdfast/router"
)

const (
	// sampleInterval is how often traffic is looked at while a window or a task runs.
	sampleInterval = 50 * time.Millisecond
	idleInterval   = time.Minute
)

// Settings are the parts of a session's config that decisions depend on.
type Settings struct {
	Name string
	// Mode is only recorded. Ephemeral and Exclusive say what it means.
	Mode                 string
	Ephemeral, Exclusive bool
	Expiry               time.Duration
	Grace                time.Duration
	ReconcileTimeout     time.Duration
	Policy               classify.Policy
	BarrierTopic         string
	Backoff              Backoff
	// Fallbacks is how many addresses the broker has after its first.
	Fallbacks int
	// Routes are those from this session.
	Routes []router.Route
}

// Options supply the randomness.
type Options struct {
	// Jitter shortens a delay by a random amount.
	Jitter func(time.Duration) time.Duration
	// NoncePrefix differs between processes, so that no marker is mistaken for another's.
	NoncePrefix string
}

// Counters count since the machine was made.
type Counters struct{ Connections, DialFailures, SessionsLost, ReconcileTimeouts uint64 }

// Machine is the state of one session. It is not safe for concurrent use.
type Machine struct {
	options  Options
	settings Settings
	// wanted is routes() by filter.
	wanted map[string][]router.Route
	table  *classify.Table // nil when out of date

	owner, acquiring bool
	cache            ledgerCache
	redial           redial
	conn             *connection
	// Failed requests by filter, which outlive the connection.
	subscribing, unsubscribing failedRequests
	migration                  migration
	barrier                    barrier
	traffic                    Traffic
	halt                       *halt
	task                       *Task
	retired                    bool

	counters Counters
	wake     time.Time
}

// New returns a session that has read nothing yet.
func New(settings Settings, options Options) *Machine {
	m := &Machine{options: options, subscribing: failedRequests{}, unsubscribing: failedRequests{}}
	m.migration.unsubscribedOn = map[string]uint64{}
	m.redial.errs = map[int]error{}
	m.cache.discardEdits()
	m.Configure(settings)
	return m
}

// Configure applies a reload. The mode must stay the same.
func (m *Machine) Configure(settings Settings) {
	if settings.Fallbacks != m.settings.Fallbacks {
		m.redial.address = 0
		clear(m.redial.errs)
	}
	m.settings = settings
	m.updateWanted()
	m.recheckHalt()
	m.checkBaseline()
}

// routes are the wanted routes: none while a task winds the session down.
func (m *Machine) routes() []router.Route {
	if m.retired || m.task != nil && m.task.dropsFilters() {
		return nil
	}
	return m.settings.Routes
}

// updateWanted forgets the progress of each filter that has changed sides.
func (m *Machine) updateWanted() {
	before := m.wanted
	m.wanted = map[string][]router.Route{}
	for _, route := range m.routes() {
		m.wanted[route.Filter] = append(m.wanted[route.Filter], route)
	}
	for _, side := range []map[string][]router.Route{before, m.wanted} {
		for filter := range side {
			if (before[filter] == nil) != (m.wanted[filter] == nil) {
				delete(m.subscribing, filter)
				delete(m.unsubscribing, filter)
				delete(m.migration.unsubscribedOn, filter)
				delete(m.cache.states, filter)
			}
		}
	}
	m.table, m.cache.dirty = nil, true
}

// Acquired reports that this process now holds the lease. The previous owner
// may have changed the record, so it is read again.
func (m *Machine) Acquired() {
	m.acquiring = false
	if !m.owner {
		m.owner, m.cache.loaded, m.cache.loadAt = true, false, time.Time{}
		m.redial.dialAt = time.Time{}
	}
}

// LeaseLost makes the session a standby. What it knew of the broker is void,
// since another owner may act on it.
func (m *Machine) LeaseLost() {
	m.owner = false
	m.cache.discardEdits()
	clear(m.migration.unsubscribedOn)
	m.Reconnect()
	m.finishTask(errLeaseLost)
}

func (m *Machine) standby() bool { return m.settings.Exclusive && !m.owner }

// Counters returns the counts so far.
func (m *Machine) Counters() Counters { return m.counters }

// Next returns what to do now.
func (m *Machine) Next(now time.Time) Action {
	m.wake = now.Add(idleInterval)
	var steps []func(time.Time) Action
	switch {
	case m.conn != nil && m.conn.closing:
		return Hangup{}
	case m.halt != nil:
		// A terminal session still sends its UNSUBSCRIBEs: the broker stops adding
		// to the backlog, and its answers show which seeded filters it never had.
		steps = append(steps, m.saveFirst, m.subscribe, m.unsubscribe, m.stop, m.save, m.load)
	case m.retired:
		steps = append(steps, m.advanceTask, m.stop)
	case m.standby():
		steps = append(steps, m.acquire, m.load)
	default:
		// Subscribing comes before unsubscribing, so that replacing a filter leaves no gap.
		// Polls and retries of the store come last, so that a hung one starves nothing.
		steps = append(steps, m.loadFirst, m.saveFirst, m.probe, m.advanceTask, m.connect, m.subscribe, m.unsubscribe, m.migrate, m.sendMarker, m.save, m.load)
	}
	for _, step := range steps {
		if action := step(now); action != nil {
			return action
		}
	}
	return Wait{m.wake}
}

// due reports whether a time has come, and otherwise arranges to wake then.
func (m *Machine) due(at, now time.Time) bool {
	if !at.After(now) {
		return true
	}
	if at.Before(m.wake) {
		m.wake = at
	}
	return false
}

// runAgain is the action of a step that has changed what the other steps see.
func runAgain(now time.Time) Action { return Wait{now} }

func (m *Machine) acquire(time.Time) Action {
	if m.acquiring {
		return nil
	}
	m.acquiring = true
	return Acquire{}
}

// stop lets go of the broker and then of the lease. A terminal session never
// releases: a standby that took over at once would meet the same replay.
func (m *Machine) stop(time.Time) Action {
	switch {
	case m.conn != nil:
		m.conn.closing = true
		return Hangup{}
	case m.owner:
		m.LeaseLost()
		return GiveUpLease{Release: m.halt == nil}
	}
	return nil
}
