package dispatch

import (
	"errors"
	"fmt"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

// fullError refuses a message because a route's queue has no room for it.
type fullError struct{ route *route }

func (e fullError) Error() string {
	return fmt.Sprintf("the queue of route %s has reached max_queued_bytes", e.route.Name)
}

// fanout is what one message means for the routes to sessions that it takes.
// It is planned first, so that a refusal leaves no trace.
type fanout struct {
	targets                     []durability.Target
	queued, unlogged, discarded []*route
}

func (f *fanout) reset() {
	f.targets, f.queued, f.unlogged, f.discarded = f.targets[:0], f.queued[:0], f.unlogged[:0], f.discarded[:0]
}

// add returns a fullError if the route rejects the message.
func (f *fanout) add(r *route, m *router.Message) error {
	switch {
	case min(m.QoS, r.QoS) == 0:
		f.unlogged = append(f.unlogged, r)
	case r.lane.Admits(m.Size()):
		f.targets, f.queued = append(f.targets, r.target), append(f.queued, r)
	case r.lane.Limits().Overflow == outbox.DropOldest, r.lane.Limits().Overflow == outbox.DropNewest:
		f.discarded = append(f.discarded, r)
	default:
		return fullError{r}
	}
	return nil
}

// store appends m to the planned queues and to the archive's feed, if that has
// a queue. With publish set, it gives m to the local broker in the same write.
func (f *fanout) store(b *broker.Batch, m *router.Message, feed durability.Target, publish bool) (heard bool, err error) {
	if f.targets = f.targets[:len(f.queued)]; feed.Queue != nil {
		f.targets = append(f.targets, feed)
	}
	switch {
	case publish:
		heard, err = b.Publish(m, f.targets)
	case len(f.targets) > 0:
		err = b.Tx().Append(m, f.targets, false)
	}
	if err != nil {
		if feed.Queue != nil && m.QoS == 0 && errors.Is(err, durability.ErrFull) { // QoS 0 goes on, unarchived
			return f.store(b, m, durability.Target{}, publish)
		}
		return false, err
	}
	for _, r := range f.queued {
		r.counts.messages.Add(1)
		r.lane.Trim(b.Tx())
	}
	f.forward(m)
	countAll(f.discarded, dropOverflow)
	return heard, nil
}

func (f *fanout) forward(m *router.Message) {
	for _, r := range f.unlogged {
		r.counts.messages.Add(1)
		r.lane.Forward(m, r.target)
	}
}

// count records a message that took the route and was discarded at once.
func (r *route) count(why drop) {
	r.counts.messages.Add(1)
	r.counts.dropped[why].Add(1)
}
