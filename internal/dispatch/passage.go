package dispatch

import (
	"fmt"
	"slices"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

// scratch is reused from message to message, so that routing allocates nothing.
type scratch struct {
	fanout  fanout
	marked  router.Properties
	passage passage
}

// passage takes one message from an upstream along its routes. All of it is
// planned before any is applied: a message that one route has no room for will
// come again, and the other routes should not get it twice.
type passage struct {
	*Dispatcher
	batch   *broker.Batch
	source  string
	message router.Message
	feed    durability.Target
	// redriving is set for a dead letter, which is never parked again here.
	redriving bool

	// routes and their topics are those that the loop guard let through.
	routes  []*route
	topics  []string
	stopped []stoppedRoute
	writes  []write
	parked  []outbox.Letter
}

type stoppedRoute struct {
	route *route
	why   drop
}

// write is one form of the message, stored once for all who want it in that form.
type write struct {
	fanout
	message router.Message
	marked  router.Properties
	// local is the route that gives it to the local broker, or nil.
	local *route
	// unheardIsParked keeps a message that nobody hears from counting as dropped.
	unheardIsParked bool
}

func (p *passage) begin(d *Dispatcher, b *broker.Batch, source string, m *router.Message) {
	p.Dispatcher, p.batch, p.source, p.message = d, b, source, *m
	p.feed, p.redriving = durability.Target{}, false
	p.routes, p.topics, p.stopped, p.writes, p.parked = p.routes[:0], p.topics[:0], p.stopped[:0], p.writes[:0], p.parked[:0]
}

// end lets go of the caller's buffers.
func (p *passage) end() {
	p.message = router.Message{}
	clear(p.topics[:cap(p.topics)])
	clear(p.parked[:cap(p.parked)])
	for writes, i := p.writes[:cap(p.writes)], 0; i < len(writes); i++ {
		writes[i].message = router.Message{}
	}
}

func (p *passage) plan(in *Inbound) error {
	if in.Unmatched || in.Park != "" {
		p.planParking(in)
	} else {
		p.passLoopGuard(in.Routes)
		if len(p.routes) > 0 {
			p.stampOnce(in.Resent)
		}
		if err := p.planRoutes(); err != nil {
			return err
		}
	}
	for i := range p.parked {
		if err := p.letters.Fits(p.batch.Tx(), &p.parked[i]); err != nil {
			return err
		}
	}
	return p.checkRoom()
}

// checkRoom keeps a later write from failing after an earlier one was made,
// which each new attempt would repeat.
func (p *passage) checkRoom() error {
	if len(p.writes) < 2 || p.message.QoS == 0 {
		return nil
	}
	for i := range p.writes {
		if w := &p.writes[i]; w.local != nil && p.batch.Rejects(&w.message) {
			return broker.ErrQueueFull
		}
	}
	if !p.batch.Tx().HasRoom(len(p.writes) * p.message.Size()) {
		return durability.ErrFull
	}
	return nil
}

func (p *passage) planParking(in *Inbound) {
	p.stampOnce(in.Resent)
	switch {
	case in.Unmatched:
		p.park(router.Route{From: p.source}, outbox.ReasonUnmatched, "no route and no recorded filter matches it")
	case len(in.Routes) == 0:
		p.park(router.Route{From: p.source}, in.Park, "")
	default:
		for _, r := range in.Routes {
			p.park(r, in.Park, "for the filter "+r.Filter)
		}
	}
}

func (p *passage) passLoopGuard(routes []router.Route) {
	for i := range routes {
		r := p.table.resolve(p.batch.Tx(), &routes[i])
		topic := r.Rewrite(p.message.Topic)
		switch returned, hops := p.guard.Check(&p.message, topic); {
		case returned:
			p.stopped = append(p.stopped, stoppedRoute{r, dropLoop})
		case hops >= p.table.maxHops:
			p.stopped = append(p.stopped, stoppedRoute{r, dropHopLimit})
		default:
			p.routes, p.topics = append(p.routes, r), append(p.topics, topic)
		}
	}
}

// stampOnce archives the message under the topic that local subscribers will see, if any do.
func (p *passage) stampOnce(resent bool) {
	if p.archive == nil {
		return
	}
	arrivedAs := p.message.Topic
	for i, r := range p.routes {
		if r.To == router.Local && router.ValidateTopic(p.topics[i]) == nil {
			p.message.Topic = p.topics[i]
			break
		}
	}
	p.feed = p.stamp(p.batch.Tx(), &p.message, resent)
	p.message.Topic = arrivedAs
}

// planRoutes puts the writes to the local broker first, since only they can still be refused.
func (p *passage) planRoutes() error {
	for i, r := range p.routes {
		if r.To == router.Local {
			if err := p.planLocal(r, p.topics[i]); err != nil {
				return err
			}
		}
	}
	for _, r := range p.routes {
		switch {
		case r.To == router.Local:
		case r.lane == nil:
			p.park(r.Route, outbox.ReasonNoDestination, "the config has no session "+r.To)
		default:
			if err := p.planQueue(p.unchanged(), r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *passage) planLocal(r *route, topic string) error {
	if topic != p.message.Topic {
		if err := router.ValidateTopic(topic); err != nil {
			p.park(r.Route, outbox.ReasonInvalidTopic, "the rewritten topic is invalid: "+err.Error())
			return nil
		}
	}
	if err := p.table.checkLocalTopic(topic); err != nil {
		p.park(r.Route, outbox.ReasonInvalidTopic, err.Error())
		return nil
	}
	w, onward := p.localWrite(r, topic)
	if r.ParkUnheard && !p.batch.HasSubscriber(topic) {
		w.unheardIsParked = true
		p.park(r.Route, outbox.ReasonNoSubscriber, "")
		// The retained value is set now. A redrive must not put it back over a newer one.
		p.parked[len(p.parked)-1].Message.Retain = false
	}
	for _, next := range onward {
		if next.To != p.source {
			if err := p.planQueue(w, next); err != nil {
				return err
			}
		}
	}
	return nil
}

// localWrite also returns the routes from local that match the new topic.
func (p *passage) localWrite(r *route, topic string) (w *write, onward []*route) {
	w = p.newWrite()
	w.local, w.message.Topic, w.message.QoS = r, topic, min(p.message.QoS, r.QoS)
	match := p.table.match(topic)
	if match.mayReturn || p.table.destinations[p.source].marks {
		w.marked = p.guard.Mark(w.marked[:0], &p.message, topic)
		w.message.Properties = w.marked
	}
	return w, match.routes
}

func (p *passage) planQueue(w *write, r *route) error {
	err := w.add(r, &w.message)
	if limit := r.lane.Limits().MaxBytes; err != nil && int64(w.message.Size()) > limit {
		// It would never fit, and would hold up its session for ever.
		detail := fmt.Sprintf("%d bytes, and max_queued_bytes is %d", w.message.Size(), limit)
		p.parked = append(p.parked, outbox.Letter{Reason: outbox.ReasonTooLarge, Detail: detail, Route: r.Route, Message: w.message})
		return nil
	}
	return err
}

func (p *passage) newWrite() *write {
	p.writes = slices.Grow(p.writes, 1)[:len(p.writes)+1]
	w := &p.writes[len(p.writes)-1]
	w.reset()
	w.message, w.local, w.unheardIsParked = p.message, nil, false
	return w
}

// unchanged returns a write of the message under the topic and QoS that it came with.
func (p *passage) unchanged() *write {
	for i := range p.writes {
		if w := &p.writes[i]; w.message.Topic == p.message.Topic && w.message.QoS == p.message.QoS {
			return w
		}
	}
	return p.newWrite()
}

func (p *passage) park(r router.Route, reason, detail string) {
	p.parked = append(p.parked, outbox.Letter{Reason: reason, Detail: detail, Route: r, Message: p.message})
}
