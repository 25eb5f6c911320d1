package durability

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
	"holdfast/durability/internal/space"
	"holdfast/internal/files/vfs"
)

const (
	// replicaQueue exists only in the log of a cluster's member. Its mark changes in
	// every commit, so the files and each checkpoint say how far they reach.
	replicaQueue        = "holdfast/replica"
	clusterKey, markKey = "cluster", "mark"

	// replicaSyncInterval can be long, as the cluster's own log has synced each commit before.
	replicaSyncInterval = time.Second
)

// ErrDeposed fails the log of a leader that can no longer tell which of its commits count.
var ErrDeposed = errors.New("this member no longer leads its cluster")

// Mark names a commit of a replicated log. Number counts on through all leaders.
type Mark struct {
	Epoch  uint64 `json:"epoch"`
	Number uint64 `json:"number"`
}

// Reaches reports whether a log at m can have the commit that other names.
func (m Mark) Reaches(other Mark) bool {
	return m == other || m.Number > other.Number && m.Epoch >= other.Epoch
}

func (m Mark) record(q *Queue) *record.Record {
	return &record.Record{Kind: record.Put, Numbers: record.Numbers{Queue: q.id}, Name: markKey, Value: fmt.Appendf(nil, "%d.%d", m.Epoch, m.Number)}
}

// Proposal is the commits that a leader has gathered, which count together or not at all.
type Proposal struct {
	// Epoch is the leader's. No two turns as leader have the same.
	Epoch uint64
	// After is the mark that the records build on. On any other they do not count.
	After Mark
	// Records are in the log's codec. Without any, the proposal only shows that its leader still leads.
	Records []byte
}

// Replica is a log that is kept on several machines. It serves Holdfast's own
// cluster, and its methods may change in any release.
//
// Its files only ever get what Apply is given, which is what the cluster has
// committed, so they are never cut back. A follower's memory holds just that. A
// leader's runs ahead, so a leader that is deposed must be closed and opened again.
type Replica struct {
	log     *Log
	queue   *Queue
	cluster string
	// BeforeRemove, if set, is called by Apply before a follower loses the entries of
	// the queue named Watched that are below an index.
	Watched      string
	BeforeRemove func(q *Queue, before uint64) error

	interrupted atomic.Bool
	proposer
}

// OpenReplica opens the log of a cluster's member, as a follower. One that is
// damaged, or has been changed by other means, gives a *DamageError. spareBytes
// of the disk are left to the cluster's own files.
func OpenReplica(dir vfs.Dir, options Options, spareBytes int64) (*Replica, error) {
	options.Salvage, options.SyncInterval, options.spareBytes = false, replicaSyncInterval, spareBytes
	l, err := OpenDetached(dir, options)
	if err != nil {
		return nil, err
	}
	r := &Replica{log: l, queue: l.byName[replicaQueue]}
	if r.queue != nil {
		r.cluster = string(r.queue.attributes[clusterKey])
		_, err = fmt.Sscanf(string(r.queue.attributes[markKey]), "%d.%d", &r.applied.Epoch, &r.applied.Number)
	}
	if r.queue == nil || err != nil {
		_ = l.Close()
		return nil, &DamageError{[]Damage{{File: dir.Path(""), Reason: "it is missing, or was repaired or replaced"}}}
	}
	l.replica = r
	l.writer.GiveUpWaiting() // the others go on meanwhile, and what would free space is behind the write that waits
	l.startCompactor()
	return r, nil
}

// OpenDetached opens a log as a single node would, even if it is a member's. It
// is for SetCluster, and takes no checkpoints.
func OpenDetached(dir vfs.Dir, options Options) (*Log, error) {
	options.Dir, options.ofMember = dir.Path("."), true
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	l, _, err := open(dir, options, openCheckBytes)
	return l, err
}

// SetCluster makes a detached log the start of a cluster's, at the zero Mark, or
// with an empty ID a single node's. Leaving a cluster starts a new Generation.
func (tx *Tx) SetCluster(id string) {
	if former := tx.log.cluster(); former != "" && former != id {
		tx.DeleteQueue(tx.log.byName[replicaQueue])
		tx.newGeneration()
	}
	if id != "" {
		q := tx.CreateQueue(replicaQueue, KeepAttributes)
		tx.Put(q, clusterKey, []byte(id))
		tx.change(Mark{}.record(q), true)
	}
}

func (s *state) cluster() string {
	if q := s.byName[replicaQueue]; q != nil {
		return string(q.attributes[clusterKey])
	}
	return ""
}

// forgetMark keeps a salvaged log from passing for an exact copy of its cluster's.
func (s *state) forgetMark() {
	if q := s.byName[replicaQueue]; q != nil {
		q.setAttribute(markKey, nil)
	}
}

// Replicated reports whether a position is reached only once a cluster has committed it.
// Wait then takes a round trip, and even a Tx that logs nothing has a position: to
// reach it shows that this member still led when it made the Tx.
func (l *Log) Replicated() bool { return l.replica != nil }

// Log may be changed only after Lead.
func (r *Replica) Log() *Log { return r.log }

// Cluster is the ID that the log was given.
func (r *Replica) Cluster() string { return r.cluster }

// Mark is how far the files reach.
func (r *Replica) Mark() Mark {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.applied
}

// Sync puts all that was applied on this member's disk.
func (r *Replica) Sync() error { return r.log.writer.WaitSynced(r.log.writer.End()) }

// Fail ends every wait, and lets no further position be reached.
func (r *Replica) Fail(cause error) { _ = r.log.writer.Stop(cause) }

// Interrupt asks BeforeRemove not to wait, now or later.
func (r *Replica) Interrupt() { r.interrupted.Store(true) }

// Interrupted is for BeforeRemove.
func (r *Replica) Interrupted() bool { return r.interrupted.Load() || r.log.Err() != nil }

// Close drops what a leader has not had committed.
func (r *Replica) Close() error {
	if r.leading.Load() {
		r.Fail(ErrDeposed)
		r.delay.Stop()
	}
	return r.log.Close()
}

// Apply takes the committed proposals in the cluster's order, one at a time. It
// passes over those that do not follow from the log's mark: repeats after a restart,
// and what a former leader built on commits that were lost. After an error the log has failed.
func (r *Replica) Apply(p Proposal) (err error) {
	switch {
	case r.log.Err() != nil:
		return r.log.Err()
	case r.leading.Load():
		err = r.applyOwn(p)
	case len(p.Records) > 0 && p.After == r.Mark():
		err = r.follow(p)
	}
	if err != nil {
		return r.log.writer.Stop(err)
	}
	return nil
}

func (r *Replica) follow(p Proposal) error {
	l := r.log
	batch, err := record.Unseal(r.spare, p.Records)
	if err != nil {
		return fmt.Errorf("read a commit of the leader: %w", err)
	}
	if err := r.announceRemovals(batch); err != nil {
		return err
	}
	l.mu.Lock()
	if err := record.Each(batch, l.tx.replay); err != nil {
		// Before the lock is let go, so that no checkpoint keeps half of the commit.
		err = l.writer.Stop(&DamageError{[]Damage{{File: l.dir.Path(""), Reason: "it does not match the leader's: " + err.Error()}}})
		l.mu.Unlock()
		return err
	}
	l.logged(len(batch))
	position, spare := l.writer.Submit(batch)
	l.mu.Unlock()
	if err := l.writer.WaitWritten(position); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spare, r.applied = spare, Mark{p.Epoch, p.After.Number + 1}
	return nil
}

func (r *Replica) announceRemovals(batch []byte) error {
	if r.BeforeRemove == nil {
		return nil
	}
	r.log.mu.Lock()
	q := r.log.byName[r.Watched]
	r.log.mu.Unlock()
	if q == nil {
		return nil
	}
	var before uint64
	err := record.Each(batch, func(rec *record.Record) error {
		if rec.Kind == record.Remove && rec.Queue == q.id {
			before = max(before, rec.Index+rec.Count)
		}
		return nil
	})
	if err != nil || before == 0 {
		return err
	}
	return r.BeforeRemove(q, before)
}

// replay applies a leader's record, and tells the compactor of it as the leader's Tx did.
func (tx *Tx) replay(rec *record.Record) error {
	l, q := tx.log, tx.log.byID[rec.Queue]
	g, retainedBytes := &l.growth, l.retained.bytes
	var length, bytes int64
	switch {
	case rec.Kind == record.Message && rec.Seq != l.nextSeq:
		return errOutOfOrder
	case rec.Kind == record.Message:
		g.keptBytes += int64(rec.Message.Size()) + record.OverheadBytes
		g.entries += int64(len(rec.Targets))
	case q == nil:
	case rec.Kind == record.Drop:
		tx.releaseQueue(q)
	case rec.Kind == record.Delete, rec.Kind == record.Put && len(rec.Value) < len(q.attributes[rec.Name]):
		tx.releaseAttribute(q, rec.Name)
	case rec.Kind == record.Remove:
		length, bytes = q.length.Load(), q.Bytes()
	}
	if err := l.apply(rec); err != nil {
		return err
	}
	switch rec.Kind {
	case record.Remove:
		g.entries -= length - q.length.Load()
		g.releasedBytes += record.Binary.StoredBytes(length-q.length.Load(), bytes-q.Bytes())
	case record.Begin, record.Commit:
	default:
		g.appends++
		g.shrunkBytes += max(0, retainedBytes-l.retained.bytes)
	}
	return nil
}

// failDamaged stops a replica that cannot read its own files. The other members
// can, so it must not remove the messages from their queues.
func (l *Log) failDamaged(d segment.Damage) {
	_ = l.writer.Stop(&DamageError{[]Damage{{l.dir.Path(d.Name), d.Offset, d.Bytes, d.Reason}}})
}

// FreeReserve gives up the disk that a closed log holds back. Opening it takes that again.
func FreeReserve(dir vfs.Dir) error { return dir.Remove(space.ReserveName) }

// OwnsFile reports whether a name in the log's folder is one of the files that hold its state.
func OwnsFile(name string) bool {
	return segment.IsLogFile(name) || segment.IsMarker(name) || name == RewoundMarker
}
