package segment

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"holdfast/internal/files/vfs"
)

// Tidy removes what a crash left behind, cuts off a torn tail and syncs the rest.
func (l *Layout) Tidy(nextSeq uint64) error {
	// The rename that made some files leftovers must not be the change that gets lost.
	if err := l.dir.Sync(); err != nil {
		return err
	}
	for _, name := range l.leftovers {
		if err := removeIfPresent(l.dir, name); err != nil {
			return err
		}
	}
	for _, file := range slices.Concat(l.Old, l.Tail) {
		file.firstSeq = min(file.firstSeq, nextSeq)
	}
	for _, file := range l.Tail {
		if file.Number >= l.syncedTo.number {
			if err := l.rewriteUnsynced(file); err != nil {
				return fmt.Errorf("sync the log's tail: %w", err)
			}
		}
	}
	return l.dir.Sync()
}

// rewriteUnsynced puts a segment's end, which no sync marker covers, on the disk. It writes those bytes again,
// because after a failed fsync the cache still shows them, yet counts them as written.
func (l *Layout) rewriteUnsynced(segment *File) error {
	file, err := l.dir.OpenToWrite(segment.Name)
	if err != nil {
		return err
	}
	if l.Torn != nil && l.Torn.Name == segment.Name {
		err = file.Truncate(segment.Bytes)
	}
	var from int64
	if segment.Number == l.syncedTo.number {
		from = l.syncedTo.offset
	}
	if err == nil && from < segment.Bytes {
		_, err = io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, segment.Bytes-from))
	}
	if vfs.IsFull(err) { // a copy-on-write file system needs space even for this
		err = nil
	}
	return errors.Join(err, file.Sync(), file.Close())
}
