package segment

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/durability/internal/record"
	"holdfast/internal/files/vfs"
)

// writeDelay is how long a commit that nobody waits for stays in memory.
const writeDelay = 5 * time.Millisecond

// ErrClosed means that the log was used after Close.
var ErrClosed = errors.New("the log is closed")

// Writer appends commits to the newest segment. It has no goroutine: whoever
// waits first writes or syncs for all, and two timers look after the rest.
type Writer struct {
	store *Store
	// syncInterval is 0 in simulations, where only Wait does I/O.
	syncInterval time.Duration

	// These count commits and only grow: synced <= written <= end. end changes under mu,
	// written under writeMu, and synced by the one who set syncing.
	end, written, synced atomic.Uint64
	// syncedSeq is the lowest Seq not yet synced. It is stored before synced, so whoever
	// has seen a position synced finds that position's messages below it.
	syncedSeq atomic.Uint64
	failure   atomic.Pointer[error]
	failed    chan struct{}
	// failWhenFull makes a write to a full disk fail rather than wait.
	failWhenFull atomic.Bool
	Counters

	mu        sync.Mutex // guards this group; never held during I/O
	syncEnded sync.Cond
	// The commits after those being written, up to end, are in ahead and then in pending. Only a large batch starts ahead.
	ahead                 [][]byte
	pending               []byte
	writeTimer, syncTimer *time.Timer
	writeArmed, syncArmed bool
	syncing, closed       bool // syncing admits one sync at a time

	writeMu sync.Mutex // guards the rest; taken before mu
	spare   []byte
	sealer  record.Sealer
	active  *Segment
	file    vfs.File
	sealed  []vfs.File // full segments that await their last sync
	nextSeq uint64
	blank   bool // the active segment has no commit yet
	lastCut atomic.Uint64
}

// Counters are a Writer's running totals.
type Counters struct {
	BytesWritten, Fsyncs    atomic.Uint64
	FsyncTotal, LatestFsync atomic.Int64 // nanoseconds
}

// NewWriter continues the store's last segment, or starts one if there is none, if
// its codec differs or if fresh is set. Everything before must be synced.
func NewWriter(store *Store, nextNumber, nextSeq uint64, fresh bool, syncInterval time.Duration) (*Writer, error) {
	w := &Writer{store: store, syncInterval: syncInterval, failed: make(chan struct{}), nextSeq: nextSeq}
	w.syncEnded.L, w.sealer.Codec = &w.mu, store.codec
	w.syncedSeq.Store(nextSeq)
	w.failWhenFull.Store(true)
	if segments := store.Segments(); len(segments) > 0 {
		w.active = segments[len(segments)-1]
	}
	var err error
	if w.active != nil && w.active.Codec == store.codec && !fresh {
		if w.file, err = store.dir.OpenToWrite(Name(w.active.Number)); err == nil && store.budget.Room() > 0 {
			err = w.writeSyncMarker(w.active.Number, w.active.Bytes())
		}
	} else if err = w.startSegment(nextNumber); err == nil {
		err = errors.Join(w.file.Sync(), store.dir.Sync())
	}
	if err != nil {
		return nil, errors.Join(err, w.closeFiles())
	}
	store.mark(w.active.Number)
	w.failWhenFull.Store(false)
	w.writeTimer = stoppedTimer(func() { w.onTimer(&w.writeArmed, w.WaitWritten) })
	w.syncTimer = stoppedTimer(func() { w.onTimer(&w.syncArmed, w.WaitSynced) })
	return w, nil
}

func stoppedTimer(fire func()) *time.Timer {
	timer := time.AfterFunc(time.Hour, fire)
	timer.Stop()
	return timer
}

func (w *Writer) onTimer(armed *bool, wait func(uint64) error) {
	w.mu.Lock()
	*armed = false
	w.mu.Unlock()
	_ = wait(w.End()) // a failure shows in Failed
}

// Submit queues a batch that ends in a Commit or Cut, and returns its position
// and an empty buffer for the next. It does no I/O.
func (w *Writer) Submit(batch []byte) (position uint64, next []byte) {
	w.store.budget.Accept(len(batch))
	return w.Enqueue(batch)
}

// SubmitShared is Submit for a batch whose contents others go on reading. It is neither copied nor reused.
func (w *Writer) SubmitShared(batch []byte) (position uint64) {
	w.store.budget.Accept(len(batch))
	position, _ = w.enqueue(batch, true)
	return position
}

// Enqueue is Submit for a batch that the budget has accepted already.
func (w *Writer) Enqueue(batch []byte) (position uint64, next []byte) {
	return w.enqueue(batch, len(batch) > record.MaxRecycledBytes) // joining it to others would copy it, under the log's lock
}

func (w *Writer) enqueue(batch []byte, apart bool) (position uint64, next []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed || w.failure.Load() != nil:
		return w.end.Add(1), nil
	case apart:
		if len(w.pending) > 0 {
			w.ahead, w.pending = append(w.ahead, w.pending), nil
		}
		w.ahead, batch = append(w.ahead, batch), nil
	case len(w.pending) == 0:
		w.pending, batch = batch, w.pending
	default:
		w.pending = append(w.pending, batch...)
	}
	if !w.writeArmed && w.syncInterval > 0 {
		w.writeArmed = true
		w.writeTimer.Reset(writeDelay)
	}
	if !w.syncArmed && w.syncInterval > 0 {
		w.syncArmed = true
		// Start early, so that the sync ends within the interval.
		w.syncTimer.Reset(max(w.syncInterval/2, w.syncInterval-time.Duration(w.LatestFsync.Load())))
	}
	return w.end.Add(1), record.Recycle(batch)
}

// End is the position of the last commit.
func (w *Writer) End() uint64 { return w.end.Load() }

// Written reports whether a position has been written, and the log has not failed.
func (w *Writer) Written(position uint64) bool {
	return w.written.Load() >= position && w.failure.Load() == nil
}

// Synced reports whether a position has been synced, and the log has not failed.
func (w *Writer) Synced(position uint64) bool {
	return w.synced.Load() >= position && w.failure.Load() == nil
}

// SyncedSeq is the lowest Seq that a power cut could still lose.
func (w *Writer) SyncedSeq() uint64 { return w.syncedSeq.Load() }

// LastCut is the number of the segment that the last written Cut started.
func (w *Writer) LastCut() uint64 { return w.lastCut.Load() }

// Failed is closed when the log has failed for good.
func (w *Writer) Failed() <-chan struct{} { return w.failed }

// Err is why the log has failed, or nil.
func (w *Writer) Err() error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Fail stops the log for good, and returns its first failure. After a failed fsync
// the kernel may have dropped the data, and a second one would report success.
func (w *Writer) Fail(cause error) error {
	return w.Stop(fmt.Errorf("the log has stopped: %w; check the disk, then restart", cause))
}

// Stop is Fail for a cause that is not the disk's.
func (w *Writer) Stop(err error) error {
	w.GiveUpWaiting()
	if w.failure.CompareAndSwap(nil, &err) {
		close(w.failed)
	}
	return w.Err()
}

// GiveUpWaiting ends the wait of any write for disk space, now or later.
func (w *Writer) GiveUpWaiting() { w.failWhenFull.Store(true) }

// Close syncs what was submitted and closes the files.
func (w *Writer) Close() error {
	w.GiveUpWaiting()
	err := w.WaitSynced(w.End())
	w.mu.Lock()
	for w.syncing {
		w.syncEnded.Wait()
	}
	w.closed = true
	w.writeTimer.Stop()
	w.syncTimer.Stop()
	w.mu.Unlock()

	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if err == nil {
		err = w.file.Sync() // for the last Synced record
	}
	return errors.Join(err, w.closeFiles())
}

func (w *Writer) closeFiles() (err error) {
	for _, file := range append(w.sealed, w.file) {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	w.sealed, w.file = nil, nil
	return err
}
