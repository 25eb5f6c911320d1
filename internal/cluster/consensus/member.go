// Package consensus runs Raft over a member's replica of the log, from one start
// to the next fault. It knows nothing of sockets, or of how members come and go.
//
// On the leader, the replica's proposals become entries. On every member, the
// committed entries go to the replica, and only that writes its files.
package consensus

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/cluster/raftlog"
)

const (
	// A follower learns that the last entry is committed within twice idleAppendInterval.
	idleAppendInterval = 40 * time.Millisecond
	entriesPerCall     = 16
	cachedEntries      = 32
	// A leader that has applied nothing for this many election timeouts has a stuck disk, and makes way.
	stallTimeouts = 4
)

var (
	// ErrStopped ends a member that was told to.
	ErrStopped = errors.New("the member has stopped")
	errStalled = errors.New("the leader could commit nothing for too long")
)

// Service is what runs on the leader's log.
type Service interface {
	// Start may be waiting for the log when that fails. After an error nothing runs.
	Start(log *durability.Log, lease *Lease) error
	// Stop settles what is in flight while ctx lasts.
	Stop(ctx context.Context)
}

// ServiceError is a Service that could not start, through no fault of the log.
type ServiceError struct{ error }

func (e ServiceError) Unwrap() error { return e.error }

// Options connect a Member.
type Options struct {
	ID              raft.ServerID
	Store           *raftlog.Store
	Transport       Transport
	ElectionTimeout time.Duration
	// Reopen opens the replica again, after a turn as leader.
	Reopen  func() (*durability.Replica, error)
	Service Service
	// Formed reports whether a cluster that has never served has the voters to begin.
	Formed func(*Member) bool
	// Reachable reports whether another member's process answers, whatever its Raft does.
	Reachable func(raft.ServerID) bool
	// ArchiveBytes is what a copy holds besides the replica.
	ArchiveBytes func() int64
	// Changed is called when the leader may have. It must not block.
	Changed func()
	Logger  hclog.Logger
}

// Member is one run of Raft.
type Member struct {
	Options
	raft      *raft.Raft // set before started is closed
	started   chan struct{}
	machine   machine
	transport trackingTransport
	replica   atomic.Pointer[durability.Replica]
	handovers chan handover

	life    context.Context
	end     context.CancelCauseFunc
	running sync.WaitGroup
}

// Start takes over the replica and the transport, even if it fails.
func Start(options Options, replica *durability.Replica) (*Member, error) {
	m := &Member{Options: options, started: make(chan struct{}), handovers: make(chan handover)}
	m.life, m.end = context.WithCancelCause(context.Background())
	m.replica.Store(replica)
	m.machine.member, m.machine.leaseEnd = m, clock.SinceBoot()+m.leaseLength()
	m.machine.applied.Store(m.Store.State().Snapshot.Index)
	m.transport.Transport, m.transport.member, m.transport.followers = m.Transport, m, map[raft.ServerID]progress{}
	go func() { // which storage may end
		defer close(m.started)
		store := storage{m.Store, m}
		entries, err := raft.NewLogCache(cachedEntries, store)
		if err == nil {
			m.raft, err = raft.NewRaft(m.raftConfig(), &m.machine, entries, store, snapshots{m}, &m.transport)
		}
		_ = m.fail(err)
	}()
	if <-m.started; m.raft == nil {
		_, _ = m.Transport.Close(), replica.Close()
		return nil, m.Err()
	}
	m.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			m.Changed()
		}
		return false
	}))
	m.running.Go(m.watch)
	m.running.Go(m.trimLog)
	m.running.Go(m.leadWhenElected)
	return m, nil
}

func (m *Member) raftConfig() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID, c.Logger = m.ID, hclog.NewNullLogger()
	if m.Logger.IsDebug() { // it reports each failed call as an error
		c.Logger = m.Logger.Named("raft")
	}
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = m.ElectionTimeout, m.ElectionTimeout, m.ElectionTimeout
	c.CommitTimeout, c.MaxAppendEntries, c.BatchApplyCh = idleAppendInterval, entriesPerCall, true
	c.NoSnapshotRestoreOnStart, c.ShutdownOnRemove, c.NoLegacyTelemetry = true, false, true
	// trimLog takes the snapshots, and the store decides how much trails them.
	c.SnapshotInterval, c.SnapshotThreshold, c.TrailingLogs = 24*time.Hour, 1<<62, 1
	return c
}

// fail ends the member, unless err is nil, and returns err.
func (m *Member) fail(err error) error {
	if err != nil {
		m.end(err)
	}
	return err
}

// Done is closed when the member has met a fault. Close it then.
func (m *Member) Done() <-chan struct{} { return m.life.Done() }

// Err is that fault.
func (m *Member) Err() error { return context.Cause(m.life) }

// Close stops the service and Raft, and closes the replica. It hands nothing over.
func (m *Member) Close() {
	m.end(ErrStopped)
	stopped := m.raft.Shutdown()
	_ = m.Transport.Close()
	m.Replica().Interrupt()
	m.running.Wait()
	_ = m.Replica().Close() // a fault shows at the next open
	_ = stopped.Error()
}

// Replica is replaced after each turn as leader.
func (m *Member) Replica() *durability.Replica { return m.replica.Load() }

func (m *Member) awaitReplacement(old *durability.Replica) bool {
	for m.Replica() == old {
		if !m.pause(time.Millisecond) {
			return false
		}
	}
	return true
}

// pause reports whether the member still runs.
func (m *Member) pause(length time.Duration) bool {
	select {
	case <-m.life.Done():
	case <-time.After(length):
	}
	return m.life.Err() == nil
}

// await bounds a call to Raft, whose futures a fault may leave unanswered.
func await[F raft.Future](ctx context.Context, call func() F) error {
	done := make(chan error, 1)
	go func() { done <- call().Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *Member) leaseLength() time.Duration { return 2 * m.ElectionTimeout }

// watch looks for the faults that nothing reports.
func (m *Member) watch() {
	// The pause is random, so that two followers seldom stand for election at once.
	for idleSince := clock.SinceBoot(); m.pause(m.ElectionTimeout/20 + rand.N(m.ElectionTimeout/4)); {
		if err := m.Replica().Log().Err(); !errors.Is(err, durability.ErrDeposed) {
			_ = m.fail(err)
		}
		now := clock.SinceBoot()
		if !m.Leads() || m.Voters() == 1 || !m.mayServe() {
			idleSince = now
		} else if now-max(idleSince, time.Duration(m.machine.appliedAt.Load())) > stallTimeouts*max(m.ElectionTimeout, time.Second) {
			_ = m.fail(errStalled)
		}
		if m.raft.State() == raft.Follower && (m.Leader() != "" || m.Voters() == 1) && time.Since(m.raft.LastContact()) > m.ElectionTimeout {
			m.checkLeaderNow()
		}
	}
}

// checkLeaderNow makes Raft notice a silent leader, which its own timer may take three timeouts
// to do. It looks at once whenever its timeout is shortened.
func (m *Member) checkLeaderNow() {
	usual := m.raft.ReloadableConfig()
	longer := usual
	longer.HeartbeatTimeout++
	longer.ElectionTimeout++
	_, _ = m.raft.ReloadConfig(longer), m.raft.ReloadConfig(usual) // both are valid
}

// Leader is empty if the member knows of none.
func (m *Member) Leader() raft.ServerID {
	_, id := m.raft.LeaderWithID()
	return id
}

// Leads reports whether Raft has made this member the leader. It may not serve yet.
func (m *Member) Leads() bool { return m.raft.State() == raft.Leader && m.life.Err() == nil }

func (m *Member) leadsIn(term uint64) bool { return m.Leads() && m.Term() == term }

// Term grows with each election.
func (m *Member) Term() uint64 { return m.raft.CurrentTerm() }

// Applied is the index of the last entry that reached the replica.
func (m *Member) Applied() uint64 { return m.machine.applied.Load() }

// Servers are the members as this one last heard of them. Do not change the result.
func (m *Member) Servers() []raft.Server { return m.raft.GetConfiguration().Configuration().Servers }

// Voters counts the servers that have a vote.
func (m *Member) Voters() (count int) {
	for _, server := range m.Servers() {
		if server.Suffrage == raft.Voter {
			count++
		}
	}
	return count
}

// Progress tells a leader whether a follower keeps up, and how many entries it lacks.
func (m *Member) Progress(id raft.ServerID) (keepsUp bool, behind uint64) {
	if id == m.ID {
		return true, 0
	}
	p, committed := m.transport.progressOf(id), m.raft.CommitIndex()
	return time.Since(p.caughtUpAt) < 2*m.ElectionTimeout, committed - min(committed, p.match)
}

// Add makes a leader send its log to a server, or changes that server's vote to the given one.
func (m *Member) Add(ctx context.Context, server raft.Server) error {
	add := m.raft.AddNonvoter
	if server.Suffrage == raft.Voter {
		add = m.raft.AddVoter
	}
	return m.change(ctx, func() raft.IndexFuture { return add(server.ID, server.Address, 0, m.ElectionTimeout) })
}

// Remove takes a server out of the cluster.
func (m *Member) Remove(ctx context.Context, id raft.ServerID) error {
	return m.change(ctx, func() raft.IndexFuture { return m.raft.RemoveServer(id, 0, m.ElectionTimeout) })
}

func (m *Member) change(ctx context.Context, call func() raft.IndexFuture) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.life, cancel)()
	return await(ctx, call)
}
