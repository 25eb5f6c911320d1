package durability

import (
	"holdfast/durability/internal/index"
	"holdfast/durability/internal/record"
	"holdfast/router"
)

// Target is a queue that is to get a message. Tag is a short, opaque note on the
// entry; it costs least when few different ones are in use.
type Target struct {
	Queue *Queue
	Tag   string
}

// Append adds a copy of m to each target. With retain it also becomes the topic's
// retained value, which an empty payload clears. The payload is logged once, and
// not at all if nothing durable wants it. On an error, such as ErrFull, nothing changes.
func (tx *Tx) Append(m *router.Message, to []Target, retain bool) error {
	l := tx.log
	durable := anyDurable(to)
	retain = retain && (len(m.Payload) > 0 || l.retained.has(m.Topic))
	logRetained := retain && l.logsRetained()
	if durable || logRetained && len(m.Payload) > 0 {
		if err := tx.admit(m.Size()); err != nil {
			return err
		}
	}
	r, stored := &tx.record, tx.toStored(m)
	r.Kind, r.Seq, r.Targets, r.SetsRetained = record.Retain, 0, r.Targets[:0], logRetained
	if durable {
		r.Kind, r.Seq = record.Message, tx.admitted(stored)
	}
	tx.push(m, to)
	if retain {
		tx.setRetained(stored)
	}
	if durable || logRetained {
		r.Message = *stored
		tx.writeMessage(r)
		r.Message = router.Message{}
	}
	return nil
}

// admitted gives a message its sequence number.
func (tx *Tx) admitted(m *router.Message) (seq uint64) {
	l := tx.log
	seq, l.nextSeq = l.nextSeq, l.nextSeq+1
	l.growth.keptBytes += int64(m.Size()) + record.OverheadBytes
	return seq
}

// writeMessage logs a record that has a message, and caches one that is queued.
func (tx *Tx) writeMessage(r *record.Record) {
	l, m := tx.log, &r.Message
	if tx.lent != nil {
		if room := tx.borrow(len(tx.batch) + m.Size()); room != nil {
			tx.batch = append(room, tx.batch...)
		}
	}
	// A sizeable message that is most of its commit is copied once, into a batch that the cache then keeps.
	const restBytes, fewTargets = 1 << 10, 32
	ownsBatch := m.Size() > cacheChunkBytes && m.Size() <= record.MaxRecycledBytes && r.Seq != 0 &&
		len(tx.batch) <= restBytes && len(r.Targets) <= fewTargets && l.replica == nil
	if ownsBatch {
		tx.setAside, tx.batch, tx.cached = tx.batch[:0], append(make([]byte, 0, len(tx.batch)+256), tx.batch...), true
	}
	tx.write(r)
	switch {
	case r.Seq == 0:
	case m.Size() > cacheChunkBytes && (int64(m.Size()) > l.memory.Limit()/8 || m.Size() > record.MaxRecycledBytes && l.memory.Used() > l.memory.Limit()):
		l.cache.add(r.Seq, nil, l.memory)
	case ownsBatch, m.Size() > record.MaxRecycledBytes: // the batch is never reused, and a second copy would keep the lock twice as long
		l.cache.add(r.Seq, record.LastBody(tx.batch, m), l.memory)
	default:
		l.cache.add(r.Seq, l.cache.copy(m), l.memory)
	}
}

// push adds the entries, and lists the durable ones in tx.record.
func (tx *Tx) push(m *router.Message, to []Target) {
	r, size, times := &tx.record, uint32(m.Size()), tx.log.storedTimes(m)
	var body sharedBody
	for _, target := range to {
		q := target.Queue
		if q.deleted {
			continue
		}
		entry := index.Entry{Index: q.next.Load(), Size: size, Tag: target.Tag}
		if q.keep == KeepAll {
			entry.Seq = r.Seq
			tx.log.growth.entries++
			r.Targets = append(r.Targets, record.Target{Queue: q.id, Index: entry.Index, Tag: target.Tag})
		} else {
			if body == nil {
				body = tx.newSharedBody(m)
			}
			body.hold()
			entry.Body = body
		}
		q.push(&entry, times)
		if !q.appended {
			q.appended, tx.appended = true, append(tx.appended, q)
		}
	}
}

// logBody writes a message that so far was only in memory.
func (tx *Tx) logBody(body []byte) (seq uint64) {
	r := record.Record{Kind: record.Message}
	record.DecodeBody(sharedBody(body).body(), &r.Message)
	tx.log.release(body)
	shift(&r.Message, tx.log.clockOffsetMs)
	r.Seq = tx.admitted(&r.Message)
	tx.writeMessage(&r)
	return r.Seq
}

// HasRoom reports whether Append would find room for a durable message of this Size.
func (tx *Tx) HasRoom(bytes int) bool {
	l := tx.log
	if l.writer == nil {
		return true
	}
	needed := int64(bytes) + record.OverheadBytes
	if needed+int64(len(tx.batch)) <= l.budget.Room() {
		return true
	}
	l.refusedBytes = needed + int64(len(tx.batch))
	l.compactor.wake()
	return false
}

func (tx *Tx) admit(bytes int) error {
	l := tx.log
	switch needed := bytes + record.OverheadBytes; {
	case needed <= tx.reservedBytes:
		tx.reservedBytes -= needed
	case l.closed:
		return ErrClosed
	case l.writer.Err() != nil:
		return l.writer.Err()
	case !tx.HasRoom(bytes):
		l.counters.refused.Add(1)
		return ErrFull
	}
	l.refusedBytes = 0
	return nil
}

// full reports whether the last message to ask, or any, would be refused now. It needs the lock.
func (l *Log) full() bool {
	return l.writer != nil && l.budget.Room() < max(l.refusedBytes, record.OverheadBytes)
}
