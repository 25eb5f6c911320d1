// Package upstream runs the sessions that Holdfast holds on other brokers.
//
// Package machine decides and package classify sorts deliveries; this package
// does their I/O. Each session has a driver goroutine, which performs the
// machine's actions one at a time. Ordinary deliveries never pass through it:
// the connection's reader classifies and dispatches them (intake), and another
// goroutine acknowledges them in order once they are durable (acker).
package upstream

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
	"holdfast/internal/upstream/classify"
	"holdfast/internal/upstream/machine"
	"holdfast/internal/upstream/transport"
	"holdfast/lease"
	"holdfast/ledger"
	"holdfast/outbox"
	"holdfast/router"
)

// Sink takes what sessions receive, and holds what they send.
type Sink interface {
	Deliver(session string, batch []dispatch.Inbound) (dispatch.Receipt, error)
	HasRoom(session string) bool
	Outbox(session string) *outbox.Outbox
	Source(session string) *dispatch.Source
	Queued(session string) int
}

// Log says when what a delivery caused is durable.
type Log interface {
	Wait(position durability.Position, level durability.Level) error
}

// Leadership is the lease of a cluster's leader. It covers every session, in place of their own.
type Leadership interface {
	Check() error
	// Wait returns once Check would pass.
	Wait(ctx context.Context) error
}

// Options are what all sessions share.
type Options struct {
	NodeID string
	// Leadership is nil on a single node.
	Leadership Leadership
	Store      ledger.Store
	Log        Log
	Sink       Sink
	// PublishSystem sets a retained $SYS message on the local broker.
	PublishSystem func(topic string, payload []byte)
	Logger        hclog.Logger
}

// settings are one session's share of a config.
type settings struct {
	config.Session
	takesLease                        bool
	routes                            []router.Route
	maxReceiveBytes, maxExpandedBytes int
}

func settingsOf(c *config.Config, session config.Session) *settings {
	return &settings{Session: session, takesLease: session.Mode == config.Exclusive && c.Cluster == nil, routes: c.RoutesFrom(session.Name), maxReceiveBytes: c.Broker.MaxPacketSize, maxExpandedBytes: maxExpandedBytes(c)}
}

// maxExpandedBytes leaves room for the copy that the log makes.
func maxExpandedBytes(c *config.Config) int {
	if limit := c.MemoryLimit(); limit > 0 {
		return int(min(int64(c.Broker.MaxPacketSize), limit/2))
	}
	return c.Broker.MaxPacketSize
}

func (c *settings) forMachine() machine.Settings {
	policies := map[config.ReplayPolicy]classify.Policy{config.ReplayDrain: classify.Drain, config.ReplayDeadLetter: classify.Park}
	return machine.Settings{
		Name: c.Name, Mode: string(c.Mode), Ephemeral: c.Mode == config.Ephemeral, Exclusive: c.takesLease,
		Expiry: c.SessionExpiry, Grace: c.UnmatchedGrace, ReconcileTimeout: c.ReconcileTimeout,
		Policy: policies[c.OnPinnedReplay], BarrierTopic: c.BarrierTopic, Routes: c.routes,
		Backoff: machine.Backoff(c.Reconnect), Fallbacks: len(c.FallbackURLs),
	}
}

// needsReconnect reports whether anything has changed that only a new connection can apply.
func needsReconnect(before, after config.Session) bool {
	after.AckAfter, after.OnPinnedReplay, after.BarrierTopic = before.AckAfter, before.OnPinnedReplay, before.BarrierTopic
	after.UnmatchedGrace, after.ReconcileTimeout, after.LeaseTTL = before.UnmatchedGrace, before.ReconcileTimeout, before.LeaseTTL
	after.MaxInflight = before.MaxInflight
	after.MaxPublishRate, after.LoopMark, after.PublishTimeout = before.MaxPublishRate, before.LoopMark, before.PublishTimeout
	after.PasswordFile, after.Reconnect = before.PasswordFile, before.Reconnect
	return !reflect.DeepEqual(before, after)
}

// identityOf is zero for a session that cannot have a ledger record.
func identityOf(session config.Session) ledger.Identity {
	identity, _ := ledger.NewIdentity(session.URL, session.ClientID)
	return identity
}

// session is one configured session. Its name, identity and mode never change.
type session struct {
	options  Options
	name     string
	identity ledger.Identity
	logger   hclog.Logger
	ledger   *ledger.Ledger
	keeper   *lease.Keeper // nil unless exclusive
	outbox   *outbox.Outbox
	source   *dispatch.Source

	// settings and table are replaced under mu, and each is read alone without it.
	settings atomic.Pointer[settings]
	table    atomic.Pointer[classify.Table]
	counts   counts
	meter    transport.Meter
	// refetchDue asks the driver to look for filters whose retained values are needed.
	refetchDue atomic.Bool
	// lastDoubt is the advice on the last time that exactly once did not hold for a delivery.
	lastDoubt atomic.Pointer[string]
	// lapsedToken is that of the last term that ended without being given up.
	lapsedToken atomic.Uint64
	// These belong to the current connection's intake, and between connections to the driver.
	retained     retainedFilter
	unmatchedLog unmatchedLog

	// mu guards the fields down to expiresAt, and is never held across I/O. Only
	// the driver changes conn, so it alone may read it without mu.
	mu      sync.Mutex
	machine *machine.Machine
	grant   *lease.Grant
	conn    *connection
	// interrupt ends the action in progress.
	interrupt context.CancelFunc
	task      *machine.Task
	// expiresAt is when the broker would drop the session, while it is disconnected.
	expiresAt time.Time

	wake      chan struct{}
	announced announcement
	memory    dialMemory
	acquiring sync.WaitGroup
	watching  sync.WaitGroup
	cancel    context.CancelFunc
	stopped   chan struct{}
}

// counts are updated once per batch. No two of them are consistent with each other.
type counts struct {
	routed, unmatched, replays, discarded, repeatedRetained atomic.Uint64
	waitingBytes                                            atomic.Int64
	// diskStalls is how many of the session's goroutines have waited too long for the log.
	diskStalls atomic.Int32
}

func startSession(options Options, c *settings) (*session, error) {
	s := &session{
		options: options, name: c.Name, identity: identityOf(c.Session), logger: options.Logger.With("session", c.Name),
		ledger: ledger.New(options.Store), outbox: options.Sink.Outbox(c.Name), source: options.Sink.Source(c.Name),
		machine:      machine.New(c.forMachine(), machine.Options{Jitter: jitter, NoncePrefix: rand.Text()}),
		unmatchedLog: unmatchedLog{limit: rate.Sometimes{Interval: unmatchedLogInterval}},
		interrupt:    func() {}, wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	s.settings.Store(c)
	s.source.OnUnfetched(s.wantRefetch)
	if c.takesLease {
		var err error
		s.keeper, err = lease.NewKeeper(lease.Options{Store: options.Store, Name: s.identity.Key(), Owner: options.NodeID, TTL: c.LeaseTTL, Logger: s.logger})
		if err != nil {
			return nil, fmt.Errorf("session %s: %w", c.Name, err)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.announce()
	go s.run(ctx)
	return s, nil
}

func jitter(delay time.Duration) time.Duration {
	return delay/2 + mathrand.N(delay/2+1) //nolint:gosec // spreading retries needs no secrecy
}

// stop settles what is in flight, disconnects and releases the lease.
func (s *session) stop() {
	s.cancel()
	<-s.stopped
}

// notify reports an event to the machine, from any goroutine.
func (s *session) notify(event func(m *machine.Machine, now time.Time)) {
	s.mu.Lock()
	event(s.machine, time.Now())
	s.table.Store(s.machine.Table())
	s.mu.Unlock()
	s.signal()
}

func (s *session) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// update applies a reload. When it returns, the status already reflects it.
func (s *session) update(next *settings) {
	if s.keeper != nil {
		if err := s.keeper.SetTTL(next.LeaseTTL); err != nil {
			s.logger.Error("lease_ttl stays as it was", "error", err)
		}
	}
	s.notify(func(m *machine.Machine, _ time.Time) {
		before := s.settings.Swap(next)
		m.Configure(next.forMachine())
		m.DialNow()
		s.refetchDue.Store(true)
		if needsReconnect(before.Session, next.Session) {
			m.Reconnect()
			s.interrupt()
		}
	})
}
