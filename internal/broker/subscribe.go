package broker

import (
	"holdfast/internal/mqtt"
	"holdfast/router"
)

func newSubscription(options mqtt.Subscription, id uint32) *subscription {
	return &subscription{Subscription: options, id: id, tag: newTag(options, id)}
}

func (c *conn) onSubscribe(batch *Batch, frame mqtt.Frame) error {
	packet, err := c.decoder.Subscribe(frame)
	if err != nil {
		return err
	}
	for _, options := range packet.Subscriptions {
		if err := c.checkFilter(options.Filter); err != nil {
			return err
		}
	}
	suback := mqtt.Suback{Type: mqtt.SUBACK, PacketID: packet.PacketID}
	var wantRetained []*subscription
	for _, options := range packet.Subscriptions {
		if c.bridge {
			options.NoLocal, options.RetainAsPublished = true, true
		}
		if reason := c.refuseSubscription(batch, options.Filter); reason.Failed() {
			c.broker.counters.subscriptionsRefused++
			suback.Reasons = append(suback.Reasons, reason)
			continue
		}
		sub := newSubscription(options, packet.Properties.SubscriptionID)
		isNew := batch.subscribe(c.session, sub)
		suback.Reasons = append(suback.Reasons, mqtt.Reason(options.QoS))
		handling := options.RetainHandling // [MQTT-3.3.1-9], [MQTT-3.3.1-10], [MQTT-3.3.1-11]
		if !sub.tag.shared() && (handling == mqtt.SendRetained || handling == mqtt.SendRetainedIfNew && isNew) {
			wantRetained = append(wantRetained, sub)
		}
	}
	if err := c.replySuback(batch, &suback); err != nil {
		return err
	}
	for _, sub := range wantRetained {
		batch.sendRetained(sub)
	}
	return nil
}

// checkFilter treats a misplaced wildcard as the breach of the protocol that it is [MQTT-4.7.1-1].
func (c *conn) checkFilter(filter string) error {
	if err := mqtt.ValidateFilter(filter); err != nil {
		return refusal(mqtt.MalformedPacket, "invalid topic filter: "+err.Error())
	}
	return nil
}

// refuseSubscription leaves the ACL out: as in Mosquitto, reads are checked for each message.
func (c *conn) refuseSubscription(batch *Batch, filter string) mqtt.Reason {
	limits, held := c.broker.settings, c.session.subscriptions
	if _, inner := router.SplitShare(filter); limits.tooDeep(inner) {
		return mqtt.TopicFilterInvalid
	}
	if held[filter] == nil && (len(held) >= limits.MaxSubscriptions || c.session.durable() && !batch.admitsRecord(filter)) {
		return mqtt.QuotaExceeded
	}
	return mqtt.Success
}

func (b *Batch) subscribe(s *session, sub *subscription) (isNew bool) {
	replaced := s.subscriptions[sub.Filter]
	if replaced != nil {
		b.broker.index.remove(replaced) // [MQTT-3.8.4-3]
	}
	if s.subscriptions == nil {
		s.subscriptions = map[string]*subscription{}
	}
	sub.session, s.subscriptions[sub.Filter] = s, sub
	b.broker.index.add(sub)
	if s.durable() {
		b.tx.Put(s.queue, subscriptionPrefix+sub.Filter, encodeSubscription(sub))
	}
	return replaced == nil
}

func (c *conn) onUnsubscribe(batch *Batch, frame mqtt.Frame) error {
	packet, err := c.decoder.Unsubscribe(frame)
	if err != nil {
		return err
	}
	for _, filter := range packet.Filters {
		if err := c.checkFilter(filter); err != nil {
			return err
		}
	}
	unsuback := mqtt.Suback{Type: mqtt.UNSUBACK, PacketID: packet.PacketID}
	for _, filter := range packet.Filters {
		unsuback.Reasons = append(unsuback.Reasons, batch.unsubscribe(c.session, filter))
	}
	return c.replySuback(batch, &unsuback)
}

func (b *Batch) unsubscribe(s *session, filter string) mqtt.Reason {
	sub := s.subscriptions[filter] // [MQTT-3.10.4-1]
	if sub == nil {
		return mqtt.NoSubscriptionExisted
	}
	delete(s.subscriptions, filter)
	b.broker.index.remove(sub)
	if s.durable() {
		b.tx.Delete(s.queue, subscriptionPrefix+filter)
	}
	return mqtt.Success
}

func (c *conn) replySuback(batch *Batch, suback *mqtt.Suback) error {
	before := c.buffer()
	after := suback.Append(before, c.version)
	if len(after)-len(before) > c.maxPacketBytes { // [MQTT-3.1.2-24]
		return refusal(mqtt.PacketTooLarge, "the reply would exceed the client's Maximum Packet Size")
	}
	if c.session.durable() {
		c.reply(batch, afterAll, after)
	} else {
		c.reply(batch, atOnce, after)
	}
	return nil
}
