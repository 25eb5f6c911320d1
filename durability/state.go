package durability

import (
	"errors"
	"strings"

	"holdfast/durability/internal/index"
	"holdfast/durability/internal/record"
	"holdfast/internal/api/memory"
	"holdfast/router"
)

var (
	errUnknownQueue = errors.New("the record belongs to a queue that the log does not have")
	errOutOfOrder   = errors.New("the record does not follow from those before it")
)

// state is everything that the log's records add up to.
type state struct {
	owner       *Log
	byName      map[string]*Queue
	byID        map[uint64]*Queue
	retained    retainedStore
	nextSeq     uint64
	nextQueueID uint64
	corrections []correction // in order of Number
	// clockOffsetMs is not logged. Retained values and the index hold stored times.
	clockOffsetMs int64
	memory        *memory.Budget
	// cuts counts the snapshots, and capturing is the one that does not have every queue yet, or nil.
	cuts      uint64
	capturing *snapshot
}

func newState() state {
	budget := new(memory.Budget)
	return state{
		byName: map[string]*Queue{}, byID: map[uint64]*Queue{}, nextSeq: 1, nextQueueID: 1,
		memory: budget, retained: retainedStore{memory: budget},
	}
}

// apply makes the change that a record describes, in a Tx and in recovery alike.
// It keeps none of the record's memory. Append, Remove and Take already hold the
// queue, so they skip the lookup and call its push, remove and begin themselves.
func (s *state) apply(r *record.Record) error {
	switch r.Kind {
	case record.Header, record.End:
		s.nextSeq, s.nextQueueID = max(s.nextSeq, r.Seq), max(s.nextQueueID, r.Queue)
	case record.Message:
		return s.applyMessage(r)
	case record.Retain:
		s.retained.set(&r.Message)
	case record.Queue:
		return s.applyQueue(r)
	case record.Drop, record.Put, record.Delete, record.Remove, record.Begin, record.Entries:
		q := s.byID[r.Queue]
		if q == nil {
			return errUnknownQueue
		}
		return s.applyTo(q, r)
	}
	return nil
}

func (s *state) applyMessage(r *record.Record) (err error) {
	s.nextSeq = max(s.nextSeq, r.Seq+1)
	if r.SetsRetained {
		s.retained.set(&r.Message)
	}
	for _, target := range r.Targets {
		switch q := s.byID[target.Queue]; {
		case q == nil:
			err = errUnknownQueue
		case target.Index < q.next.Load() || r.Seq == 0:
			err = errOutOfOrder
		default:
			q.push(&index.Entry{Index: target.Index, Seq: r.Seq, Size: uint32(r.Message.Size()), Tag: target.Tag}, timesOf(&r.Message))
		}
	}
	return err
}

func timesOf(m *router.Message) index.Earliest {
	return index.Earliest{ArrivedUnixMs: m.ArrivedUnixMs, ExpiresUnixMs: m.ExpiresUnixMs}
}

func (s *state) applyQueue(r *record.Record) error {
	known := s.byID[r.Queue]
	if known != nil && known.name == r.Name { // its second copy, or a SkipTo
		known.capture()
		known.next.Store(max(known.next.Load(), r.Index))
		return nil
	}
	if known != nil || r.Keep > uint64(KeepNothing) {
		return errOutOfOrder
	}
	if old := s.byName[r.Name]; old != nil { // its Drop was lost to damage
		s.drop(old)
	}
	q := &Queue{log: s.owner, name: strings.Clone(r.Name), id: r.Queue, begun: r.Begun, cuts: s.cuts}
	q.chargeState()
	q.setKeep(Keep(r.Keep))
	q.next.Store(max(1, r.Index))
	s.byName[q.name], s.byID[q.id] = q, q
	s.nextQueueID = max(s.nextQueueID, q.id+1)
	return nil
}

func (s *state) applyTo(q *Queue, r *record.Record) error {
	q.capture()
	switch r.Kind {
	case record.Drop:
		s.drop(q)
	case record.Put:
		q.setAttribute(r.Name, append([]byte{}, r.Value...))
		if q.name == clockQueue {
			return s.applyCorrection(r.Value)
		}
	case record.Delete:
		if q.setAttribute(r.Name, nil); q.name == clockQueue {
			s.forgetCorrection(r.Name)
		}
	case record.Remove:
		for at, before := r.Index, r.Index+r.Count; at < before; at++ {
			if _, found := q.remove(at); !found { // lost to damage, so skip to the next that is there
				if at, found = q.firstFrom(at); !found {
					break
				}
				at--
			}
		}
	case record.Begin:
		q.begin(r.Begun)
		q.next.Store(max(q.next.Load(), r.Begun))
	case record.Entries:
		times := index.Earliest{ArrivedUnixMs: int64(r.ArrivedUnixMs), ExpiresUnixMs: int64(r.ExpiresUnixMs)}
		if !q.restore(&index.Packed{First: r.Index, Earliest: times, Tags: r.Tags, Runs: r.Value}) {
			return errOutOfOrder
		}
	}
	return nil
}

func (s *state) drop(q *Queue) {
	delete(s.byName, q.name)
	delete(s.byID, q.id)
	q.capture()
	q.deleted, q.attributes, q.attributeSize = true, nil, 0
	q.releaseEntries()
	q.chargeState()
	q.waiting.Store(0)
	q.length.Store(0)
	q.bytes.Store(0)
}

func (s *state) attributeBytes() (total int64) {
	for _, q := range s.byID {
		total += q.attributeSize
	}
	return total
}

func (s *state) entries() (count int) {
	for _, q := range s.byID {
		count += q.Len()
	}
	return count
}
