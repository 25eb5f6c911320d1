package broker

import (
	"holdfast/router"
)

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

// eachRetained yields the retained messages that match and have not expired, the broker's own too.
func (b *Batch) eachRetained(filter string, yield func(*router.Message)) {
	b.tx.Retained(filter, func(m *router.Message) bool {
		if b.broker.settings.retainedUntilUnixMs(m) > b.nowUnixMs {
			yield(m)
		}
		return true
	})
	b.broker.system.Match(filter, func(m *router.Message) bool {
		yield(m)
		return true
	})
}

func (b *Batch) sendRetained(sub *subscription) {
	s, t := sub.session, sub.tag.keepingRetain()
	var found []router.Message
	b.eachRetained(sub.Filter, func(m *router.Message) {
		if s.permissions.CanRead(m.Topic) {
			found = append(found, *m)
		}
	})
	// Retained messages share their bytes with the store, so one subscription's
	// worth always fits. A client that asks for more without reading gets none.
	swamped := s.conn.backlog.exceeds(b.broker.settings)
	for i := range found {
		m := &found[i]
		m.Retain, m.ArrivedUnixMs = true, b.nowUnixMs // message_ttl runs from here for this copy
		if t.qosFor(m) > 0 && b.queueRetained(s, m, t) {
			continue
		}
		m.QoS = 0 // where it found no room, the value is worth more than its acknowledgement
		if swamped {
			b.broker.counters.lost[discardedSlowReader]++
			continue
		}
		b.sendRetainedQoS0(s.conn, m, t)
	}
}

func (b *Batch) queueRetained(s *session, m *router.Message, t tag) bool {
	b.plan.Reset()
	f := b.plan.addForm(m)
	b.plan.addDelivery(b.broker.settings, Publisher{}, s, t, m)
	return f.Deliveries[0].Fate == Enqueue && b.Apply(f, m, nil) == nil
}

// expireRetained frees the expired messages. Its cost grows with the store, so a large one is swept less often.
func (b *Batch) expireRetained() {
	broker := b.broker
	if b.nowUnixMs < max(broker.retainedDueUnixMs, broker.retainedRestUnixMs) {
		return
	}
	var expired []string
	due := int64(never)
	b.tx.Retained("", func(m *router.Message) bool {
		if until := broker.settings.retainedUntilUnixMs(m); until <= b.nowUnixMs {
			expired = append(expired, m.Topic)
		} else {
			due = min(due, until)
		}
		return true
	})
	for _, topic := range expired {
		b.tx.ClearRetained(topic)
	}
	broker.counters.lost[droppedRetainedExpired] += uint64(len(expired))
	broker.retainedDueUnixMs = due
	broker.retainedRestUnixMs = b.nowUnixMs + int64(b.tx.RetainedCount()/10)
}
