// Package space decides whether the log has room for another message, and holds
// back a reserve so that the work that frees space never lacks it.
package space

import (
	"math"
	"sync"
	"sync/atomic"

	"holdfast/internal/files/vfs"
)

// ReserveName is the file that occupies the reserve.
const ReserveName = "reserve"

const (
	minSegmentBytes = 4 << 10
	blockBytes      = 4 << 10
	// minShareBytes keeps a reserve worth having, however little others leave of the disk.
	minShareBytes = 2 << 20
	// A segment is at most this part of the log's share, since compaction copies one before it frees one.
	segmentsPerShare = 16
	// The reserve is about this part of the log's share. A restart on a full disk cannot measure
	// the share, so it estimates it from the reserve that it finds.
	sharePerReserve = 11
)

// Budget accounts for one folder.
//
// Room is kept as a limit on the bytes ever accepted, so that measuring the disk
// needs no lock against those who spend.
type Budget struct {
	// SpareBytes of the disk are never offered to messages. Set it before any other use.
	SpareBytes int64

	dir                       vfs.Dir
	maxBytes, maxSegmentBytes int64
	expansion                 int64

	// accepted and written only grow, and written never passes accepted. limit is the value
	// of accepted at which the disk would be full. Their differences are estimates, as each
	// is read at its own moment; the reserve absorbs the error.
	accepted, written, limit atomic.Int64
	freeBytes                atomic.Int64
	stalledWrites            atomic.Int32 // writes that are waiting for space

	mu sync.Mutex // guards the rest; the atomics among them may be read without it
	// shareBytes is how much of the disk the log counts on. The sizes below follow from it.
	shareBytes   int64
	segmentBytes atomic.Int64
	// marginBytes stay free for the folder's neighbours, such as the ledger.
	marginBytes int64
	targetBytes int64
	heldBytes   atomic.Int64
}

// Use is the size of the log's files, and of the largest segment among them.
type Use struct{ Bytes, LargestSegmentBytes int64 }

// New takes over an earlier reserve as it is; call Fit before any message is let in.
// maxBytes is 0 for no limit; expansion is how many bytes of a file one accepted byte may become.
func New(dir vfs.Dir, maxBytes, maxSegmentBytes, expansion int64) *Budget {
	b := &Budget{dir: dir, maxBytes: maxBytes, maxSegmentBytes: maxSegmentBytes, expansion: expansion}
	b.heldBytes.Store(dir.Reserved(ReserveName))
	return b
}

// Fit scales segments and reserve to the part of the disk that others leave to the log.
// It scales down only after a drain: a reserve that gave way as the disk filled would be
// none, but one that outweighs the drained log would keep it full for good.
func (b *Budget) Fit(use Use, drained bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	free, capacity := b.usage()
	if b.maxBytes > 0 {
		capacity = min(capacity, b.maxBytes)
	}
	held := b.heldBytes.Load()
	share := max(free+held+use.Bytes, segmentsPerShare*use.LargestSegmentBytes, minShareBytes)
	if b.shareBytes == 0 {
		share = max(share, sharePerReserve*held)
	}
	share = min(share, capacity)
	switch {
	case drained && share < b.shareBytes/8*7:
		b.targetBytes = 0
	case share/8*7 <= b.shareBytes && b.shareBytes > 0:
		return
	}
	b.shareBytes, b.marginBytes = share, min(1<<20, share/32)
	b.segmentBytes.Store(min(b.maxSegmentBytes, max(share/segmentsPerShare, minSegmentBytes)))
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
func (b *Budget) SegmentBytes() int64 { return b.segmentBytes.Load() }

// Accept counts bytes that are going to be written.
func (b *Budget) Accept(bytes int) { b.accepted.Add(int64(bytes)) }

// Wrote counts accepted bytes that have reached their file.
func (b *Budget) Wrote(bytes int) { b.written.Add(int64(bytes)) }

// UnwrittenBytes are accepted, but still only in memory.
func (b *Budget) UnwrittenBytes() int64 {
	written := b.written.Load() // first, so that the result is never too low
	return b.accepted.Load() - written
}

// Room is how many more bytes of messages may be accepted. It can be negative.
func (b *Budget) Room() int64 {
	if b.stalledWrites.Load() > 0 {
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
	free -= max(0, b.targetBytes-b.heldBytes.Load()) + b.marginBytes + b.SpareBytes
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
	if needed := b.segmentBytes.Load() + 2*b.marginBytes + checkpointBytes/step*step; needed > b.targetBytes || needed < b.targetBytes/3*2 {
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
	least := min(bytes, b.heldBytes.Load())
	for b.dir.Reserve(ReserveName, bytes) != nil && bytes > least {
		bytes = max(least, bytes/8*7)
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
	for piece := int64(bytes) + blockBytes; vfs.IsFull(err) && b.heldBytes.Load() > 0; piece *= 2 {
		b.hold(max(0, b.heldBytes.Load()-piece))
		err = step()
	}
	return err
}

// Stall leaves no Room until the returned function is called.
func (b *Budget) Stall() (end func()) {
	b.stalledWrites.Add(1)
	return func() { b.stalledWrites.Add(-1) }
}
