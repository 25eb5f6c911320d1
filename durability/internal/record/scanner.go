package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"sync"

	"holdfast/router"
)

const windowBytes = 64 << 10

var windows = sync.Pool{New: func() any { return new([windowBytes]byte) }}

// Frame is one intact record, or with the kind Damaged a stretch that holds none.
// It is valid until the Scanner moves on.
type Frame struct {
	Kind        Kind
	Offset, End int64
	codec       Codec
	content     []byte
}

// Decode fills r, which may then share the frame's memory.
func (f *Frame) Decode(r *Record) error {
	if f.codec == JSON {
		return decodeLine(f.Kind, f.content, r)
	}
	return decodeBinary(f.Kind, f.content, r)
}

// Seq is a Message's sequence number, found without decoding the rest.
func (f *Frame) Seq() uint64 {
	if f.codec == JSON {
		return lineSeq(f.content)
	}
	seq, _ := binary.Uvarint(f.content)
	return seq
}

// Scanner walks over a file's frames. After damage it goes on at the next intact record.
type Scanner struct {
	Frame
	source      io.ReaderAt
	size        int64
	pooled      *[windowBytes]byte
	window      []byte
	windowStart int64
	err         error
}

// NewScanner reads source from an offset, which is the start of a frame, up to size.
func NewScanner(source io.ReaderAt, codec Codec, offset, size int64) *Scanner {
	pooled := windows.Get().(*[windowBytes]byte)
	return &Scanner{Frame: Frame{End: offset, codec: codec}, source: source, size: size, pooled: pooled, window: pooled[:0]}
}

// Close ends the scan, and returns the read error that cut it short, if any.
func (s *Scanner) Close() error {
	if s.pooled != nil {
		windows.Put(s.pooled)
		s.pooled, s.window, s.content, s.size = nil, nil, nil, 0
	}
	return s.err
}

// TakeBody returns the body of the message that was just decoded, in memory of its own.
// A large one has been read into such memory, so it is not copied.
func (s *Scanner) TakeBody(m *router.Message) []byte {
	if s.codec != Binary || m.Size() <= max(windowBytes, cap(s.window)/2) {
		return AppendBody(make([]byte, 0, m.Size()+BodyOverheadBytes), m)
	}
	s.window = nil
	return LastBody(s.content, m)
}

// Next moves to the next frame, and reports whether there is one.
func (s *Scanner) Next() bool {
	s.Offset = s.End
	if len(s.peek(s.Offset, 1)) == 0 {
		return false
	}
	if s.codec == JSON {
		s.nextLine()
	} else {
		s.nextBinary()
	}
	return s.err == nil
}

// peek returns the bytes from an offset on: at least want, unless the file ends first.
func (s *Scanner) peek(offset, want int64) []byte {
	want = min(want, s.size-offset)
	if want <= 0 || s.err != nil {
		return nil
	}
	if skip := offset - s.windowStart; skip >= 0 && skip+want <= int64(len(s.window)) {
		return s.window[skip:]
	}
	length := min(max(want, windowBytes), s.size-offset, math.MaxInt)
	if length > int64(cap(s.window)) {
		s.window = make([]byte, length)
	}
	read, err := s.source.ReadAt(s.window[:length], offset)
	s.window, s.windowStart = s.window[:read], offset
	if errors.Is(err, io.EOF) {
		s.size = offset + int64(read)
	} else {
		s.err = err
	}
	return s.window
}

func (s *Scanner) nextBinary() {
	s.Kind, s.content, s.End = s.binaryAt(s.Offset)
	if s.End > s.Offset {
		return
	}
	// The length cannot be trusted, so try every offset.
	for s.End++; s.End < s.size && s.err == nil; s.End++ {
		if kind, _, _ := s.binaryAt(s.End); kind != Damaged {
			return
		}
	}
}

// binaryAt returns an end equal to the offset if not even the frame's head is intact.
func (s *Scanner) binaryAt(offset int64) (kind Kind, content []byte, end int64) {
	head := s.peek(offset, headBytes)
	if len(head) < headBytes {
		return Damaged, nil, offset
	}
	length, kind := binary.LittleEndian.Uint32(head), Kind(head[kindAt])
	if !kind.stored() || binary.LittleEndian.Uint32(head[kindAt:]) != kindAndCheck(length, kind, offset) {
		return Damaged, nil, offset
	}
	total := headBytes + int64(length)
	if offset+total > s.size {
		return Damaged, nil, s.size
	}
	frame := s.peek(offset, total)
	if int64(len(frame)) < total || crc32.Checksum(frame[headBytes:total], castagnoli) != binary.LittleEndian.Uint32(frame[crcAt:]) {
		return Damaged, nil, offset + total
	}
	return kind, frame[headBytes:total], offset + total
}

func (s *Scanner) nextLine() {
	s.Kind = Damaged
	if bytes.HasPrefix(s.peek(s.Offset, int64(len(linePrefix))), []byte(linePrefix)) {
		s.End = s.find(s.Offset, "\n") + 1
		if line := s.peek(s.Offset, s.End-s.Offset); int64(len(line)) >= s.End-s.Offset {
			s.content = line[:s.End-s.Offset-1]
			s.Kind = lineKind(s.content)
		}
	}
	if s.Kind == Damaged {
		s.End = max(s.find(s.Offset+1, linePrefix), s.Offset+1)
	}
}

// find returns the offset of the next occurrence of text, or the file's size.
func (s *Scanner) find(offset int64, text string) int64 {
	for {
		window := s.peek(offset, int64(len(text)))
		if len(window) < len(text) {
			return s.size
		}
		if at := bytes.Index(window, []byte(text)); at >= 0 {
			return offset + int64(at)
		}
		offset += int64(len(window) - len(text) + 1)
	}
}

// Sniff tells a file's codec, even if its start is damaged.
func Sniff(source io.ReaderAt, size int64) (Codec, error) {
	s := NewScanner(source, Binary, 0, size)
	if !bytes.HasPrefix(s.peek(0, int64(len(linePrefix))), []byte(linePrefix)) {
		for s.Next() {
			if s.Kind != Damaged {
				return Binary, s.Close()
			}
		}
	}
	return JSON, s.Close()
}
