package broker

import (
	"holdfast/durability"
	"holdfast/router"
)

// Apply carries out a form that has no Refusal, and gives m to the queues in also
// by the same log record. It keeps no reference to m or also. It cannot fail once
// the log's room is reserved; otherwise it may, and then changes nothing.
func (b *Batch) Apply(f *Form, m *router.Message, also []durability.Target) error {
	targets := f.targets
	if len(also) > 0 {
		targets = append(targets, also...)
		f.targets = targets[:len(f.targets)] // keeps the grown array
	}
	if retain := f.Retained != RetainedUnchanged; retain || len(targets) > 0 {
		if err := b.tx.Append(m, targets, retain); err != nil {
			return err
		}
	}
	broker := b.broker
	if f.Retained == RetainedSet {
		broker.retained.dueUnixMs = min(broker.retained.dueUnixMs, broker.settings.retainedUntilUnixMs(m))
	}
	if f.Retained != RetainedUnchanged && len(broker.retained.feeds) > 0 {
		broker.retained.renewFeeds(b)
	}
	b.steps += len(f.Deliveries)
	for _, turn := range f.turns {
		turn.group.turn = turn.next
	}
	if broker.tracer.On() {
		broker.traceForm(f, m)
	}
	live := sharedCopy{borrowed: m}
	for i := range f.Deliveries {
		switch d := &f.Deliveries[i]; d.Fate {
		case SendNow:
			if !d.session.conn.sender.sendQoS0(b, &live, d.tag) {
				d.Fate = DiscardSlowReader
			}
		case Enqueue:
			d.session.noteQueued(b, d.tag, m)
		case Displace:
			d.session.noteQueued(b, d.tag, m)
			d.session.displaceOldest(b)
		case DropOverflow:
			broker.loseOverflow(d.session, m, f.size)
		case DropOffline:
			broker.lose(droppedOffline, d.session, m)
		case DiscardAbsent:
			broker.lose(discardedAbsent, d.session, m)
		}
	}
	return nil
}

// publish plans and applies a message that takes no route.
func (b *Batch) publish(from Publisher, m *router.Message, retain bool) (heard bool, err error) {
	b.plan.Reset()
	f := b.planForm(&b.plan, from, m, retain)
	if err = f.Refusal; err == nil {
		err = b.Apply(f, m, nil)
	}
	return err == nil && f.Heard(), err
}

// displaceOldest pays for a message that a full queue has taken. A connected client may be
// working off a longer offline queue, so its count only stops growing, and so does an index
// that max_memory has no room for. A long excess is left to the next messages.
func (s *session) displaceOldest(batch *Batch) {
	b := batch.broker
	for dropped, over := 0, !s.hasRoom(b.settings, 0, 0); over && dropped < maxGiveWayMessages; dropped++ {
		fitted := s.fitsBudget(0)
		if !batch.tx.DropOldest(s.queue) {
			return
		}
		if batch.steps++; fitted {
			b.lose(droppedOverflow, s, nil)
		} else {
			b.loseToMemory(droppedOverflow, s, nil)
		}
		over = !s.hasMemory(b.settings, 0, 0) || s.queue.InMemory() && !s.fitsBudget(0) || s.conn == nil && !s.hasPlaces(b.settings, 0)
	}
}

func (s *session) noteQueued(batch *Batch, t tag, m *router.Message) {
	if t.shared() {
		s.mayHoldShared = true
	}
	if m.ExpiresUnixMs != 0 {
		s.lastExpiryUnixMs = max(s.lastExpiryUnixMs, m.ExpiresUnixMs)
	}
	if m.ExpiresUnixMs != 0 || batch.broker.settings.MessageTTL != 0 {
		batch.broker.watch(s)
	}
	if s.queue.InMemory() {
		if batch.broker.noteBacklog(s); s.backlogged {
			s.shedSent(batch)
		}
	}
	if s.conn != nil {
		batch.touch(s.conn)
	}
}
