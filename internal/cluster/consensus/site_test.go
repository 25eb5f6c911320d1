package consensus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/files/faultfs"
	"holdfast/internal/testenv"
)

const simulatedDiskBytes = 16 << 20

// site is a cluster in memory, on disks that can lose power.
type site struct {
	electionTimeout time.Duration // 0 is short enough for elections to come by themselves
	t               *testing.T
	options         durability.Options
	service         func() Service
	machines        []*simulated
}

type simulated struct {
	id              raft.ServerID
	raftDir, logDir *faultfs.Dir
	transport       *raft.InmemTransport
	store           *raftlog.Store
	member          *Member
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSite(t *testing.T, seed uint64, size int, codec durability.Codec, service func() Service) *site {
	s := &site{t: t, service: service, options: durability.Options{Codec: codec, MaxSegmentBytes: 64 << 10, CheckpointEveryAppends: 50}}
	var members raft.Configuration
	for i := range uint64(size) {
		id := raft.ServerID(fmt.Sprint("node-", i))
		members.Servers = append(members.Servers, raft.Server{ID: id, Address: raft.ServerAddress(id)})
		s.machines = append(s.machines, &simulated{
			id:      id,
			raftDir: faultfs.New(rand.New(rand.NewPCG(seed, 2*i)), simulatedDiskBytes),
			logDir:  faultfs.New(rand.New(rand.NewPCG(seed, 2*i+1)), 8*simulatedDiskBytes),
		})
	}
	for _, m := range s.machines {
		must(t, raftlog.WriteState(m.raftDir, raftlog.FirstState(raftlog.Identity{ClusterID: "site"}, members)))
		log, err := durability.OpenDetached(m.logDir, s.options)
		must(t, err)
		tx := log.Begin()
		tx.SetCluster("site")
		tx.Commit()
		must(t, log.Close())
	}
	t.Cleanup(s.stop)
	return s
}

// start fails the test if a power cut is taken for damage.
func (s *site) start() {
	s.t.Helper()
	for _, m := range s.machines {
		_, m.transport = raft.NewInmemTransportWithTimeout(raft.ServerAddress(m.id), 200*time.Millisecond)
	}
	s.heal()
	for _, m := range s.machines {
		reopen := func() (*durability.Replica, error) { return durability.OpenReplica(m.logDir, s.options, 0) }
		replica, err := reopen()
		must(s.t, err)
		m.store, err = raftlog.Open(m.raftDir)
		must(s.t, err)
		if has, needs := replica.Mark(), m.store.State().Snapshot.Mark; has.Number < needs.Number {
			s.t.Fatalf("%s reaches %v, and its snapshot says %v", m.id, has, needs)
		}
		m.member, err = Start(Options{
			ID: m.id, Store: m.store, Transport: m.transport, ElectionTimeout: cmp.Or(s.electionTimeout, 60*time.Millisecond), Reopen: reopen, Service: s.service(),
			Formed: func(*Member) bool { return true }, Reachable: func(raft.ServerID) bool { return true },
			ArchiveBytes: func() int64 { return 0 }, Changed: func() {}, Logger: hclog.NewNullLogger(),
		}, replica)
		must(s.t, err)
	}
}

// heal connects the given machines, or else all.
func (s *site) heal(among ...*simulated) {
	if len(among) == 0 {
		among = s.machines
	}
	for _, from := range among {
		for _, to := range among {
			from.transport.Connect(raft.ServerAddress(to.id), to.transport)
		}
	}
}

func (s *site) isolate(m *simulated) {
	m.transport.DisconnectAll()
	for _, other := range s.machines {
		other.transport.Disconnect(raft.ServerAddress(m.id))
	}
}

func (s *site) leader() (leader *simulated) {
	s.t.Helper()
	testenv.Eventually(s.t, "a leader", func() bool {
		for _, m := range s.machines {
			if m.member.Leads() && (leader == nil || m.member.Term() > leader.member.Term()) {
				leader = m
			}
		}
		return leader != nil
	})
	return leader
}

func (s *site) stop() {
	var stopping sync.WaitGroup
	for _, m := range s.machines {
		if member := m.member; member != nil {
			m.member = nil
			stopping.Go(func() {
				member.Close()
				m.store.Close()
			})
		}
	}
	stopping.Wait()
}

// cutPower strikes every disk at once. A member that had fallen too far behind gets a copy meanwhile.
func (s *site) cutPower() {
	var behind []*simulated
	source := s.machines[0]
	for _, m := range s.machines {
		if errors.Is(m.member.Err(), ErrBehind) {
			behind = append(behind, m)
		}
		m.raftDir.Kill()
		m.logDir.Kill()
		if m.store.State().Snapshot.Index > source.store.State().Snapshot.Index {
			source = m
		}
	}
	s.stop()
	for _, m := range s.machines {
		m.raftDir.Restart(true)
		m.logDir.Restart(true)
	}
	for _, m := range behind {
		m.logDir = s.copyOf(source.logDir)
	}
}

func (s *site) copyOf(from *faultfs.Dir) *faultfs.Dir {
	to := faultfs.New(rand.New(rand.NewPCG(0, 0)), 8*simulatedDiskBytes)
	files, _ := from.List()
	for _, info := range files {
		source, _ := from.Open(info.Name)
		target, _ := to.Create(info.Name)
		_, err := io.Copy(io.NewOffsetWriter(target, 0), io.NewSectionReader(source, 0, info.Bytes))
		must(s.t, errors.Join(err, target.Sync(), to.Sync()))
	}
	return to
}

// serviceFunc runs until its log fails, or it is stopped.
type serviceFunc struct {
	run     func(ctx context.Context, log *durability.Log, lease *Lease)
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (s *serviceFunc) Start(log *durability.Log, lease *Lease) error {
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	s.running.Go(func() { s.run(ctx, log, lease) })
	return nil
}

func (s *serviceFunc) Stop(context.Context) {
	s.cancel()
	s.running.Wait()
}
