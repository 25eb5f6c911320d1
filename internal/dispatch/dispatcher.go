// Package dispatch decides where each message goes that enters the node, from
// a local client or from an upstream, and accounts for it per route.
//
// A message has one of three ways in: Enter for a local publish, Deliver for an
// upstream's, and redrive for a dead letter. Each describes the arrival, and
// then takes the same two steps under the broker's and the log's locks:
//
//  1. planMessage decides the forms of the message, the queues that get each,
//     the dead letters and the drops, and checks the sum against every limit.
//  2. apply reserves the plan's room in the log, and then carries out all of it.
//
// The route table is guarded by the log's lock too, so a reload falls between two messages.
package dispatch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/internal/config"
	"holdfast/internal/trace"
	"holdfast/outbox"
	"holdfast/router"
)

const sweepInterval = time.Second

// Stamper is the archive. Stamp is called once for each entering message.
type Stamper interface {
	Stamp(tx *durability.Tx, m *router.Message, resent bool) (feed durability.Target, archived bool)
}

// Options configures a Dispatcher.
type Options struct {
	Log    *durability.Log
	NodeID string
	Config *config.Config
	// Archive is nil when there is none.
	Archive Stamper
	Logger  hclog.Logger
}

// Dispatcher is the broker's Gate and the sessions' sink.
type Dispatcher struct {
	log     *durability.Log
	broker  *broker.Broker
	archive Stamper
	guard   *router.LoopGuard
	letters *outbox.DeadLetters
	logger  hclog.Logger
	tracer  *trace.Tracer
	counts  counters
	// operator serves the dlq commands.
	operator *Letters
	// published is the table, for readers that do not hold the log's lock.
	published atomic.Pointer[table]

	// sinceUnixMs is when the log began to keep the state of its sources, or 0 if it always has.
	sinceUnixMs int64
	// syncing lets one syncStored run at a time. It is taken before the broker's lock.
	syncing sync.Mutex
	syncLog rate.Sometimes

	// Guarded by the log's lock.
	table *table
	// blocked has the sessions whose last delivery found no room.
	blocked map[string]refusedDelivery
	sources map[string]*Source
	// plan is empty between messages. It and resolved are kept only for their capacity.
	plan     plan
	resolved []*route

	// mu guards outboxes, which is replaced and never changed. It is never held while waiting for the log's lock.
	mu       sync.Mutex
	outboxes map[string]*outbox.Outbox
}

// New recovers the outboxes and dead letters from the log. Call Attach before Deliver.
func New(options Options) *Dispatcher {
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	d := &Dispatcher{
		log: options.Log, archive: options.Archive, logger: options.Logger, tracer: trace.New(),
		guard:    router.NewLoopGuard(options.NodeID),
		sources:  map[string]*Source{},
		syncLog:  rate.Sometimes{Interval: time.Minute},
		blocked:  map[string]refusedDelivery{},
		outboxes: map[string]*outbox.Outbox{},
	}
	d.openSources(options.Config)
	d.letters = outbox.OpenDeadLetters(options.Log, options.Logger)
	for _, session := range outbox.Sessions(d.log) {
		d.Outbox(session)
	}
	d.operator = &Letters{log: d.log, store: d.letters, dispatcher: d}
	d.Reconfigure(options.Config)
	return d
}

// Attach names the broker, which is built after its Gate.
func (d *Dispatcher) Attach(b *broker.Broker) {
	d.syncing.Lock()
	d.broker = b
	d.syncing.Unlock()
	d.syncStored()
}

// Tracer reports on the routes and the outboxes. The broker shares it.
func (d *Dispatcher) Tracer() *trace.Tracer { return d.tracer }

// Letters returns the operator's view of the dead letters.
func (d *Dispatcher) Letters() *Letters { return d.operator }

// Outbox returns a session's outbox. Call it outside a Tx.
func (d *Dispatcher) Outbox(session string) *outbox.Outbox {
	if box := d.snapshot()[session]; box != nil {
		return box
	}
	// Sessions with stored lanes were opened by New, so a loser of this race holds nothing.
	opened := outbox.Open(outbox.Options{
		Log: d.log, Session: session, DeadLetters: d.letters,
		Observe: d.counts.observe, Tracer: d.tracer, Logger: d.logger.With("session", session),
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outboxes[session] == nil {
		d.outboxes = maps.Clone(d.outboxes)
		d.outboxes[session] = opened
	}
	return d.outboxes[session]
}

// snapshot returns a map that is never changed.
func (d *Dispatcher) snapshot() map[string]*outbox.Outbox {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.outboxes
}

// Queued is the number of messages that wait for a session, on present and removed routes.
func (d *Dispatcher) Queued(session string) int {
	if box := d.snapshot()[session]; box != nil {
		return box.Len()
	}
	return 0
}

// Reconfigure swaps in the routes and limits of a config, all at once. A route
// that is gone keeps what it has queued, with no limit, until that is delivered.
func (d *Dispatcher) Reconfigure(c *config.Config) {
	destinations := map[string]destination{}
	for _, session := range c.Sessions {
		settings := outbox.Settings{MaxPublishRate: session.MaxPublishRate, ConfirmTimeout: session.PublishTimeout, MaxInFlight: session.MaxInflight}
		if session.LoopMark && session.Protocol != config.Protocol311 && !session.IsAMQP() {
			settings.LoopGuard = d.guard
		}
		box := d.Outbox(session.Name)
		box.Configure(settings)
		destinations[session.Name] = destination{outbox: box, marks: settings.LoopGuard != nil}
	}
	d.letters.SetBudgets(outbox.Budgets{MaxBytes: c.DeadLetters.MaxBytes, MaxUnmatchedBytes: c.DeadLetters.MaxUnmatchedBytes})

	defer d.syncStored()
	tx := d.log.Begin()
	defer tx.Commit()
	d.table = newTable(tx, c, destinations, &d.counts)
	d.published.Store(d.table)
	clear(d.blocked)
	d.pruneMarks(tx)
	for _, box := range d.snapshot() {
		for _, lane := range box.Lanes() {
			if !d.table.uses(lane) {
				lane.SetLimits(outbox.Limits{})
			}
		}
	}
	d.prune(tx)
}

// prune forgets the removed routes that have drained.
func (d *Dispatcher) prune(tx *durability.Tx) {
	for _, box := range d.snapshot() {
		if slices.ContainsFunc(box.Lanes(), func(lane *outbox.Lane) bool { return lane.Len() == 0 && !d.table.uses(lane) }) {
			box.Prune(tx, d.table.uses)
		}
	}
}

// Run discards expired messages and drained routes until ctx ends.
func (d *Dispatcher) Run(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			d.sweep(now)
		}
	}
}

func (d *Dispatcher) sweep(now time.Time) {
	d.syncStored()
	for session, box := range d.snapshot() {
		if err := box.Expire(now); err != nil {
			d.logger.Error("cannot expire queued messages", "session", session, "error", err)
		}
	}
	tx := d.log.Begin()
	defer tx.Commit()
	d.prune(tx)
}
