package dispatch

import (
	"errors"
	"fmt"

	"holdfast/internal/broker"
	"holdfast/internal/mqtt"
	"holdfast/outbox"
	"holdfast/router"
)

// planner fills in a plan. It changes nothing else, except that the archive's
// stamp uses up an ID: a planner with no archive leaves no trace at all.
type planner struct {
	*plan
	batch       *broker.Batch
	table       *table
	guard       *router.LoopGuard
	deadLetters *outbox.DeadLetters
	archive     Stamper
}

// planner returns one that fills in the dispatcher's plan, which the caller resets when it is done.
func (d *Dispatcher) planner(b *broker.Batch) planner {
	return planner{plan: &d.plan, batch: b, table: d.table, guard: d.guard, deadLetters: d.letters, archive: d.archive}
}

// planMessage plans for p.arrival and p.message. All of it is planned before any is applied: a
// message that one route has no room for will come again, and the other routes must not get it twice.
func (p *planner) planMessage() {
	switch {
	case p.parkAs != "":
		p.planParking()
	case p.source == fromLocal:
		p.refusal = p.planPublish()
	default:
		p.refusal = p.planHops()
	}
	if p.feed.Queue != nil && len(p.forms) == 0 {
		p.newForm()
	}
	if p.refusal == nil && len(p.letters) > 0 {
		p.letterLogBytes, p.refusal = p.deadLetters.RoomFor(p.batch.Tx(), p.letters)
	}
}

func (p *planner) planParking() {
	p.stamp()
	switch {
	case p.parkAs == outbox.ReasonUnmatched:
		p.park(router.Route{From: p.session}, p.parkAs, "no route and no recorded filter matches it")
	case len(p.routes) == 0:
		p.park(router.Route{From: p.session}, p.parkAs, "")
	default:
		for _, r := range p.routes {
			if p.takes(r, p.message.Topic) {
				p.park(r.Route, p.parkAs, "for the filter "+r.Filter)
			}
		}
	}
}

// planPublish is for a message that is local already, so it needs no route to get there.
func (p *planner) planPublish() error {
	match := p.table.match(p.message.Topic)
	onward := match.routes
	if why := p.checkLoop(p.message.Topic); why == dropLoop || why == dropHopLimit && len(onward) > 0 {
		p.guarded = why
		for _, r := range onward {
			p.drop(r, why)
		}
		if onward = nil; why == dropLoop {
			return nil
		}
	}
	p.stamp()
	f := p.localForm(p.message.Topic, p.message.QoS, p.message.Retain, match.mayReturn)
	f.comesIn = match.comesIn
	if err := p.planOnward(f, onward); err != nil {
		return err
	}
	return p.local.Forms[f.local].Refusal
}

// planHops takes the routes to local first, so that the others can share their forms.
func (p *planner) planHops() error {
	p.passLoopGuard()
	if len(p.hops) > 0 {
		p.stamp()
	}
	for _, h := range p.hops {
		if h.route.To == router.Local {
			if err := p.planToLocal(h); err != nil {
				return err
			}
		}
	}
	for _, h := range p.hops {
		if h.route.To != router.Local {
			if err := p.planToSession(h); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) passLoopGuard() {
	for _, r := range p.routes {
		if !p.takes(r, p.message.Topic) {
			continue
		}
		topic := r.Rewrite(p.message.Topic)
		why := p.checkLoop(topic)
		if why == notDropped {
			p.hops = append(p.hops, hop{r, topic})
			continue
		}
		p.drop(r, why)
		if p.guarded == notDropped {
			p.guarded = why
		}
	}
}

// checkLoop lets a dead letter pass: the operator asked for it, and it may have our own mark.
func (p *planner) checkLoop(nextTopic string) drop {
	if p.source == fromRedrive {
		return notDropped
	}
	switch returned, hops := p.guard.Check(&p.message, nextTopic); {
	case returned:
		return dropLoop
	case hops >= p.table.maxHops:
		return dropHopLimit
	}
	return notDropped
}

// stamp archives the message under the topic that local subscribers will see,
// if any do. A dead letter was archived when it first came.
func (p *planner) stamp() {
	if p.archive == nil || p.source == fromRedrive || p.publisher.System {
		return
	}
	arrivedAs := p.message.Topic
	for _, h := range p.hops {
		if h.route.To == router.Local && router.ValidateTopic(h.topic) == nil {
			p.message.Topic = h.topic
			break
		}
	}
	if feed, archived := p.archive.Stamp(p.batch.Tx(), &p.message, p.publisher.Resent); archived {
		p.feed = feed
	}
	p.message.Topic = arrivedAs
}

func (p *planner) planToLocal(h hop) error {
	r := h.route
	if h.topic != p.message.Topic {
		if err := router.ValidateTopic(h.topic); err != nil {
			return p.invalidRewrite(r, err)
		}
	}
	if err := p.table.checkLocalTopic(h.topic); err != nil {
		return p.undeliverable(r, outbox.ReasonInvalidTopic, err.Error(), "delete the letter, or turn that setting off and redrive again")
	}
	if p.table.validateProperties && !mqtt.HasPortableProperties(p.message.Properties) {
		return p.undeliverable(r, outbox.ReasonRefused, "a property has a character that broker.validate_properties refuses, such as a line break",
			"delete the letter, or turn that setting off and redrive again")
	}
	match := p.table.match(h.topic)
	outdated := p.isOutdated(h.topic, match.routes)
	f := p.localForm(h.topic, r.DeliveryQoS(p.message.QoS), p.message.Retain && !outdated, match.mayReturn || p.table.destinations[p.session].marks)
	published := &p.local.Forms[f.local]
	heard := published.Heard()
	switch {
	case p.source == fromUpstream && errors.Is(published.Refusal, broker.ErrRetainedFull):
		f.local = notPublished // waiting does not cure it
		p.park(r.Route, outbox.ReasonRefused, published.Refusal.Error())
	case published.Refusal != nil:
		return published.Refusal
	case heard, outdated:
		f.via = r
	case r.ParkUnheard && p.source == fromUpstream && !p.fetched:
		// The retained value is set now, so a redrive is only for the subscribers.
		letter := p.park(r.Route, outbox.ReasonNoSubscriber, "")
		letter.WasRetained, letter.Message.Retain = letter.Message.Retain, false
	case f.message.Retain: // it is there for whoever subscribes later
		f.via = r
	default:
		p.drop(r, dropNoSubscriber)
	}
	if p.skipOnward == "" || p.skipOnward != r.Name {
		if err := p.planOnward(f, match.routes); err != nil {
			return err
		}
	}
	if p.source == fromRedrive && !heard && len(f.queued) == 0 && !f.message.Retain {
		return fmt.Errorf("no local client subscribes to %q yet", h.topic)
	}
	return nil
}

// localForm adds a form that goes to the local broker.
func (p *planner) localForm(topic string, qos byte, retain, mark bool) *form {
	f := p.newForm()
	f.message.Topic, f.message.QoS, f.message.Retain = topic, qos, retain
	if mark {
		f.marked = p.guard.Mark(f.marked[:0], &p.message, topic)
		f.message.Properties = f.marked
	}
	f.local = p.batch.Plan(&p.local, p.publisher, &f.message)
	return f
}

// planOnward gives a local form to the routes from local that match it.
func (p *planner) planOnward(f *form, routes []*route) error {
	for _, r := range routes {
		if r.To != p.session && p.takes(r, f.message.Topic) {
			if err := p.planQueue(f, r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) planToSession(h hop) error {
	r := h.route
	if r.lane == nil {
		return p.undeliverable(r, outbox.ReasonNoDestination, "the config has no session "+r.To, "use --current-routes or --via")
	}
	f := p.unchangedForm()
	if p.source == fromRedrive { // the outbox would park it again, or drop it or another for it
		if err := router.ValidateTopic(h.topic); err != nil {
			return p.invalidRewrite(r, err)
		} else if limit := r.lane.Limits().MaxBytes; limit > 0 && r.lane.Bytes()+int64(f.message.Size()) > limit {
			return fullError{r}
		}
	}
	return p.planQueue(f, r)
}

// planQueue gives a form to a route to a session, within the route's limits.
func (p *planner) planQueue(f *form, r *route) error {
	limits, bytes := r.lane.Limits(), f.message.Size()
	switch {
	case r.DeliveryQoS(f.message.QoS) > 0:
	case !f.message.Retain:
		f.unlogged = append(f.unlogged, r)
		return nil
	case !r.lane.KeepsUp(bytes + p.plannedBytes(r, f)):
		f.deferred = append(f.deferred, r)
		return nil
	}
	// Nobody can be told to send these again, so the other routes and the subscribers must not go without.
	unrefusable := p.message.QoS == 0 && !p.mayWait
	if limits.MaxBytes > 0 && limits.Overflow != outbox.DropOldest {
		bytes += p.plannedBytes(r, f)
	}
	switch {
	case r.lane.Admits(bytes):
		f.queued, f.targets = append(f.queued, r), append(f.targets, r.target)
	case limits.Overflow == outbox.DropOldest, limits.Overflow == outbox.DropNewest, unrefusable:
		if p.drop(r, dropOverflow); f.message.Retain {
			f.overflowed = append(f.overflowed, r)
		}
	case p.source == fromUpstream && limits.MaxBytes > 0 && int64(bytes) > limits.MaxBytes:
		// It would never fit, and would hold up its session for ever.
		detail := fmt.Sprintf("%d bytes, and max_queued_bytes is %d", bytes, limits.MaxBytes)
		p.park(r.Route, outbox.ReasonTooLarge, detail).Message = f.message
	default:
		return fullError{r}
	}
	return nil
}

func (p *planner) invalidRewrite(r *route, cause error) error {
	return p.undeliverable(r, outbox.ReasonInvalidTopic, "the rewritten topic is invalid: "+cause.Error(),
		"correct route "+r.Name+", and name it with --via")
}

// undeliverable parks the message on a route that can never take it. A dead letter is refused instead, with the advice.
func (p *planner) undeliverable(r *route, reason, detail, advice string) error {
	if p.source == fromRedrive {
		return fmt.Errorf("%s: %s", detail, advice)
	}
	p.park(r.Route, reason, detail)
	return nil
}
