package broker

import "holdfast/internal/mqtt"

func (b *Batch) setWill(s *session, will *mqtt.Will) {
	switch {
	case !s.logged:
	case will != nil:
		b.tx.Put(s.queue, willKey, encodeWill(will))
	case s.will != nil:
		b.tx.Delete(s.queue, willKey)
	}
	s.will = will
}

// publishWill publishes and forgets the will in one commit, so a crash neither loses nor repeats it.
func (b *Batch) publishWill(s *session) {
	will := s.will
	if will == nil {
		return
	}
	b.setWill(s, nil) // [MQTT-3.1.2-10]
	if !s.mayPublish(will.Topic) {
		b.broker.counters.lost[refusedNotAuthorized]++
		return
	}
	from, m := Publisher{session: s, Will: true}, will.Message(b.nowUnixMs)
	if _, err := b.enter(from, m); err == nil {
		return
	}
	// Nobody can send a will again, so it goes as far as it can: a full route must not hide it from local subscribers.
	b.broker.counters.lost[droppedWill]++
	if _, err := b.publish(from, &m, m.Retain); err != nil {
		b.publishRefused(from, m)
	}
}
