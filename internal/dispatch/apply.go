package dispatch

import (
	"errors"
	"fmt"

	"holdfast/durability"
	"holdfast/internal/broker"
)

// apply carries out all of a plan, or none of it and says why.
func (d *Dispatcher) apply(b *broker.Batch, p *plan) error {
	if p.refusal != nil {
		return p.refusal
	}
	if err := reserve(b.Tx(), p); err != nil {
		return err
	}
	if d.tracer.On() {
		d.tracePlan(p)
	}
	// With the room reserved, only a log that has failed gives an error, and then nothing is acknowledged.
	for i := range p.forms {
		if err := applyForm(b, p, i); err != nil {
			return err
		}
	}
	for i := range p.letters {
		if err := d.letters.Park(b.Tx(), &p.letters[i]); err != nil {
			return err
		}
		if name := p.letters[i].Route.Name; name != "" {
			counts := d.counts.of(name)
			counts.messages.Add(1)
			counts.parked.Add(1)
		}
	}
	if p.message.Retain {
		keepRetained(b.Tx(), p)
	}
	for _, r := range p.excluded {
		r.counts.excluded.Add(1)
	}
	for _, dropped := range p.drops {
		dropped.route.count(dropped.why)
	}
	switch p.guarded {
	case dropLoop:
		d.counts.returned.Add(1)
	case dropHopLimit:
		d.counts.overHopLimit.Add(1)
	}
	return nil
}

var errArchiveMemory = fmt.Errorf("%w: max_memory has no room for more messages that wait for the archive", durability.ErrFull)

// reserve takes the room that the plan needs in the log. If there is none,
// QoS 0 goes on unarchived, and from memory unless it can wait.
func reserve(tx *durability.Tx, p *plan) error {
	if p.feed.Queue != nil && !p.feed.Queue.FitsMemory(p.message.Size()) {
		if len(p.forms) == 0 || p.forms[0].message.QoS > 0 {
			return errArchiveMemory
		}
		p.feed = durability.Target{}
	}
	err := tx.Reserve(p.logBytes(tx))
	if err == nil || len(p.forms) == 0 || !errors.Is(err, durability.ErrFull) {
		return err
	}
	if p.forms[0].message.QoS == 0 {
		p.feed = durability.Target{}
	}
	if p.message.QoS == 0 && !p.mayWait {
		p.feed = durability.Target{}
		for i := range p.forms {
			f := &p.forms[i]
			if p.message.Retain {
				f.deferred = append(f.deferred, f.queued...)
			} else {
				f.unlogged = append(f.unlogged, f.queued...)
			}
			f.queued = f.queued[:0]
		}
	}
	return tx.Reserve(p.logBytes(tx))
}

func applyForm(b *broker.Batch, p *plan, i int) (err error) {
	f, targets := &p.forms[i], p.targets(i)
	switch {
	case f.local != notPublished:
		err = b.Apply(&p.local.Forms[f.local], &f.message, targets)
	case len(targets) > 0:
		err = b.Tx().Append(&f.message, targets, false)
	}
	if err != nil {
		return err
	}
	if f.via != nil {
		f.via.counts.messages.Add(1)
		f.via.counts.delivered.Add(1)
	}
	for _, r := range f.queued {
		if r.counts.messages.Add(1); f.message.Retain {
			f.indexes = append(f.indexes, r.lane.End()-1)
		}
		r.lane.Trim(b.Tx())
	}
	for _, r := range f.unlogged {
		r.counts.messages.Add(1)
		r.lane.Forward(&f.message, r.target)
	}
	return nil
}
