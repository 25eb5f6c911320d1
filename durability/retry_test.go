package durability

import (
	"errors"
	"syscall"
	"testing"

	"holdfast/durability/internal/segment"
	"holdfast/internal/files/faultfs"
)

func TestCheckpointsThatKeepFailingAddNoSegments(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 20)
	l := must(openSimulated(dir, Options{}))
	tx := l.Begin()
	tx.Put(tx.CreateQueue("q", KeepAll), "more than the disk can hold twice", make([]byte, 600<<10))
	tx.Commit()
	var segments []int
	for range 3 {
		_, _, err := l.checkpoint()
		equal(t, "no space", errors.Is(err, syscall.ENOSPC), true)
		segments = append(segments, l.Stats().Segments)
	}
	equal(t, "segments", segments[2], segments[0])
}

func TestASegmentThatVanishesIsReportedAndNotTriedForEver(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 30)
	l := must(openSimulated(dir, Options{}))
	fillSynced(l, 0, 10)
	l = must(openSimulated(dir, Options{})) // with nothing cached
	check(dir.Remove(segment.Name(1)))
	equal(t, "the first round fails", l.reclaim(true) != nil, true)
	check(l.reclaim(true))
	equal(t, "messages", payloads(l.Queues("")[0]), nil)
	equal(t, "damaged and lost", []uint64{l.Stats().DamagedRecords, l.Stats().LostMessages}, []uint64{1, 10})
}

// scarceDescriptors cannot open its folder for a while.
type scarceDescriptors struct {
	*faultfs.Dir
	refusals int
}

func (d *scarceDescriptors) Sync() error {
	if d.refusals--; d.refusals >= 0 {
		return syscall.EMFILE
	}
	return d.Dir.Sync()
}

func TestTooManyOpenFilesDoNotStopTheLog(t *testing.T) {
	t.Parallel()
	dir := &scarceDescriptors{Dir: newDisk(1 << 30)}
	l, _, err := open(dir, must(Options{Dir: "simulated", MaxSegmentBytes: 300}.withDefaults()), 0)
	check(err)
	dir.refusals = 1
	fillSynced(l, 0, 10)
	check(l.Close())
	equal(t, "the folder was synced", dir.refusals < 0, true)
}
