package dispatch

import (
	"context"
	"errors"
	"fmt"

	"holdfast/internal/api"
	"holdfast/internal/api/clock"
	"holdfast/outbox"
	"holdfast/router"
)

// RedriveLetters sends the selected letters on. Each is removed in the commit
// that queues it again; one that cannot be queued stays, whatever its route's
// overflow or on_no_subscriber says.
func (l *Letters) RedriveLetters(ctx context.Context, request api.RedriveRequest) (api.LetterResult, error) {
	d := l.dispatcher
	switch {
	case d == nil:
		return api.LetterResult{}, errors.New("a redrive needs the running process: start it with `holdfast run`")
	case request.Via != "" && request.CurrentRoutes:
		return api.LetterResult{}, api.Errorf(api.Invalid, "give a named route or the current routes, not both")
	case request.Via != "" && d.currentTable().byName[request.Via] == nil:
		return api.LetterResult{}, api.Errorf(api.Invalid, "the running config has no route %q; `holdfast status` lists the routes", request.Via)
	}
	sent := redriven{before: l.mark()}
	result, err := l.each(ctx, request.LetterSelection, func(letter *outbox.Letter) error { return d.redrive(letter, request, &sent) })
	if err == nil {
		sent.report(ctx, l.store, &result)
	}
	return result, err
}

func (d *Dispatcher) redrive(letter *outbox.Letter, request api.RedriveRequest, sent *redriven) error {
	nowUnixMs := clock.NowUnixMs()
	if letter.Message.Expired(nowUnixMs) {
		return errors.New("its publisher's message expiry has passed, so it can only be deleted")
	}
	b := d.broker.Begin()
	defer b.Commit()
	routes := d.table.redriveRoutes(letter, request)
	if len(routes) == 0 {
		return fmt.Errorf("no route from %s matches its topic: add one, or name one with --via", letter.Route.From)
	}
	for i := range routes {
		routes[i].QoS, routes[i].Exclude = max(routes[i].QoS, 1), router.FilterList{}
	}
	p := d.planner(b)
	defer p.reset()
	p.source, p.session, p.routes, p.message = fromRedrive, letter.Route.From, d.resolve(b.Tx(), routes), letter.Message
	if d.isSuperseded(b, letter, p.routes) {
		if !request.Superseded {
			return errSuperseded
		}
		p.message.Retain = false
	}
	// message_ttl starts again, and QoS 0 could be dropped after the letter is gone.
	p.message.ArrivedUnixMs, p.message.QoS = nowUnixMs, max(p.message.QoS, 1)
	if letter.Reason == outbox.ReasonNoSubscriber {
		p.skipOnward = letter.Route.Name
	}
	if d.tracer.On() {
		d.traceArrival(api.EventRedrive, p.plan, "dead letter "+letter.ID)
	}
	p.planMessage()
	if err := d.apply(b, p.plan); err != nil {
		return err
	}
	if p.message.Retain && letter.Route.From != router.Local {
		d.source(b.Tx(), letter.Route.From).noteLatest(b.Tx(), &letter.Message, true)
	}
	sent.note(p.plan)
	d.letters.Remove(b.Tx(), letter.ID)
	return nil
}

func (t *table) redriveRoutes(letter *outbox.Letter, request api.RedriveRequest) (routes []router.Route) {
	switch {
	case request.Via != "":
		if named := t.byName[request.Via]; named != nil {
			routes = append(routes, named.Route)
		}
	case request.CurrentRoutes || letter.Route.To == "":
		for _, r := range t.routes {
			if topic := letter.Message.Topic; r.From == letter.Route.From &&
				(router.Match(r.TopicFilter(), topic) || router.Match(r.Filter, topic)) && !r.Exclude.Match(topic) {
				routes = append(routes, r.Route)
			}
		}
	default:
		routes = append(routes, letter.Route)
	}
	return routes
}
