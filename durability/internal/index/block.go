package index

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"
)

// BlockSlots is the most entries in a block.
const BlockSlots = 256

// slot is an entry of an open block. The zero value is an entry that has left.
type slot struct {
	seq  uint64 // 0 if the message is only in memory
	size uint32
	tag  uint16 // 1 + its place in the block's tags
}

// block holds entries with consecutive indexes. It is open (slots), packed, or
// both while nothing changes. A packed form is never modified, only replaced.
type block struct {
	first       uint64
	count, live int
	Earliest
	tags   []string // only ever appended to
	slots  []slot
	bodies [][]byte // parallel to slots, up to the last message that is only in memory
	packed []byte
	// tagBytes is the memory of tags, and countedBytes what the List has counted for the block.
	tagBytes, countedBytes int
}

// A queue that keeps running empty would otherwise allocate a block per message.
var spareBlocks = sync.Pool{New: func() any { return new(block) }}

func (b *block) end() uint64 { return b.first + uint64(b.count) }

func (b *block) recycle() {
	*b = block{tags: b.tags, tagBytes: b.tagBytes, slots: b.slots[:0], bodies: b.bodies[:0]}
	spareBlocks.Put(b)
}

func (b *block) tagNumber(tag string) uint16 {
	for i := len(b.tags) - 1; i >= 0; i-- {
		if b.tags[i] == tag {
			return uint16(i + 1)
		}
	}
	b.addTag(tag)
	return uint16(len(b.tags))
}

func (b *block) addTag(tag string) {
	b.tags = append(b.tags, strings.Clone(tag))
	b.tagBytes += 32 + len(tag)
}

// bytes is the block's memory, without that of its messages.
func (b *block) bytes() int {
	const blockBytes, slotBytes, bodyBytes = 176, 16, 24
	return blockBytes + cap(b.slots)*slotBytes + cap(b.bodies)*bodyBytes + cap(b.packed) + b.tagBytes
}

// open readies the block for a change.
func (b *block) open() {
	if b.packed != nil {
		if len(b.slots) == 0 {
			b.slots, _ = unpack(slices.Grow(b.slots, b.count), b.packed, len(b.tags))
		}
		b.packed = nil
	}
}

// read returns the slots, in scratch if the block is not open.
func (b *block) read(scratch *[BlockSlots]slot) []slot {
	if len(b.slots) > 0 {
		return b.slots
	}
	slots, _ := unpack(scratch[:0], b.packed, len(b.tags))
	return slots
}

// pack spells the entries that are in the log as runs of equal ones, four varints
// each: how many, tag number (0: left the queue), step in seq, size.
func (b *block) pack() []byte {
	if b.packed != nil {
		return b.packed
	}
	var buffer [512]byte
	packed := buffer[:0]
	var run slot
	var runLength, lastSeq uint64
	for _, s := range b.slots {
		step := slot{}
		if s.seq != 0 {
			step, lastSeq = slot{s.seq - lastSeq, s.size, s.tag}, s.seq
		}
		if step != run && runLength > 0 {
			packed, runLength = appendRun(packed, runLength, run), 0
		}
		run = step
		runLength++
	}
	b.packed = slices.Clone(appendRun(packed, runLength, run))
	return b.packed
}

// close keeps only the packed form, and hands back the slots' memory.
func (b *block) close() (spare []slot) {
	if len(b.bodies) == 0 {
		b.pack()
		spare, b.slots = b.slots[:0], nil
	}
	return spare
}

func appendRun(packed []byte, length uint64, step slot) []byte {
	for _, number := range [...]uint64{length, uint64(step.tag), step.seq, uint64(step.size)} {
		packed = binary.AppendUvarint(packed, number)
	}
	return packed
}

func unpack(slots []slot, packed []byte, tags int) (_ []slot, ok bool) {
	var seq uint64
	for len(packed) > 0 {
		var run [4]uint64
		for i := range run {
			number, width := binary.Uvarint(packed)
			if width <= 0 {
				return nil, false
			}
			run[i], packed = number, packed[width:]
		}
		length, tag, step, size := run[0], run[1], run[2], run[3]
		if length > uint64(BlockSlots-len(slots)) || tag > uint64(tags) || tag != 0 && seq+step == 0 {
			return nil, false
		}
		for range length {
			if seq += step; tag == 0 {
				slots = append(slots, slot{})
			} else {
				slots = append(slots, slot{seq, uint32(size), uint16(tag)})
			}
		}
	}
	return slots, true
}
