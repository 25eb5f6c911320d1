package outbox

import (
	"context"
	"sync/atomic"
	"time"

	"holdfast/durability"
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

// Lane is the queue of one route. To add a message, inside one Tx: ask Admits,
// append the message to Target, and call Trim.
type Lane struct {
	outbox *Outbox
	route  string
	queue  *durability.Queue
	limits atomic.Pointer[Limits]
	// floor is an index below which the queue holds nothing.
	floor         atomic.Uint64
	unloggedCount atomic.Int32

	// Guarded by Outbox.mu.
	unlogged                     []unloggedMessage
	unloggedBytes                int64
	troubleReason, troubleAdvice string

	// Guarded by Outbox.serving.
	sending laneProgress
	// unparked holds the undeliverable entries for which the dead letters had no room.
	unparked map[uint64]Refusal
	// poisoned means that none was delivered since one was found to drop the connection.
	poisoned bool
}

func (o *Outbox) newLane(route string, queue *durability.Queue) *Lane {
	lane := &Lane{outbox: o, route: route, queue: queue}
	lane.limits.Store(&Limits{})
	queue.OnAppend(o.signal)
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

// Oldest returns when the oldest queued message arrived, or the zero time. Call it outside a Tx.
func (l *Lane) Oldest() time.Time {
	if head, ok := l.head(); ok {
		return time.UnixMilli(head.Message.ArrivedUnixMs)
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

// findFloor is called before the link counts as down, so that Trim finds the oldest entry at once.
func (l *Lane) findFloor() {
	if head, ok := l.head(); ok {
		l.floor.Store(head.Index)
	}
}

// Target returns where to append a message, unrewritten, that takes the given route.
func (l *Lane) Target(route router.Route) durability.Target {
	return durability.Target{Queue: l.queue, Tag: encodeTag(route)}
}

// Admits reports whether a message of this size may be appended: it fits, or
// the lane drops its oldest to make it fit.
func (l *Lane) Admits(bytes int) bool {
	limits := l.limits.Load()
	if limits.MaxBytes == 0 {
		return true
	}
	if limits.Overflow == DropOldest {
		return int64(bytes) <= limits.MaxBytes
	}
	return l.Bytes()+int64(bytes) <= limits.MaxBytes
}

// Trim applies DropOldest after an append. It spares the newest message, and those in flight.
func (l *Lane) Trim(tx *durability.Tx) {
	limits := l.limits.Load()
	if limits.Overflow != DropOldest || limits.MaxBytes == 0 || l.Bytes() <= limits.MaxBytes {
		return
	}
	l.outbox.mu.Lock()
	linkUp := l.outbox.linkUp
	l.outbox.mu.Unlock()
	dropped := 0
	// With the link down nothing is in flight, though the log has some entries as begun.
	for index := l.floor.Load(); !linkUp && l.Len() > max(l.queue.Waiting(), 1) && l.Bytes() > limits.MaxBytes; index++ {
		if tx.Remove(l.queue, index) {
			dropped++
		}
		l.floor.Store(index + 1)
	}
	for l.Bytes() > limits.MaxBytes && l.queue.Waiting() > 1 && tx.DropOldest(l.queue) {
		dropped++
	}
	l.left(Overflowed, dropped)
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

// left records that messages have left the lane.
func (l *Lane) left(fate Fate, messages int) {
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

// park moves entries to the dead letters, each atomically, until one finds no room.
func (l *Lane) park(entries []durability.Entry, cause Refusal) (parked int, err error) {
	options := &l.outbox.options
	tx := options.Log.Begin()
	for i := range entries {
		var route router.Route
		if route, err = decodeTag(entries[i].Tag); err != nil {
			break
		}
		route.Name, route.To, route.QoS = l.route, options.Session, 1
		letter := Letter{Reason: cause.Reason, Detail: cause.Detail, Route: route, Message: entries[i].Message}
		if err = options.DeadLetters.Park(tx, &letter); err != nil {
			break
		}
		tx.Remove(l.queue, entries[i].Index)
		parked++
	}
	tx.Commit()
	l.left(Parked, parked)
	return parked, err
}
