// Package index lists the entries of one queue in little memory. Only the blocks
// at its two ends are open; those between cost a few bytes per entry at most,
// and next to nothing where entries are alike.
package index

import (
	"math"
	"slices"
	"sort"
)

// Entry is a message's place in a queue.
type Entry struct {
	Index uint64
	// Seq finds the message in the log. If it is 0, Body holds the message.
	Seq  uint64
	Size uint32
	Tag  string
	Body []byte
}

// Earliest bounds the times of some entries from below, so that a sweep for
// expired ones can pass them over unread. An ExpiresUnixMs of 0 is never.
type Earliest struct{ ArrivedUnixMs, ExpiresUnixMs int64 }

// Never is the Earliest of no entries.
var Never = Earliest{ArrivedUnixMs: math.MaxInt64}

// Shifted moves the times that are not never.
func (e Earliest) Shifted(byMs int64) Earliest {
	if e.ArrivedUnixMs != Never.ArrivedUnixMs {
		e.ArrivedUnixMs += byMs
	}
	if e.ExpiresUnixMs != 0 {
		e.ExpiresUnixMs += byMs
	}
	return e
}

// Include lowers the bounds to cover other.
func (e *Earliest) Include(other Earliest) {
	e.ArrivedUnixMs = min(e.ArrivedUnixMs, other.ArrivedUnixMs)
	if other.ExpiresUnixMs != 0 && (e.ExpiresUnixMs == 0 || other.ExpiresUnixMs < e.ExpiresUnixMs) {
		e.ExpiresUnixMs = other.ExpiresUnixMs
	}
}

// List is the entries of a queue, in order of index. The zero value is empty.
type List struct {
	blocks []*block
	bytes  int64 // the sum of their countedBytes
}

// Bytes is the list's memory, without that of its messages.
func (l *List) Bytes() int64 { return l.bytes }

// recount follows any change to a block.
func (l *List) recount(b *block) {
	bytes := b.bytes()
	l.bytes, b.countedBytes = l.bytes+int64(bytes-b.countedBytes), bytes
}

// Scratch is working memory for Walk.
type Scratch struct {
	slots [BlockSlots]slot
	entry Entry
}

// Push adds an entry, whose index is above all others.
func (l *List) Push(e *Entry, times Earliest) {
	b := l.tailFor(e)
	b.open()
	if e.Seq == 0 {
		b.bodies = append(append(b.bodies, make([][]byte, b.count-len(b.bodies))...), e.Body)
	}
	b.slots = append(b.slots, slot{e.Seq, e.Size, b.tagNumber(e.Tag)})
	b.count++
	b.live++
	b.Include(times)
	l.recount(b)
}

func (l *List) tailFor(e *Entry) *block {
	var spare []slot
	if n := len(l.blocks); n > 0 {
		tail := l.blocks[n-1]
		if tail.count < BlockSlots && tail.end() == e.Index {
			return tail
		}
		if n > 2 {
			spare = tail.close()
			l.recount(tail)
		}
	}
	b := spareBlocks.Get().(*block)
	b.first, b.Earliest = e.Index, Never
	if len(b.tags) != 1 || b.tags[0] != e.Tag {
		b.tags, b.tagBytes = nil, 0 // another queue's tags must not reach this one's checkpoint
	}
	if cap(spare) > cap(b.slots) {
		b.slots = spare
	}
	l.blocks = append(l.blocks, b)
	return b
}

// search returns the place of the first block that ends after index.
func (l *List) search(index uint64) int {
	if len(l.blocks) == 0 || index < l.blocks[0].end() {
		return 0
	}
	return sort.Search(len(l.blocks), func(i int) bool { return index < l.blocks[i].end() })
}

// Remove takes an entry out, if it is there, and returns its Size and Body.
func (l *List) Remove(index uint64) (size uint32, body []byte, found bool) {
	at := l.search(index)
	if at == len(l.blocks) || index < l.blocks[at].first {
		return 0, nil, false
	}
	b := l.blocks[at]
	if b.packed != nil {
		b.open()
		l.recount(b)
	}
	place := int(index - b.first)
	removed := b.slots[place]
	if removed.tag == 0 {
		return 0, nil, false
	}
	b.slots[place] = slot{}
	if place < len(b.bodies) {
		body, b.bodies[place] = b.bodies[place], nil
	}
	if b.live--; b.live == 0 {
		l.dropBlock(at)
	}
	return removed.size, body, true
}

// RemoveRun takes out entries of the log from one index up to another, and returns their number and Size.
// It stops at one that is absent or only in memory, and at the end of the first's block.
func (l *List) RemoveRun(from, before uint64) (count int, bytes int64) {
	at := l.search(from)
	if at == len(l.blocks) || from < l.blocks[at].first || from >= before {
		return 0, 0
	}
	b := l.blocks[at]
	if b.packed != nil {
		b.open()
		l.recount(b)
	}
	run := b.slots[from-b.first : min(before, b.end())-b.first]
	for ; count < len(run) && run[count].seq != 0; count++ {
		bytes, run[count] = bytes+int64(run[count].size), slot{}
	}
	if b.live -= count; b.live == 0 {
		l.dropBlock(at)
	}
	return count, bytes
}

func (l *List) dropBlock(at int) {
	l.bytes -= int64(l.blocks[at].countedBytes)
	l.blocks[at].recycle()
	if at == 0 && len(l.blocks) > 16 {
		l.blocks[0], l.blocks = nil, l.blocks[1:]
	} else {
		l.blocks = slices.Delete(l.blocks, at, at+1)
	}
}

// Walk yields the entries from one index up to, not including, another. The
// list must not change meanwhile, and each Entry is valid only during its call.
func (l *List) Walk(from, before uint64, scratch *Scratch, yield func(*Entry) bool) {
	for _, b := range l.blocks[l.search(from):] {
		if b.first >= before {
			return
		}
		slots := b.read(&scratch.slots)
		for index := max(from, b.first); index < min(before, b.end()); index++ {
			place := index - b.first
			s := slots[place]
			if s.tag == 0 {
				continue
			}
			e := &scratch.entry
			if e.Index, e.Seq, e.Size, e.Tag, e.Body = index, s.seq, s.size, b.tags[s.tag-1], nil; s.seq == 0 {
				e.Body = b.bodies[place]
			}
			if !yield(e) {
				return
			}
		}
	}
}

// Last returns the highest index.
func (l *List) Last(scratch *Scratch) (index uint64, found bool) {
	if len(l.blocks) == 0 {
		return 0, false
	}
	b := l.blocks[len(l.blocks)-1]
	slots := b.read(&scratch.slots)
	place := len(slots) - 1
	for slots[place].tag == 0 { // no block is empty
		place--
	}
	return b.first + uint64(place), true
}

// Bodies yields the Body of each entry that has one.
func (l *List) Bodies(yield func([]byte) bool) {
	for _, b := range l.blocks {
		for _, body := range b.bodies {
			if body != nil && !yield(body) {
				return
			}
		}
	}
}

// Count is the number of entries that Walk would yield.
func (l *List) Count(from, before uint64, scratch *Scratch) (count int) {
	for _, b := range l.blocks[l.search(from):] {
		low, high := max(from, b.first), min(before, b.end())
		if low >= high {
			break
		}
		for _, s := range b.read(&scratch.slots)[low-b.first : high-b.first] {
			if s.tag != 0 {
				count++
			}
		}
	}
	return count
}

// FirstDue finds the first block from an index on whose times are due, and returns its range.
func (l *List) FirstDue(from uint64, due func(Earliest) bool) (first, before uint64, found bool) {
	for _, b := range l.blocks[l.search(from):] {
		if due(b.Earliest) {
			return max(from, b.first), b.end(), true
		}
	}
	return 0, 0, false
}

// Times bounds those of the entries from one index up to another.
func (l *List) Times(from, before uint64) Earliest {
	times := Never
	for _, b := range l.blocks[l.search(from):] {
		if b.first >= before {
			break
		}
		times.Include(b.Earliest)
	}
	return times
}

// ShiftTimes moves the times of every block.
func (l *List) ShiftTimes(byMs int64) {
	for _, b := range l.blocks {
		b.Earliest = b.Shifted(byMs)
	}
}

// SetTimes gives a block that FirstDue returned its true times, unless it has grown since.
func (l *List) SetTimes(before uint64, times Earliest) {
	if at := l.search(before - 1); at < len(l.blocks) && l.blocks[at].end() == before {
		l.blocks[at].Earliest = times
	}
}

// MoveToLog hands each message that is only in memory to store, which returns its Seq.
func (l *List) MoveToLog(store func(body []byte) uint64) {
	for _, b := range l.blocks {
		for place, body := range b.bodies {
			if body != nil {
				b.slots[place].seq, b.packed = store(body), nil
			}
		}
		b.bodies = nil
		l.recount(b)
	}
}
