package machine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/ledger"
)

// The states of a session.
const (
	StateStandby     = "standby"
	StateConnecting  = "connecting"
	StateReconciling = "reconciling"
	StateVerifying   = "verifying"
	StateFull        = "full"
	StateTerminal    = "terminal"
)

// Reasons in a session's status. The first two are terminal, and the others are retried.
const (
	ReasonMigrationRequired = "migration_required"
	ReasonBaselineRequired  = "baseline_required"
	ReasonStoreUnavailable  = "store_unavailable"
	ReasonLedgerMoved       = "ledger_moved"
	ReasonConnectionFailed  = "connection_failed"
	ReasonFilterRefused     = "filter_refused"
	ReasonQoSLowered        = "qos_lowered"
	ReasonUnsubscribeFailed = "unsubscribe_failed"
	ReasonReconcileTimeout  = "reconcile_timeout"
	ReasonRetired           = "retired"
)

func isOutage(err error) bool {
	_, moved := errors.AsType[*ledger.MovedError](err)
	return err != nil && !moved && !errors.Is(err, ledger.ErrNoRecord)
}

// State returns the session's state and the readiness level that it allows.
func (m *Machine) State() (string, api.Level) {
	switch {
	case m.halt != nil && m.conn == nil:
		return StateTerminal, api.LevelRunning
	case m.halt != nil: // terminal is shown only once the last UNSUBACKs are recorded
		return StateReconciling, api.LevelRunning
	case m.retired || m.standby():
		return StateStandby, api.LevelRunning
	case !m.live():
		return StateConnecting, api.LevelRunning
	case !m.subscribed():
		return StateReconciling, api.LevelConnected
	case m.migration.window != nil:
		return StateVerifying, api.LevelSubscribed
	case !m.cache.found && !m.lacksBaseline() || m.unsaved() || !m.migrated() || m.tombstonesOwed() || m.task != nil && m.task.Kind != Verify:
		return StateReconciling, api.LevelSubscribed
	}
	return StateFull, api.LevelFull
}

func (m *Machine) subscribed() bool {
	for filter := range m.wanted {
		if f := m.cache.record.Find(filter); f == nil || m.conn.granted[filter] != m.subscription(f) {
			return false
		}
	}
	return true
}

// tombstonesOwed reports whether a retired filter still awaits its first
// UNSUBSCRIBE on this connection.
func (m *Machine) tombstonesOwed() bool {
	return slices.ContainsFunc(m.owedUnsubscribes(), func(filter string) bool {
		return m.unsubscribing[filter] == nil && !m.cache.record.Find(filter).Barrier
	})
}

// Trouble returns why the session is not simply running, and what to do about it.
func (m *Machine) Trouble() (reason, advice string) {
	storeErr := m.storeErr()
	switch {
	case m.halt != nil:
		return m.halt.reason, m.halt.advice(m.settings.Name) + m.seedAdvice()
	case m.retired:
		return ReasonRetired, "Remove the session and its routes from the config, then reload."
	case m.cache.moved != nil:
		return ReasonLedgerMoved, m.cache.moved.Error()
	case storeErr != nil:
		return ReasonStoreUnavailable, fmt.Sprintf("No filter changes until the ledger works again: %v", storeErr)
	case m.standby():
		return "", ""
	}
	for _, failed := range []failedRequests{m.subscribing, m.unsubscribing} {
		for _, filter := range slices.Sorted(maps.Keys(failed)) {
			if f := failed[filter]; m.reportable(filter, f) {
				return f.reason, fmt.Sprintf("Filter %q: %s. It is retried; check what the broker allows this client.", filter, f.problem)
			}
		}
	}
	switch {
	case len(m.redial.errs) > 0:
		return ReasonConnectionFailed, m.redialAdvice()
	case m.migration.timedOut && len(m.retiring()) > 0:
		return ReasonReconcileTimeout, fmt.Sprintf("No quiet window within reconcile_timeout, so %s stays retiring and is watched again. "+
			"A deep backlog needs only time; see runbooks/managed-filter-migration.md.", quote(m.retiring()))
	}
	return "", ""
}

// reportable leaves out a barrier, whose absence proves nothing, and the
// problems of a connection that a plain outage has ended.
func (m *Machine) reportable(filter string, f *failedRequest) bool {
	recorded := m.cache.record.Find(filter)
	return recorded != nil && !recorded.Barrier && (m.conn != nil || f.unanswered > 0 && m.redial.failures <= f.unanswered)
}

func (h *halt) advice(session string) string {
	switch {
	case h.deleted != nil:
		return fmt.Sprintf("Nothing says which filters the broker holds: %v. Or attest them with `holdfast ledger seed %s FILTER...`, "+
			"which starts a new store; see runbooks/baseline-required.md.", h.deleted, session)
	case h.reason == ReasonBaselineRequired && !h.forRoutes:
		return fmt.Sprintf("The broker delivered %.256q for a session whose filters the ledger does not know, and it was left unacknowledged. "+
			"Attest them with `holdfast ledger seed %s FILTER...`; see runbooks/baseline-required.md.", h.topic, session)
	case h.reason == ReasonBaselineRequired:
		return fmt.Sprintf("The broker holds a session for this client ID, and the ledger does not know its filters. "+
			"Attest them with `holdfast ledger seed %s FILTER...`; see runbooks/baseline-required.md.", session)
	case h.wouldDiscard:
		return fmt.Sprintf("The ledger has %s for this client ID, and an ephemeral session's clean start would discard their messages. "+
			"Restore the old configuration and run `holdfast session retire %s` first; see runbooks/session-retire.md.", quote(h.filters), session)
	}
	advice := fmt.Sprintf("The broker replayed a message for the removed filter %s, and it was left unacknowledged. "+
		"The old configuration must be restored to drain it, or run `holdfast migrate drain %s`; see runbooks/managed-filter-migration.md.",
		quote(h.filters), session)
	if h.mayBeLive {
		advice += fmt.Sprintf(" Without Subscription Identifiers, new traffic for an overlapping route looks the same and will stop the session again; "+
			"`holdfast session reset %s` ends that.", session)
	}
	return advice
}

// seedAdvice covers a replay for a filter that no configuration ever had.
func (m *Machine) seedAdvice() string {
	for _, filter := range m.halt.filters {
		switch f := m.cache.record.Find(filter); {
		case f == nil || !f.Seeded:
		case f.Unsubscribed && mqtt.Reason(f.UnsubackCode) == mqtt.NoSubscriptionExisted:
			return fmt.Sprintf(" But %q was only seeded, and the broker says that it never had it: "+
				"withdraw it with `holdfast ledger forget %s FILTER`; see runbooks/ledger-forget.md.", filter, m.settings.Name)
		default:
			return fmt.Sprintf(" %q was only seeded: add a route for it, or the drain makes dead letters of its messages.", filter)
		}
	}
	return ""
}

func quote(filters []string) string {
	const most = 5
	if len(filters) > most {
		return fmt.Sprintf("%s and %d more", quote(filters[:most]), len(filters)-most)
	}
	return `"` + strings.Join(filters, `", "`) + `"`
}

// Filters describes the recorded filters, and the wanted ones that are not recorded yet.
func (m *Machine) Filters() []api.FilterStatus {
	filters := []api.FilterStatus{}
	for _, f := range m.cache.record.Filters {
		if f.Barrier && m.wanted[f.Filter] == nil {
			continue
		}
		status := api.FilterStatus{Filter: f.Filter, State: string(f.State)}
		if f.Unsubscribed {
			status.UnsubackCode = fmt.Sprintf("0x%02x", f.UnsubackCode)
		}
		for _, failed := range []*failedRequest{m.subscribing[f.Filter], m.unsubscribing[f.Filter]} {
			if failed != nil {
				status.Problem = failed.problem
			}
		}
		filters = append(filters, status)
	}
	for filter := range m.wanted {
		if m.cache.record.Find(filter) == nil {
			filters = append(filters, api.FilterStatus{Filter: filter, State: string(ledger.Pending)})
		}
	}
	slices.SortFunc(filters, func(a, b api.FilterStatus) int { return strings.Compare(a.Filter, b.Filter) })
	return filters
}

// Terminal reports whether the session has stopped, or is stopping, for an operator.
func (m *Machine) Terminal() bool { return m.halt != nil }

// Retired reports whether a task has ended the session for good.
func (m *Machine) Retired() bool { return m.retired }

// Recorded reports whether the ledger has a record of the session.
func (m *Machine) Recorded() bool { return m.cache.found && !m.settings.Ephemeral }
