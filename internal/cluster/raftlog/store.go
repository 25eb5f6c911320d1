package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"

	"holdfast/internal/files/vfs"
)

var errClosed = errors.New("the cluster's log is closed")

// Store implements Raft's LogStore and StableStore. After any error it must be opened again.
type Store struct {
	dir          vfs.Dir
	segmentBytes int64
	// bytesSinceSnapshot is about the size of the entries after the snapshot.
	bytesSinceSnapshot atomic.Int64

	// walMu is held to use wal, and exclusively to delete entries. Raft appends on one goroutine.
	walMu  sync.RWMutex
	wal    *wal.WAL
	synced syncMarker

	// updating orders the writes of the member's file, and guards closed. It is taken after walMu.
	updating sync.Mutex
	closed   bool
	state    atomic.Pointer[State] // as it is on the disk; never changed in place
	// trailFrom is the index of the snapshot before the last. The entries since then
	// are kept, so that a member that was briefly away needs no copy.
	trailFrom atomic.Uint64
}

// SegmentBytes sizes the store's files to their disk.
func SegmentBytes(dir vfs.Dir) int64 {
	const least, most = 64 << 10, 8 << 20
	if _, total, err := dir.Usage(); err == nil && total > 0 {
		return min(max(total/64, least), most)
	}
	return most
}

// Open checks every entry. It gives the errors of ReadState.
func Open(dir vfs.Dir) (*Store, error) {
	state, err := ReadState(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, segmentBytes: SegmentBytes(dir)}
	s.state.Store(&state)
	s.trailFrom.Store(state.Snapshot.Index)
	if s.synced, err = openSyncMarker(dir, state.Incarnation); err != nil {
		return nil, err
	}
	if err = s.reopen(math.MaxUint64); err == nil {
		err = s.check()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) check() error {
	snapshot := s.State().Snapshot
	first, last := s.bounds()
	if kept := max(last, snapshot.Index); kept < s.synced.index {
		return s.unreadable(fmt.Errorf("it ends at entry %d, but was synced up to %d", kept, s.synced.index))
	}
	if first > snapshot.Index+1 {
		return s.unreadable(fmt.Errorf("entries %d to %d are missing", snapshot.Index+1, first-1))
	}
	superseded := last > 0 && last < snapshot.Index
	for index := first; index <= last && last > 0; index++ {
		var entry raft.Log
		if err := s.GetLog(index, &entry); err != nil {
			return err
		}
		if index > snapshot.Index {
			s.bytesSinceSnapshot.Add(int64(len(entry.Data)))
		}
		superseded = superseded || index == snapshot.Index && entry.Term != snapshot.Term
	}
	if superseded { // by a leader's snapshot, just before a crash
		return s.DeleteRange(first, last)
	}
	return s.synced.set(last)
}

func (s *Store) unreadable(cause error) error {
	if isPassing(cause) {
		return cause
	}
	return fmt.Errorf("the cluster's log in %s is %w: %w", s.dir.Path(""), ErrDamaged, cause)
}

// Close makes every later change fail.
func (s *Store) Close() {
	s.walMu.Lock()
	defer s.walMu.Unlock()
	if s.wal != nil {
		_ = s.wal.Close()
	}
	s.updating.Lock()
	defer s.updating.Unlock()
	if !s.closed {
		s.closed = true
		_, _ = s.synced.file.Sync(), s.synced.file.Close() // it may lag
	}
}

// State returns the member's file. Do not change what it refers to.
func (s *Store) State() State { return *s.state.Load() }

func (s *Store) update(change func(*State) error) error {
	s.updating.Lock()
	defer s.updating.Unlock()
	if s.closed {
		return errClosed
	}
	state := s.State()
	err := change(&state)
	if err == nil {
		err = WriteState(s.dir, state)
	}
	if err == nil {
		s.state.Store(&state)
	}
	return err
}

// SetReplica records the condition of the member's replica.
func (s *Store) SetReplica(condition Condition) error {
	return s.update(func(state *State) error {
		state.Replica = condition
		return nil
	})
}

// BytesSinceSnapshot is about what a snapshot would free.
func (s *Store) BytesSinceSnapshot() int64 { return s.bytesSinceSnapshot.Load() }

// SegmentBytes is the size of a full file.
func (s *Store) SegmentBytes() int64 { return s.segmentBytes }

// FreeBytes is the room on the store's disk.
func (s *Store) FreeBytes() int64 {
	free, _, _ := s.dir.Usage()
	return free
}

// bounds needs walMu, or no concurrent use. Both are 0 if there are no entries.
func (s *Store) bounds() (first, last uint64) {
	first, _ = s.wal.FirstIndex()
	last, _ = s.wal.LastIndex()
	return first, last
}

// FirstIndex implements raft.LogStore.
func (s *Store) FirstIndex() (uint64, error) {
	s.walMu.RLock()
	defer s.walMu.RUnlock()
	return s.wal.FirstIndex()
}

// LastIndex implements raft.LogStore.
func (s *Store) LastIndex() (uint64, error) {
	s.walMu.RLock()
	defer s.walMu.RUnlock()
	return s.wal.LastIndex()
}

// IsMonotonic implements raft.MonotonicLogStore.
func (s *Store) IsMonotonic() bool { return true }

// checksum is kept in an entry's extensions, since raft-wal checks none when it reads.
func checksum(entry *raft.Log) []byte {
	head := fmt.Appendf(nil, "%d %d %d ", entry.Index, entry.Term, entry.Type)
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, entry.Data))
}

// GetLog implements raft.LogStore.
func (s *Store) GetLog(index uint64, entry *raft.Log) (err error) {
	s.walMu.RLock()
	defer s.walMu.RUnlock()
	if first, last := s.bounds(); index < first || index > last || last == 0 {
		// A follower is asked for the term of the entry that its snapshot ends with. Unanswered,
		// the leader would go back further, to an older snapshot.
		if snapshot := s.State().Snapshot; index == snapshot.Index && index > 0 {
			*entry = raft.Log{Index: index, Term: snapshot.Term, Type: raft.LogNoop}
			return nil
		}
		return raft.ErrLogNotFound
	}
	defer func() {
		if cause := recover(); cause != nil { // the library's decoder trusts its input
			err = s.unreadable(fmt.Errorf("entry %d: %v", index, cause))
		}
	}()
	if err := s.wal.GetLog(index, entry); errors.Is(err, raft.ErrLogNotFound) {
		return s.unreadable(fmt.Errorf("entry %d is missing", index))
	} else if err != nil {
		return s.unreadable(fmt.Errorf("entry %d: %w", index, err))
	}
	if entry.Index != index || !bytes.Equal(entry.Extensions, checksum(entry)) {
		return s.unreadable(fmt.Errorf("entry %d does not match its checksum", index))
	}
	entry.Extensions = nil
	return nil
}

// StoreLog implements raft.LogStore.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	stored := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		stored[i] = new(*entry)
		stored[i].Extensions = checksum(entry)
		s.bytesSinceSnapshot.Add(int64(len(entry.Data)))
	}
	s.walMu.RLock()
	defer s.walMu.RUnlock()
	if err := s.wal.StoreLogs(stored); err != nil {
		return err
	}
	return s.synced.set(entries[len(entries)-1].Index)
}

// DeleteRange implements raft.LogStore. A range that leaves the last entry is the log's
// head, of which less may go. Any other is its tail, or all of it.
func (s *Store) DeleteRange(from, through uint64) error {
	s.walMu.Lock()
	defer s.walMu.Unlock()
	if _, last := s.bounds(); through < last {
		return s.wal.DeleteRange(from, min(through, s.trailFrom.Load()))
	}
	kept := max(from, 1) - 1
	if err := s.synced.set(min(kept, s.synced.index)); err != nil {
		return err
	}
	return s.reopen(kept)
}

// Get implements raft.StableStore.
func (s *Store) Get(key []byte) ([]byte, error) { return s.State().Votes[string(key)], nil }

// Set implements raft.StableStore.
func (s *Store) Set(key, value []byte) error {
	if bytes.Equal(s.State().Votes[string(key)], value) {
		return nil
	}
	return s.update(func(state *State) error {
		votes := map[string][]byte{}
		maps.Copy(votes, state.Votes)
		votes[string(key)], state.Votes = bytes.Clone(value), votes
		return nil
	})
}

// GetUint64 implements raft.StableStore.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, _ := binary.Uvarint(s.State().Votes[string(key)])
	return value, nil
}

// SetUint64 implements raft.StableStore.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.AppendUvarint(nil, value))
}

// ErrOldSnapshot refuses a snapshot that another has overtaken. It is no fault of the store.
var ErrOldSnapshot = errors.New("a later snapshot is kept")

// SetSnapshot replaces the snapshot. The replica must be synced as far as its mark.
func (s *Store) SetSnapshot(snapshot Snapshot) error {
	return s.update(func(state *State) error {
		if snapshot.Index < state.Snapshot.Index {
			return ErrOldSnapshot
		}
		s.trailFrom.Store(state.Snapshot.Index)
		s.bytesSinceSnapshot.Store(0)
		state.Snapshot = snapshot
		return nil
	})
}
