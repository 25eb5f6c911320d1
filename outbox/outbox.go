package outbox

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/trace"
	"holdfast/router"
)

const queuePrefix = "outbox/"

// Options configures an Outbox.
type Options struct {
	Log *durability.Log
	// Session names the destination.
	Session     string
	DeadLetters *DeadLetters
	// Observe, if set, is told what becomes of each route's messages. It may be
	// called inside a Tx, and must not block.
	Observe func(route string, fate Fate, messages int)
	Logger  hclog.Logger
	// Tracer serves `holdfast trace`. Other programs leave it nil.
	Tracer *trace.Tracer
}

// Settings are the options that may change while an Outbox serves.
type Settings struct {
	// LoopGuard marks each message that is sent. With nil, all marks are left off.
	LoopGuard *router.LoopGuard
	// MaxPublishRate is in messages a second; 0 is unlimited.
	MaxPublishRate float64
	// ConfirmTimeout is how long the next confirmation may take; 0 is for ever.
	ConfirmTimeout time.Duration
	// MaxInFlight is the most unconfirmed messages. With 0 it is the link's window, or a smaller one if only that works.
	MaxInFlight int
}

// Fate is a way for a message to leave an outbox.
type Fate string

// The fates.
const (
	Delivered  Fate = "delivered"
	Parked     Fate = "parked"
	Expired    Fate = "expired"
	Overflowed Fate = "overflow"
	LinkDown   Fate = "link_down" // QoS 0 only
)

// These are reported like fates, for a message that will still have one.
const (
	InDoubt  Fate = "in_doubt" // it is exactly once, and the destination may get a second copy
	Requeued Fate = "requeued" // a retained value that was discarded has joined the queue again
)

// Outbox holds the messages for one destination, in a Lane per route.
type Outbox struct {
	options  Options
	settings atomic.Pointer[Settings]
	// lanes is replaced, never changed, and only inside a Tx.
	lanes atomic.Pointer[[]*Lane]
	wake  chan struct{}
	// formatErr is set by Open if the log holds state that this version cannot read.
	formatErr error

	// peer is changed with both serving and the log's lock, and read with either. peerQueue
	// needs the log's lock, and is nil until a route is exactly once.
	peer      peerRecord
	peerQueue *durability.Queue

	// serving is held for the whole of Serve. It guards what one connection hands on to the next.
	serving sync.Mutex
	pacer   pacer
	poison  poisonDetector
	// stalls counts the connections in a row that ended with ErrStalled.
	stalls int
	// lastPoisoned is the lane whose message ended the last connection, or nil.
	lastPoisoned *Lane
	// ignored was the oldest flight, passed over for others, at the last ignoredTimes stalls.
	ignored      entryRef
	ignoredTimes int
	evidence     evidence
	qos2Support  qos2Support

	// mu guards the rest. It is taken after the log's lock, never before it.
	mu sync.Mutex
	// linkUp is set while Serve may send. While it is clear, no lane holds a QoS 0 message.
	linkUp bool
	// stalled is set from a confirmation's timeout until the oldest message in flight is answered.
	stalled bool
	// suspectAdvice names a message that is being tested for ending connections.
	suspectAdvice string
	// fallbackCause says why exactly-once routes are at least once, or is empty.
	fallbackCause string
	// foundLimit is changed only with serving too, which is then enough to read it.
	foundLimit countLimit
	// progress is closed when a message leaves. It is nil while nobody waits.
	progress chan struct{}
}

// Open returns a session's outbox, with whatever the log holds for it. Call it outside a Tx.
func Open(options Options) *Outbox {
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	if options.Observe == nil {
		options.Observe = func(string, Fate, int) {}
	}
	o := &Outbox{options: options, wake: make(chan struct{}, 1)}
	o.settings.Store(&Settings{})
	var lanes []*Lane
	for _, queue := range options.Log.Queues(queueName(options.Session, "")) {
		_, route := splitQueueName(queue.Name())
		lane := o.newLane(route, queue)
		lane.findLowestIndex()
		lanes = append(lanes, lane)
	}
	o.lanes.Store(&lanes)
	o.loadOwed()
	o.formatErr = o.recoverExchanges()
	return o
}

// Sessions names the sessions that have an outbox in the log. Call it outside a Tx.
func Sessions(log *durability.Log) []string {
	var sessions []string
	for _, queue := range log.Queues(queuePrefix) {
		session, _ := splitQueueName(queue.Name())
		sessions = append(sessions, session)
	}
	slices.Sort(sessions)
	return slices.Compact(sessions)
}

func queueName(session, route string) string {
	return queuePrefix + url.PathEscape(session) + "/" + route
}

func splitQueueName(name string) (session, route string) {
	session, route, _ = strings.Cut(strings.TrimPrefix(name, queuePrefix), "/")
	if plain, err := url.PathUnescape(session); err == nil {
		session = plain
	}
	return session, route
}

// Configure replaces the settings.
func (o *Outbox) Configure(settings Settings) {
	o.settings.Store(&settings)
	o.signal()
}

// Lanes returns the lanes. The caller must not change the slice.
func (o *Outbox) Lanes() []*Lane { return *o.lanes.Load() }

// Lane returns a route's lane, creating it if need be.
func (o *Outbox) Lane(tx *durability.Tx, route string) *Lane {
	lanes := o.Lanes()
	if i := slices.IndexFunc(lanes, func(l *Lane) bool { return l.route == route }); i >= 0 {
		return lanes[i]
	}
	lane := o.newLane(route, tx.CreateQueue(queueName(o.options.Session, route), durability.KeepAll))
	lanes = append(slices.Clip(lanes), lane)
	o.lanes.Store(&lanes)
	return lane
}

// Prune deletes the lanes that are empty and not wanted.
func (o *Outbox) Prune(tx *durability.Tx, wanted func(*Lane) bool) {
	lanes := slices.DeleteFunc(slices.Clone(o.Lanes()), func(l *Lane) bool {
		if wanted(l) || l.Len() > 0 || l.qos0Count.Load() > 0 || l.hasExchanges() || l.Owed() > 0 {
			return false
		}
		l.owed.discard(tx)
		tx.DeleteQueue(l.queue)
		return true
	})
	o.lanes.Store(&lanes)
}

// Len is the number of queued messages, those in flight included.
func (o *Outbox) Len() (messages int) {
	for _, lane := range o.Lanes() {
		messages += lane.Len()
	}
	return messages
}

// Expire discards the messages whose time is up, which Serve would also do on
// reaching them. Call it now and then, outside a Tx, to give their room back.
func (o *Outbox) Expire(now time.Time) error {
	var problems []error
	for _, lane := range o.Lanes() {
		if lane.Len() == 0 {
			continue
		}
		expired, err := lane.queue.Expire(clock.UnixMs(now), lane.limits.Load().MessageTTL)
		problems = append(problems, err, lane.expireOvertaken(now))
		lane.countFate(Expired, expired)
	}
	o.requeueOwed(false)
	return errors.Join(problems...)
}

// Abandon turns every queued message into a dead letter, and returns how many
// it moved. It is safe to interrupt and to repeat. Serve must not be running.
func (o *Outbox) Abandon(ctx context.Context) (moved int, err error) {
	for _, lane := range o.Lanes() {
		tx := o.options.Log.Begin()
		lane.owed.discard(tx)
		tx.Commit()
		for ctx.Err() == nil {
			entries, err := lane.queue.Peek(durability.ReadOptions{MaxCount: turnMessages, MaxBytes: turnBytes}, nil)
			if err != nil {
				return moved, err
			} else if len(entries) == 0 {
				lane.closeExchanges()
				break
			}
			parked, err := lane.park(entries, Refusal{Reason: ReasonAbandoned, Detail: "its session was retired"})
			if moved += parked; err != nil {
				return moved, err
			}
		}
	}
	return moved, errors.Join(ctx.Err(), o.options.Log.Wait(o.options.Log.End(), durability.Synced))
}

func (o *Outbox) signal() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// nextProgress returns a channel that is closed when a message next leaves.
func (o *Outbox) nextProgress() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.progress == nil {
		o.progress = make(chan struct{})
	}
	return o.progress
}

func (o *Outbox) announceProgress() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.progress != nil {
		close(o.progress)
		o.progress = nil
	}
}

func (o *Outbox) setStalled(stalled bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stalled = stalled
}
