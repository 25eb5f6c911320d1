package dispatch

import (
	"errors"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/router"
)

// Enter routes a local client's message. It reports as heard one that only a route takes.
func (d *Dispatcher) Enter(b *broker.Batch, from broker.Publisher, m *router.Message) (heard bool, err error) {
	if match := d.table.match(m.Topic); len(match.routes) == 0 && (from.System || !match.mayReturn && len(m.Properties) == 0 && d.archive == nil) {
		return d.enterUnrouted(b, from, m)
	}
	p := d.planner(b)
	defer p.reset()
	p.source, p.publisher, p.message = fromLocal, from, *m
	p.planMessage()
	if err = d.apply(b, p.plan); err != nil {
		d.refusePublish(b, p.plan, err)
		return false, err
	} else if len(p.forms) == 0 {
		return false, nil
	}
	if p.mustSync {
		b.RequireSync()
	}
	f := &p.forms[0]
	routed := len(f.queued)+len(f.unlogged)+len(f.deferred) > 0 || len(p.drops) > 0 && p.guarded == notDropped
	return routed || p.local.Forms[f.local].Heard(), nil
}

// enterUnrouted is for a message whose plan would be the broker's part and nothing else.
func (d *Dispatcher) enterUnrouted(b *broker.Batch, from broker.Publisher, m *router.Message) (heard bool, err error) {
	local := &d.plan.local
	i := b.Plan(local, from, m)
	f := &local.Forms[i]
	if err = f.Refusal; err == nil {
		if heard = f.Heard(); d.tracer.On() && !from.System {
			d.traceUnrouted(from, f, m)
		}
		err = b.Apply(f, m, nil)
	}
	local.Reset()
	return heard && err == nil, err
}

// refusePublish counts a refusal. At QoS 0 only the retained value needed room, so the routes still get the message.
func (d *Dispatcher) refusePublish(b *broker.Batch, p *plan, refusal error) {
	if full, ok := errors.AsType[fullError](refusal); ok {
		full.route.counts.rejected.Add(1)
	} else if p.message.QoS == 0 && len(p.forms) > 0 {
		p.refusal, p.feed, p.forms[0].local = nil, durability.Target{}, notPublished
		_ = d.apply(b, p) // it can do without room now
	}
}
