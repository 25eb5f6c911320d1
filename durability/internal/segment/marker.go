package segment

import (
	"fmt"
	"strconv"
	"strings"
)

// The marker is an empty file whose name says which is the newest synced segment.
// Without it, a log that lost that segment would look like one that never had it.
// It is never ahead of the disk and may lag, so it needs no sync.
const markerPrefix = "newest-"

func markerName(number uint64) string { return fmt.Sprint(markerPrefix, number) }

func parseMarker(name string) (number uint64, ok bool) {
	number, err := strconv.ParseUint(strings.TrimPrefix(name, markerPrefix), 10, 64)
	return number, err == nil && number > 0 && name == markerName(number)
}

// IsMarker reports whether a name is that of a marker.
func IsMarker(name string) bool {
	_, ok := parseMarker(name)
	return ok
}

func (l *Layout) noteMarker(number uint64) {
	if older := min(number, l.marked); older > 0 {
		l.leftovers = append(l.leftovers, markerName(older))
	}
	l.marked = max(l.marked, number)
}

// mark moves the marker to a segment whose name and header are synced. No data depends
// on it, so a failure is left to the next call. Only the one who syncs may call it.
func (s *Store) mark(number uint64) {
	if number <= s.marked {
		return
	}
	if s.marked > 0 && s.dir.Rename(markerName(s.marked), markerName(number)) == nil {
		s.marked = number
	} else if file, err := s.dir.Create(markerName(number)); err == nil && file.Close() == nil {
		s.marked = number
	}
}
