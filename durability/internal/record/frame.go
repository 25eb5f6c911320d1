package record

import (
	"encoding/binary"
	"hash/crc32"
)

// A binary frame, in little-endian order:
//
//	0        4      5            8         12
//	+--------+------+------------+---------+----------------+
//	| length | kind | head check | CRC-32C | content ...    |
//	+--------+------+------------+---------+----------------+
//
// The CRC covers the content. The head check covers the length, the kind and the
// frame's offset in its file: a length can be trusted without the content, and
// a copy of a frame inside a payload does not pass for a record.
const (
	kindAt    = 4
	crcAt     = 8
	headBytes = 12
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// kindAndCheck is the second word of a frame's head.
func kindAndCheck(length uint32, kind Kind, offset int64) uint32 {
	const mixer = 0x9e3779b97f4a7c15
	hash := (uint64(length)<<8 | uint64(kind)) * mixer
	hash = (hash ^ hash>>32 ^ uint64(offset)) * mixer
	return uint32(hash>>40)<<8 | uint32(kind)
}

func cutFrame(batch []byte) (kind Kind, content, rest []byte) {
	end := headBytes + int(binary.LittleEndian.Uint32(batch))
	return Kind(batch[kindAt]), batch[headBytes:end], batch[end:]
}

// NextCommit measures a batch up to the end of its first Commit or Cut, and
// returns the Seq of the last message in that part, or 0.
func NextCommit(batch []byte) (length int, last Kind, lastSeq uint64) {
	rest := batch
	for len(rest) > 0 && last != Commit && last != Cut {
		var content []byte
		if last, content, rest = cutFrame(rest); last == Message {
			lastSeq, _ = binary.Uvarint(content)
		}
	}
	return len(batch) - len(rest), last, lastSeq
}

// Sealer turns batches into the bytes of a file. It is a step of its own so that
// checksums and JSON are computed outside the lock under which batches are built.
type Sealer struct {
	Codec Codec
	lines []byte
}

// Seal returns what to write at this offset. It may change the batch, and the
// result is valid until the next call.
func (s *Sealer) Seal(batch []byte, offset int64) []byte {
	if s.Codec == JSON {
		return s.sealJSON(batch)
	}
	for rest := batch; len(rest) > 0; {
		kind, content, after := cutFrame(rest)
		binary.LittleEndian.PutUint32(rest[kindAt:], kindAndCheck(uint32(len(content)), kind, offset))
		binary.LittleEndian.PutUint32(rest[crcAt:], crc32.Checksum(content, castagnoli))
		offset += int64(headBytes + len(content))
		rest = after
	}
	return batch
}

func (s *Sealer) sealJSON(batch []byte) []byte {
	s.lines = Recycle(s.lines)
	var r Record
	for len(batch) > 0 {
		kind, content, rest := cutFrame(batch)
		if err := decodeBinary(kind, content, &r); err != nil {
			panic("record: a batch holds a frame that Append did not make")
		}
		s.lines, batch = appendLine(s.lines, &r), rest
	}
	return s.lines
}

// MaxRecycledBytes is the largest buffer that Recycle keeps.
const MaxRecycledBytes = 2 << 20

// Recycle empties a buffer for reuse, unless a burst has left it too large to keep.
func Recycle(buffer []byte) []byte {
	if cap(buffer) > MaxRecycledBytes {
		return nil
	}
	return buffer[:0]
}
