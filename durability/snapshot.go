package durability

import (
	"cmp"
	"maps"
	"runtime"
	"slices"

	"holdfast/durability/internal/index"
	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
)

// snapshot is the state at one moment. It shares only immutable memory with the
// live state, so it is safe to write outside the lock.
type snapshot struct {
	nextSeq, nextQueueID uint64
	queues               []queueSnapshot
	retained             RetainedSnapshot
	spare                []index.Packed // for the blocks of the queues still to be captured
}

type queueSnapshot struct {
	name        string
	id          uint64
	keep        Keep
	next, begun uint64
	length      int64
	attributes  map[string][]byte
	blocks      []index.Packed
}

// newSnapshot makes room for the queues outside the lock, as there may be a million.
func (l *Log) newSnapshot() *snapshot {
	l.mu.Lock()
	queues := len(l.byID)
	l.mu.Unlock()
	return &snapshot{queues: make([]queueSnapshot, 0, queues+queues/16+16)}
}

// startSnapshot fixes the snapshot's moment. It needs the lock, and finishSnapshot must follow.
// From here on a queue is captured before its first change.
func (l *Log) startSnapshot(s *snapshot) {
	s.nextSeq, s.nextQueueID = l.nextSeq, l.nextQueueID
	if l.logsRetained() {
		s.retained = l.tx.RetainedSnapshot()
		s.retained.clockOffsetMs = 0 // the files hold the stored times
	}
	l.cuts++
	l.capturing = s
}

// finishSnapshot captures the queues that have not changed, and lets others have the lock in between.
func (l *Log) finishSnapshot() {
	const queuesPerSlice = 1024
	l.mu.Lock()
	defer l.mu.Unlock()
	visited := 0
	for _, q := range l.byID {
		q.capture()
		if visited++; visited%queuesPerSlice == 0 {
			l.mu.Unlock()
			runtime.Gosched()
			l.mu.Lock()
		}
	}
	l.capturing = nil
}

// capture comes before every change to what a snapshot has of the queue.
func (q *Queue) capture() {
	if q.cuts != q.log.cuts {
		q.addToSnapshot()
	}
}

func (q *Queue) addToSnapshot() {
	q.cuts = q.log.cuts
	if s := q.log.capturing; !q.deleted && (q.keep != KeepNothing || q.usedLog) {
		var queue queueSnapshot
		queue, s.spare = q.snapshot(s.spare)
		s.queues = append(s.queues, queue)
	}
}

// snapshot takes the memory for the blocks from spare, and returns what is left of it.
func (q *Queue) snapshot(spare []index.Packed) (queueSnapshot, []index.Packed) {
	s := queueSnapshot{q.name, q.id, q.keep, q.next.Load(), q.begun, q.length.Load(), q.attributes, nil}
	q.attributesShared = true
	if q.usedLog && s.length > 0 {
		if cap(spare) == 0 {
			spare = make([]index.Packed, 0, 64)
		}
		s.blocks = q.entries.Snapshot(spare)
		spare = s.blocks[len(s.blocks):]
		q.chargeIndex()
	}
	return s, spare
}

// records spells the snapshot as records that rebuild it.
func (s *snapshot) records(add func(*record.Record)) {
	slices.SortFunc(s.queues, func(a, b queueSnapshot) int { return cmp.Compare(a.id, b.id) })
	for i := range s.queues {
		s.queues[i].records(add)
	}
	r := record.Record{Kind: record.Retain}
	for m := range s.retained.All("") {
		r.Message = *m
		add(&r)
	}
	// Intact messages hang on their queue's record and index, so salvage gets a second copy.
	for i := range s.queues {
		if s.queues[i].keep != KeepNothing {
			r = s.queues[i].definition()
			add(&r)
			s.queues[i].index(add)
		}
	}
}

func (s *queueSnapshot) definition() record.Record {
	r := record.Record{Kind: record.Queue, Name: s.name, Numbers: record.Numbers{Queue: s.id, Keep: uint64(s.keep)}}
	if s.keep == KeepAll {
		r.Index, r.Begun, r.Count = s.next, s.begun, uint64(s.length)
	}
	return r
}

func (s *queueSnapshot) records(add func(*record.Record)) {
	if s.keep == KeepNothing {
		return
	}
	r := s.definition()
	add(&r)
	for _, key := range slices.Sorted(maps.Keys(s.attributes)) {
		r = record.Record{Kind: record.Put, Numbers: record.Numbers{Queue: s.id}, Name: key, Value: s.attributes[key]}
		add(&r)
	}
	s.index(add)
}

func (s *queueSnapshot) index(add func(*record.Record)) {
	if s.keep != KeepAll {
		return
	}
	var r record.Record
	for _, block := range s.blocks {
		r = record.Record{Kind: record.Entries, Tags: block.Tags, Value: block.Runs, Numbers: record.Numbers{
			Queue: s.id, Index: block.First,
			ArrivedUnixMs: uint64(block.ArrivedUnixMs), ExpiresUnixMs: uint64(block.ExpiresUnixMs),
		}}
		add(&r)
	}
}

// usage works out which messages some queue still wants, and how much of each
// segment they are. Doing it here spares every message a reference count.
func (s *snapshot) usage(segments []*segment.Segment) (live index.SeqSet, usages []segment.Usage) {
	live, usages = index.SeqSet{}, make([]segment.Usage, len(segments))
	for at := range usages {
		usages[at].Segment = segments[at]
	}
	var scratch index.Scratch
	at := -1
	count := func(_, seq uint64, size uint32) {
		if !live.Add(seq) {
			return
		}
		if at < 0 || seq < segments[at].FirstSeq || at+1 < len(segments) && seq >= segments[at+1].FirstSeq {
			at = segment.Place(segments, seq)
		}
		if at >= 0 {
			usages[at].Messages++
			usages[at].SizeBytes += int64(size)
		}
	}
	for i := range s.queues {
		for _, block := range s.queues[i].blocks {
			block.Each(&scratch, count)
		}
	}
	return live, usages
}

func (s *snapshot) entries() (count int64) {
	for i := range s.queues {
		count += s.queues[i].length
	}
	return count
}
