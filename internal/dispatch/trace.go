package dispatch

import (
	"cmp"
	"iter"
	"slices"

	"holdfast/internal/api"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

var dropDetails = [dropKinds]string{
	dropNoSubscriber: "no local client subscribes",
	dropLoop:         "it has been through this node before",
	dropHopLimit:     "it has crossed max_hops bridges",
	dropOverflow:     "the route's queue is full: see max_queued_bytes and overflow",
}

// outcome is what a plan does with its message on one route. Trace and explain both report these.
type outcome struct {
	// route has only From for a message that is parked on none.
	route router.Route
	// kind is EventRouted, EventDropped or EventParked.
	kind api.EventKind
	// message is as the route takes it, and topic and qos are as the route passes it on.
	message *router.Message
	topic   string
	qos     byte
	// lane is set if the route stores the message.
	lane           *outbox.Lane
	reason, detail string
}

// outcomes yields the routes that take the message, then those that drop it, then the dead letters.
// A route to local that finds no subscriber does the first and one of the others.
func (p *plan) outcomes() iter.Seq[outcome] {
	var all []outcome
	for _, h := range p.hops {
		if h.route.To == router.Local && slices.ContainsFunc(p.forms, func(f form) bool { return f.local != notPublished && f.message.Topic == h.topic }) {
			all = append(all, outcome{route: h.route.Route, kind: api.EventRouted, message: &p.message, topic: h.topic, qos: h.route.DeliveryQoS(p.message.QoS)})
		}
	}
	for i := range p.forms {
		m := &p.forms[i].message
		for _, r := range p.forms[i].queued {
			all = append(all, outcome{route: r.Route, kind: api.EventRouted, message: m, topic: r.Rewrite(m.Topic), qos: max(r.DeliveryQoS(m.QoS), 1), lane: r.lane})
		}
		for _, r := range p.forms[i].deferred {
			all = append(all, outcome{
				route: r.Route, kind: api.EventRouted, message: m, topic: r.Rewrite(m.Topic), qos: 1,
				detail: "while the link is down or behind, only the topic's latest retained value is kept for it",
			})
		}
		for _, r := range p.forms[i].unlogged {
			all = append(all, outcome{route: r.Route, kind: api.EventRouted, message: m, topic: r.Rewrite(m.Topic)})
		}
	}
	for _, d := range p.drops {
		all = append(all, outcome{route: d.route.Route, kind: api.EventDropped, message: &p.message, reason: dropNames[d.why], detail: dropDetails[d.why]})
	}
	for _, r := range p.excluded {
		all = append(all, outcome{route: r.Route, kind: api.EventDropped, message: &p.message, reason: "excluded", detail: "the route's exclude matches it"})
	}
	for i := range p.letters {
		letter := &p.letters[i]
		all = append(all, outcome{route: letter.Route, kind: api.EventParked, message: &letter.Message, reason: letter.Reason, detail: letter.Detail})
	}
	return slices.Values(all)
}

// The functions below are called only while the tracer is on.

func (d *Dispatcher) traceArrival(kind api.EventKind, p *plan, detail string) {
	d.tracer.Emit(api.TraceEvent{Event: kind, Session: p.session, Detail: detail}, &p.message)
}

// tracePlan comes before the broker's part is applied, so that a trace knows the topics to follow.
func (d *Dispatcher) tracePlan(p *plan) {
	onRoute := false
	for o := range p.outcomes() {
		onRoute = true
		e := api.TraceEvent{
			Event: o.kind, ClientID: p.publisher.ClientID(), Username: p.publisher.Username(), Session: p.session,
			Route: o.route.Name, DestinationTopic: o.topic, Reason: o.reason, Detail: o.detail,
		}
		if o.route.To != router.Local {
			e.Session = cmp.Or(o.route.To, p.session)
		}
		if o.kind == api.EventRouted {
			e.QoS = new(o.qos)
		}
		d.tracer.Emit(e, o.message)
	}
	switch {
	case onRoute:
	case p.guarded != notDropped:
		d.tracer.Emit(api.TraceEvent{
			Event: api.EventDropped, ClientID: p.publisher.ClientID(), Reason: dropNames[p.guarded], Detail: dropDetails[p.guarded],
		}, &p.message)
	case p.source == fromLocal && len(p.local.Forms) > 0:
		d.traceUnrouted(p.publisher, &p.local.Forms[0], &p.message)
	}
}

// traceUnrouted leaves a message that nobody hears to the broker, which says so.
func (d *Dispatcher) traceUnrouted(from broker.Publisher, f *broker.Form, m *router.Message) {
	if f.Heard() && len(d.table.routes) > 0 {
		d.tracer.Emit(api.TraceEvent{
			Event: api.EventUnrouted, ClientID: from.ClientID(), Username: from.Username(),
			Reason: "no_route", Detail: "no route takes it, so only local subscribers get it",
		}, m)
	}
}

// traceRefusal is for an upstream's message. The broker reports those of its clients.
func (d *Dispatcher) traceRefusal(p *plan, cause error) {
	e := api.TraceEvent{Event: api.EventRefused, Session: p.session, Reason: "no_room", Detail: cause.Error() + "; it stays with the upstream"}
	if p.message.QoS == 0 && !p.mayWait {
		e.Event, e.Reason, e.Detail = api.EventDropped, dropNames[dropOverflow], cause.Error()
	}
	d.tracer.Emit(e, &p.message)
}
