package machine

import (
	"errors"
	"fmt"
	"time"
)

// maxOffline is how long a task waits for a connection.
const maxOffline = 10 * time.Second

// Why a task cannot start or go on.
var (
	ErrPinned     = errors.New("the session is terminal with " + ReasonMigrationRequired)
	ErrNoBaseline = errors.New("the ledger does not know the session's filters: " + ReasonBaselineRequired)
	ErrOffline    = errors.New("the session cannot reach its broker")
	ErrStuck      = errors.New("nothing moved within reconcile_timeout")
	ErrRetired    = errors.New("the session is retired: remove it from the config, or restart Holdfast to start it afresh")

	errLeaseLost = errors.New("this process does not hold the lease any more: run the command again")
)

// Kind is what an operator asked for.
type Kind string

// The kinds of task.
const (
	// Drain finishes the migration under the drain policy.
	Drain Kind = "migrate drain"
	// Verify looks at the upstream backlog.
	Verify Kind = "migrate verify"
	// Reset drains, then starts the broker session afresh.
	Reset Kind = "session reset"
	// Retire drains, then ends the broker session and removes the record.
	Retire Kind = "session retire"
)

// Backlog is what is known of the messages that wait on the broker.
type Backlog string

// What watching can find.
const (
	Empty   Backlog = "empty"
	Quiet   Backlog = "quiet"
	Flowing Backlog = "flowing"
)

// A phase is named by the progress that an operator sees.
type phase string

const (
	draining      phase = "draining replays"
	watching      phase = "watching the upstream backlog"
	unsubscribing phase = "unsubscribing and draining the upstream backlog"
	cleaning      phase = "starting a clean session"
	resubscribing phase = "subscribing again"
	emptying      phase = "emptying the outbox"
	ending        phase = "ending the broker session"
	removing      phase = "removing the ledger record"
)

// Task is one operator's command. It lives only in memory, and each phase
// leaves a state from which the session can simply carry on, so interrupting it is safe.
type Task struct {
	Kind Kind
	// Abandon makes Retire give up the outbox, and a broker that cannot be reached.
	Abandon bool

	// The rest is set by the machine.
	Done    bool
	Err     error
	Backlog Backlog
	// Routed, Unmatched and Replays count deliveries since the task began.
	Routed, Unmatched, Replays uint64
	Abandoned                  int
	// Gap is how long a reset left the wanted filters off the broker, from GapStart.
	GapStart time.Time
	Gap      time.Duration
	// BrokerSessionEnded is false after a retirement that could not reach the broker.
	BrokerSessionEnded bool

	phase                 phase
	window                *window
	offline, reachable    bool
	offlineSince, movedAt time.Time
	replaysBefore         uint64
}

// Phase says what the task is doing.
func (t *Task) Phase() string { return string(t.phase) }

func (t *Task) in(p phase) bool { return t != nil && t.phase == p }

func (t *Task) dropsFilters() bool {
	return t.Kind == Retire || t.Kind == Reset && t.phase == unsubscribing
}

func (t *Task) keepsOffline() bool { return t != nil && (t.offline || t.phase == removing) }

func (t *Task) observe(now time.Time, before, after Traffic) {
	routed, unmatched := after.Routed-before.Routed, after.Unmatched-before.Unmatched
	t.Routed, t.Unmatched = t.Routed+routed, t.Unmatched+unmatched
	// A reset exists to stop unmatched deliveries, so it does not wait for them to end.
	if t.window != nil && (routed > 0 || unmatched > 0 && t.Kind == Verify) {
		t.window.quietSince = now
	}
	if t.phase == emptying && after.Queued < before.Queued {
		t.movedAt = now
	}
}

// Begin starts a task. An exclusive session must hold its lease.
func (m *Machine) Begin(now time.Time, t *Task) error {
	if needsLease, err := m.MayBegin(t); err != nil {
		return err
	} else if needsLease {
		return errLeaseLost
	}
	t.offlineSince, t.replaysBefore = now, m.migration.replays
	t.offline = t.Kind == Retire && m.retired || t.Abandon && m.needsBaseline()
	m.task, m.redial.dialAt = t, time.Time{}
	switch {
	case t.Kind == Drain:
		m.enter(now, draining)
	case t.Kind != Retire:
		m.enter(now, watching)
	case t.offline || m.settings.Ephemeral:
		if m.halt = nil; t.offline {
			m.Reconnect() // it only hangs up, since the task keeps the session offline
		}
		m.enter(now, emptying)
	default:
		m.enter(now, unsubscribing)
	}
	m.recheckHalt()
	return nil
}

// MayBegin says whether a task could start now, and whether the lease must be taken first.
func (m *Machine) MayBegin(t *Task) (needsLease bool, err error) {
	return m.standby() && !m.retired, m.refuse(t)
}

func (m *Machine) refuse(t *Task) error {
	abandons := t.Kind == Retire && t.Abandon
	switch {
	case m.task != nil:
		return fmt.Errorf("`holdfast %s` is already running for this session: wait for it, or interrupt it", m.task.Kind)
	case m.retired && t.Kind == Retire:
		return nil
	case m.retired:
		return ErrRetired
	case m.needsBaseline() && !abandons:
		return ErrNoBaseline
	case m.halt != nil && (t.Kind == Verify || m.halt.wouldDiscard):
		return ErrPinned
	case m.settings.Ephemeral && t.Kind == Reset:
		return errors.New("the session is ephemeral, so each connection already starts clean")
	case m.storeErr() != nil && (t.Kind == Reset || t.Kind == Retire):
		return needsStore(m.storeErr())
	}
	return nil
}

// needsStore refuses a clean start, after which no filter could be recorded and so none subscribed.
func needsStore(err error) error {
	return fmt.Errorf("the broker session was left as it is; run this again once the ledger works: %w", err)
}

// Cancel interrupts a task, unless it is over.
func (m *Machine) Cancel(t *Task, cause error) {
	if m.task == t {
		m.finishTask(cause)
	}
}

func (m *Machine) enter(now time.Time, p phase) {
	m.task.phase, m.task.movedAt, m.task.window = p, now, nil
	m.updateWanted()
}

func (m *Machine) finishTask(err error) {
	if t := m.task; t != nil {
		t.Done, t.Err, t.Replays = true, err, m.migration.replays-t.replaysBefore
		m.task = nil
		m.updateWanted()
	}
}

func (m *Machine) advanceTask(now time.Time) Action {
	t := m.task
	if t == nil {
		return nil
	}
	m.due(now.Add(sampleInterval), now)
	if replays := m.migration.replays - t.replaysBefore; replays != t.Replays {
		t.Replays, t.movedAt = replays, now
	}
	before := t.phase
	if action := m.work(now); action != nil {
		return action
	}
	switch {
	case t.Done || t.phase != before:
	case m.conn == nil && !t.keepsOffline() && t.Abandon && m.unreachable():
		t.offline, t.reachable = true, false
		m.enter(now, emptying)
	case m.conn == nil && !t.keepsOffline() && now.Sub(t.offlineSince) >= maxOffline:
		m.finishTask(ErrOffline)
	case now.Sub(t.movedAt) >= m.settings.ReconcileTimeout+2*m.settings.Grace:
		m.finishTask(ErrStuck)
	default:
		return nil
	}
	return runAgain(now)
}
