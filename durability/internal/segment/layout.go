package segment

import (
	"slices"

	"holdfast/durability/internal/record"
	"holdfast/internal/files/vfs"
)

const reasonMissing = "the file is missing"

// Layout is what a folder holds, as recovery has to see it.
type Layout struct {
	Checkpoint *File // nil if there is none
	// Old segments precede the checkpoint and only supply messages. Tail segments
	// are replayed; their Bytes leave out a torn tail.
	Old, Tail []*File
	Damage    []Damage
	// Torn is where the unsynced writes of a crash begin, if there are any.
	Torn *Damage
	// NextNumber is above that of every segment that is kept or known to be missing.
	NextNumber uint64

	dir       vfs.Dir
	manifest  []record.Numbers
	leftovers []string
	syncedTo  point
	marked    uint64
}

// Inspect reads a folder and changes nothing. It checks every record of the
// checkpoint and the tail, and of as many old segments, newest first, as fit in
// checkBytes. If it finds damage, it checks them all.
func Inspect(dir vfs.Dir, checkBytes int64) (*Layout, error) {
	l := &Layout{dir: dir}
	files, err := l.list()
	if err != nil {
		return nil, err
	}
	start, err := l.inspectCheckpoint(files)
	if err != nil {
		return nil, err
	}
	tailAt := len(files)
	for tailAt > 0 && files[tailAt-1].Number >= start {
		tailAt--
	}
	l.selectOld(files[:tailAt], start)
	if err := l.inspectTail(files[tailAt:], start); err != nil {
		return nil, err
	}
	if err := l.surveyOld(checkBytes); err != nil {
		return nil, err
	}
	l.orderSeqs()
	return l, nil
}

func (l *Layout) list() (segments []*File, err error) {
	infos, err := l.dir.List()
	for _, info := range infos {
		number, isSegment := parseName(info.Name)
		marked, isMarker := parseMarker(info.Name)
		file := &File{Info: info, Number: number, through: number}
		switch {
		case isSegment:
			if err := file.ReadHeader(l.dir); err != nil {
				return nil, err
			}
			file.through, file.firstSeq = max(number, file.Header.Through), file.Header.Seq
			segments = append(segments, file)
		case isMarker:
			l.noteMarker(marked)
		case info.Name == CheckpointName:
			l.Checkpoint = file
		case info.Name == draftName:
			l.leftovers = append(l.leftovers, info.Name)
		}
	}
	return segments, err
}

// inspectCheckpoint returns the number of the first segment to replay.
func (l *Layout) inspectCheckpoint(files []*File) (start uint64, err error) {
	start = 1
	if c := l.Checkpoint; c != nil {
		err = c.survey(l.dir, func(frame *record.Frame) {
			var r record.Record
			if frame.Kind == record.Segment && frame.Decode(&r) == nil {
				l.manifest = append(l.manifest, r.Numbers)
			}
		})
		l.addDamage(c.flaws)
		if c.Header.Segment > 0 {
			return c.Header.Segment, err
		}
	}
	// Without a checkpoint, replay can only start after the last gap.
	next := uint64(1)
	for _, file := range files {
		if file.role == record.RoleCompacted {
			start = file.through + 1
		} else if file.Number > next {
			start = file.Number
		}
		next = max(next, file.through+1)
	}
	if l.Checkpoint == nil && start > 1 {
		if l.looksLikeLostName(files) {
			return 1, nil
		}
		l.Damage = append(l.Damage, Damage{Name: CheckpointName, Reason: reasonMissing})
	}
	return start, err
}

// looksLikeLostName reports whether a gap in a log that has no checkpoint can be
// left to the tail's rules: a power cut may keep a new segment's name but not an earlier one.
func (l *Layout) looksLikeLostName(files []*File) bool {
	compacted := func(f *File) bool { return f.role == record.RoleCompacted }
	return files[0].Number == 1 && !slices.ContainsFunc(files, compacted)
}

func (l *Layout) addDamage(flaws []flaw) {
	for _, flaw := range flaws {
		l.Damage = append(l.Damage, flaw.Damage)
	}
}

// selectOld matches the segments before the checkpoint with those that it needs.
func (l *Layout) selectOld(files []*File, start uint64) {
	manifestIsWhole := len(l.Damage) == 0
	needed, covered := l.manifest, uint64(0)
	for at, file := range files {
		for len(needed) > 0 && needed[0].Segment < file.Number {
			l.expectCovered(needed[0].Segment, covered)
			needed = needed[1:]
		}
		listed := len(needed) > 0 && needed[0].Segment == file.Number
		if file.Number <= covered || !listed && manifestIsWhole {
			l.leftovers = append(l.leftovers, file.Name)
			continue
		}
		if file.Header.Version == 0 { // it may be compacted, and stand for all up to the next
			if file.through = start - 1; at+1 < len(files) {
				file.through = files[at+1].Number - 1
			}
		}
		if listed {
			file.firstSeq = needed[0].Seq
			l.expectSize(file, needed[0])
		}
		l.Old, covered = append(l.Old, file), file.through
	}
	for _, entry := range needed {
		l.expectCovered(entry.Segment, covered)
	}
}

func (l *Layout) expectCovered(number, covered uint64) {
	if number > covered {
		l.Damage = append(l.Damage, Damage{Name: Name(number), Reason: reasonMissing})
	}
}

// expectSize passes over a compacted file, which may be newer than the checkpoint, and ends in an End.
func (l *Layout) expectSize(file *File, entry record.Numbers) {
	if size := int64(entry.Offset); file.role == record.RoleSegment && file.Bytes < size {
		l.Damage = append(l.Damage, Damage{file.Name, file.Bytes, size - file.Bytes, "the file is cut short"})
	}
}

func (l *Layout) surveyOld(checkBytes int64) error {
	for _, file := range slices.Backward(l.Old) {
		if checkBytes -= file.Bytes; checkBytes < 0 && len(l.Damage) == 0 && file.Header.Version > 0 {
			continue
		}
		if err := file.survey(l.dir, nil); err != nil {
			return err
		}
		l.addDamage(file.flaws)
	}
	return nil
}

func (l *Layout) inspectTail(files []*File, start uint64) error {
	var flaws []flaw
	var syncedTo point
	if l.Checkpoint != nil || start > 1 {
		syncedTo = point{start, 1} // its segment was synced before a checkpoint is written
	}
	if l.marked >= start {
		syncedTo = point{l.marked, 1}
	}
	next := start
	for at, file := range files {
		if err := file.survey(l.dir, nil); err != nil {
			return err
		}
		if file.Number != next {
			flaws = append(flaws, flaw{Damage: Damage{Name: Name(next), Reason: reasonMissing}, number: next})
		} else if at > 0 {
			flaws = append(flaws, files[at-1].shortfall(file)...)
		}
		flaws, next = append(flaws, file.flaws...), file.Number+1
		if syncedTo.before(file.syncedTo) {
			syncedTo = file.syncedTo
		}
	}
	if next <= syncedTo.number {
		flaws, next = append(flaws, flaw{Damage: Damage{Name: Name(next), Reason: reasonMissing}, number: next}), syncedTo.number+1
	}
	l.Tail, l.NextNumber, l.syncedTo = files, next, syncedTo
	for _, flaw := range flaws {
		if !(point{flaw.number, flaw.Offset}).before(syncedTo) {
			l.tear(flaw, syncedTo)
			break
		}
		l.Damage = append(l.Damage, flaw.Damage)
	}
	return nil
}

// shortfall compares the file's size with what the next segment's header says of it.
func (f *File) shortfall(next *File) []flaw {
	size := int64(next.Header.Offset)
	if size <= f.Bytes || len(f.flaws) > 0 {
		return nil
	}
	return []flaw{{Damage{f.Name, f.Bytes, size - f.Bytes, "the file is cut short"}, f.Number, f.lastCommitEnd}}
}

// tear drops everything from the last commit before a flaw that was never synced.
func (l *Layout) tear(at flaw, syncedTo point) {
	l.Torn = &Damage{Name: at.Name, Offset: at.lastCommitEnd, Reason: at.Reason}
	if at.number == syncedTo.number {
		l.Torn.Offset = max(l.Torn.Offset, syncedTo.offset)
	}
	l.NextNumber = at.number
	l.Tail = slices.DeleteFunc(l.Tail, func(file *File) bool {
		switch {
		case file.Number < at.number:
			return false
		case file.Number == at.number && l.Torn.Offset > 0:
			l.Torn.Bytes += file.Bytes - l.Torn.Offset
			file.Bytes, l.NextNumber = l.Torn.Offset, at.number+1
			return false
		}
		l.Torn.Bytes += file.Bytes
		l.leftovers = append(l.leftovers, file.Name)
		return true
	})
}

// orderSeqs gives a segment with neither header nor messages a FirstSeq that hides no other's.
func (l *Layout) orderSeqs() {
	next := uint64(1) << 63
	for _, file := range slices.Backward(slices.Concat(l.Old, l.Tail)) {
		if file.firstSeq == 0 {
			file.firstSeq = next
		}
		next = file.firstSeq
	}
}
