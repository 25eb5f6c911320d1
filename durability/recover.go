package durability

import (
	"errors"
	"fmt"
	"slices"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
	"holdfast/internal/files/vfs"
)

// recovery rebuilds the state from a folder. Damage does not stop it: it applies
// every intact record, and its caller decides what the result is good for.
type recovery struct {
	log     *Log
	layout  *segment.Layout
	report  Report
	appends uint64
	// checkpointedStateBytes is the retained values and attributes that the checkpoint has.
	checkpointedStateBytes int64
	checkpointedEntries    int

	// lost counts the entries that each queue should have, and no record supplied.
	lost map[*Queue]int
	// orphans counts the entries of queues whose own record is lost.
	orphans int
	// gaps are the indexes of those entries, until a Remove shows that they were delivered.
	gaps map[*Queue][]indexRange
}

type indexRange struct{ from, before uint64 }

// recoverLog changes no file.
func recoverLog(dir vfs.Dir, options Options, checkBytes int64) (*recovery, error) {
	layout, err := segment.Inspect(dir, checkBytes)
	if err != nil {
		return nil, err
	}
	r := &recovery{log: newLog(options), layout: layout, lost: map[*Queue]int{}, gaps: map[*Queue][]indexRange{}}
	r.log.dir = dir
	if layout.Checkpoint != nil {
		if err := r.replayCheckpoint(); err != nil {
			return nil, err
		}
	}
	for _, file := range layout.Tail {
		if err := r.replay(file, changesState, r.apply); err != nil {
			return nil, err
		}
	}
	if len(layout.Damage) > 0 {
		if err := r.findLosses(); err != nil {
			return nil, err
		}
	}
	r.summarise()
	return r, nil
}

func changesState(kind record.Kind) bool {
	return kind != record.Damaged && kind != record.Commit && kind != record.Synced
}

func (r *recovery) replayCheckpoint() (err error) {
	if len(r.layout.Damage) > 0 {
		err = r.salvageCheckpoint()
	} else {
		secondCopy := false
		err = r.replay(r.layout.Checkpoint, changesState, func(rec *record.Record) error {
			if secondCopy = secondCopy || rec.Kind == record.Queue && r.log.byID[rec.Queue] != nil; secondCopy {
				return nil
			}
			return r.apply(rec)
		})
	}
	r.appends, r.checkpointedStateBytes = 0, r.log.retained.bytes+r.log.attributeBytes()
	r.checkpointedEntries = r.log.entries()
	return err
}

func (r *recovery) replay(file *segment.File, wanted func(record.Kind) bool, apply func(*record.Record) error) error {
	var rec record.Record
	return file.Scan(r.log.dir, func(frame *record.Frame) error {
		if !wanted(frame.Kind) {
			return nil
		}
		err := frame.Decode(&rec)
		if err == nil {
			err = apply(&rec)
		}
		if errors.Is(err, ErrNewerVersion) {
			return err
		}
		// After known damage, records that make no sense are its consequence.
		if err != nil && len(r.layout.Damage) == 0 {
			r.layout.Damage = append(r.layout.Damage,
				segment.Damage{Name: file.Name, Offset: frame.Offset, Bytes: frame.End - frame.Offset, Reason: err.Error()})
		}
		return nil
	})
}

func (r *recovery) apply(rec *record.Record) (err error) {
	if rec.Kind == record.Message && rec.Seq != r.log.nextSeq {
		err = fmt.Errorf("message %d stands where message %d should", rec.Seq, r.log.nextSeq)
	}
	if rec.Kind != record.Remove && rec.Kind != record.Begin && rec.Kind != record.Header {
		r.appends++
	}
	if err != nil || len(r.layout.Damage) > 0 {
		return r.applyCountingLosses(rec, err)
	}
	return r.log.apply(rec)
}

func (r *recovery) summarise() {
	l, report := r.log, &r.report
	files := slices.Concat(r.layout.Old, r.layout.Tail)
	if r.layout.Checkpoint != nil {
		files = append(files, r.layout.Checkpoint)
	}
	for _, file := range files {
		report.Files++
		report.Bytes += file.Bytes
		report.Records += file.Records
	}
	report.Queues, report.Messages, report.Retained = len(l.byID), l.entries(), l.retained.count()
	report.Cluster = l.cluster()
	public := func(d segment.Damage) Damage { return Damage{l.dir.Path(d.Name), d.Offset, d.Bytes, d.Reason} }
	for _, d := range r.layout.Damage {
		report.Damage = append(report.Damage, public(d))
	}
	if r.layout.Torn != nil {
		report.TornTail = new(public(*r.layout.Torn))
	}
}
