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
	feeds           map[*retainedFeed]struct{}        // those of all sessions
	renewedAtBytes  int64                             // see renewFeeds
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

// expireRetained frees the expired messages. Its cost grows with the store, so a large one is swept less often. It takes the lock.
func (b *Broker) expireRetained() {
	batch, r := b.Begin(), &b.retained
	defer batch.Commit()
	if batch.nowUnixMs < max(r.dueUnixMs, r.nextSweepUnixMs) {
		return
	}
	values, limits, nowUnixMs, due := batch.tx.RetainedSnapshot(), b.settings, batch.nowUnixMs, int64(never)
	r.dueUnixMs, r.nextSweepUnixMs = never, nowUnixMs+int64(values.Len()/10)
	var expired []string
	batch.unlocked(func() {
		for m := range values.All("") {
			if until := limits.retainedUntilUnixMs(m); until <= nowUnixMs {
				expired = append(expired, m.Topic)
			} else {
				due = min(due, until)
			}
		}
	})
	r.dueUnixMs = min(r.dueUnixMs, due)
	for _, topic := range expired {
		stillExpired := false
		batch.tx.Retained(topic, func(m *router.Message) bool {
			stillExpired = b.settings.retainedUntilUnixMs(m) <= batch.nowUnixMs
			return false
		})
		if stillExpired {
			batch.tx.ClearRetained(topic)
			b.counters.lost[droppedRetainedExpired]++
		}
		batch.YieldIfDue()
	}
}

// A SUBSCRIBE whose retained values take more than this to find or to queue gets a feed instead.
const (
	maxLookupSteps = 2048
	maxLookupBytes = 1 << 20
)

type retainedCopy struct {
	message *router.Message
	tag     tag
}

// sendRetained sends the subscriptions that have begun in this Batch the retained messages that they match.
func (sn *sender) sendRetained(batch *Batch, subs []*subscription) {
	if len(subs) == 0 {
		return
	}
	stored, few := sn.lookUpRetained(batch, subs)
	for _, sub := range subs {
		batch.broker.retained.system.Match(sub.Filter, func(m *router.Message) bool {
			if sub.session.permissions.CanRead(m.Topic) {
				sn.sendRetainedCopy(batch, retainedCopy{new(*m), sub.tag.keepingRetain()})
			}
			return true
		})
	}
	if !few {
		sn.conn.session.startFeed(batch, subs)
		return
	}
	for _, found := range stored {
		sn.sendRetainedCopy(batch, found)
	}
}

// lookUpRetained gives up if there are too many to look through, or to fit the session's limits.
func (sn *sender) lookUpRetained(batch *Batch, subs []*subscription) (found []retainedCopy, few bool) {
	b, s := batch.broker, sn.conn.session
	steps, queued, bytes := maxLookupSteps, 0, 0
	defer func() { batch.steps += maxLookupSteps - steps }()
	for _, sub := range subs {
		t := sub.tag.keepingRetain()
		whole := batch.tx.RetainedWithin(sub.Filter, &steps, func(m *router.Message) bool {
			if b.settings.retainedUntilUnixMs(m) > batch.nowUnixMs && s.permissions.CanRead(m.Topic) {
				found, bytes = append(found, retainedCopy{m, t}), bytes+int(qos0Bytes(m))
				queued += int(min(t.qosFor(m), 1))
			}
			return bytes <= maxLookupBytes
		})
		if !whole {
			return nil, false
		}
	}
	fitsQueue := queued == 0 || s.hasRoom(b.settings, queued, bytes)
	fitsQoS0 := queued == len(found) || sn.qos0.bytes+int64(bytes) <= b.settings.MaxQueuedMemory &&
		len(sn.qos0.items)+len(found)-maxWindowCredit <= b.settings.MaxQueuedMessages && b.memory.Fits(sn.qos0.bytes, 2*int64(bytes))
	return found, fitsQueue && fitsQoS0
}

func (sn *sender) sendRetainedCopy(batch *Batch, found retainedCopy) {
	m := found.message
	m.Retain, m.ArrivedUnixMs = true, batch.nowUnixMs // message_ttl runs from here for this copy
	if found.tag.qosFor(m) > 0 && sn.conn.session.queueRetained(batch, m, found.tag) {
		return
	}
	m.QoS = 0 // where the log has no room, the value is worth more than its acknowledgement
	sn.sendQoS0(batch, &sharedCopy{borrowed: m}, found.tag)
}
