package durability

import (
	"math"
	"slices"

	"holdfast/durability/internal/record"
	"holdfast/internal/api/memory"
	"holdfast/internal/mqtt/topictree"
	"holdfast/router"
)

const (
	pageValues = 512
	pageBytes  = 13568 // a retainedPage as allocated
)

// retainedPage holds the bodies of some values, which are immutable, and nil in a free place.
type retainedPage struct {
	bodies     [pageValues][]byte
	generation uint64
}

// retainedStore keeps its values in pages that are copied on write, so that a
// snapshot costs nothing to take. A value keeps its place until it is cleared.
type retainedStore struct {
	places topictree.Topics[int]
	pages  []*retainedPage
	free   []int // the places without a value
	// generation counts the snapshots. The pages of an earlier one, and the list of
	// pages if listGeneration is, may be in a snapshot and must not change.
	generation, listGeneration uint64

	bytes     int64 // the sum of the values' Size
	bodyBytes int64 // and of their memory
	// shedBytes only grows: it is the memory that the store has let go of, and that a snapshot may keep.
	shedBytes    int64
	chargedBytes int64
	memory       *memory.Budget
}

func (s *retainedStore) count() int { return s.places.Len() }

func (s *retainedStore) has(topic string) bool {
	_, ok := s.places.Get(topic)
	return ok
}

// set clears the topic if the payload is empty.
func (s *retainedStore) set(m *router.Message) {
	place, known := s.places.Get(m.Topic)
	switch {
	case len(m.Payload) > 0:
		if !known {
			place = s.freePlace()
			s.places.Set(m.Topic, place)
		}
		s.put(place, newBody(m))
		s.bytes += int64(m.Size())
	case known:
		s.put(place, nil)
		s.places.Delete(m.Topic)
		if s.free = append(s.free, place); s.count() == 0 {
			s.pages, s.free = nil, nil
		}
	}
	held := s.bodyBytes + s.places.Bytes() + int64(len(s.pages))*pageBytes + int64(cap(s.free))*8
	s.memory.Add(memory.Retained, held-s.chargedBytes)
	s.chargedBytes = held
}

func (s *retainedStore) freePlace() int {
	if len(s.free) == 0 {
		s.pages = append(s.pages, &retainedPage{generation: s.generation}) // past the end of any snapshot's list
		for i := range pageValues {
			s.free = append(s.free, len(s.pages)*pageValues-1-i)
		}
	}
	place := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	return place
}

// put replaces a body, and takes the old one out of the sums.
func (s *retainedStore) put(place int, body []byte) {
	page := s.pages[place/pageValues]
	if page.generation != s.generation {
		if s.listGeneration != s.generation {
			s.pages, s.listGeneration = slices.Clone(s.pages), s.generation
			s.shedBytes += int64(len(s.pages)) * 8
		}
		page = &retainedPage{page.bodies, s.generation}
		s.pages[place/pageValues] = page
		s.shedBytes += pageBytes
	}
	old := page.bodies[place%pageValues]
	var replaced router.Message
	record.DecodeBody(old, &replaced)
	s.bytes -= int64(replaced.Size())
	s.bodyBytes += int64(cap(body) - cap(old))
	s.shedBytes += int64(cap(old))
	page.bodies[place%pageValues] = body
}

func (s *retainedStore) correct(c *correction) {
	var m router.Message
	for place := range len(s.pages) * pageValues {
		if (RetainedSnapshot{pages: s.pages}).At(place, &m) && c.covers(&m) {
			shift(&m, c.ByMs)
			s.put(place, newBody(&m))
			s.bytes += int64(m.Size())
		}
	}
}

// Retained yields the retained values that a filter matches, or all of them if it is
// empty, in no particular order, until yield returns false. Their bytes are immutable
// and stay valid. yield may append to queues, but not change retained values.
// Where there may be many to look at, RetainedSnapshot keeps the log free meanwhile.
func (tx *Tx) Retained(filter string, yield func(*router.Message) bool) {
	if filter != "" {
		tx.RetainedWithin(filter, new(math.MaxInt), yield)
		return
	}
	for m := range tx.currentRetained().All("") {
		if !yield(new(*m)) {
			return
		}
	}
}

// RetainedWithin is Retained for a filter, which takes one from steps for each topic
// level that it looks at. It reports false if they ran out, or if yield stopped it.
func (tx *Tx) RetainedWithin(filter string, steps *int, yield func(*router.Message) bool) bool {
	current := tx.currentRetained()
	return tx.log.retained.places.MatchWithin(filter, steps, func(place int) bool {
		var m router.Message // its own, so that yield may keep it or change its fields
		current.At(place, &m)
		return yield(&m)
	})
}

// ClearRetained removes a topic's retained value, if it has one.
func (tx *Tx) ClearRetained(topic string) {
	_ = tx.Append(&router.Message{Topic: topic}, nil, true) // clearing is never refused
}

func (tx *Tx) setRetained(m *router.Message) {
	l := tx.log
	before := l.retained.bytes
	if l.retained.set(m); l.logsRetained() {
		l.growth.shrunkBytes += max(0, before-l.retained.bytes)
	}
}

// RetainedBytes is the sum of the retained values' Size.
func (tx *Tx) RetainedBytes() int64 { return tx.log.retained.bytes }

// RetainedCount is the number of retained values.
func (tx *Tx) RetainedCount() int { return tx.log.retained.count() }

func (l *Log) logsRetained() bool { return l.writer != nil && !l.options.RetainedInMemory }
