// Package broker is the local MQTT broker: sessions, subscriptions, retained
// messages and wills, kept in the log.
//
// One lock guards all broker state, and is always taken before the log's. No
// I/O happens under it. Each connection has a reader goroutine, which handles a
// whole read in one Batch. Output gathers in a buffer together with the log
// positions it depends on, and a pump, which exists only while there is
// something to send, waits for those and writes it.
//
// Clauses such as [MQTT-3.3.1-2] are numbered as in MQTT 5.
package broker

import (
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/broker/access"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/internal/mqtt/topictree"
	"holdfast/router"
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
	Gate   any
	Logger hclog.Logger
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
	started time.Time

	running    sync.WaitGroup // accept loops, connections and housekeeping
	stopped    chan struct{}
	housework  chan struct{} // wakes housekeeping before its next tick
	statistics *time.Ticker
	crowd      crowd

	mu       sync.Mutex
	batch    Batch
	settings *settings
	stopping bool
	counters counters

	listeners []net.Listener
	conns     map[*conn]struct{} // every open socket, also before CONNECT and while closing
	connected int

	sessions   map[string][]*session // by client ID; several only if different users chose it
	queueNames map[string]struct{}
	watched    map[*session]struct{} // those that housekeeping visits
	ended      []*session            // those whose shared messages are still to be handed over
	index      subscriptionIndex

	overdraftBytes int // see maxOverdraftBytes

	system             topictree.Topics[*router.Message]
	retainedDueUnixMs  int64 // no retained message expires before this
	retainedRestUnixMs int64 // nor is the store swept before this
}

// New recovers the sessions in the log, and publishes the wills that fell due
// while the broker was down. Shutdown must follow.
func New(o Options) (*Broker, error) {
	b := &Broker{
		log: o.Log, persist: o.Persist, logger: o.Logger,
		started:    time.Now(),
		statistics: time.NewTicker(time.Hour),
		stopped:    make(chan struct{}),
		housework:  make(chan struct{}, 1),
		settings:   &settings{Broker: o.Config, policy: o.Policy},
		conns:      map[*conn]struct{}{},
		sessions:   map[string][]*session{},
		queueNames: map[string]struct{}{},
		watched:    map[*session]struct{}{},
	}
	b.batch.broker = b
	switch gate := o.Gate.(type) {
	case Gate:
		b.gate = gate
	case oldGate:
		b.gate = oldGateAdapter{gate}
	default:
		b.gate = openGate{}
	}
	if b.logger == nil {
		b.logger = hclog.NewNullLogger()
	}
	if err := b.recoverSessions(); err != nil {
		return nil, err
	}
	b.publishStatistics()
	b.scheduleStatistics()
	b.running.Go(b.keepHouse)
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
	b.index.invalidate()
	if cfg.RetainedTTL != previous.RetainedTTL {
		b.retainedDueUnixMs = 0
	}
	if cfg.SysInterval != previous.SysInterval {
		b.scheduleStatistics()
	}
	sessions := b.allSessions()
	for _, s := range sessions {
		s.setPermissions(policy)
		if cfg.MessageTTL != 0 {
			b.watch(s)
		}
	}
	for _, s := range sessions {
		if s.conn == nil {
			batch.advance(s)
			continue
		}
		if credential, ok := renewed[s.conn.identity.credential]; ok {
			s.conn.identity.credential = credential
		}
		if !b.settings.stillAdmits(s.conn) {
			s.conn.close(batch, refusal(mqtt.NotAuthorized, "the reloaded configuration no longer admits this client"))
		}
	}
}

// allSessions returns a copy, so that the caller may end sessions as it goes.
func (b *Broker) allSessions() []*session {
	all := make([]*session, 0, len(b.sessions))
	for _, sameID := range b.sessions {
		all = append(all, sameID...)
	}
	return all
}

// refusal is a reason to end a connection that the client is told.
func refusal(reason mqtt.Reason, detail string) error {
	return &mqtt.Error{Reason: reason, Detail: detail}
}
