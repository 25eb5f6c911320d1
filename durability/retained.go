package durability

import (
	"holdfast/durability/internal/record"
	"holdfast/internal/mqtt/topictree"
	"holdfast/router"
)

// retainedStore keeps its values in one slice, so that a checkpoint's copy of them
// is a single move of memory. The values are immutable.
type retainedStore struct {
	places topictree.Topics[int]
	values []*router.Message
	bytes  int64
}

func (s *retainedStore) set(m *router.Message) {
	if len(m.Payload) == 0 {
		s.clear(m.Topic)
		return
	}
	value := new(router.Message)
	record.DecodeBody(newBody(m), value)
	s.bytes += int64(m.Size())
	if place, ok := s.places.Get(m.Topic); ok {
		s.bytes -= int64(s.values[place].Size())
		s.values[place] = value
		return
	}
	s.places.Set(m.Topic, len(s.values))
	s.values = append(s.values, value)
}

func (s *retainedStore) correct(c *correction) {
	for place, value := range s.values {
		if c.covers(value) {
			s.values[place] = new(*value)
			shift(s.values[place], c.ByMs)
		}
	}
}

func (s *retainedStore) has(topic string) bool {
	_, ok := s.places.Get(topic)
	return ok
}

func (s *retainedStore) clear(topic string) {
	place, ok := s.places.Get(topic)
	if !ok {
		return
	}
	s.bytes -= int64(s.values[place].Size())
	last := len(s.values) - 1
	s.values[place] = s.values[last]
	s.places.Set(s.values[place].Topic, place)
	s.values[last], s.values = nil, s.values[:last]
	s.places.Delete(topic)
}

// Retained yields the retained values that a filter matches, or all of them if it is
// empty, in no particular order, until yield returns false. Their bytes are immutable
// and stay valid. yield may append to queues, but not change retained values.
func (tx *Tx) Retained(filter string, yield func(*router.Message) bool) {
	store := &tx.log.retained
	visit := func(place int) bool {
		m := *store.values[place] // a copy, so that yield may keep it or change its fields
		shift(&m, -tx.log.clockOffsetMs)
		return yield(&m)
	}
	if filter != "" {
		store.places.Match(filter, visit)
		return
	}
	for place := range store.values {
		if !visit(place) {
			return
		}
	}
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
func (tx *Tx) RetainedCount() int { return len(tx.log.retained.values) }

func (l *Log) logsRetained() bool { return l.writer != nil && !l.options.RetainedInMemory }
