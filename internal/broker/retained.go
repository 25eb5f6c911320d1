package broker

import (
	"holdfast/internal/mqtt/topictree"
	"holdfast/router"
)

// retainedMessages joins the retained values in the log with the broker's own.
// The broker's lock guards it.
type retainedMessages struct {
	system          topictree.Topics[*router.Message] // under $SYS, never logged
	dueUnixMs       int64                             // none expires before this
	nextSweepUnixMs int64                             // expire does nothing before this
}

func (s *settings) retainedUntilUnixMs(m *router.Message) int64 {
	until := int64(never)
	if m.ExpiresUnixMs != 0 {
		until = m.ExpiresUnixMs
	}
	if s.RetainedTTL != 0 {
		until = min(until, m.ArrivedUnixMs+s.RetainedTTL.Milliseconds())
	}
	return until
}

func (s *session) queueRetained(batch *Batch, m *router.Message, t tag) bool {
	batch.plan.Reset()
	f := batch.plan.addForm(m)
	batch.plan.addDelivery(batch.broker.settings, Publisher{}, s, t, m)
	return f.Deliveries[0].Fate == Enqueue && batch.Apply(f, m, nil) == nil
}

// Retained yields the retained messages that a filter matches. Their bytes must not be changed.
func (b *Batch) Retained(filter string, yield func(*router.Message)) {
	b.broker.retained.each(b, filter, yield)
}

// each yields the retained messages that match and have not expired, the broker's own too.
func (r *retainedMessages) each(batch *Batch, filter string, yield func(*router.Message)) {
	batch.tx.Retained(filter, func(m *router.Message) bool {
		if batch.broker.settings.retainedUntilUnixMs(m) > batch.nowUnixMs {
			yield(m)
		}
		return true
	})
	r.system.Match(filter, func(m *router.Message) bool {
		yield(m)
		return true
	})
}

// expire frees the expired messages. Its cost grows with the store, so a large one is swept less often.
func (r *retainedMessages) expire(batch *Batch) {
	broker := batch.broker
	if batch.nowUnixMs < max(r.dueUnixMs, r.nextSweepUnixMs) {
		return
	}
	var expired []string
	due := int64(never)
	batch.tx.Retained("", func(m *router.Message) bool {
		if until := broker.settings.retainedUntilUnixMs(m); until <= batch.nowUnixMs {
			expired = append(expired, m.Topic)
		} else {
			due = min(due, until)
		}
		return true
	})
	for _, topic := range expired {
		batch.tx.ClearRetained(topic)
	}
	broker.counters.lost[droppedRetainedExpired] += uint64(len(expired))
	r.dueUnixMs = due
	r.nextSweepUnixMs = batch.nowUnixMs + int64(batch.tx.RetainedCount()/10)
}

// sendRetained sends a new subscription the retained messages that it matches.
func (sn *sender) sendRetained(batch *Batch, sub *subscription) {
	s, t := sub.session, sub.tag.keepingRetain()
	var found []router.Message
	batch.broker.retained.each(batch, sub.Filter, func(m *router.Message) {
		if s.permissions.CanRead(m.Topic) {
			found = append(found, *m)
		}
	})
	// Retained messages share their bytes with the store, so one subscription's
	// worth always fits. A client that asks for more without reading gets none.
	overLimit := sn.qos0.exceeds(batch.broker.settings)
	for i := range found {
		m := &found[i]
		m.Retain, m.ArrivedUnixMs = true, batch.nowUnixMs // message_ttl runs from here for this copy
		if t.qosFor(m) > 0 && s.queueRetained(batch, m, t) {
			continue
		}
		m.QoS = 0 // where it found no room, the value is worth more than its acknowledgement
		if overLimit {
			batch.broker.lose(discardedSlowReader, s, m)
			continue
		}
		sn.sendRetainedQoS0(batch, m, t)
	}
}
