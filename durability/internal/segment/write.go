package segment

import (
	"errors"
	"time"

	"holdfast/durability/internal/record"
	"holdfast/internal/files/vfs"
)

const fullRetryDelay = 100 * time.Millisecond

// WaitWritten returns once a position has been written, doing the write if need be.
func (w *Writer) WaitWritten(position uint64) error {
	if w.Written(position) {
		return nil
	}
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if w.Written(position) {
		return nil
	}
	return w.flush()
}

func (w *Writer) flush() error {
	if err := w.Err(); err != nil {
		return err
	}
	w.mu.Lock()
	ahead, batch, position, closed := w.ahead, w.pending, w.End(), w.closed
	w.ahead, w.pending, w.spare = nil, w.spare, nil
	w.mu.Unlock()
	if closed {
		return ErrClosed
	}
	for i := range len(ahead) + 1 {
		next := batch
		if i < len(ahead) {
			next = ahead[i]
		}
		if err := w.writeCommits(next); err != nil {
			return w.Fail(err)
		}
		w.store.budget.Wrote(len(next))
	}
	w.spare = record.Recycle(batch)
	w.written.Store(position)
	return nil
}

// writeCommits uses one write per segment. No commit spans two segments.
func (w *Writer) writeCommits(batch []byte) error {
	gathered := 0
	for gathered < len(batch) {
		length, last, lastSeq := record.NextCommit(batch[gathered:])
		overflows := w.active.Bytes()+int64(gathered+length) > w.store.budget.SegmentBytes()
		// A blank segment serves a Cut as it is, or each retry of a checkpoint would leave one behind.
		if (last == record.Cut || overflows) && !w.blank {
			if err := w.write(batch[:gathered]); err != nil {
				return err
			}
			if err := w.startSegment(w.active.Number + 1); err != nil {
				return err
			}
			batch, gathered = batch[gathered:], 0
		}
		if last == record.Cut {
			batch = batch[length:]
			w.lastCut.Store(w.active.Number)
			continue
		}
		gathered += length
		w.blank, w.nextSeq = false, max(w.nextSeq, lastSeq+1)
	}
	return w.write(batch)
}

// startSegment leaves the syncing of the old file and the new name to the next sync.
func (w *Writer) startSegment(number uint64) error {
	var file vfs.File
	err := w.retryWhileFull(0, func() (err error) {
		file, err = w.store.dir.Create(Name(number))
		return err
	})
	if err != nil {
		return err
	}
	header := record.Record{Kind: record.Header, Name: record.RoleSegment}
	header.Version, header.Segment, header.Seq = record.Version, number, w.nextSeq
	if w.active != nil {
		header.Offset = uint64(w.active.Bytes())
	}
	if w.file != nil {
		w.sealed = append(w.sealed, w.file)
	}
	w.file, w.blank = file, true
	w.active = &Segment{Number: number, Through: number, FirstSeq: w.nextSeq, Codec: w.store.codec}
	w.store.replace(nil, w.active)
	return w.write(record.Append(nil, &header))
}

func (w *Writer) write(batch []byte) error {
	if len(batch) == 0 {
		return nil
	}
	offset := w.active.Bytes()
	data := w.sealer.Seal(batch, offset)
	err := w.retryWhileFull(len(data), func() error {
		_, err := w.file.WriteAt(data, offset)
		return err
	})
	if err == nil {
		w.active.bytes.Add(int64(len(data)))
		w.BytesWritten.Add(uint64(len(data)))
	}
	return err
}

// retryWhileFull repeats a step for as long as it lacks space or a file descriptor. The
// records are already applied in memory, so they cannot be turned away.
func (w *Writer) retryWhileFull(bytes int, step func() error) error {
	lacking := func(err error) bool {
		return (vfs.IsFull(err) || vfs.IsOutOfDescriptors(err)) && !w.failWhenFull.Load()
	}
	err := w.store.budget.Draw(bytes, step)
	if !lacking(err) {
		return err
	}
	defer w.store.budget.Stall()()
	for lacking(err) {
		time.Sleep(fullRetryDelay)
		err = w.store.budget.Draw(bytes, step)
	}
	return err
}

// WaitSynced returns once a position has been synced. One sync runs at a time, and
// the next covers all that gathered meanwhile.
func (w *Writer) WaitSynced(position uint64) error {
	if w.Synced(position) {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.syncing && !w.Synced(position) {
		w.syncEnded.Wait()
	}
	if w.Synced(position) {
		return nil
	}
	if w.closed {
		return errors.Join(ErrClosed, w.Err())
	}
	w.syncing = true
	w.mu.Unlock()
	err := w.sync()
	w.mu.Lock()
	w.syncing = false
	w.syncEnded.Broadcast()
	return err
}

// sync holds no lock while the disk works, so writes go on.
func (w *Writer) sync() error {
	w.writeMu.Lock()
	if err := w.flush(); err != nil {
		w.writeMu.Unlock()
		return err
	}
	position, nextSeq, number, offset := w.written.Load(), w.nextSeq, w.active.Number, w.active.Bytes()
	sealed, file := w.sealed, w.file
	w.sealed = nil
	w.writeMu.Unlock()

	if err := w.syncFiles(sealed, file); err != nil {
		return w.Fail(err)
	}
	w.writeMu.Lock()
	err := w.Err()
	if err == nil {
		err = w.writeSyncMarker(number, offset)
	}
	w.writeMu.Unlock()
	if err != nil {
		return w.Fail(err)
	}
	w.store.mark(number)
	w.syncedSeq.Store(nextSeq)
	w.synced.Store(position)
	w.store.budget.Measure(w.store.Bytes)
	return nil
}

func (w *Writer) syncFiles(sealed []vfs.File, active vfs.File) (err error) {
	for _, file := range sealed {
		if err == nil {
			err = w.timed(file.Sync)
		}
		err = errors.Join(err, file.Close())
	}
	if err == nil && len(sealed) > 0 {
		err = w.syncNames()
	}
	if err != nil {
		return err
	}
	return w.timed(active.Sync)
}

// syncNames waits for a file descriptor. Without one no fsync was tried, so none is repeated.
func (w *Writer) syncNames() error {
	for {
		if err := w.timed(w.store.dir.Sync); !vfs.IsOutOfDescriptors(err) || w.failWhenFull.Load() {
			return err
		}
		time.Sleep(fullRetryDelay)
	}
}

func (w *Writer) timed(sync func() error) error {
	start := time.Now()
	err := sync()
	took := int64(time.Since(start))
	w.Fsyncs.Add(1)
	w.FsyncTotal.Add(took)
	w.LatestFsync.Store(took)
	return err
}

// writeSyncMarker records how far the log is synced. Recovery tells by it whether bad bytes
// are damage or a torn tail. It needs no sync of its own, so an idle log stays idle.
func (w *Writer) writeSyncMarker(number uint64, offset int64) error {
	r := record.Record{Kind: record.Synced, Numbers: record.Numbers{Segment: number, Offset: uint64(offset)}}
	return w.write(record.Append(nil, &r))
}
