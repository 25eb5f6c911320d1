package durability

import (
	"iter"

	"holdfast/durability/internal/record"
	"holdfast/router"
)

// RetainedSnapshot is the retained values at one moment. It costs nothing to take,
// and is read without a lock. It keeps in memory the values that are replaced later.
type RetainedSnapshot struct {
	pages         []*retainedPage
	count         int
	clockOffsetMs int64
}

// RetainedSnapshot takes a snapshot. Call it outside a Tx.
func (l *Log) RetainedSnapshot() RetainedSnapshot {
	tx := l.Begin()
	defer tx.Commit()
	return tx.RetainedSnapshot()
}

// RetainedSnapshot takes a snapshot.
func (tx *Tx) RetainedSnapshot() RetainedSnapshot {
	tx.log.retained.generation++
	return tx.currentRetained()
}

// currentRetained is valid only until a retained value changes.
func (tx *Tx) currentRetained() RetainedSnapshot {
	store := &tx.log.retained
	return RetainedSnapshot{store.pages, store.count(), tx.log.clockOffsetMs}
}

// RetainedShedBytes is all the memory that the retained values have let go of. Its growth
// since a snapshot was taken is the most that only the snapshot still holds.
func (tx *Tx) RetainedShedBytes() int64 { return tx.log.retained.shedBytes }

// Len is the number of values.
func (s RetainedSnapshot) Len() int { return s.count }

// Places is one more than the highest place. A value has the same place in every snapshot that has it.
func (s RetainedSnapshot) Places() int { return len(s.pages) * pageValues }

// At reads the value in a place, and reports whether there is one. Its bytes are immutable and stay valid.
func (s RetainedSnapshot) At(place int, m *router.Message) bool {
	if place >= s.Places() || !record.DecodeBody(s.pages[place/pageValues].bodies[place%pageValues], m) {
		return false
	}
	shift(m, -s.clockOffsetMs)
	return true
}

// All yields the values that a filter matches, or all if it is empty, in no particular
// order. It uses one Message for them all.
func (s RetainedSnapshot) All(filter string) iter.Seq[*router.Message] {
	return func(yield func(*router.Message) bool) {
		var m router.Message
		for place := range s.Places() {
			if s.At(place, &m) && (filter == "" || router.Match(filter, m.Topic)) && !yield(&m) {
				return
			}
		}
	}
}
