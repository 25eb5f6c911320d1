package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	wal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/segment"
	"github.com/hashicorp/raft-wal/types"

	"holdfast/internal/files/vfs"
)

// reopen opens raft-wal with the entries up to an index, and a new segment for those to come.
//
// The library cannot append to a segment that filled just before a crash, nor read
// one back whose end it has cut off. So segments are sealed here, in its list of
// them, and are read by scanning instead of by their index.
func (s *Store) reopen(through uint64) error {
	if s.wal != nil {
		_ = s.wal.Close() // it has no error to give
	}
	files := scanningFiler{segment.NewFiler("", folder{s.dir})}
	list := s.State().Entries
	list.Segments = slices.Clone(list.Segments)
	if count := len(list.Segments); count > 0 {
		if err := s.sealTail(files, &list.Segments[count-1]); err != nil {
			return err
		}
	}
	for i := range list.Segments {
		list.Segments[i].MaxIndex = min(list.Segments[i].MaxIndex, through)
	}
	list.Segments = slices.DeleteFunc(list.Segments, func(info types.SegmentInfo) bool { return info.MaxIndex < info.MinIndex })
	if count := len(list.Segments); count > 0 {
		next := list.Segments[count-1].MaxIndex + 1
		list.Segments = append(list.Segments, types.SegmentInfo{
			ID: list.NextSegmentID, BaseIndex: next, MinIndex: next,
			SizeLimit: uint32(s.segmentBytes), Codec: wal.CodecBinaryV1, CreateTime: time.Now(),
		})
		list.NextSegmentID++
	}
	if err := (segmentList{s}).CommitState(list); err != nil {
		return err
	}
	if err := s.removeUnlisted(list); err != nil {
		return err
	}
	opened, err := wal.Open("", wal.WithSegmentFiler(files), wal.WithMetaStore(segmentList{s}),
		wal.WithSegmentSize(int(s.segmentBytes)), wal.WithLogger(hclog.NewNullLogger()))
	if err == nil {
		s.wal = opened
	}
	return err
}

func (s *Store) sealTail(files scanningFiler, info *types.SegmentInfo) error {
	info.SealTime = time.Now()
	tail, err := files.RecoverTail(*info)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // it is listed before it is made
	} else if err != nil {
		return s.unreadable(err)
	}
	info.MaxIndex = tail.LastIndex()
	if err := tail.Close(); err != nil || info.MaxIndex <= s.synced.index {
		return err
	}
	// Its end is about to count. After a failed fsync the cache shows it, yet only a new write puts it on the disk.
	content, err := readFile(s.dir, segment.FileName(*info))
	if err != nil {
		return err
	}
	return writeFile(s.dir.OpenToWrite, segment.FileName(*info), content)
}

func (s *Store) removeUnlisted(list types.PersistentState) error {
	files, err := s.dir.List()
	for _, file := range files {
		listed := slices.ContainsFunc(list.Segments, func(info types.SegmentInfo) bool { return segment.FileName(info) == file.Name })
		if !listed && strings.HasSuffix(file.Name, ".wal") {
			err = errors.Join(err, s.dir.Remove(file.Name))
		}
	}
	return err
}

type scanningFiler struct{ *segment.Filer }

func (f scanningFiler) Open(info types.SegmentInfo) (types.SegmentReader, error) {
	reader, err := f.RecoverTail(info)
	if err != nil && !isPassing(err) {
		return nil, fmt.Errorf("the cluster's segment %s is %w: %w", segment.FileName(info), ErrDamaged, err)
	}
	return reader, err
}

// List is empty, since reopen has removed what the library would.
func (scanningFiler) List() (map[uint64]uint64, error) { return nil, nil }

// isPassing is true of an error that says nothing about a file's content.
func isPassing(err error) bool {
	return vfs.IsOutOfDescriptors(err) || errors.Is(err, fs.ErrPermission)
}

// segmentList keeps raft-wal's list in the member's file, where a checksum covers it.
type segmentList struct{ store *Store }

func (l segmentList) Load(string) (types.PersistentState, error) { return l.store.State().Entries, nil }

func (l segmentList) CommitState(list types.PersistentState) error {
	return l.store.update(func(state *State) error {
		state.Entries = list
		return nil
	})
}

func (l segmentList) GetStable(key []byte) ([]byte, error) { return l.store.Get(key) }
func (l segmentList) SetStable(key, value []byte) error    { return l.store.Set(key, value) }
func (segmentList) Close() error                           { return nil }

// folder lets raft-wal use a vfs.Dir.
type folder struct{ dir vfs.Dir }

func (f folder) ListDir(string) ([]string, error) { return nil, errors.ErrUnsupported }
func (f folder) Delete(_, name string) error      { return f.dir.Remove(name) }

func (f folder) Create(_, name string, _ uint64) (types.WritableFile, error) {
	file, err := f.dir.Create(name)
	if err != nil {
		return nil, err
	}
	if err := f.dir.Sync(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (f folder) OpenReader(_, name string) (types.ReadableFile, error) { return f.dir.Open(name) }
func (f folder) OpenWriter(_, name string) (types.WritableFile, error) {
	return f.dir.OpenToWrite(name)
}

// SyncMarkerName is a file that stays the same one for as long as the store is open.
const SyncMarkerName = "synced"

// syncMarker is a file with the last index that was synced, by which a torn tail is
// told from entries that were lost. It is never ahead of the disk and may lag, so
// it needs a sync only to go back. One that cannot be read vouches for nothing.
type syncMarker struct {
	file        vfs.File
	incarnation string // in the checksum, so that an earlier one's marker is unreadable
	index       uint64
}

func openSyncMarker(dir vfs.Dir, incarnation string) (m syncMarker, err error) {
	m.incarnation = incarnation
	if m.file, err = dir.OpenToWrite(SyncMarkerName); errors.Is(err, fs.ErrNotExist) {
		m.file, err = dir.Create(SyncMarkerName)
	}
	if err != nil {
		return m, err
	}
	var content [12]byte
	_, _ = m.file.ReadAt(content[:], 0)
	if index := binary.BigEndian.Uint64(content[:]); slices.Equal(content[:], m.encode(index)) {
		m.index = index
	}
	return m, nil
}

func (m *syncMarker) encode(index uint64) []byte {
	content := binary.BigEndian.AppendUint64(nil, index)
	return binary.BigEndian.AppendUint32(content, crc32.Update(crc32.Checksum(content, castagnoli), castagnoli, []byte(m.incarnation)))
}

func (m *syncMarker) set(index uint64) error {
	_, err := m.file.WriteAt(m.encode(index), 0)
	if err == nil && index < m.index {
		err = m.file.Sync()
	}
	m.index = index
	return err
}
