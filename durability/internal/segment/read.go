package segment

import (
	"errors"
	"io/fs"
	"math"
	"sort"

	"holdfast/durability/internal/record"
	"holdfast/internal/files/vfs"
)

// markEveryBytes bounds how far a read scans before it reaches its first message.
const markEveryBytes = 16 << 10

// maxReaders bounds the file descriptors and buffers that reads hold, however many queues are behind.
const maxReaders = 8

// mark is where a message starts in its file.
type mark struct {
	seq    uint64
	offset int64
}

// Want asks for a message. Read sets Body, or leaves it nil if the log does not have it.
type Want struct {
	Seq  uint64
	Size uint32
	Body []byte
}

// Read fetches written messages, given in order of Seq.
func (s *Store) Read(wants []Want) error {
	s.readers <- struct{}{}
	defer func() { <-s.readers }()
	bytes := 0
	for _, want := range wants {
		bytes += int(want.Size) + record.BodyOverheadBytes
	}
	// The bodies get memory of their own, so that a few small ones pin no read buffer.
	var arena []byte
	if len(wants) > 1 {
		arena = make([]byte, 0, bytes)
	}
	for len(wants) > 0 {
		segment, file, beforeSeq, err := s.open(wants[0].Seq)
		count := sort.Search(len(wants), func(i int) bool { return wants[i].Seq >= beforeSeq })
		if file != nil {
			arena, err = s.readFrom(segment, file, wants[:count], arena)
			_ = file.Close()
		}
		if err != nil {
			return err
		}
		wants = wants[count:]
	}
	return nil
}

// open returns a nil file if no segment can hold the message.
func (s *Store) open(seq uint64) (segment *Segment, file vfs.File, beforeSeq uint64, err error) {
	s.replacing.RLock()
	defer s.replacing.RUnlock()
	beforeSeq = math.MaxUint64
	s.mu.Lock()
	at := Place(s.segments, seq)
	if at >= 0 {
		segment = s.segments[at]
	}
	if at+1 < len(s.segments) {
		beforeSeq = s.segments[at+1].FirstSeq
	}
	s.mu.Unlock()
	if segment != nil {
		if file, err = s.dir.Open(Name(segment.Number)); errors.Is(err, fs.ErrNotExist) {
			s.report(segment, &record.Frame{}, reasonMissing)
			err = nil
		}
	}
	return segment, file, beforeSeq, err
}

func (s *Store) readFrom(segment *Segment, file vfs.File, wants []Want, arena []byte) ([]byte, error) {
	scan := record.NewScanner(file, segment.Codec, segment.markBefore(wants[0].Seq), segment.Bytes())
	var r record.Record
	var nextMark int64
	for len(wants) > 0 && scan.Next() {
		if scan.Kind == record.Damaged {
			s.report(segment, &scan.Frame, reasonChecksum)
		}
		if scan.Kind != record.Message {
			continue
		}
		seq := scan.Seq()
		if scan.Offset >= nextMark {
			nextMark = segment.addMark(mark{seq, scan.Offset})
		}
		for len(wants) > 0 && wants[0].Seq <= seq {
			if wants[0].Seq == seq && scan.Decode(&r) == nil {
				if len(wants) == 1 && arena == nil {
					wants[0].Body = scan.TakeBody(&r.Message)
				} else {
					start := len(arena)
					arena = record.AppendBody(arena, &r.Message)
					wants[0].Body = arena[start:len(arena):len(arena)]
				}
			}
			wants = wants[1:]
		}
		if len(wants) > 0 && wants[0].Seq > seq+1 {
			scan.End = max(scan.End, segment.markBefore(wants[0].Seq))
		}
	}
	return arena, scan.Close()
}

func (s *Segment) markBefore(seq uint64) (offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if after := sort.Search(len(s.marks), func(i int) bool { return s.marks[i].seq > seq }); after > 0 {
		return s.marks[after-1].offset
	}
	return 0
}

// addMark keeps the mark if it is far enough beyond the last, and says where the next is due.
func (s *Segment) addMark(m mark) (nextOffset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.marks) == 0 || m.offset >= s.marks[len(s.marks)-1].offset+markEveryBytes {
		s.marks = append(s.marks, m)
	}
	return s.marks[len(s.marks)-1].offset + markEveryBytes
}

func (s *Store) report(segment *Segment, frame *record.Frame, reason string) {
	if s.Salvaging || segment.removing.Load() {
		return
	}
	segment.mu.Lock()
	known := segment.reported[frame.Offset]
	if segment.reported == nil {
		segment.reported = map[int64]bool{}
	}
	segment.reported[frame.Offset] = true
	segment.mu.Unlock()
	if !known {
		s.onDamage(Damage{Name(segment.Number), frame.Offset, frame.End - frame.Offset, reason})
	}
}

func (s *Segment) damaged() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.reported) > 0
}
