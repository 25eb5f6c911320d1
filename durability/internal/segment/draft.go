package segment

import (
	"errors"
	"fmt"

	"holdfast/durability/internal/record"
	"holdfast/internal/files/vfs"
)

// ErrSync marks a failed fsync, after which nothing on that disk can be trusted.
var ErrSync = errors.New("fsync failed")

const (
	draftWriteBytes = 256 << 10
	// One long fsync would hold up those of the publishers.
	draftSyncBytes = 8 << 20
)

// Draft is a whole file in the making: a checkpoint or a compacted segment. It
// gets its name only once it is complete and synced. One exists at a time.
type Draft struct {
	store              *Store
	header             record.Record
	file               vfs.File
	sealer             record.Sealer
	batch              []byte
	bytes, syncedBytes int64
	err                error
}

func (s *Store) newDraft(role string, numbers record.Numbers) *Draft {
	numbers.Version = record.Version
	d := &Draft{store: s, header: record.Record{Kind: record.Header, Name: role, Numbers: numbers}}
	d.sealer.Codec = s.codec
	d.err = s.budget.Draw(0, func() (err error) {
		d.file, err = s.dir.Create(draftName)
		return err
	})
	d.Add(&d.header)
	return d
}

// Add appends a record. An error shows when the draft is finished.
func (d *Draft) Add(r *record.Record) {
	if d.batch = record.Append(d.batch, r); len(d.batch) >= draftWriteBytes {
		d.write()
	}
}

func (d *Draft) write() {
	if d.err == nil {
		data := d.sealer.Seal(d.batch, d.bytes)
		d.err = d.store.budget.Draw(len(data), func() error {
			_, err := d.file.WriteAt(data, d.bytes)
			return err
		})
		d.bytes += int64(len(data))
	}
	if d.batch = d.batch[:0]; d.bytes-d.syncedBytes >= draftSyncBytes {
		d.sync()
	}
}

func (d *Draft) sync() {
	if d.err == nil {
		d.err, d.syncedBytes = asSyncError(d.file.Sync()), d.bytes
	}
}

func asSyncError(err error) error {
	if err == nil || vfs.IsOutOfDescriptors(err) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrSync, err)
}

// finish puts the file in place of name, and calls placed before any reader can open it.
func (d *Draft) finish(name string, placed func()) error {
	d.header.Kind = record.End
	d.Add(&d.header)
	d.write()
	d.sync()
	if d.file != nil {
		d.err = errors.Join(d.err, d.file.Close())
	}
	s := d.store
	if d.err == nil {
		s.replacing.Lock()
		if d.err = s.budget.Draw(0, func() error { return s.dir.Rename(draftName, name) }); d.err == nil {
			placed()
		}
		s.replacing.Unlock()
	}
	if d.err != nil {
		return errors.Join(d.err, removeIfPresent(s.dir, draftName))
	}
	return asSyncError(s.dir.Sync())
}

// WriteCheckpoint replaces the checkpoint. The header gives the Segment at which
// replay starts, and the next Seq and Queue; needed are the earlier segments with
// live messages; state adds the rest.
func (s *Store) WriteCheckpoint(header record.Numbers, needed []*Segment, state func(add func(*record.Record))) error {
	d := s.newDraft(record.RoleCheckpoint, header)
	for _, segment := range needed {
		d.Add(&record.Record{Kind: record.Segment, Numbers: record.Numbers{
			Segment: segment.Number, Through: segment.Through, Seq: segment.FirstSeq, Offset: uint64(segment.Bytes()),
		}})
	}
	state(d.Add)
	return d.finish(CheckpointName, func() { s.checkpointBytes.Store(d.bytes) })
}
