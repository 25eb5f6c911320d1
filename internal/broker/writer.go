package broker

import (
	"sync/atomic"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/api/memory"
	"holdfast/internal/broker/listener"
)

// writer gathers a connection's encoded packets, and writes them once the log has
// what they depend on. It runs on at most one goroutine, and on none while idle.
type writer struct {
	conn *conn

	// The broker's lock guards these.
	out  *output   // the packets that collect has not yet taken, or nil
	wait replyWait // for the replies of the open Batch
	// running is set by claim, whose caller must then run writeLoop or writeInline.
	// Those clear it when they find nothing more to do, so no work is ever left behind.
	running            bool
	aliases            outboundAliases
	largestOutputBytes int

	// Only whoever set running uses these.
	direct *directWriter // nil unless the socket is plain TCP
	broken bool          // a write has failed, so nothing more is sent

	// While a write waits for the socket, these are a number for its latest piece, and its memory. Otherwise they are 0.
	progress     atomic.Uint64
	writingBytes atomic.Int64
}

// hasUnclaimedWork needs the lock.
func (w *writer) hasUnclaimedWork() bool { return !w.running && w.hasWork() }

// claim reports whether the caller must now run the writer. It needs the lock.
func (w *writer) claim() bool {
	if !w.hasUnclaimedWork() {
		return false
	}
	w.running = true
	return true
}

// wake starts the writer if it has work. It needs the lock; a Batch has touch for this.
func (w *writer) wake() {
	if w.claim() {
		go w.writeLoop()
	}
}

// wakeLocking is wake that takes the lock.
func (w *writer) wakeLocking() {
	w.conn.broker.mu.Lock()
	defer w.conn.broker.mu.Unlock()
	w.wake()
}

// hasWork needs the lock.
func (w *writer) hasWork() bool {
	c := w.conn
	return w.out != nil || c.closing || c.sender.hasWork()
}

// writeLoop writes until there is no more work. It and all below are called without the lock.
func (w *writer) writeLoop() {
	for out := w.collect(false); out != nil; out = w.collect(false) {
		w.write(out)
	}
}

// maxInlineWaiting is the queue length from which messages may have to be read from disk.
const maxInlineWaiting = 8192

// collectInline and then writeInline run one round on the caller's goroutine, which saves a
// hand-off. Whatever might wait, for the disk or for the peer, moves to a goroutine of its own.
func (w *writer) collectInline() *output {
	c := w.conn
	if w.direct == nil || c.broker.log.Replicated() || c.session != nil && c.session.queue.Waiting() > maxInlineWaiting {
		go w.writeLoop()
		return nil
	}
	return w.collect(true)
}

func (w *writer) writeInline(out *output) {
	c := w.conn
	if out == nil {
		return
	}
	if !w.tryWrite(out) {
		go func() {
			w.write(out)
			w.writeLoop()
		}()
		return
	}
	c.broker.mu.Lock()
	w.running = false
	w.wake()
	c.broker.mu.Unlock()
}

// collect has the sender fill the output, and takes it. It returns nil when the caller is to end.
func (w *writer) collect(inline bool) *output {
	c, b := w.conn, w.conn.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	for options, ok := c.sender.nextRead(); ok; options, ok = c.sender.nextRead() {
		switch f := c.session.feedFrom(options.From); {
		case f == nil || f.from > options.From:
			w.take(options)
		case inline:
			go w.writeLoop()
			return nil
		default:
			w.takeFromFeed(f, options)
		}
		if w.out != nil {
			break
		}
	}
	out := w.out
	switch {
	case out != nil:
		if b.log.Replicated() { // a leader that has lost its majority must say nothing, even at QoS 0
			out.committed = b.log.End()
		}
		w.out, w.largestOutputBytes = nil, max(w.largestOutputBytes, len(out.bytes))
		c.reader.resume()
		c.recharge()
		b.counters.bytesSent += uint64(out.size())
	case c.closing:
		go w.finish() // w.running stays set, so nothing writes after it
	default:
		w.running = false
		if !c.sender.awaitsMemory() {
			c.sender.releaseReservation() // its message has gone
		}
	}
	return out
}

// tryWrite reports whether it could write all of out without waiting for a sync or the peer.
func (w *writer) tryWrite(out *output) bool {
	log := w.conn.broker.log
	ready := !w.broken && len(out.large) == 0 && log.Reached(out.synced, durability.Synced) &&
		log.Wait(out.committed, durability.Written) == nil && log.Reached(out.committed, durability.Policy)
	if !ready {
		return false
	}
	if out.sent = w.direct.write(out.bytes); out.sent < len(out.bytes) {
		return false
	}
	out.release()
	return true
}

// write waits for the log, and then for the socket.
func (w *writer) write(out *output) {
	c := w.conn
	defer out.release()
	if w.broken || out.size() == 0 {
		return
	}
	err := c.broker.log.Wait(out.synced, durability.Synced)
	if err == nil {
		err = c.broker.log.Wait(out.committed, durability.Policy)
	}
	if err != nil {
		w.broken = true // nothing that follows may be sent either
		c.fail(err)
	} else if w.writeToSocket(out) != nil {
		// The reader ends the connection, since a DISCONNECT may still be waiting for it.
		w.broken = true
		time.AfterFunc(lingerTimeout, func() { listener.Abort(c.socket) })
	}
}

func (w *writer) writeToSocket(out *output) error {
	if w.direct != nil && len(out.large) == 0 && out.sent == 0 {
		if out.sent = w.direct.write(out.bytes); out.sent == len(out.bytes) {
			return nil
		}
	}
	w.writingBytes.Store(out.memoryBytes())
	defer w.writingBytes.Store(0)
	defer w.progress.Store(0)
	return out.writeTo(w.conn.socket, func() { w.progress.Store(w.conn.broker.progress.Add(1)) })
}

// take has the sender deliver the next entries of the queue. It needs the lock, and lets go of it while it reads and encodes.
func (w *writer) take(options durability.ReadOptions) {
	c, b := w.conn, w.conn.broker
	b.memory.Add(memory.Output, int64(options.MaxBytes)) // so that a crowd of writers sees what the others are reading
	plain, likelyBytes := w.encodesPlainly(options.From), w.largestOutputBytes
	b.mu.Unlock()
	if !c.session.queue.InMemory() {
		b.memory.AwaitCollection(int64(options.MaxEntryBytes))
	}
	options.NowUnixMs = clock.NowUnixMs()
	var entries []durability.Entry
	if options.MaxBytes == chunkBytes {
		buffer := entryBuffers.Get().(*[maxTakeCount]durability.Entry)
		defer entryBuffers.Put(buffer)
		entries = buffer[:0]
	}
	taken, err := c.session.queue.Take(options, entries)
	if err != nil {
		c.fail(err)
	}
	var encoded *output
	if plain && len(taken.Entries) > 0 {
		encoded = c.encodeAhead(taken.Entries, likelyBytes, options.NowUnixMs)
	}
	b.mu.Lock()
	c.sender.deliver(options, taken, encoded)
	clear(taken.Entries)
	b.memory.Add(memory.Output, -int64(options.MaxBytes))
}

// takeFromFeed is take for retained values.
func (w *writer) takeFromFeed(f *retainedFeed, options durability.ReadOptions) {
	sn, b := &w.conn.sender, w.conn.broker
	read, resending := f.newRead(), sn.cursor < f.next || f.at.place == feedDone
	b.mu.Unlock()
	defer b.mu.Lock()
	if !resending {
		if options.MaxBytes == chunkBytes {
			buffer := copyBuffers.Get().(*[maxTakeCount]feedCopy)
			defer func() {
				clear(read.copies)
				copyBuffers.Put(buffer)
			}()
			read.copies = buffer[:0]
		}
		read.run(options)
	}
	batch := b.Begin()
	defer batch.Commit()
	if w.conn.closing || w.conn.session.feedFrom(sn.cursor) != f {
		return
	}
	if resending {
		read.stoppedBytes = sn.resendFeed(batch, f, options)
	} else {
		sn.deliverFeed(batch, &read)
	}
	sn.reserve(read.stoppedBytes)
}

// finish closes the sending half of the socket.
func (w *writer) finish() {
	c := w.conn
	// Once the client sees the close, a crash must not bring back its will or the messages it acknowledged.
	_ = c.broker.log.Wait(c.broker.log.End(), durability.Written) // the runtime reports a failed log
	if half, ok := c.socket.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		c.socket.Close()
	}
	c.finishHalf()
}
