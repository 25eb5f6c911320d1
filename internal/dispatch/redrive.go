package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"holdfast/internal/api"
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
	return l.each(ctx, request.LetterSelection, func(letter *outbox.Letter) error { return d.redrive(letter, request) })
}

func (d *Dispatcher) redrive(letter *outbox.Letter, request api.RedriveRequest) error {
	nowUnixMs := time.Now().UnixMilli()
	if letter.Message.Expired(nowUnixMs) {
		return errors.New("its publisher's message expiry has passed, so it can only be deleted")
	}
	b := d.broker.Begin()
	defer b.Commit()
	p := &d.scratch.passage
	defer p.end()
	p.begin(d, b, letter.Route.From, &letter.Message)
	p.redriving = true
	// message_ttl starts again, and QoS 0 could be dropped after the letter is gone.
	p.message.ArrivedUnixMs, p.message.QoS = nowUnixMs, max(p.message.QoS, 1)
	for _, r := range d.table.redriveRoutes(letter, request) {
		r.QoS = max(r.QoS, 1)
		// Such a message took the routes from local when it was parked.
		tookOnward := letter.Reason == outbox.ReasonNoSubscriber && r.Name == letter.Route.Name
		if err := p.planRedrive(d.table.resolve(b.Tx(), &r), tookOnward); err != nil {
			return err
		}
	}
	if len(p.writes) == 0 {
		return fmt.Errorf("no route from %s matches its topic: add one, or name one with --via", letter.Route.From)
	} else if err := p.checkRoom(); err != nil {
		return err
	}
	if err := p.apply(&Receipt{}); err != nil {
		return err
	}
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
			if r.From == letter.Route.From && router.Match(r.Filter, letter.Message.Topic) {
				routes = append(routes, r.Route)
			}
		}
	default:
		routes = append(routes, letter.Route)
	}
	return routes
}

func (p *passage) planRedrive(r *route, skipOnward bool) error {
	topic := r.Rewrite(p.message.Topic)
	if err := router.ValidateTopic(topic); err != nil {
		return fmt.Errorf("route %s rewrites its topic to an invalid one (%w): correct the route, and name it with --via", r.Name, err)
	}
	if r.To != router.Local {
		if r.lane == nil {
			return fmt.Errorf("the config has no session %s: use --current-routes or --via", r.To)
		}
		return queueStrictly(p.unchanged(), r)
	}
	if err := p.table.checkLocalTopic(topic); err != nil {
		return fmt.Errorf("%w: delete the letter, or turn that setting off and redrive again", err)
	}
	w, onward := p.localWrite(r, topic)
	for _, next := range onward {
		if next.To != p.source && !skipOnward {
			if err := w.add(next, &w.message); err != nil {
				return err
			}
		}
	}
	if len(w.queued) == 0 && !w.message.Retain && !p.batch.HasSubscriber(topic) {
		return fmt.Errorf("no local client subscribes to %q yet", topic)
	}
	return nil
}

// queueStrictly neither drops the message nor pushes out another for it.
func queueStrictly(w *write, r *route) error {
	if limit := r.lane.Limits().MaxBytes; limit > 0 && r.lane.Bytes()+int64(w.message.Size()) > limit {
		return fullError{r}
	}
	return w.add(r, &w.message)
}
