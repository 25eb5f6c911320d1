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

// book is the last record read from the store, and the changes not yet in it.
// An ephemeral session keeps its record only here.
type book struct {
	record        ledger.Record
	loaded, found bool
	moved         *ledger.MovedError
	loadErr       error
	saveErr       error

	// create is set once the broker has said that it has no session.
	create bool
	// empty is set once a clean start has ended every filter.
	empty  bool
	states map[string]ledger.State
	codes  map[string]byte
	// stale means that the record may differ from what edit would make it.
	stale          bool
	loadAt, saveAt time.Time
	// reread asks for a Load, and rereading means that it has begun.
	reread, rereading bool
}

func (b *book) forgetEdits() {
	b.create, b.empty, b.stale, b.saveErr = false, false, true, nil
	b.states, b.codes = map[string]ledger.State{}, map[string]byte{}
}

func (b *book) mark(filter string, state ledger.State) {
	b.states[filter], b.stale = state, true
}

// Edit is a change to the ledger record. Applying it twice does no harm, since
// a failed write may have happened all the same.
type Edit struct {
	// Create allows the record to be absent.
	Create bool

	empty         bool
	session, mode string
	expiry        time.Duration
	routes        []router.Route
	states        map[string]ledger.State
	codes         map[string]byte
	barrierTopic  string
}

// Apply changes a record in memory.
func (e Edit) Apply(r *ledger.Record) error {
	if e.empty {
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
		Create: m.book.create, empty: m.book.empty,
		session: m.settings.Name, mode: m.settings.Mode, expiry: m.settings.Expiry, routes: m.routes(),
		states: maps.Clone(m.book.states), codes: maps.Clone(m.book.codes), barrierTopic: m.barrierInUse(),
	}
}

// unsaved reports whether the store lags behind what the session knows.
func (m *Machine) unsaved() bool {
	b := &m.book
	if !b.stale || !b.found && !b.create {
		return false
	}
	edit, edited := m.edit(), b.record.Clone()
	if b.create || b.empty || edit.Apply(&edited) != nil || !reflect.DeepEqual(edited, b.record.Clone()) {
		return true
	}
	b.forgetEdits()
	b.stale = false
	return false
}

func (m *Machine) storeErr() error { return cmp.Or(m.book.saveErr, m.book.loadErr) }

// saveFirst is save while the store is healthy.
func (m *Machine) saveFirst(now time.Time) Action {
	if m.book.saveErr != nil {
		return nil
	}
	return m.save(now)
}

func (m *Machine) save(now time.Time) Action {
	if m.standby() || !m.book.loaded || !m.unsaved() || !m.due(m.book.saveAt, now) {
		return nil
	}
	if !m.settings.Ephemeral {
		return Save{m.edit()}
	}
	edit, record := m.edit(), m.book.record.Clone()
	m.Saved(now, edit, record, nil)
	m.book.saveErr = edit.Apply(&m.book.record)
	return again(now)
}

// Saved reports the result of Save. If the fence refused it, LeaseLost comes first.
func (m *Machine) Saved(now time.Time, edit Edit, record ledger.Record, err error) {
	b := &m.book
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
	b.create, b.empty, b.loadErr = false, b.empty && !edit.empty, nil
	maps.DeleteFunc(b.states, func(filter string, state ledger.State) bool { return edit.states[filter] == state })
	clear(b.codes)
	m.adopt(record)
}

// Reread reports that another process has changed the record.
func (m *Machine) Reread() { m.book.reread = !m.settings.Ephemeral }

// Rereading reports whether the result of a Load that began after Reread is still to come.
func (m *Machine) Rereading() bool { return (m.book.reread || m.book.rereading) && !m.retired }

// loadFirst is load while nothing is known, or what is known is out of date.
func (m *Machine) loadFirst(now time.Time) Action {
	if m.book.loaded && !m.Rereading() {
		return nil
	}
	return m.load(now)
}

func (m *Machine) load(now time.Time) Action {
	if b := &m.book; b.reread {
		b.reread, b.rereading, b.loadAt = false, true, time.Time{}
	}
	if m.settings.Ephemeral && m.book.loaded && m.halt == nil || !m.due(m.book.loadAt, now) {
		return nil
	}
	return Load{}
}

// Loaded reports the result of Load. An error other than ledger.ErrNoRecord
// never reads as an absent record.
func (m *Machine) Loaded(now time.Time, record ledger.Record, err error) {
	b := &m.book
	b.rereading = false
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
		m.adopt(record)
	case err != nil && (b.found || moved != nil):
		// The record went away under us, so the baseline must be asked for again.
		b.record, b.found, m.table = ledger.Record{}, false, nil
		b.forgetEdits()
		m.Reconnect()
	}
	m.reconsiderHalt()
}

func (m *Machine) adopt(record ledger.Record) {
	m.book.record, m.book.found, m.book.stale, m.table = record, true, true, nil
}

// retiring lists the filters whose removal is recorded and whose window is still owed.
func (m *Machine) retiring() []string {
	return slices.DeleteFunc(m.book.record.InState(ledger.Retiring), func(filter string) bool {
		return m.wanted[filter] != nil || m.book.states[filter] == ledger.Retired
	})
}
