package segment

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"holdfast/durability/internal/record"
)

var errDamagedSource = errors.New("a segment is damaged, and is kept as it is until the log is repaired")

// Usage is what some queue still wants of a segment.
type Usage struct {
	Segment             *Segment
	Messages, SizeBytes int64
}

// Group is neighbouring segments that compact into one file.
type Group struct {
	Usages           []Usage
	bytes, liveBytes int64
}

// Plan picks what to compact among the segments that a checkpoint needs, which
// are given in order. A copy has to free a third of what it reads, or a tenth if
// space is short. Groups that cost least to copy come first.
func (s *Store) Plan(usages []Usage, urgent bool) []Group {
	var groups []Group
	var wastedBytes int64
	extendable := false
	for _, usage := range usages {
		segment := usage.Segment
		bytes, liveBytes := segment.Bytes(), segment.Codec.StoredBytes(usage.Messages, usage.SizeBytes)
		if segment.compactedLiveBytes > 0 {
			// Its size is known to have been all live, whatever the estimate said.
			liveBytes = int64(float64(bytes) * float64(liveBytes) / float64(segment.compactedLiveBytes))
		}
		liveBytes = min(liveBytes, bytes)
		wastedBytes += bytes - liveBytes
		small := bytes < s.budget.SegmentBytes()/16
		if segment.damaged() || !small && !worthCopying(bytes, liveBytes, urgent) {
			extendable = false
			continue
		}
		if !extendable || groups[len(groups)-1].liveBytes+liveBytes > s.budget.SegmentBytes()/2 {
			groups, extendable = append(groups, Group{}), true
		}
		g := &groups[len(groups)-1]
		g.Usages, g.bytes, g.liveBytes = append(g.Usages, usage), g.bytes+bytes, g.liveBytes+liveBytes
	}
	// A little waste is left alone: most of it is a queue's head, about to go anyway.
	tolerable := !urgent && wastedBytes < min(2*s.budget.SegmentBytes(), 16<<20)
	groups = slices.DeleteFunc(groups, func(g Group) bool {
		return len(g.Usages) < 8 && (tolerable || !worthCopying(g.bytes, g.liveBytes, urgent))
	})
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(a.liveBytes, b.liveBytes) })
	return groups
}

func worthCopying(bytes, liveBytes int64, urgent bool) bool {
	if urgent {
		return liveBytes*10 < bytes*9
	}
	return liveBytes*3 < bytes*2
}

// Compact replaces neighbouring segments by one that holds only their live
// messages, in the same order. It takes the first one's name and lists the others
// in its header, so no checkpoint has to change. Damage stops it, unless Salvaging.
func (s *Store) Compact(usages []Usage, live func(seq uint64) bool) error {
	first, last := usages[0].Segment, usages[len(usages)-1].Segment
	merged := &Segment{Number: first.Number, Through: last.Through, FirstSeq: first.FirstSeq, Codec: s.codec}
	d := s.newDraft(record.RoleCompacted, record.Numbers{Segment: merged.Number, Through: merged.Through, Seq: merged.FirstSeq})
	var sources []*Segment
	for _, usage := range usages {
		sources = append(sources, usage.Segment)
		merged.compactedLiveBytes += s.codec.StoredBytes(usage.Messages, usage.SizeBytes)
		if d.err == nil {
			err := s.copyLive(usage.Segment, d, live)
			if err == nil && usage.Segment.damaged() {
				err = errDamagedSource
			}
			d.err = errors.Join(d.err, err)
		}
	}
	err := d.finish(Name(merged.Number), func() {
		merged.bytes.Store(d.bytes)
		s.replace(sources, merged)
	})
	for _, source := range sources[1:] {
		if err == nil {
			err = removeIfPresent(s.dir, Name(source.Number))
		}
	}
	return err
}

func (s *Store) copyLive(source *Segment, d *Draft, live func(seq uint64) bool) error {
	file, err := s.dir.Open(Name(source.Number))
	if errors.Is(err, fs.ErrNotExist) {
		s.report(source, &record.Frame{}, reasonMissing)
	}
	if err != nil {
		return err
	}
	scan := record.NewScanner(file, source.Codec, 0, source.Bytes())
	var r record.Record
	for d.err == nil && scan.Next() {
		switch {
		case scan.Kind == record.Damaged:
			s.report(source, &scan.Frame, reasonChecksum)
		case scan.Kind != record.Message || !live(scan.Seq()):
		case scan.Decode(&r) != nil:
			s.report(source, &scan.Frame, reasonChecksum)
		default:
			r.Targets, r.SetsRetained = r.Targets[:0], false // the checkpoint has both
			d.Add(&r)
		}
	}
	return errors.Join(scan.Close(), file.Close())
}
