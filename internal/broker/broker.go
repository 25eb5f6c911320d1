// Package broker is the local MQTT broker: sessions, subscriptions, retained
// messages and wills, kept in the log.
//
// A connection has three parts. Its reader, the one lasting goroutine, decodes, checks and matches a
// whole read without the lock, and hands the packets, in one Batch, to the receiver (requests and
// publishes) or the sender (acknowledgements). A publish is planned and applied,
// which puts it in the subscribers' queues. Each subscriber's writer, a goroutine
// only while there is something to send, has the sender take from that queue and
// encode. Encoded packets carry the log positions that they depend on, and the
// writer waits for those before it writes.
//
// One lock, Broker.mu, guards all broker state. It is taken before the log's, and no
// I/O happens under it. A function that takes a *Batch needs both locks, which the
// Batch stands for. For the others, their type or their own comment says whether they
// need "the lock" or take it. No function releases a lock that its caller took,
// except those that commit a Batch. Work whose length a client or an operator decides
// goes in slices (Batch.YieldIfDue), or runs on a snapshot without the lock.
//
// Clauses such as [MQTT-3.3.1-2] are numbered as in MQTT 5.
package broker

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/api/memory"
	"holdfast/internal/broker/access"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/internal/trace"
)

// Options say what a Broker is built from. Log and Config are required.
type Options struct {
	Log    *durability.Log
	Config config.Broker
	// Persist says whether sessions and their queues go to the log. By default both do.
	Persist config.Persist
	// Policy holds the passwords and ACLs. Nil has neither.
	Policy *access.Policy
	// Gate sees what clients publish. Nil lets everything through.
	Gate Gate
	// Tracer may be nil.
	Tracer *trace.Tracer
	Logger hclog.Logger
	// WillGrace is how long a client that a failover cut off has to come back before its will is due.
	WillGrace time.Duration
}

// settings are what a reload can change. A value never changes once in use.
type settings struct {
	config.Broker
	policy *access.Policy
}

// Broker is the local MQTT broker.
type Broker struct {
	log     *durability.Log
	persist config.Persist
	gate    Gate
	logger  hclog.Logger
	tracer  *trace.Tracer
	history history
	started time.Time
	memory  *memory.Budget
	// sliceTime is that constant, except in tests whose clock stands still.
	sliceTime time.Duration

	running    sync.WaitGroup // connections and housekeeping
	stopped    chan struct{}  // closed, under the lock, once every client has been told to go
	housework  chan struct{}  // wakes housekeeping before its next tick
	statistics *time.Ticker
	flushes    flushBatcher

	reservations reservations
	memoryShort  chan struct{} // wakes stallLoop
	readBuffers  atomic.Int64  // the pooled ones that readers have
	progress     atomic.Uint64 // gives each step of a transfer a number of its own

	mu        timedMutex // guards all below
	batch     Batch      // the one that Begin hands out
	settings  *settings
	stopping  bool
	willGrace time.Duration // 0 outside a cluster
	counters  counters
	losers    losers

	conns     map[*conn]struct{} // every open socket, also before CONNECT and while closing
	connected int                // how many of conns have a session and are not closing
	sockets   sockets

	sessions sessionTable
	watched  map[*session]struct{} // exactly those with session.watched set
	index    subscriptionIndex
	retained retainedMessages
	timers   sessionTimers
	backlogs backlogs
	// unsubscribing are ended sessions whose many subscriptions are still in the index.
	unsubscribing []*session
	// transientBytes is the memory of the connections, and of the sessions that end with them.
	transientBytes int64
}

// New recovers the sessions in the log, and publishes the wills that fell due
// while the broker was down. Shutdown must follow.
func New(o Options) (*Broker, error) {
	b := &Broker{
		log: o.Log, persist: o.Persist, gate: o.Gate, logger: o.Logger, tracer: o.Tracer,
		started:     time.Now(),
		memory:      o.Log.Memory(),
		sliceTime:   sliceTime,
		willGrace:   o.WillGrace,
		statistics:  time.NewTicker(time.Hour),
		stopped:     make(chan struct{}),
		memoryShort: make(chan struct{}, 1),
		housework:   make(chan struct{}, 1),
		settings:    &settings{Broker: o.Config, policy: o.Policy},
		conns:       map[*conn]struct{}{},
		sessions:    sessionTable{byID: map[string][]*session{}, queueNames: map[string]struct{}{}},
		watched:     map[*session]struct{}{},
	}
	b.batch.broker, b.reservations.budget, b.sockets.max = b, b.memory, listener.MaxSockets(0)
	if b.gate == nil {
		b.gate = openGate{}
	}
	if b.logger == nil {
		b.logger = hclog.NewNullLogger()
	}
	b.index.trimCache(b.memory)
	if err := b.recoverSessions(); err != nil {
		return nil, err
	}
	b.publishStatistics()
	b.scheduleStatistics()
	b.running.Go(b.housekeepingLoop)
	b.running.Go(b.stallLoop)
	return b, nil
}

// Reconfigure applies new limits, passwords and ACLs. It disconnects only the
// clients that could no longer connect. What a CONNACK has promised holds until
// that connection ends.
func (b *Broker) Reconfigure(cfg config.Broker, policy *access.Policy) {
	renewed := b.renewCredentials(policy)
	batch := b.Begin()
	defer batch.Commit()
	previous := b.settings
	b.settings = &settings{Broker: cfg, policy: policy}
	if cfg.RetainedTTL != previous.RetainedTTL {
		b.retained.dueUnixMs = 0
	}
	if cfg.SysInterval != previous.SysInterval {
		b.scheduleStatistics()
	}
	b.eachSession(batch, func(s *session) {
		s.setPermissions(b)
		b.index.invalidate()
		if cfg.MessageTTL != 0 {
			b.watch(s)
		}
	})
	b.eachSession(batch, func(s *session) {
		if s.conn == nil {
			s.advance(batch)
			return
		}
		if credential, ok := renewed[s.conn.identity.credential]; ok {
			s.conn.identity.credential = credential
		}
		if !b.settings.stillAdmits(s.conn) {
			s.conn.close(batch, refusal(mqtt.NotAuthorized, "the reloaded configuration no longer admits this client"))
		}
	})
}

// refusal is a reason to end a connection that the client is told.
func refusal(reason mqtt.Reason, detail string) error {
	return &mqtt.Error{Reason: reason, Detail: detail}
}
