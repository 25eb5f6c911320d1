package dispatch

import (
	"fmt"
	"slices"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

// source is where a message comes from. It decides what happens when a route cannot take the message.
type source byte

const (
	fromLocal    source = iota // the publisher is refused
	fromUpstream               // it is parked, unless waiting for room will do
	fromRedrive                // it stays the dead letter that it is
)

// arrival is all that planning needs to know of a message besides its content.
type arrival struct {
	source source
	// session is the one that the message came from, and never goes back to. It is empty for a local publish.
	session   string
	publisher broker.Publisher
	// routes are those that the source chose. A local publish has the ones that match its topic.
	routes []*route
	// parkAs is a dead-letter reason. The message is parked instead of taking its routes.
	parkAs string
	// skipOnward names a route to local past which the message has already taken the routes from local.
	skipOnward string
	// fetched is set for a retained value that the upstream had stored, and sends because we asked.
	fetched bool
	// mayWait is set for a QoS 0 delivery that its session offers again if it is refused.
	mayWait bool
}

// plan is what will become of one message. It is valid until its Batch changes
// anything, and its slices are reused, so that routing allocates nothing.
type plan struct {
	arrival
	// message is as it arrived, with the archive's stamp.
	message router.Message
	// refusal is why the message cannot enter now. Nothing of such a plan is applied.
	refusal error

	// hops are the routes that the loop guard let through.
	hops  []hop
	forms []form
	// local has the broker's part of each form that is published.
	local broker.Plan
	// feed is the archive's queue, which gets the first form. It has no queue if the message is not archived.
	feed    durability.Target
	letters []outbox.Letter
	drops   []droppedOn
	// excluded are the routes whose exclude leaves the message out.
	excluded []*route
	// mustSync is set if an exactly_once route takes the message.
	mustSync bool
	// guarded is the loop guard's first verdict against the message, on a route or not.
	guarded drop
	// letterLogBytes is the room that the letters need in the log.
	letterLogBytes int
}

// hop is a route, and the topic that it gives the message.
type hop struct {
	route *route
	topic string
}

// droppedOn is a route that takes the message and discards it at once.
type droppedOn struct {
	route *route
	why   drop
}

// form is the message under one topic and QoS, stored once for all who want it so.
type form struct {
	message router.Message
	// marked backs message.Properties if the form has a loop mark.
	marked router.Properties
	// local is an index into plan.local.Forms, or notPublished.
	local int
	// via is the route that brings the form to local subscribers, if any hear it or it is retained.
	via *route
	// queued routes store the form, each at the same index of targets. Unlogged ones pass it on from memory.
	queued, unlogged []*route
	targets          []durability.Target
	// For a retained message only: indexes are its places in the queued routes, once it is applied. The
	// deferred routes send it later unless a newer one comes, and so do the overflowed ones, which count it as dropped.
	indexes              []uint64
	deferred, overflowed []*route
	// comesIn is set if a route also brings the topic in. See isOutdated.
	comesIn bool
}

const notPublished = -1

// fullError refuses a message because a route's queue has no room for it.
type fullError struct{ route *route }

func (e fullError) Error() string {
	return fmt.Sprintf("the queue of route %s has reached max_queued_bytes, or its share of max_memory", e.route.Name)
}

// reset empties the plan, and lets go of the source's buffers.
func (p *plan) reset() {
	for i := range p.forms {
		p.forms[i].message = router.Message{}
	}
	clear(p.hops)
	clear(p.letters)
	p.local.Reset()
	p.arrival, p.message, p.refusal = arrival{}, router.Message{}, nil
	p.hops, p.forms, p.letters, p.drops = p.hops[:0], p.forms[:0], p.letters[:0], p.drops[:0]
	p.feed, p.guarded, p.letterLogBytes = durability.Target{}, notDropped, 0
	p.excluded, p.mustSync = p.excluded[:0], false
}

// newForm adds the message as it arrived. The result is valid until the next call.
func (p *plan) newForm() *form {
	p.forms = slices.Grow(p.forms, 1)[:len(p.forms)+1]
	f := &p.forms[len(p.forms)-1]
	f.message, f.local, f.via, f.comesIn = p.message, notPublished, nil, false
	f.queued, f.unlogged, f.targets = f.queued[:0], f.unlogged[:0], f.targets[:0]
	f.indexes, f.deferred, f.overflowed = f.indexes[:0], f.deferred[:0], f.overflowed[:0]
	return f
}

// unchangedForm returns the form with the topic, QoS and retain flag that the message came with.
func (p *plan) unchangedForm() *form {
	for i := range p.forms {
		if f := &p.forms[i]; f.message.Topic == p.message.Topic && f.message.QoS == p.message.QoS && f.message.Retain == p.message.Retain {
			return f
		}
	}
	return p.newForm()
}

func (p *plan) drop(r *route, why drop) { p.drops = append(p.drops, droppedOn{r, why}) }

// takes reports whether a route takes a topic that its filter matches, and notes it if not.
func (p *plan) takes(r *route, topic string) bool {
	if r.Exclude.Match(topic) {
		p.excluded = append(p.excluded, r)
		return false
	}
	p.mustSync = p.mustSync || r.ExactlyOnce
	return true
}

// park adds a dead letter. The result is valid until the next call.
func (p *plan) park(r router.Route, reason, detail string) *outbox.Letter {
	p.letters = append(p.letters, outbox.Letter{Reason: reason, Detail: detail, Route: r, Message: p.message})
	return &p.letters[len(p.letters)-1]
}

// plannedBytes is what the forms other than f add to a route's queue.
func (p *plan) plannedBytes(r *route, f *form) (bytes int) {
	for i := range p.forms {
		if other := &p.forms[i]; other != f && slices.Contains(other.queued, r) {
			bytes += other.message.Size()
		}
	}
	return bytes
}

// targets are the queues that get a form, besides those of local subscribers.
func (p *plan) targets(i int) []durability.Target {
	f := &p.forms[i]
	if f.targets = f.targets[:len(f.queued)]; i == 0 && p.feed.Queue != nil {
		f.targets = append(f.targets, p.feed)
	}
	return f.targets
}

// logBytes is the room that the whole plan needs in the log.
func (p *plan) logBytes(tx *durability.Tx) int {
	sum := p.letterLogBytes
	for i := range p.forms {
		f := &p.forms[i]
		bytes := tx.LogBytes(&f.message, p.targets(i), false)
		if f.local != notPublished {
			bytes = max(bytes, p.local.Forms[f.local].LogBytes)
		}
		sum += bytes
	}
	return sum
}
