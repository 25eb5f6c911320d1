package broker

import "holdfast/internal/mqtt"

func (s *session) setWill(batch *Batch, will *mqtt.Will) {
	switch {
	case !s.logged:
	case will != nil:
		batch.tx.Put(s.queue, willKey, encodeWill(will))
	case s.will != nil:
		batch.tx.Delete(s.queue, willKey)
	}
	s.will = will
	s.recharge(batch.broker)
}

// publishWill publishes and forgets the will in one commit, so a crash neither loses nor repeats it.
func (s *session) publishWill(batch *Batch) {
	will := s.will
	if will == nil {
		return
	}
	s.setWill(batch, nil) // [MQTT-3.1.2-10]
	from, m := Publisher{session: s, Will: true}, will.Message(batch.nowUnixMs)
	if batch.broker.tracer.On() {
		batch.broker.tracePublish(s, m, "its will")
	}
	if !s.mayPublish(will.Topic) {
		batch.broker.lose(refusedNotAuthorized, s, &m)
		return
	}
	if _, err := batch.enter(from, m); err == nil {
		return
	}
	// Nobody can send a will again, so it goes as far as it can: a full route must not hide it from local subscribers.
	batch.broker.lose(droppedWill, s, &m)
	if _, err := batch.publish(from, &m, m.Retain); err != nil {
		batch.publishRefused(from, m)
	}
}
