package durability

import (
	"bytes"
	"iter"
	"maps"

	"holdfast/durability/internal/record"
	"holdfast/router"
)

// Tx is exclusive access to the state, from Begin to Commit. There is no rollback.
// A deleted queue ignores every change.
type Tx struct {
	log      *Log
	batch    []byte
	record   record.Record  // reused by Append
	stored   router.Message // see toStored
	removal  record.Numbers
	appended []*Queue

	reservedBytes int    // see Reserve
	lent          []byte // see Lend
	// cached is set if the cache has a part of batch. The batch of the next Tx is then setAside.
	cached   bool
	setAside []byte
}

// Begin takes the log's one lock. Keep it for one batch of work.
func (l *Log) Begin() *Tx {
	l.mu.Lock()
	return &l.tx
}

// Commit releases the lock. A crash keeps all of the Tx or none of it. It does no
// I/O: a commit that nobody waits for is written within milliseconds. The position
// is 0 if nothing was logged.
func (tx *Tx) Commit() Position {
	l := tx.log
	position := tx.submit()
	var few [32]*Queue
	appended := append(few[:0], tx.appended...)
	for _, q := range appended {
		q.appended = false
	}
	clear(tx.appended)
	tx.appended, tx.reservedBytes, tx.lent = tx.appended[:0], 0, nil
	l.mu.Unlock()

	for _, q := range appended {
		if notify := q.onAppend.Load(); notify != nil {
			(*notify)()
		}
	}
	return position
}

func (tx *Tx) submit() Position {
	tx.endRemoval()
	l := tx.log
	if l.replica != nil {
		position := l.replica.submit(tx.batch)
		tx.batch = record.Recycle(tx.batch)
		return position
	}
	if len(tx.batch) == 0 {
		return 0
	}
	tx.batch = record.AppendMark(tx.batch, record.Commit)
	l.logged(len(tx.batch))
	if tx.cached {
		position := l.writer.SubmitShared(tx.batch)
		tx.batch, tx.setAside, tx.cached = tx.setAside, nil, false
		return Position(position)
	}
	var position uint64
	position, tx.batch = l.writer.Submit(tx.batch)
	return Position(position)
}

// logged counts a commit's bytes towards the next checkpoint. It needs the lock.
func (l *Log) logged(bytes int) {
	if l.growth.loggedBytes += int64(bytes); l.growth.loggedBytes > l.budget.Room() {
		l.compactor.wake() // at this rate its next round may be too late
	}
}

// write adds a record to the commit.
func (tx *Tx) write(r *record.Record) {
	tx.endRemoval()
	tx.batch = record.Append(tx.batch, r)
	if r.Kind != record.Begin {
		tx.log.growth.appends++
	}
}

// change applies a record, and logs it if it is to last.
func (tx *Tx) change(r *record.Record, lasting bool) {
	if err := tx.log.apply(r); err != nil {
		panic("durability: a queue was used with a log that it does not belong to")
	}
	if lasting {
		tx.write(r)
	}
}

func (tx *Tx) changeQueue(q *Queue, r *record.Record) {
	if !q.deleted {
		r.Queue = q.id
		tx.change(r, q.keep != KeepNothing)
	}
}

func (l *Log) possible(keep Keep) Keep {
	if l.writer == nil {
		return KeepNothing
	}
	return min(keep, KeepNothing)
}

// CreateQueue returns the queue of this name. One that exists is left as it is.
func (tx *Tx) CreateQueue(name string, keep Keep) *Queue {
	l := tx.log
	if l.byName[name] == nil {
		keep = l.possible(keep)
		numbers := record.Numbers{Queue: l.nextQueueID, Keep: uint64(keep)}
		definition := record.Record{Kind: record.Queue, Name: name, Numbers: numbers}
		if tx.change(&definition, keep != KeepNothing); keep == KeepAll {
			tx.write(&definition) // a second copy, or one bad byte would cost the whole backlog
		}
	}
	return l.byName[name]
}

// DeleteQueue removes a queue with its entries and attributes.
func (tx *Tx) DeleteQueue(q *Queue) {
	tx.releaseQueue(q)
	tx.changeQueue(q, &record.Record{Kind: record.Drop})
}

// releaseQueue notes that a checkpoint would free the space of a queue that is about to go.
func (tx *Tx) releaseQueue(q *Queue) {
	if q.usedLog {
		tx.log.growth.releasedBytes += record.Binary.StoredBytes(q.length.Load(), q.Bytes())
	}
	if q.keep != KeepNothing {
		tx.log.growth.shrunkBytes += q.attributeSize
	}
}

// releaseAttribute notes that a checkpoint would free the space of an attribute that is about to go.
func (tx *Tx) releaseAttribute(q *Queue, key string) {
	if q.keep != KeepNothing {
		tx.log.growth.shrunkBytes += int64(len(key) + len(q.attributes[key]))
	}
}

// SetKeep changes what survives of a queue, including what it already holds.
func (tx *Tx) SetKeep(q *Queue, keep Keep) {
	l := tx.log
	if keep = l.possible(keep); keep == q.keep || q.deleted {
		return
	}
	q.capture()
	// To recovery this is one queue deleted and another created.
	if q.keep != KeepNothing {
		tx.write(&record.Record{Kind: record.Drop, Numbers: record.Numbers{Queue: q.id}})
	}
	delete(l.byID, q.id)
	q.id, l.nextQueueID = l.nextQueueID, l.nextQueueID+1
	l.byID[q.id] = q
	q.setKeep(keep)
	if keep == KeepAll {
		q.entries.MoveToLog(tx.logBody)
		q.chargeIndex()
	}
	snapshot, _ := q.snapshot(nil)
	if keep == KeepAll {
		tx.write(new(snapshot.definition())) // the second copy
	}
	snapshot.records(tx.write)
}

// Put sets an attribute: small state that is kept with the queue. It always has room.
func (tx *Tx) Put(q *Queue, key string, value []byte) {
	if old, ok := q.attributes[key]; !ok || !bytes.Equal(old, value) {
		if len(value) < len(old) {
			tx.releaseAttribute(q, key)
		}
		tx.changeQueue(q, &record.Record{Kind: record.Put, Name: key, Value: value})
	}
}

// Delete removes an attribute, if the queue has it.
func (tx *Tx) Delete(q *Queue, key string) {
	if _, ok := q.attributes[key]; ok {
		tx.releaseAttribute(q, key)
		tx.changeQueue(q, &record.Record{Kind: record.Delete, Name: key})
	}
}

// Attributes yields a queue's attributes in no particular order. Use it before Commit.
// The values are immutable and stay valid.
func (tx *Tx) Attributes(q *Queue) iter.Seq2[string, []byte] { return maps.All(q.attributes) }

// Remove takes an entry out of its queue, and reports whether it was there. It
// always has room. Removals of consecutive indexes share one record.
func (tx *Tx) Remove(q *Queue, index uint64) bool {
	size, found := q.remove(index)
	if found {
		tx.removed(q, index, 1, int64(size))
	}
	return found
}

// RemoveRange is Remove for each index from one up to, not including, another.
func (tx *Tx) RemoveRange(q *Queue, from, before uint64) {
	for from < before {
		count, bytes := q.removeBegun(from, before)
		if count > 0 {
			tx.removed(q, from, count, bytes)
		} else {
			tx.Remove(q, from)
		}
		from += uint64(max(count, 1))
	}
}

// removed logs that so many entries, from an index on, have left.
func (tx *Tx) removed(q *Queue, index uint64, count int, bytes int64) {
	if q.usedLog {
		tx.log.growth.releasedBytes += bytes + int64(count)*record.OverheadBytes
		tx.log.growth.entries -= int64(count)
	}
	if q.keep != KeepAll {
		return
	}
	if run := &tx.removal; run.Queue != q.id || run.Index+run.Count != index {
		tx.endRemoval()
		run.Queue, run.Index = q.id, index
	}
	tx.removal.Count += uint64(count)
}

func (tx *Tx) endRemoval() {
	if tx.removal.Count > 0 {
		tx.batch = record.Append(tx.batch, &record.Record{Kind: record.Remove, Numbers: tx.removal})
		tx.removal = record.Numbers{}
	}
}

// DropOldest removes the oldest entry that has not begun, and reports whether there was one.
func (tx *Tx) DropOldest(q *Queue) bool {
	oldest, found := q.firstFrom(q.begun)
	return found && tx.Remove(q, oldest)
}

// DropNewest removes the newest entry, unless it has begun, and reports whether it did.
func (tx *Tx) DropNewest(q *Queue) bool {
	newest, found := q.entries.Last(&tx.log.scratch)
	return found && newest >= q.begun && tx.Remove(q, newest)
}

// SkipTo leaves the indexes below next unused, for the caller to number other
// things with. A single node logs nothing, so after a restart it may have to be repeated.
func (tx *Tx) SkipTo(q *Queue, next uint64) {
	if next <= q.next.Load() {
		return
	}
	q.capture()
	q.next.Store(next)
	// This member's checkpoints will have it, so a later leader must not use those indexes.
	if tx.log.replica != nil && q.keep == KeepAll && !q.deleted {
		tx.write(&record.Record{Kind: record.Queue, Name: q.name, Numbers: record.Numbers{Queue: q.id, Index: next, Begun: q.begun}})
	}
}
