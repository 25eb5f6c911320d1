package durability

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"holdfast/durability/internal/index"
	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
	"holdfast/internal/files/vfs"
	"holdfast/router"
)

// Entry is a message in a queue. Its bytes are immutable and stay valid.
type Entry struct {
	// Index counts up by 1 per queue from 1, is stable across restarts and is never reused.
	Index uint64
	Tag   string
	// Resent is set if the entry had begun before this call, also before a restart.
	Resent  bool
	Message router.Message
}

// ReadOptions selects entries. A zero limit is no limit.
type ReadOptions struct {
	// From is the lowest index wanted, and Before the first that is not.
	From, Before uint64
	// MaxCount and MaxBytes bound the result. The first entry is returned whatever its size.
	MaxCount, MaxBytes int
	// MaxEntryBytes stops at an entry that is larger, even the first.
	MaxEntryBytes int
	// NowUnixMs and MaxAge tell Take which entries have expired. With NowUnixMs 0 none has.
	NowUnixMs int64
	MaxAge    time.Duration
	// SyncedOnly stops at the first entry that a power cut could still lose.
	SyncedOnly bool
}

func (o *ReadOptions) expired(times index.Earliest) bool {
	return o.NowUnixMs != 0 && (times.ExpiresUnixMs != 0 && o.NowUnixMs >= times.ExpiresUnixMs ||
		o.MaxAge > 0 && o.NowUnixMs-o.MaxAge.Milliseconds() >= times.ArrivedUnixMs)
}

// Taken is the result of Take.
type Taken struct {
	Entries []Entry
	// Next is the From of the next call.
	Next uint64
	// Position covers the entries and the mark that they have begun. Wait for it before sending.
	Position Position
	// Expired counts the entries that were removed instead of returned.
	Expired int
	// StoppedBytes is the size of the entry at Next, if MaxEntryBytes is why there are no Entries.
	StoppedBytes int
}

// Take reads entries into into[:0] for delivery. It removes those that expired before
// they began, and marks the others as begun: they stay until Remove, and neither
// expire nor give way to DropOldest. It returns none only if the options leave none.
func (q *Queue) Take(o ReadOptions, into []Entry) (Taken, error) {
	if taken, ok := q.takeFresh(&o, into[:0]); ok {
		return taken, nil
	}
	taken := Taken{Entries: into[:0], Next: o.From}
	for more := true; more && len(taken.Entries) == 0; o.From = taken.Next {
		tx, entries, next, err := q.read(&o, taken.Entries)
		if err != nil {
			return taken, err
		}
		more, taken.Next = next > o.From, next
		taken.Entries = tx.dropExpired(q, &o, entries)
		taken.Expired += len(entries) - len(taken.Entries)
		if count := len(taken.Entries); count > 0 {
			tx.begin(q, taken.Entries[count-1].Index+1)
		}
		if !more && o.MaxEntryBytes > 0 {
			taken.StoppedBytes = q.firstSizeAbove(&o)
		}
		taken.Position = tx.commitTake(q, len(taken.Entries))
	}
	return taken, nil
}

// takeFresh is Take for a reader who keeps up. If all the messages are in memory,
// and none can have expired or needs its times changed, it decodes them after the lock.
func (q *Queue) takeFresh(o *ReadOptions, into []Entry) (taken Taken, ok bool) {
	l := q.log
	tx := l.Begin()
	entries, missing := q.collect(o, into)
	if len(entries) > 0 {
		taken = Taken{Entries: entries, Next: entries[len(entries)-1].Index + 1}
		ok = len(missing.wants) == 0 && l.clockOffsetMs == 0 && len(l.corrections) == 0 && !o.expired(q.entries.Times(o.From, taken.Next))
	}
	if !ok {
		tx.Commit()
		clear(entries)
		return Taken{}, false
	}
	tx.begin(q, taken.Next)
	taken.Position = tx.commitTake(q, len(entries))
	for i := range entries {
		entries[i].decode()
	}
	return taken, true
}

// commitTake returns the position that so many taken entries wait for.
func (tx *Tx) commitTake(q *Queue, entries int) Position {
	durable := q.keep == KeepAll
	position := tx.Commit()
	if position == 0 && durable && entries > 0 {
		return q.log.End() // an earlier call marked them, perhaps only just
	}
	return position
}

// firstSizeAbove is the size of the first entry of a read if that exceeds MaxEntryBytes, or else 0.
func (q *Queue) firstSizeAbove(o *ReadOptions) (size int) {
	q.entries.Walk(o.From, cmp.Or(o.Before, q.next.Load()), &q.log.scratch, func(e *index.Entry) bool {
		if int(e.Size) > o.MaxEntryBytes {
			size = int(e.Size)
		}
		return false
	})
	return size
}

func (tx *Tx) dropExpired(q *Queue, o *ReadOptions, entries []Entry) []Entry {
	kept := 0
	for i := range entries {
		if e := &entries[i]; !e.Resent && o.expired(timesOf(&e.Message)) {
			if notify := q.onExpire.Load(); tx.Remove(q, e.Index) && notify != nil {
				(*notify)(&e.Message)
			}
			continue
		}
		if kept != i {
			entries[kept] = entries[i]
		}
		kept++
	}
	return entries[:kept]
}

func (tx *Tx) begin(q *Queue, before uint64) {
	if before <= q.begun {
		return
	}
	if q.begin(before); q.keep == KeepAll {
		tx.write(&record.Record{Kind: record.Begin, Numbers: record.Numbers{Queue: q.id, Begun: before}})
	}
}

// Peek reads entries into into[:0], expired or not, and marks nothing.
func (q *Queue) Peek(o ReadOptions, into []Entry) ([]Entry, error) {
	for {
		tx, entries, next, err := q.read(&o, into[:0])
		if err != nil {
			return into[:0], err
		}
		if tx.Commit(); len(entries) > 0 || next == o.From {
			return entries, nil
		}
		o.From = next
	}
}

// Expire removes the entries that have expired and not begun. It reads only the
// parts of the queue that may hold one.
func (q *Queue) Expire(nowUnixMs int64, maxAge time.Duration) (removed int, err error) {
	o := ReadOptions{NowUnixMs: nowUnixMs, MaxAge: maxAge, MaxBytes: 1 << 20}
	for {
		var found bool
		q.log.mu.Lock()
		o.From, o.Before, found = q.entries.FirstDue(max(o.Before, q.begun), func(stored index.Earliest) bool {
			return o.expired(stored.Shifted(-q.log.clockOffsetMs))
		})
		q.log.mu.Unlock()
		if !found {
			return removed, nil
		}
		count, err := q.expireRange(o)
		if removed += count; err != nil {
			return removed, err
		}
	}
}

func (q *Queue) expireRange(o ReadOptions) (removed int, err error) {
	survivors := index.Never
	var buffer []Entry
	for {
		tx, entries, next, err := q.read(&o, buffer[:0])
		if err != nil {
			return removed, err
		}
		buffer = tx.dropExpired(q, &o, entries)
		removed += len(entries) - len(buffer)
		for i := range buffer {
			survivors.Include(timesOf(&buffer[i].Message))
		}
		if next == o.From {
			q.entries.SetTimes(o.Before, survivors.Shifted(q.log.clockOffsetMs))
			tx.Commit()
			return removed, nil
		}
		tx.Commit()
		o.From = next
	}
}

// misses are the entries of a read whose messages are only on the disk.
type misses struct {
	wants  []segment.Want
	places []int
}

// read returns entries that are in the queue now, and an open Tx that keeps it so.
// next is the index after the last one that it looked at, or o.From if there was none.
func (q *Queue) read(o *ReadOptions, into []Entry) (tx *Tx, entries []Entry, next uint64, err error) {
	l := q.log
	tx = l.Begin()
	entries, missing := q.collect(o, into)
	for i := range entries {
		if seq, ok := entries[i].decode(); ok {
			l.fromStored(&entries[i].Message, seq)
		}
	}
	if next = o.From; len(entries) > 0 {
		next = entries[len(entries)-1].Index + 1
	}
	if len(missing.wants) == 0 {
		return tx, entries, next, nil
	}
	tx.Commit()
	if err = l.Wait(l.lastLogged(), Written); err == nil {
		if err = l.store.Read(missing.wants); err != nil && l.replica != nil && !vfs.IsOutOfDescriptors(err) {
			l.failDamaged(segment.Damage{Reason: err.Error()})
		}
	}
	if err != nil {
		return nil, nil, 0, fmt.Errorf("read queue %q: %w", q.name, err)
	}
	for i, want := range missing.wants {
		record.DecodeBody(want.Body, &entries[missing.places[i]].Message)
	}
	tx = l.Begin()
	for i, want := range missing.wants {
		l.fromStored(&entries[missing.places[i]].Message, want.Seq)
	}
	if tx.dropLost(q, entries, missing); l.replica != nil && l.Err() != nil {
		tx.Commit()
		return nil, nil, 0, l.Err()
	}
	return tx, q.stillQueued(entries), next, nil
}

// decode is for an entry from collect, and reports false if its message is only on the disk.
func (e *Entry) decode() (seq uint64, ok bool) {
	seq = uint64(e.Message.ArrivedUnixMs)
	return seq, record.DecodeBody(e.Message.Payload, &e.Message)
}

// collect leaves the messages to decode. Until then each holds its whole body as its Payload, and its seq as its arrival.
func (q *Queue) collect(o *ReadOptions, entries []Entry) (_ []Entry, missing misses) {
	l := q.log
	before, unsyncedSeq, bytes := q.next.Load(), uint64(math.MaxUint64), 0
	if o.Before != 0 {
		before = o.Before
	}
	if o.SyncedOnly && l.replica != nil {
		unsyncedSeq = l.replica.committedSeq.Load()
	} else if o.SyncedOnly && l.writer != nil {
		unsyncedSeq = l.writer.SyncedSeq()
	}
	q.entries.Walk(o.From, before, &l.scratch, func(e *index.Entry) bool {
		if bytes += int(e.Size); e.Seq >= unsyncedSeq || o.MaxBytes > 0 && bytes > o.MaxBytes && len(entries) > 0 {
			return false
		}
		if o.MaxEntryBytes > 0 && int(e.Size) > o.MaxEntryBytes {
			return false
		}
		var body []byte
		if e.Seq == 0 {
			body = sharedBody(e.Body).body()
		} else {
			body = l.cache.get(e.Seq)
		}
		if body == nil {
			missing.wants = append(missing.wants, segment.Want{Seq: e.Seq, Size: e.Size})
			missing.places = append(missing.places, len(entries))
		}
		entries = append(entries, Entry{}) // filled in place, as this is the inner loop of a fan-out
		entry := &entries[len(entries)-1]
		entry.Index, entry.Tag, entry.Resent = e.Index, e.Tag, e.Index < q.begun
		entry.Message.Payload, entry.Message.ArrivedUnixMs = body, int64(e.Seq)
		return len(entries) != o.MaxCount
	})
	return entries, missing
}

// dropLost removes the entries whose messages the disk no longer has, so that the
// rest of the queue can go on. One that has left meanwhile was merely compacted away.
func (tx *Tx) dropLost(q *Queue, entries []Entry, missing misses) {
	lost := 0
	for i, want := range missing.wants {
		if want.Body == nil && tx.Remove(q, entries[missing.places[i]].Index) {
			lost++
		}
	}
	if lost > 0 && tx.log.replica != nil {
		tx.log.failDamaged(segment.Damage{Reason: "queued messages are missing"}) // so the removals are never proposed
	} else if lost > 0 {
		tx.log.counters.lostMessages.Add(uint64(lost))
		tx.log.options.Logger.Error("messages are lost to damage in the log; run `holdfast wal verify`",
			"queue", fmt.Sprintf("%q", q.name), "messages", lost)
	}
}

// stillQueued filters entries that were collected before the lock was let go.
func (q *Queue) stillQueued(entries []Entry) []Entry {
	kept, at := 0, 0
	q.entries.Walk(entries[0].Index, entries[len(entries)-1].Index+1, &q.log.scratch, func(e *index.Entry) bool {
		for entries[at].Index < e.Index {
			at++
		}
		entries[kept] = entries[at]
		entries[kept].Resent = e.Index < q.begun
		kept, at = kept+1, at+1
		return true
	})
	return entries[:kept]
}
