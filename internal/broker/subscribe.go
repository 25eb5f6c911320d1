package broker

import (
	"holdfast/internal/mqtt"
	"holdfast/router"
)

func newSubscription(options mqtt.Subscription, id uint32) *subscription {
	return &subscription{Subscription: options, id: id, tag: newTag(options, id)}
}

func (rc *receiver) onSubscribe(batch *Batch, packet *mqtt.Subscribe) error {
	c := rc.conn
	for _, options := range packet.Subscriptions {
		if err := checkFilter(options.Filter); err != nil {
			return err
		}
	}
	suback := mqtt.Suback{Type: mqtt.SUBACK, PacketID: packet.PacketID}
	var wantRetained []*subscription
	for _, options := range packet.Subscriptions {
		if c.bridge {
			options.NoLocal, options.RetainAsPublished = true, true
		}
		if reason := rc.refuseSubscription(batch, options.Filter); reason.Failed() {
			c.broker.refuseFilter(c.session, options.Filter, reason)
			suback.Reasons = append(suback.Reasons, reason)
			continue
		}
		sub := newSubscription(options, packet.Properties.SubscriptionID)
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
	if err := rc.replySuback(batch, &suback); err != nil {
		return err
	}
	for _, sub := range wantRetained {
		c.sender.sendRetained(batch, sub)
	}
	return nil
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
	return mqtt.Success
}

func (s *session) subscribe(batch *Batch, sub *subscription) (isNew bool) {
	replaced := s.subscriptions[sub.Filter]
	if replaced != nil {
		batch.broker.index.remove(replaced) // [MQTT-3.8.4-3]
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
	for _, filter := range packet.Filters {
		if err := checkFilter(filter); err != nil {
			return err
		}
	}
	unsuback := mqtt.Suback{Type: mqtt.UNSUBACK, PacketID: packet.PacketID}
	for _, filter := range packet.Filters {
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
	delete(s.subscriptions, filter)
	batch.broker.index.remove(sub)
	if s.durable() {
		batch.tx.Delete(s.queue, subscriptionPrefix+filter)
	}
	return mqtt.Success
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
