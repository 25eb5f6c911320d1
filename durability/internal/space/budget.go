// Package space decides whether the log has room for another message, and holds
// back a reserve so that the work that frees space never lacks it.
package space

import (
	"math"
	"sync"
	"sync/atomic"

	"holdfast/durability/internal/vfs"
)

// ReserveName is the file that occupies the reserve.
const ReserveName = "reserve"

const minSegmentBytes = 4 << 10

// Budget accounts for one folder.
//
// Room is kept as a limit on the bytes ever accepted, so that measuring the disk
// needs no lock against those who spend.
type Budget struct {
	dir          vfs.Dir
	maxBytes     int64
	expansion    int64
	segmentBytes int64
	// marginBytes stay free for the folder's neighbours, such as the ledger.
	marginBytes int64

	accepted, written, limit atomic.Int64
	freeBytes                atomic.Int64
	starved                  atomic.Int32 // writes that are waiting for space

	mu          sync.Mutex
	targetBytes int64
	heldBytes   atomic.Int64
}

// New measures the disk. maxBytes is 0 for no limit; expansion is how many bytes
// of a file one accepted byte may become.
func New(dir vfs.Dir, maxBytes, maxSegmentBytes, expansion int64) *Budget {
	b := &Budget{dir: dir, maxBytes: maxBytes, expansion: expansion}
	b.hold(0) // what an earlier process held is unknown, so start over
	_, capacity := b.usage()
	if maxBytes > 0 {
		capacity = min(capacity, maxBytes)
	}
	// Compaction copies a segment before it frees one, so a small disk needs small segments.
	b.segmentBytes = min(maxSegmentBytes, max(capacity/16, minSegmentBytes))
	b.marginBytes = min(1<<20, capacity/32)
	return b
}

// usage treats a file system that gives no figures as endless: writes still tell.
func (b *Budget) usage() (freeBytes, totalBytes int64) {
	freeBytes, totalBytes, err := b.dir.Usage()
	if err != nil || totalBytes <= 0 {
		return math.MaxInt64 / 4, math.MaxInt64 / 4
	}
	return freeBytes, totalBytes
}

// SegmentBytes is the size at which a segment is full.
func (b *Budget) SegmentBytes() int64 { return b.segmentBytes }

// Accept counts bytes that are going to be written.
func (b *Budget) Accept(bytes int) { b.accepted.Add(int64(bytes)) }

// Wrote counts accepted bytes that have reached their file.
func (b *Budget) Wrote(bytes int) { b.written.Add(int64(bytes)) }

// UnwrittenBytes are accepted, but still only in memory.
func (b *Budget) UnwrittenBytes() int64 { return b.accepted.Load() - b.written.Load() }

// Room is how many more bytes of messages may be accepted. It can be negative.
func (b *Budget) Room() int64 {
	if b.starved.Load() > 0 {
		return 0
	}
	return b.limit.Load() - b.accepted.Load()
}

// FreeBytes is the disk space left for messages when it was last measured.
func (b *Budget) FreeBytes() int64 { return b.freeBytes.Load() }

// ReserveBytes is the space that the reserve holds now.
func (b *Budget) ReserveBytes() int64 { return b.heldBytes.Load() }

// Measure renews Room, given a way to learn the size of the log's files.
func (b *Budget) Measure(usedBytes func() int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	written := b.written.Load() // first, so that a write meanwhile counts twice rather than never
	free, _ := b.usage()
	free -= max(0, b.targetBytes-b.heldBytes.Load()) + b.marginBytes
	if b.maxBytes > 0 {
		free = min(free, b.maxBytes-b.targetBytes-usedBytes())
	}
	b.freeBytes.Store(max(0, free))
	b.limit.Store(written + free/b.expansion)
}

// Replenish sizes the reserve for one segment, one checkpoint and the records of
// a drain. On a disk that others have filled, it lets the margin go.
func (b *Budget) Replenish(checkpointBytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	step := max(1, b.marginBytes/4)
	// It does not follow every dip, since each change is work for the file system.
	if needed := b.segmentBytes + 2*b.marginBytes + checkpointBytes/step*step; needed > b.targetBytes || needed < b.targetBytes/3*2 {
		b.targetBytes = needed
	}
	held := b.heldBytes.Load()
	free, _ := b.usage()
	wanted := max(held+free-b.marginBytes, min(held, b.targetBytes-b.marginBytes))
	if wanted = min(wanted, b.targetBytes); wanted != held && (wanted == b.targetBytes || max(wanted-held, held-wanted) >= step) {
		b.hold(wanted)
	}
}

func (b *Budget) hold(bytes int64) {
	for b.dir.Reserve(ReserveName, bytes) != nil && bytes > 0 {
		bytes = bytes / 8 * 7
	}
	b.heldBytes.Store(bytes)
}

// Draw runs a step that needs about this much space. While the disk is full it
// gives up a piece of the reserve and repeats the step. Pieces are small, because
// whatever filled the disk may take what the step leaves.
func (b *Budget) Draw(bytes int, step func() error) error {
	err := step()
	if !vfs.IsFull(err) {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit.Store(0)
	for piece := int64(bytes) + b.marginBytes/8 + 1; vfs.IsFull(err) && b.heldBytes.Load() > 0; piece *= 2 {
		b.hold(max(0, b.heldBytes.Load()-piece))
		err = step()
	}
	return err
}

// Starve leaves no Room until the returned function is called.
func (b *Budget) Starve() (end func()) {
	b.starved.Add(1)
	return func() { b.starved.Add(-1) }
}
