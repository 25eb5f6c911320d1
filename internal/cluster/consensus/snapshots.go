package consensus

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/cluster/raftlog"
)

// ErrBehind means that the leader no longer has the entries that this member lacks, so it needs a copy.
var ErrBehind = errors.New("this member is too far behind to catch up from the cluster's log")

const (
	// A snapshot is due after this many segments' worth of entries, or this many entries.
	snapshotSegments, snapshotEntries = 2, 8192
	// SpareSegments is the disk that the store needs in the normal run of things.
	SpareSegments = 2*snapshotSegments + 2
	// For a member that is catching up, the store may grow by this many segments, or by twice the size of its copy.
	heldSegments = 32
)

// markSnapshot is a whole snapshot. Copying the backlog each time would cost as much as it is large.
type markSnapshot durability.Mark

func (s markSnapshot) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(s) }
func (markSnapshot) Release()                               {}

// snapshots implements raft.SnapshotStore on the member's file.
type snapshots struct{ member *Member }

func (s snapshots) Create(_ raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	return &sink{member: s.member, snapshot: raftlog.Snapshot{Index: index, Term: term, Members: members, MembersIndex: membersIndex}}, nil
}

func (s snapshots) List() ([]*raft.SnapshotMeta, error) {
	meta, _, err := s.Open("")
	if meta.Index == 0 {
		return nil, err
	}
	return []*raft.SnapshotMeta{meta}, err
}

func (s snapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	kept := s.member.Store.State().Snapshot
	content, err := json.Marshal(kept.Mark)
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, Index: kept.Index, Term: kept.Term,
		Configuration: kept.Members, ConfigurationIndex: kept.MembersIndex, Size: int64(len(content)),
	}, io.NopCloser(bytes.NewReader(content)), err
}

type sink struct {
	bytes.Buffer
	member   *Member
	snapshot raftlog.Snapshot
}

func (*sink) ID() string    { return "" }
func (*sink) Cancel() error { return nil }

// Close keeps a snapshot, this member's or the leader's, only if the replica's disk has all that it stands for.
func (s *sink) Close() error {
	m := s.member
	if err := json.Unmarshal(s.Bytes(), &s.snapshot.Mark); err != nil {
		return err
	}
	replica := m.Replica()
	if !replica.Mark().Reaches(s.snapshot.Mark) {
		return m.fail(ErrBehind)
	}
	if err := replica.Sync(); err != nil {
		return err
	}
	err := m.Store.SetSnapshot(s.snapshot)
	if err != nil && !errors.Is(err, raftlog.ErrOldSnapshot) {
		return m.fail(err)
	}
	return err
}

// trimLog takes the snapshots that let Raft drop its oldest entries.
func (m *Member) trimLog() {
	for m.pause(m.ElectionTimeout / 10) {
		index := m.Store.State().Snapshot.Index
		due := m.Store.BytesSinceSnapshot() >= snapshotSegments*m.Store.SegmentBytes() || m.raft.AppliedIndex() >= index+snapshotEntries
		if due && !m.holdsLogFor(index) {
			_ = await(m.life, m.raft.Snapshot) // one that fails is tried again
		}
	}
}

// holdsLogFor keeps the entries that a member will need after its copy, or is working through.
// Under traffic it could otherwise never catch up.
func (m *Member) holdsLogFor(snapshotIndex uint64) bool {
	limit := max(heldSegments*m.Store.SegmentBytes(), 2*(m.Replica().Log().Stats().SizeBytes+m.ArchiveBytes()))
	if held := m.Store.BytesSinceSnapshot(); !m.Leads() || held > limit || held > m.Store.FreeBytes()/4 {
		return false
	}
	for _, server := range m.Servers() {
		if server.ID != m.ID && m.transport.progressOf(server.ID).match < snapshotIndex && m.Reachable(server.ID) {
			return true
		}
	}
	return false
}
