package broker

import (
	"holdfast/internal/api/memory"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

func newSubscription(options mqtt.Subscription, id uint32) *subscription {
	return &subscription{Subscription: options, id: id, tag: newTag(options, id)}
}

// filtersPerSlice of one packet are handled together, so most packets are atomic.
const filtersPerSlice = 512

func (rc *receiver) onSubscribe(batch *Batch, packet *mqtt.Subscribe) error {
	c := rc.conn
	suback := mqtt.Suback{Type: mqtt.SUBACK, PacketID: packet.PacketID}
	rest := packet.Subscriptions
	for ; len(rest) > filtersPerSlice; rest = rest[filtersPerSlice:] {
		c.sender.awaitsSuback = true
		c.sender.sendRetained(batch, rc.subscribe(batch, rest[:filtersPerSlice], packet.Properties.SubscriptionID, &suback))
		if batch.yieldAfter(stepsPerLook); c.closing {
			return nil
		}
	}
	wantRetained := rc.subscribe(batch, rest, packet.Properties.SubscriptionID, &suback)
	if err := rc.replySuback(batch, &suback); err != nil {
		return err
	}
	c.sender.awaitsSuback = false
	c.sender.sendRetained(batch, wantRetained)
	return nil
}

// subscribe adds an answer for each filter to suback.
func (rc *receiver) subscribe(batch *Batch, filters []mqtt.Subscription, id uint32, suback *mqtt.Suback) (wantRetained []*subscription) {
	c := rc.conn
	for _, options := range filters {
		if c.bridge {
			options.NoLocal, options.RetainAsPublished = true, true
		}
		if reason := rc.refuseSubscription(batch, options.Filter); reason.Failed() {
			c.broker.refuseFilter(c.session, options.Filter, reason)
			suback.Reasons = append(suback.Reasons, reason)
			continue
		}
		sub := newSubscription(options, id)
		if c.inProcess() {
			c.session.dropOtherFilters(batch, sub.Filter)
		}
		isNew := c.session.subscribe(batch, sub)
		if c.broker.tracer.On() {
			c.broker.traceSubscribe(c.session, options)
		}
		suback.Reasons = append(suback.Reasons, mqtt.Reason(options.QoS))
		handling := options.RetainHandling // [MQTT-3.3.1-9], [MQTT-3.3.1-10], [MQTT-3.3.1-11]
		if !sub.tag.shared() && (handling == mqtt.SendRetained || handling == mqtt.SendRetainedIfNew && isNew) {
			wantRetained = append(wantRetained, sub)
		}
	}
	batch.steps += len(filters) * stepsPerFilter
	return wantRetained
}

const stepsPerFilter = 16

// decodeSubscribe needs no lock.
func (r *reader) decodeSubscribe(frame mqtt.Frame) (mqtt.Subscribe, error) {
	packet, err := r.decoder.Subscribe(frame)
	for i := 0; err == nil && i < len(packet.Subscriptions); i++ {
		err = checkFilter(packet.Subscriptions[i].Filter)
	}
	return packet, err
}

// decodeUnsubscribe needs no lock.
func (r *reader) decodeUnsubscribe(frame mqtt.Frame) (mqtt.Unsubscribe, error) {
	packet, err := r.decoder.Unsubscribe(frame)
	for i := 0; err == nil && i < len(packet.Filters); i++ {
		err = checkFilter(packet.Filters[i])
	}
	return packet, err
}

// checkFilter treats a misplaced wildcard as the breach of the protocol that it is [MQTT-4.7.1-1].
func checkFilter(filter string) error {
	if err := mqtt.ValidateFilter(filter); err != nil {
		return refusal(mqtt.MalformedPacket, "invalid topic filter: "+err.Error())
	}
	return nil
}

// refuseSubscription leaves the ACL out: as in Mosquitto, reads are checked for each message.
func (rc *receiver) refuseSubscription(batch *Batch, filter string) mqtt.Reason {
	c := rc.conn
	limits, held := c.broker.settings, c.session.subscriptions
	if _, inner := router.SplitShare(filter); limits.tooDeep(inner) {
		return mqtt.TopicFilterInvalid
	}
	if held[filter] == nil && (len(held) >= limits.MaxSubscriptions || c.session.durable() && !batch.broker.sessions.admitsRecord(batch, filter)) {
		return mqtt.QuotaExceeded
	}
	// A filter that the session has takes memory too, if its retained values have to queue up behind others.
	if (held[filter] == nil || len(c.session.feeds) > 0) && !c.session.admitsGrowth(c.broker, filterBytes(filter)) {
		return mqtt.QuotaExceeded
	}
	return mqtt.Success
}

func (s *session) subscribe(batch *Batch, sub *subscription) (isNew bool) {
	replaced := s.subscriptions[sub.Filter]
	if replaced != nil {
		batch.broker.index.remove(replaced) // [MQTT-3.8.4-3]
	} else {
		s.subscriptionBytes += filterBytes(sub.Filter)
		s.recharge(batch.broker)
	}
	if s.subscriptions == nil {
		s.subscriptions = map[string]*subscription{}
	}
	sub.session, s.subscriptions[sub.Filter] = s, sub
	batch.broker.index.add(sub)
	if s.durable() {
		batch.tx.Put(s.queue, subscriptionPrefix+sub.Filter, encodeSubscription(sub))
	}
	return replaced == nil
}

func (rc *receiver) onUnsubscribe(batch *Batch, packet *mqtt.Unsubscribe) error {
	unsuback := mqtt.Suback{Type: mqtt.UNSUBACK, PacketID: packet.PacketID}
	for i, filter := range packet.Filters {
		if batch.steps += stepsPerFilter; i >= filtersPerSlice && batch.yieldAfter(0) && rc.conn.closing {
			return nil
		}
		unsuback.Reasons = append(unsuback.Reasons, rc.conn.session.unsubscribe(batch, filter))
	}
	return rc.replySuback(batch, &unsuback)
}

func (s *session) unsubscribe(batch *Batch, filter string) mqtt.Reason {
	sub := s.subscriptions[filter] // [MQTT-3.10.4-1]
	if sub == nil {
		return mqtt.NoSubscriptionExisted
	}
	if batch.broker.tracer.On() {
		batch.broker.traceUnsubscribe(s, filter)
	}
	s.removeSubscription(batch.broker, sub)
	if s.durable() {
		batch.tx.Delete(s.queue, subscriptionPrefix+filter)
	}
	return mqtt.Success
}

func (s *session) removeSubscription(b *Broker, sub *subscription) {
	s.subscriptions = memory.Delete(s.subscriptions, sub.Filter, &s.mostSubscriptions)
	b.index.remove(sub)
	s.subscriptionBytes -= filterBytes(sub.Filter)
	s.recharge(b)
}

// endSubscriptions leaves those of a session that has many to housekeeping. They match nothing meanwhile.
func (s *session) endSubscriptions(batch *Batch) {
	b := batch.broker
	if len(s.subscriptions) > filtersPerSlice {
		b.index.invalidate()
		b.unsubscribing = append(b.unsubscribing, s)
		b.wakeHousekeeping()
		return
	}
	batch.steps += len(s.subscriptions) * stepsPerFilter
	for _, sub := range s.subscriptions {
		s.removeSubscription(b, sub)
	}
}

// unsubscribeEnded takes the lock.
func (b *Broker) unsubscribeEnded() {
	batch := b.Begin()
	defer batch.Commit()
	ended := b.unsubscribing
	b.unsubscribing = nil
	for _, s := range ended {
		for _, sub := range s.subscriptions {
			s.removeSubscription(b, sub)
			batch.yieldAfter(stepsPerFilter)
		}
	}
}

func (rc *receiver) replySuback(batch *Batch, suback *mqtt.Suback) error {
	c := rc.conn
	before := c.writer.buffer()
	after := suback.Append(before, c.version)
	if len(after)-len(before) > c.maxPacketBytes { // [MQTT-3.1.2-24]
		return refusal(mqtt.PacketTooLarge, "the reply would exceed the client's Maximum Packet Size")
	}
	if c.session.durable() {
		c.writer.reply(batch, afterAll, after)
	} else {
		c.writer.reply(batch, atOnce, after)
	}
	return nil
}
