package outbox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/router"
)

// Limits bound a lane. The zero value is no limit.
type Limits struct {
	MaxBytes int64
	Overflow Overflow
	// MessageTTL runs from a message's arrival.
	MessageTTL time.Duration
}

// Overflow says what a full lane does with one more message.
type Overflow string

// The overflow policies. The default is Reject.
const (
	Reject     Overflow = "reject"
	DropOldest Overflow = "drop_oldest"
	DropNewest Overflow = "drop_newest"
)

// Policy says how a lane delivers. The zero value is in order, at least once.
type Policy struct {
	// LiveFirst puts new messages and current retained values ahead of what was queued while the link was down.
	// A change applies from the next connection on.
	LiveFirst bool
	// ExactlyOnce says that the route now has that setting. Each message goes by its route as it was when queued.
	ExactlyOnce bool
}

// Lane is the queue of one route. To add a message, inside one Tx: ask Admits,
// append the message to Target, and call Trim.
type Lane struct {
	outbox *Outbox
	route  string
	queue  *durability.Queue
	limits atomic.Pointer[Limits]
	policy atomic.Pointer[Policy]
	// lowestIndex is an index below which the queue holds nothing to trim. It may lag: a low value only makes Trim look longer.
	lowestIndex atomic.Uint64
	// qos0Count is len(qos0), to be read without a lock. It rises inside the Tx of Forward, so a
	// reader who loads End first sees every QoS 0 message that came before the entries below End.
	qos0Count atomic.Int32

	owed owedValues

	// Guarded by Outbox.mu. qos0 is in order of arrival, and qos0Bytes is the sum of its qos0Cost.
	qos0                         []qos0Message
	qos0Bytes                    int64
	troubleReason, troubleAdvice string
	// The log has a backlog as begun once a live message has overtaken it. These bound the part that is still unsent.
	trimmableFrom, trimmableBefore uint64

	// exchanges are in order of index. Changing the slice needs both Outbox.serving and
	// Outbox.mu, and reading it either. Without serving, only the indexes may be read.
	exchanges []*exchange

	// Guarded by Outbox.serving.
	sending laneProgress
	// awaitingPark holds the undeliverable entries for which the dead letters had no room.
	awaitingPark map[uint64]Refusal
	// poisoned is set from when one of its messages is parked for dropping the connection until another is delivered.
	poisoned  bool
	suspicion suspicion
	// exchangesChanged is set while the log lacks a change to exchanges.
	exchangesChanged bool
	// newerRetained has, by topic, the index of an exactly-once retained message that overtook others.
	newerRetained map[string]uint64
	currentValues currentValues
}

func (o *Outbox) newLane(route string, queue *durability.Queue) *Lane {
	lane := &Lane{outbox: o, route: route, queue: queue}
	lane.limits.Store(&Limits{})
	lane.owed.budget = o.options.Log.Memory()
	lane.policy.Store(&Policy{})
	queue.OnAppend(o.signal)
	queue.OnExpire(func(m *router.Message) { lane.traceDrop(Expired, m, 1) })
	return lane
}

// Route is the name of the lane's route.
func (l *Lane) Route() string { return l.route }

// Len is the number of queued messages, those in flight included.
func (l *Lane) Len() int { return l.queue.Len() }

// Bytes is the size of the queued messages.
func (l *Lane) Bytes() int64 { return l.queue.Bytes() }

// Limits returns the lane's limits.
func (l *Lane) Limits() Limits { return *l.limits.Load() }

// SetLimits replaces the lane's limits.
func (l *Lane) SetLimits(limits Limits) { l.limits.Store(&limits) }

// SetPolicy replaces the lane's policy.
func (l *Lane) SetPolicy(tx *durability.Tx, policy Policy) {
	if l.policy.Store(&policy); policy.ExactlyOnce {
		l.outbox.keepPeer(tx)
	}
}

// Oldest returns when the oldest queued message arrived, or the zero time. Call it outside a Tx.
func (l *Lane) Oldest() time.Time {
	if head, ok := l.head(); ok {
		return clock.Wall(head.Message.ArrivedUnixMs)
	}
	return time.Time{}
}

func (l *Lane) head() (durability.Entry, bool) {
	if l.Len() == 0 {
		return durability.Entry{}, false
	}
	entries, err := l.queue.Peek(durability.ReadOptions{MaxCount: 1}, nil)
	if err != nil || len(entries) == 0 {
		return durability.Entry{}, false
	}
	return entries[0], true
}

// findLowestIndex notes where the queue starts. Trim needs that while the link is down, and cannot read the queue inside its Tx.
func (l *Lane) findLowestIndex() {
	if end := l.End(); l.Len() == 0 {
		l.lowestIndex.Store(end)
	} else if head, ok := l.head(); ok {
		l.lowestIndex.Store(head.Index)
	}
}

// peek returns one entry, if it is still queued.
func (l *Lane) peek(index uint64) (*durability.Entry, error) {
	entries, err := l.queue.Peek(durability.ReadOptions{From: index, Before: index + 1}, nil)
	if err != nil || len(entries) == 0 {
		return nil, l.readError(err)
	}
	return &entries[0], nil
}

func (l *Lane) readError(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("read the queue of route %s: %w", l.route, cause)
}

func (l *Lane) setTrimmable(from, before uint64) {
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	l.trimmableFrom, l.trimmableBefore = from, before
}

// Target returns where to append a message, unrewritten, that takes the given route.
func (l *Lane) Target(route router.Route) durability.Target {
	return durability.Target{Queue: l.queue, Tag: encodeTag(route)}
}

// Admits reports whether a message of this size may be appended: it fits, or
// the lane drops its oldest to make it fit.
func (l *Lane) Admits(bytes int) bool {
	limits := l.limits.Load()
	if limits.Overflow == DropOldest {
		mayTrim := l.queue.Waiting() > 0 && (!l.queue.InMemory() || int64(bytes) <= l.Bytes())
		return (limits.MaxBytes == 0 || int64(bytes) <= limits.MaxBytes) && (mayTrim || l.queue.FitsMemory(bytes))
	}
	return (limits.MaxBytes == 0 || l.Bytes()+int64(bytes) <= limits.MaxBytes) && l.queue.FitsMemory(bytes)
}

// maxTrimMessages keeps a lowered limit from holding the log for long. The next messages trim the rest.
const maxTrimMessages = 32 << 10

// Trim applies DropOldest after an append. It spares the newest message, those in flight,
// and exactly-once messages that have begun.
func (l *Lane) Trim(tx *durability.Tx) {
	limits := l.limits.Load()
	maxBytes := cmp.Or(limits.MaxBytes, math.MaxInt64)
	if limits.Overflow != DropOldest || l.Bytes() <= maxBytes && l.queue.FitsMemory(0) {
		return
	}
	dropped := l.trimBegun(tx, maxBytes)
	// An index that max_memory has no room for only stops growing.
	over := func() bool {
		return l.Bytes() > maxBytes || (dropped == 0 || l.queue.InMemory()) && !l.queue.FitsMemory(0)
	}
	for dropped < maxTrimMessages && over() && l.queue.Waiting() > 1 && tx.DropOldest(l.queue) {
		dropped++
	}
	l.countFate(Overflowed, dropped)
	l.traceDrop(Overflowed, nil, dropped)
}

// trimBegun drops entries that the log has as begun, and that are not in flight.
func (l *Lane) trimBegun(tx *durability.Tx, maxBytes int64) (dropped int) {
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	index, before := l.lowestIndex.Load(), l.End()-1
	if l.outbox.linkUp {
		index, before = max(index, l.trimmableFrom), min(before, l.trimmableBefore)
	}
	for ; index < before && l.Len() > l.queue.Waiting() && l.Bytes() > maxBytes; index++ {
		if l.exchangeAt(index) == nil && tx.Remove(l.queue, index) {
			dropped++
		}
		l.lowestIndex.Store(index + 1)
	}
	return dropped
}

// End is the index that the next message will get.
func (l *Lane) End() uint64 { return l.queue.NextIndex() }

// WaitSettled returns once every message before end has left the lane: it was
// confirmed, parked, or discarded by a limit. Call it outside a Tx.
func (l *Lane) WaitSettled(ctx context.Context, end uint64) error {
	for {
		progress := l.outbox.nextProgress()
		if l.Len() == 0 {
			return nil
		}
		entries, err := l.queue.Peek(durability.ReadOptions{Before: end, MaxCount: 1}, nil)
		if err != nil || len(entries) == 0 {
			return err
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// countFate records that messages have left the lane.
func (l *Lane) countFate(fate Fate, messages int) {
	if messages > 0 {
		l.outbox.options.Observe(l.route, fate, messages)
		l.outbox.announceProgress()
	}
}

func (l *Lane) setTrouble(reason, advice string) {
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	l.troubleReason, l.troubleAdvice = reason, advice
}
