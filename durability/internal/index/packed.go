package index

import "slices"

// Packed is a block as checkpoints store it. It is immutable, and leaves out
// the entries that are only in memory.
type Packed struct {
	First uint64
	Earliest
	Tags []string
	Runs []byte
}

// Snapshot appends the list's blocks. Only those that changed cost more than a
// copy of a few words. It also closes blocks that removals have opened.
func (l *List) Snapshot(into []Packed) []Packed {
	for at, b := range l.blocks {
		into = append(into, Packed{b.first, b.Earliest, slices.Clip(b.tags), b.pack()})
		if at > 0 && at < len(l.blocks)-1 {
			b.close()
		}
		l.recount(b)
	}
	return into
}

// Each yields the block's entries, and reports whether the block is well formed.
func (p *Packed) Each(scratch *Scratch, yield func(index, seq uint64, size uint32)) bool {
	slots, ok := unpack(scratch.slots[:0], p.Runs, len(p.Tags))
	for place, s := range slots {
		if s.tag != 0 {
			yield(p.First+uint64(place), s.seq, s.size)
		}
	}
	return ok
}

// Restore adds a copy of a block after all others, and returns the index after
// its end. It refuses one that is malformed or out of order.
func (l *List) Restore(p *Packed, scratch *Scratch) (end uint64, ok bool) {
	slots, ok := unpack(scratch.slots[:0], p.Runs, len(p.Tags))
	b := &block{first: p.First, count: len(slots), Earliest: p.Earliest, packed: slices.Clone(p.Runs)}
	if !ok || b.end() < b.first || len(p.Tags) > 2*BlockSlots || l.search(p.First) < len(l.blocks) {
		return 0, false
	}
	for _, s := range slots {
		if s.tag != 0 {
			b.live++
		}
	}
	for _, tag := range p.Tags {
		b.addTag(tag)
	}
	if b.live > 0 {
		l.blocks = append(l.blocks, b)
		l.recount(b)
	}
	return b.end(), true
}

// SeqSet is a set of sequence numbers. The zero value is not ready: use SeqSet{}.
type SeqSet map[uint64]uint64

// Add reports whether seq is new to the set.
func (s SeqSet) Add(seq uint64) bool {
	word, bit := s[seq/64], uint64(1)<<(seq%64)
	if word&bit != 0 {
		return false
	}
	s[seq/64] = word | bit
	return true
}

// Has reports whether seq is in the set.
func (s SeqSet) Has(seq uint64) bool { return s[seq/64]&(1<<(seq%64)) != 0 }
