// Package segment keeps the log's files: it appends to the newest segment, finds
// messages in all of them, compacts the old ones, and tells a torn tail from damage.
package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/space"
	"holdfast/internal/files/vfs"
)

// File names, besides those of segments.
const (
	CheckpointName = "checkpoint"
	draftName      = "draft.tmp"
)

// Name is the file name of a segment.
func Name(number uint64) string { return fmt.Sprintf("%016d.wal", number) }

func parseName(name string) (number uint64, ok bool) {
	number, err := strconv.ParseUint(strings.TrimSuffix(name, ".wal"), 10, 64)
	return number, err == nil && number > 0 && name == Name(number)
}

// IsLogFile reports whether a name is that of a segment or the checkpoint.
func IsLogFile(name string) bool {
	_, isSegment := parseName(name)
	return isSegment || name == CheckpointName
}

// Segment is one file of messages. It holds those from FirstSeq up to the next
// segment's FirstSeq that are still wanted.
type Segment struct {
	// Number names the file. A compacted one stands for all numbers up to Through.
	Number, Through uint64
	FirstSeq        uint64
	Codec           record.Codec
	bytes           atomic.Int64
	// removing tells a late reader that the file's absence is no damage.
	removing atomic.Bool
	// compactedLiveBytes is the estimate of its live messages when this process compacted it.
	compactedLiveBytes int64

	mu       sync.Mutex     // guards the rest
	marks    []mark         // learnt while reading, so neither stored nor recovered
	reported map[int64]bool // offsets of known damage
}

// Bytes is how much of the file has been written.
func (s *Segment) Bytes() int64 { return s.bytes.Load() }

// Store is the table of segments.
type Store struct {
	// Salvaging passes over damage, which the caller has reported. Set it before any concurrent use.
	Salvaging bool

	dir      vfs.Dir
	codec    record.Codec
	budget   *space.Budget
	onDamage func(Damage)
	readers  chan struct{} // one token for each Read under way

	// replacing keeps a reader from opening a new file by an old Segment.
	replacing sync.RWMutex
	mu        sync.Mutex
	segments  []*Segment // under mu; in order of Number and FirstSeq, and the last is being appended to

	checkpointBytes atomic.Int64
	marked          uint64 // the segment that the marker names; only the one who syncs uses it
}

// NewStore takes over the segments of a layout. onDamage hears once of each
// damaged stretch that reading meets.
func NewStore(dir vfs.Dir, layout *Layout, codec record.Codec, budget *space.Budget, onDamage func(Damage)) *Store {
	s := &Store{dir: dir, codec: codec, budget: budget, onDamage: onDamage, marked: layout.marked, readers: make(chan struct{}, maxReaders)}
	for _, file := range slices.Concat(layout.Old, layout.Tail) {
		segment := &Segment{Number: file.Number, Through: file.through, FirstSeq: file.firstSeq, Codec: file.Codec}
		segment.bytes.Store(file.Bytes)
		s.segments = append(s.segments, segment)
	}
	if layout.Checkpoint != nil {
		s.checkpointBytes.Store(layout.Checkpoint.Bytes)
	}
	return s
}

// Segments returns the table as it is now, oldest first.
func (s *Store) Segments() []*Segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.segments)
}

// Bytes is the size of the segments and the checkpoint.
func (s *Store) Bytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	total := s.checkpointBytes.Load()
	for _, segment := range s.segments {
		total += segment.Bytes()
	}
	return total
}

// Use measures the files for the budget.
func (s *Store) Use() space.Use {
	use := space.Use{Bytes: s.Bytes()}
	for _, segment := range s.Segments() {
		use.LargestSegmentBytes = max(use.LargestSegmentBytes, segment.Bytes())
	}
	return use
}

// CheckpointBytes is the size of the checkpoint, or 0 if there is none.
func (s *Store) CheckpointBytes() int64 { return s.checkpointBytes.Load() }

// Place returns which of the segments would hold a message, or -1.
func Place(segments []*Segment, seq uint64) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].FirstSeq > seq }) - 1
}

// replace swaps neighbouring segments for others.
func (s *Store) replace(old []*Segment, with ...*Segment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := len(s.segments)
	if len(old) > 0 {
		at = slices.Index(s.segments, old[0])
	}
	s.segments = slices.Replace(s.segments, at, at+len(old), with...)
}

// Remove deletes a segment that nothing needs.
func (s *Store) Remove(segment *Segment) error {
	segment.removing.Store(true)
	if err := removeIfPresent(s.dir, Name(segment.Number)); err != nil {
		return err
	}
	s.replace([]*Segment{segment})
	return nil
}

func removeIfPresent(dir vfs.Dir, name string) error {
	if err := dir.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
