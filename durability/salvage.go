package durability

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"holdfast/durability/internal/index"
	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
)

// salvageCheckpoint takes each queue, and each block of its index, from whichever copy is intact.
func (r *recovery) salvageCheckpoint() error {
	checkpoint := r.layout.Checkpoint
	if err := r.replay(checkpoint, func(kind record.Kind) bool { return kind == record.Queue }, r.apply); err != nil {
		return err
	}
	var blocks []*record.Record
	err := r.replay(checkpoint, changesState, func(rec *record.Record) error {
		if rec.Kind != record.Entries {
			return r.apply(rec)
		}
		block := &record.Record{Kind: rec.Kind, Numbers: rec.Numbers, Value: slices.Clone(rec.Value)}
		for _, tag := range rec.Tags {
			block.Tags = append(block.Tags, strings.Clone(tag))
		}
		blocks = append(blocks, block)
		return nil
	})
	order := func(a, b *record.Record) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Index, b.Index))
	}
	slices.SortFunc(blocks, order)
	for _, block := range slices.CompactFunc(blocks, func(a, b *record.Record) bool { return order(a, b) == 0 }) {
		_ = r.apply(block) // one that does not fit is counted as lost
	}
	return err
}

// applyCountingLosses applies a record of a damaged log, and notes what the gaps
// in its numbering say about the records that are lost.
func (r *recovery) applyCountingLosses(rec *record.Record, earlier error) error {
	l := r.log
	q, lengthBefore := l.byID[rec.Queue], 0
	switch {
	case rec.Kind == record.Message:
		for _, target := range rec.Targets {
			r.noteGap(l.byID[target.Queue], target.Index)
		}
	case rec.Kind == record.Entries && q == nil:
		block := index.Packed{Tags: rec.Tags, Runs: rec.Value}
		block.Each(&l.scratch, func(_, _ uint64, _ uint32) { r.orphans++ })
	case q == nil:
	case rec.Kind == record.Begin:
		r.noteGap(q, rec.Begun)
	case rec.Kind == record.Remove:
		r.noteGap(q, rec.Index+rec.Count)
		r.gaps[q] = subtract(r.gaps[q], indexRange{rec.Index, rec.Index + rec.Count})
	case rec.Kind == record.Entries:
		lengthBefore = q.Len()
	}
	err := l.apply(rec)
	if rec.Kind == record.Queue && q == nil && err == nil {
		r.lost[l.byID[rec.Queue]] = int(rec.Count)
	} else if rec.Kind == record.Entries && q != nil {
		r.lost[q] -= q.Len() - lengthBefore
	}
	return cmp.Or(earlier, err)
}

// noteGap learns that a queue had given out every index below this one.
func (r *recovery) noteGap(q *Queue, index uint64) {
	if q == nil {
		r.orphans++
	} else if next := q.next.Load(); index > next {
		r.gaps[q] = append(r.gaps[q], indexRange{next, index})
		q.next.Store(index)
	}
}

func subtract(ranges []indexRange, cut indexRange) (rest []indexRange) {
	for _, r := range ranges {
		for _, part := range [...]indexRange{{r.from, min(r.before, cut.from)}, {max(r.from, cut.before), r.before}} {
			if part.from < part.before {
				rest = append(rest, part)
			}
		}
	}
	return rest
}

// findLosses removes the entries whose messages are in no file, and reports all losses.
func (r *recovery) findLosses() error {
	l, present := r.log, index.SeqSet{}
	for _, file := range slices.Concat(r.layout.Old, r.layout.Tail) {
		err := file.Scan(l.dir, func(frame *record.Frame) error {
			if frame.Kind == record.Message {
				present.Add(frame.Seq())
				l.nextSeq = max(l.nextSeq, frame.Seq()+1)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, q := range l.byID {
		var absent []uint64
		q.entries.Walk(0, q.next.Load(), &l.scratch, func(e *index.Entry) bool {
			if !present.Has(e.Seq) {
				absent = append(absent, e.Index)
			}
			return true
		})
		for _, at := range absent {
			q.remove(at)
		}
		lost := max(0, r.lost[q]) + len(absent)
		for _, gap := range r.gaps[q] {
			lost += int(gap.before - gap.from)
		}
		if lost > 0 {
			r.report.Lost = append(r.report.Lost, Loss{q.name, lost})
		}
	}
	if r.orphans > 0 {
		r.report.Lost = append(r.report.Lost, Loss{Messages: r.orphans})
	}
	slices.SortFunc(r.report.Lost, func(a, b Loss) int { return cmp.Compare(a.Queue, b.Queue) })
	return nil
}

func (r *recovery) damagedNames() (names []string) {
	for _, d := range r.layout.Damage {
		names = append(names, d.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// setAside keeps the damaged files. If the log has lost track of which queue wants
// some messages, it keeps every segment, since salvage is about to delete those.
func (r *recovery) setAside() error {
	names := r.damagedNames()
	if r.orphans > 0 || slices.Contains(names, segment.CheckpointName) {
		for _, file := range slices.Concat(r.layout.Old, r.layout.Tail) {
			names = append(names, file.Name)
		}
		slices.Sort(names)
	}
	for _, name := range slices.Compact(names) {
		var path string
		err := r.log.budget.Draw(0, func() (err error) {
			path, err = r.log.dir.SetAside(name)
			return err
		})
		if err == nil {
			r.report.SetAside = append(r.report.SetAside, path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// salvage makes the recovered state the log's own: a checkpoint ends the need to
// replay the damaged files, and compaction copies their intact messages out. A crash
// meanwhile leaves the damage to be found and salvaged again.
func (r *recovery) salvage() error {
	l, names := r.log, r.damagedNames()
	l.store.Salvaging = true
	defer func() { l.store.Salvaging = false }()
	live, needed, err := l.checkpoint()
	for _, usage := range needed {
		if err == nil && slices.Contains(names, segment.Name(usage.Segment.Number)) {
			err = l.store.Compact([]segment.Usage{usage}, live.Has)
		}
	}
	if err != nil {
		return fmt.Errorf("salvage the log: %w", err)
	}
	logger := l.options.Logger
	for _, d := range r.report.Damage {
		l.counters.damagedRecords.Add(1)
		logger.Error("salvaged a damaged log; the records in this stretch are lost", "file", d.File, "offset", d.Offset, "bytes", d.Bytes, "reason", d.Reason)
	}
	for _, loss := range r.report.Lost {
		l.counters.lostMessages.Add(uint64(loss.Messages))
		logger.Error("messages are lost to damage in the log", "queue", fmt.Sprintf("%q", loss.Queue), "messages", loss.Messages)
	}
	logger.Warn("set the damaged files aside; delete them when you no longer want them", "files", r.report.SetAside)
	return nil
}
