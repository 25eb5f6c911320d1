package durability

import (
	"maps"
	"slices"
)

// model is the log's state in the plainest form. Its parts are never changed in
// place once cloned, so a clone per commit is cheap.
type model struct {
	Queues   map[string]modelQueue
	Retained map[string]string
}

type modelQueue struct {
	Keep       Keep
	Next       uint64
	Attributes map[string]string
	Entries    []modelEntry
}

type modelEntry struct {
	Index        uint64
	Tag, Payload string
	Begun        bool
}

func newModel() model { return model{map[string]modelQueue{}, map[string]string{}} }

// lasting is what a restart keeps of the model.
func (m model) lasting() model {
	kept := model{map[string]modelQueue{}, maps.Clone(m.Retained)}
	for name, q := range m.Queues {
		if q.Keep == KeepAttributes {
			q.Next, q.Entries = 1, nil
		}
		if q.Keep != KeepNothing {
			q.Entries = slices.Clip(q.Entries)
			kept.Queues[name] = q
		}
	}
	return kept
}

func (m model) equals(other model) bool {
	return maps.Equal(m.Retained, other.Retained) && maps.EqualFunc(m.Queues, other.Queues, func(a, b modelQueue) bool {
		return a.Keep == b.Keep && a.Next == b.Next && maps.Equal(a.Attributes, b.Attributes) && slices.Equal(a.Entries, b.Entries)
	})
}

// observe reads a log's whole state, and checks each queue's counters against its entries.
func observe(l *Log) model {
	m := model{map[string]modelQueue{}, retainedOf(l)}
	for _, q := range l.Queues("") {
		seen := modelQueue{Keep: q.keep, Next: q.NextIndex(), Attributes: map[string]string{}}
		bytes, waiting := 0, 0
		for _, e := range must(q.Peek(ReadOptions{}, nil)) {
			seen.Entries = append(seen.Entries, modelEntry{e.Index, e.Tag, string(e.Message.Payload), e.Resent})
			if bytes += e.Message.Size(); !e.Resent {
				waiting++
			}
		}
		if q.Len() != len(seen.Entries) || q.Bytes() != int64(bytes) || q.Waiting() != waiting {
			panic("the counters of " + q.Name() + " disagree with its entries")
		}
		tx := l.Begin()
		for key, value := range tx.Attributes(q) {
			seen.Attributes[key] = string(value)
		}
		tx.Commit()
		m.Queues[q.Name()] = seen
	}
	return m
}
