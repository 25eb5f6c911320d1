package machine

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"holdfast/ledger"
	"holdfast/router"
)

const (
	// pollInterval is how soon another process's seed, forget or move is noticed.
	pollInterval = time.Second
	// pollIntervalPerFilter keeps the cost of reading a large record negligible.
	pollIntervalPerFilter = 2 * time.Millisecond
	storeRetryInterval    = 500 * time.Millisecond
)

// ledgerCache is the last record read from the store, and the changes not yet in it.
// An ephemeral session keeps its record only here.
type ledgerCache struct {
	record        ledger.Record
	loaded, found bool
	moved         *ledger.MovedError
	loadErr       error
	saveErr       error

	// create is set once the broker has said that it has no session.
	create bool
	// cleared is set once a clean start has ended every filter.
	cleared bool
	// states and codes are the changes of state and the UNSUBACK codes to save, by filter.
	states map[string]ledger.State
	codes  map[string]byte
	// dirty means that the record may differ from what edit would make it.
	dirty          bool
	loadAt, saveAt time.Time
	// reread asks for a Load, and rereading means that it has begun.
	reread, rereading bool
	// stales counts the calls of Stale. loadingStales is its value when the last Load
	// began, and loadedStales that of the last Load that ended.
	stales, loadingStales, loadedStales uint64
}

func (b *ledgerCache) discardEdits() {
	b.create, b.cleared, b.dirty, b.saveErr = false, false, true, nil
	b.states, b.codes = map[string]ledger.State{}, map[string]byte{}
}

func (b *ledgerCache) mark(filter string, state ledger.State) {
	b.states[filter], b.dirty = state, true
}

// Edit is a change to the ledger record. Applying it twice does no harm, since
// a failed write may have happened all the same.
type Edit struct {
	// Create allows the record to be absent.
	Create bool

	cleared       bool
	session, mode string
	expiry        time.Duration
	routes        []router.Route
	// states and codes are the changes of state and the UNSUBACK codes to save, by filter.
	states       map[string]ledger.State
	codes        map[string]byte
	barrierTopic string
}

// Apply changes a record in memory.
func (e Edit) Apply(r *ledger.Record) error {
	if e.cleared {
		r.Filters = nil
	}
	r.Session, r.Mode, r.Expiry = e.session, e.mode, e.expiry.Truncate(time.Second)
	if err := r.Want(e.routes); err != nil {
		return err
	}
	marks := map[ledger.State]func(...string){
		ledger.Pending: r.MarkPending, ledger.Active: r.MarkActive, ledger.Retiring: r.MarkRetiring, ledger.Retired: r.MarkRetired,
	}
	for filter, state := range e.states {
		marks[state](filter)
	}
	for filter, code := range e.codes {
		r.MarkUnsubscribed(filter, code)
	}
	if e.barrierTopic != "" {
		return r.AddBarrier(e.barrierTopic)
	}
	return nil
}

func (m *Machine) edit() Edit {
	return Edit{
		Create: m.cache.create, cleared: m.cache.cleared,
		session: m.settings.Name, mode: m.settings.Mode, expiry: m.settings.Expiry, routes: m.routes(),
		states: maps.Clone(m.cache.states), codes: maps.Clone(m.cache.codes), barrierTopic: m.barrierInUse(),
	}
}

// unsaved reports whether the store lags behind what the session knows.
func (m *Machine) unsaved() bool {
	b := &m.cache
	if !b.dirty || !b.found && !b.create {
		return false
	}
	edit, edited := m.edit(), b.record.Clone()
	if b.create || b.cleared || edit.Apply(&edited) != nil || !reflect.DeepEqual(edited, b.record.Clone()) {
		return true
	}
	b.discardEdits()
	b.dirty = false
	return false
}

func (m *Machine) storeErr() error { return cmp.Or(m.cache.saveErr, m.cache.loadErr) }

// saveFirst lets a save go before all other steps, unless the last one failed.
func (m *Machine) saveFirst(now time.Time) Action {
	if m.cache.saveErr != nil {
		return nil
	}
	return m.save(now)
}

func (m *Machine) save(now time.Time) Action {
	if m.standby() || !m.cache.loaded || !m.unsaved() || !m.due(m.cache.saveAt, now) {
		return nil
	}
	if !m.settings.Ephemeral {
		return Save{m.edit()}
	}
	edit, record := m.edit(), m.cache.record.Clone()
	m.Saved(now, edit, record, nil)
	m.cache.saveErr = edit.Apply(&m.cache.record)
	return runAgain(now)
}

// Saved reports the result of Save. If the fence refused it, LeaseLost comes first.
func (m *Machine) Saved(now time.Time, edit Edit, record ledger.Record, err error) {
	b := &m.cache
	if m.standby() {
		return
	}
	if b.saveErr = err; err != nil {
		b.saveAt = now.Add(storeRetryInterval)
		if _, moved := errors.AsType[*ledger.MovedError](err); moved || errors.Is(err, ledger.ErrNoRecord) {
			b.saveErr = nil
			m.Loaded(now, ledger.Record{}, err)
		}
		return
	}
	b.create, b.cleared, b.loadErr = false, b.cleared && !edit.cleared, nil
	maps.DeleteFunc(b.states, func(filter string, state ledger.State) bool { return edit.states[filter] == state })
	clear(b.codes)
	m.setRecord(record)
}

// Reread reports that another process has changed the record.
func (m *Machine) Reread() { m.cache.reread = !m.settings.Ephemeral }

// Stale reports that the record may have changed. Its caller must from then on
// report every change, since a calm session no longer polls.
func (m *Machine) Stale() { m.cache.stales++ }

// Rereading reports whether the result of a Load that began after Reread is still to come.
func (m *Machine) Rereading() bool {
	return (m.cache.reread || m.cache.rereading) && !m.retired
}

// loadFirst lets a load go before all other steps while the cache is empty or known to be out of date.
func (m *Machine) loadFirst(now time.Time) Action {
	if m.cache.loaded && !m.Rereading() {
		return nil
	}
	return m.load(now)
}

func (m *Machine) load(now time.Time) Action {
	b := &m.cache
	if b.reread {
		b.reread, b.rereading, b.loadAt = false, true, time.Time{}
	}
	busy := m.task != nil || m.migration.window != nil // these also need the traffic observed often
	if b.stales > 0 && b.stales == b.loadedStales && !busy && b.loadErr == nil && !b.loadAt.IsZero() {
		return nil
	}
	if m.settings.Ephemeral && b.loaded && m.halt == nil || !m.due(b.loadAt, now) {
		return nil
	}
	b.loadingStales = b.stales
	return Load{}
}

// Loaded reports the result of Load. An error other than ledger.ErrNoRecord
// never reads as an absent record.
func (m *Machine) Loaded(now time.Time, record ledger.Record, err error) {
	b := &m.cache
	b.rereading, b.loadedStales = false, b.loadingStales
	b.loadAt = now.Add(pollInterval + time.Duration(len(record.Filters))*pollIntervalPerFilter)
	if m.settings.Ephemeral {
		b.loaded, b.found = true, true
		m.guardCleanStart(record, err)
		return
	}
	moved, _ := errors.AsType[*ledger.MovedError](err)
	if err != nil && moved == nil && !errors.Is(err, ledger.ErrNoRecord) {
		b.loadErr, b.loadAt = err, now.Add(storeRetryInterval)
		return
	}
	b.loaded, b.loadErr, b.moved = true, nil, moved
	switch {
	case err == nil && (!b.found || record.Revision != b.record.Revision):
		m.setRecord(record)
	case err != nil && (b.found || moved != nil):
		// The record went away under us, so the baseline must be asked for again.
		b.record, b.found, m.table = ledger.Record{}, false, nil
		b.discardEdits()
		m.Reconnect()
	}
	m.recheckHalt()
}

func (m *Machine) setRecord(record ledger.Record) {
	m.cache.record, m.cache.found, m.cache.dirty, m.table = record, true, true, nil
}

// retiring lists the filters whose removal is recorded and whose window is still owed.
func (m *Machine) retiring() []string {
	return slices.DeleteFunc(m.cache.record.InState(ledger.Retiring), func(filter string) bool {
		return m.wanted[filter] != nil || m.cache.states[filter] == ledger.Retired
	})
}
