package dispatch

import (
	"errors"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/outbox"
)

// apply carries out the plan, and notes in the receipt each lane that it appends to.
func (p *passage) apply(receipt *Receipt) error {
	if p.feed.Queue != nil && len(p.writes) == 0 {
		p.newWrite()
	}
	for i := range p.writes {
		w := &p.writes[i]
		heard, err := w.store(p.batch, &w.message, p.feed, w.local != nil)
		if errors.Is(err, broker.ErrRetainedFull) && !p.redriving {
			err = p.parkInsteadOfPublishing(w, err)
		}
		if err != nil {
			return err
		}
		p.feed = durability.Target{}
		for _, r := range w.queued {
			receipt.touch(r.lane)
		}
		switch {
		case w.local == nil || w.unheardIsParked:
		case heard:
			w.local.counts.messages.Add(1)
			w.local.counts.delivered.Add(1)
		default:
			w.local.count(dropNoSubscriber)
		}
	}
	for i := range p.parked {
		if err := p.letters.Park(p.batch.Tx(), &p.parked[i]); err != nil {
			return err
		}
		if name := p.parked[i].Route.Name; name != "" {
			counts := p.counts.of(name)
			counts.messages.Add(1)
			counts.parked.Add(1)
		}
	}
	p.countStopped()
	return nil
}

// parkInsteadOfPublishing is for a refusal by the broker that waiting does not cure.
func (p *passage) parkInsteadOfPublishing(w *write, refusal error) error {
	p.park(w.local.Route, outbox.ReasonRefused, refusal.Error())
	if err := p.letters.Fits(p.batch.Tx(), &p.parked[len(p.parked)-1]); err != nil {
		return err
	}
	w.local = nil
	_, err := w.store(p.batch, &w.message, p.feed, false)
	return err
}

func (p *passage) countStopped() {
	for _, stopped := range p.stopped {
		stopped.route.count(stopped.why)
	}
	switch {
	case len(p.stopped) == 0:
	case p.stopped[0].why == dropLoop:
		p.counts.returned.Add(1)
	default:
		p.counts.overHopLimit.Add(1)
	}
}
