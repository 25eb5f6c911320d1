package broker

import (
	"fmt"

	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/internal/trace"
	"holdfast/router"
)

// All in this file needs the lock. What is named trace… is called only while the tracer is on.

func (s *session) event(kind api.EventKind) api.TraceEvent {
	return api.TraceEvent{Event: kind, ClientID: s.clientID, Username: s.username}
}

func (c *conn) event(kind api.EventKind) api.TraceEvent {
	return api.TraceEvent{Event: kind, ClientID: c.clientID, Username: c.identity.username, Address: c.socket.RemoteAddr().String()}
}

// publishRule names what decides whether the client may publish on a topic.
func (s *session) publishRule(topic string) string {
	if isReserved(topic) {
		return "the topic is reserved for the broker"
	}
	return s.permissions.WriteRule(topic)
}

func (c *conn) traceConnect(resumed bool) {
	e, s := c.event(api.EventConnect), c.session
	switch e.Detail = "MQTT " + c.version.String(); {
	case resumed:
		e.Detail += fmt.Sprintf(", resumes its session with %d filters and %d queued", len(s.subscriptions), s.queue.Len())
	case s.persistent:
		e.Detail += ", new persistent session"
	default:
		e.Detail += ", clean session"
	}
	c.broker.tracer.Emit(e, nil)
}

// reportClose tells a connection that was never admitted from one that has ended.
func (c *conn) reportClose() {
	e := c.event(api.EventDisconnect)
	e.Reason, e.Detail = closeLabels[closeKindOf(c.cause)], c.cause.Error()
	if c.session == nil {
		e.Event = api.EventRefused
	} else {
		c.broker.flushRepeats(c.session)
	}
	c.broker.report(e, nil)
}

func (b *Broker) traceSubscribe(s *session, options mqtt.Subscription) {
	e := s.event(api.EventSubscribe)
	e.Filter, e.QoS = options.Filter, new(options.QoS)
	b.tracer.Emit(e, nil)
}

func (b *Broker) traceUnsubscribe(s *session, filter string) {
	e := s.event(api.EventUnsubscribe)
	e.Filter = filter
	b.tracer.Emit(e, nil)
}

func (b *Broker) refuseFilter(s *session, filter string, reason mqtt.Reason) {
	b.counters.subscriptionsRefused++
	e := s.event(api.EventRefused)
	e.Filter, e.Reason, e.Detail = filter, "subscription_limit", "the subscription found no room: see max_subscriptions, and whether the log or the memory is full"
	if reason == mqtt.TopicFilterInvalid {
		e.Reason, e.Detail = "filter_too_deep", "the filter has more levels than max_topic_depth"
	}
	b.report(e, nil)
}

func (b *Broker) tracePublish(s *session, m router.Message, detail string) {
	e := s.event(api.EventPublish)
	e.Detail = detail
	b.tracer.Emit(e, &m)
}

// traceForm reports the queues that take a message. What is sent or lost is reported where that happens.
func (b *Broker) traceForm(f *Form, m *router.Message) {
	switch f.Retained {
	case RetainedSet:
		b.tracer.Emit(api.TraceEvent{Event: api.EventRetained, Detail: "it is the topic's retained value"}, m)
	case RetainedCleared:
		b.tracer.Emit(api.TraceEvent{Event: api.EventRetained, Detail: "it clears the topic's retained value"}, m)
	}
	if f.matched {
		b.index.eachDenied(m.Topic, func(sub *subscription) {
			e := sub.session.event(api.EventDenied)
			e.Filter, e.Reason, e.Detail = sub.Filter, losses[droppedNotAuthorized].label, "the client subscribes, but may not read the topic"
			e.Rule = sub.session.permissions.ReadRule(m.Topic)
			b.tracer.Emit(e, m)
		})
	}
	for i := range f.Deliveries {
		if d := &f.Deliveries[i]; d.Fate.Queued() {
			e := d.session.event(api.EventQueued)
			e.Filter, e.Detail = d.SharedFilter(), d.session.holdUp(b.batch.nowUnixMs)
			b.tracer.Emit(e, m)
		}
	}
}

// eachDenied yields the subscriptions that match a topic which their client may not read.
func (x *subscriptionIndex) eachDenied(topic string, yield func(*subscription)) {
	visit := func(set *subscriberSet) {
		for _, sub := range set.members {
			if !sub.session.permissions.CanRead(topic) {
				yield(sub)
			}
		}
	}
	x.filters.Match(topic, func(entry *filterEntry) bool {
		visit(&entry.ordinary)
		for _, group := range entry.groups {
			visit(group)
		}
		return true
	})
}

// maxTracedInFlight bounds what a trace keeps for a client that does not acknowledge.
const maxTracedInFlight = 1024

// traceSent remembers the message for its acknowledgement, which has only the packet ID.
func (sn *sender) traceSent(m *router.Message, qos byte, packetID uint16, dup bool) {
	e := sn.conn.session.event(api.EventSent)
	if e.QoS = new(qos); dup {
		e.Detail = "again"
	}
	if qos > 0 && len(sn.traced) < maxTracedInFlight {
		if sn.traced == nil {
			sn.traced = map[uint16]router.Message{}
		}
		sn.traced[packetID] = trace.Identify(m)
	}
	sn.conn.broker.tracer.Emit(e, m)
}

// reportAck is also called once the tracer is off, to let go of what traceSent kept.
func (sn *sender) reportAck(ack *mqtt.Ack) {
	tracer := sn.conn.broker.tracer
	if !tracer.On() {
		sn.traced = nil
		return
	}
	e := sn.conn.session.event(api.EventAcknowledged)
	if ack.Reason.Failed() {
		e.Detail = "the client refused it: " + ack.Reason.String()
	}
	if m, known := sn.traced[ack.PacketID]; known {
		delete(sn.traced, ack.PacketID)
		tracer.Emit(e, &m)
	} else {
		tracer.Emit(e, nil)
	}
}
