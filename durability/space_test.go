package durability

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"holdfast/internal/files/faultfs"
	"holdfast/internal/testenv"
)

var kibibyte = strings.Repeat("x", 1024)

// fillUntilRefused publishes to each queue in turn, and returns how many messages found room.
func fillUntilRefused(l *Log, queues ...*Queue) (accepted int) {
	for refusals := 0; refusals < 8; {
		position, err := publish(l, message(kibibyte), queues[accepted%len(queues)])
		if errors.Is(err, ErrFull) {
			refusals++
			check(l.compactOnce())
			continue
		}
		check(errors.Join(err, l.Wait(position, Written)))
		accepted, refusals = accepted+1, 0
	}
	return accepted
}

// drain delivers one message at a time, each with its own sync: the costliest way.
func drain(l *Log, q *Queue) (delivered int) {
	for ; q.Len() > 0; delivered++ {
		taken := must(q.Take(ReadOptions{MaxCount: 1}, nil))
		tx := l.Begin()
		tx.Remove(q, taken.Entries[0].Index)
		check(l.Wait(tx.Commit(), Synced))
		if delivered%100 == 0 {
			check(l.compactOnce())
		}
	}
	check(l.compactOnce())
	return delivered
}

func usedBytes(dir *faultfs.Dir) (total int64) {
	for _, info := range must(dir.List()) {
		total += info.Bytes
	}
	return total
}

func TestAFullLogRefusesThenDrainsThenResumes(t *testing.T) {
	const limit = 1 << 20
	eachCodec(t, func(t *testing.T, codec Codec) {
		for name, setup := range map[string]struct{ diskBytes, maxBytes int64 }{"disk": {limit, 0}, "max_disk_bytes": {1 << 40, limit}} {
			dir := newDisk(setup.diskBytes)
			l := must(openSimulated(dir, Options{Codec: codec, MaxDiskBytes: setup.maxBytes}))
			a, b, memory := queueOf(l, "a", KeepAll), queueOf(l, "b", KeepAll), queueOf(l, "memory", KeepNothing)
			accepted := fillUntilRefused(l, a, b)
			if used := usedBytes(dir); used > limit || used < limit*3/4 || !l.Stats().Full {
				t.Fatalf("%s: refused at %d bytes, with %+v", name, used, l.Stats())
			}
			must(publish(l, message(kibibyte), memory))
			_, err := publish(l, message(kibibyte), memory, a)
			equal(t, name+": all or nothing", fmt.Sprint(err, memory.Len()), fmt.Sprint(ErrFull, 1))

			// Every segment still holds b's messages, so only compaction can make room.
			equal(t, name+": delivered", drain(l, a), accepted-b.Len())
			if again := fillUntilRefused(l, a); again < accepted/3 {
				t.Fatalf("%s: draining half of %d made room for %d", name, accepted, again)
			}
			if drain(l, a); drain(l, b) == 0 || usedBytes(dir) > limit/4 {
				t.Fatalf("%s: empty queues hold %d bytes", name, usedBytes(dir))
			}
		}
	})
}

func TestDrainingWorksOnADiskWithNoByteFree(t *testing.T) {
	t.Parallel()
	dir := newDisk(2 << 20)
	l := must(openSimulated(dir, Options{}))
	a, b := queueOf(l, "a", KeepAll), queueOf(l, "b", KeepAll)
	for i := range 1000 {
		must(publish(l, message(kibibyte), []*Queue{a, b}[i%2]))
	}
	check(l.Wait(l.End(), Synced))
	before := usedBytes(dir)

	dir.Fill(true)
	dir.StopFilling()
	// This one was let in before anyone had noticed, so it has to be written.
	check(l.Wait(must(publish(l, message("late"), b)), Synced))
	_, err := publish(l, message("refused"), b)
	equal(t, "the next publish", err, ErrFull)

	dir.Restart(true)
	dir.Fill(true)
	dir.StopFilling()
	l = must(openSimulated(dir, Options{}))
	a, b = queueOf(l, "a", KeepAll), queueOf(l, "b", KeepAll)
	equal(t, "delivered", drain(l, a), 500)
	if fillUntilRefused(l, a) == 0 {
		t.Fatalf("no room after a drain from %d bytes to %d", before, usedBytes(dir))
	}
	equal(t, "the other queue", drain(l, b), 501)
}

func TestAWriteWaitsOutADiskThatStaysFull(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 20)
	l, _, err := open(dir, must(Options{Dir: "simulated"}.withDefaults()), 0)
	check(err)
	defer func() { check(l.Close()) }()
	q := queueOf(l, "q", KeepAll)
	tx := l.Begin()
	check(tx.Append(message(strings.Repeat("x", 300<<10)), []Target{{Queue: q}}, false)) // more than the reserve
	dir.Fill(true)                                                                       // once it is let in, or a timed sync might notice first
	position := tx.Commit()
	testenv.Eventually(t, "the log to be full", func() bool { return l.Stats().Full && l.Stats().ReserveBytes == 0 })
	equal(t, "written", l.Reached(position, Written), false)
	dir.Fill(false)
	check(errors.Join(l.Wait(position, Synced), l.compactOnce()))
	must(publish(l, message("again"), q))
}

func TestAFailedFsyncIsNeverRetried(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 30)
	l := must(openSimulated(dir, Options{}))
	position := must(publish(l, message("a"), queueOf(l, "q", KeepAll)))
	check(l.Wait(position, Written))
	dir.FailAfter(0, syscall.EIO)
	first := l.Wait(position, Synced)
	operations := dir.Operations()
	<-l.Failed()
	_, appendErr := publish(l, message("b"), l.Queues("")...)
	for _, err := range []error{first, l.Wait(position, Synced), l.Wait(position, Written), appendErr, l.Err(), l.Close()} {
		equal(t, fmt.Sprint(err), errors.Is(err, syscall.EIO), true)
	}
	empty := l.Begin().Commit()
	equal(t, "an empty commit fails", errors.Is(l.Wait(empty, Written), syscall.EIO) && !l.Reached(empty, Written), true)
	equal(t, "operations after the failure", dir.Operations(), operations)
}

func TestNoFsyncHoldsUpPublishers(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 30)
	l := must(openSimulated(dir, Options{MaxSegmentBytes: 2000}))
	q, stalls := queueOf(l, "q", KeepAll), 0
	// Each fsync of a checkpoint stands still until three messages, one needing a new segment, are through.
	dir.BeforeSync = func(string) {
		var publisher sync.WaitGroup
		publisher.Go(func() {
			for range 3 {
				check(l.Wait(must(publish(l, message(kibibyte), q)), Written))
			}
			must(q.Take(ReadOptions{}, nil))
		})
		publisher.Wait()
		stalls++
	}
	must2(l.checkpoint())
	equal(t, "messages, and a stall for the old and new segment and the checkpoint", []int{q.Len(), stalls}, []int{9, 3})
}

func TestAnIdleLogWritesAndSyncsNothing(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 30)
	l := must(openSimulated(dir, Options{CheckpointEveryAppends: 1}))
	fillSynced(l, 0, 10)
	check(l.compactOnce())
	before := dir.Operations()
	for range 5 {
		check(errors.Join(l.compactOnce(), l.Wait(l.End(), Synced)))
		must(l.Queues("")[0].Expire(1, time.Hour))
	}
	equal(t, "operations", dir.Operations(), before)
}

func TestDiskUseSettlesThoughEverySegmentHoldsALiveMessage(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 40)
	l := must(openSimulated(dir, Options{MaxSegmentBytes: 512 << 10, CheckpointEveryAppends: 1 << 30}))
	offline, online := queueOf(l, "offline", KeepAll), queueOf(l, "online", KeepAll)
	var want []string
	large := message(strings.Repeat("x", 256<<10))
	for i := range 220 {
		must(publish(l, message(numbered(i)), offline))
		must(publish(l, large, online))
		tx := l.Begin()
		tx.Remove(online, uint64(i+1))
		check(errors.Join(l.Wait(tx.Commit(), Written), l.compactOnce()))
		if want = append(want, numbered(i)); usedBytes(dir) > toleratedWasteBytes+4<<20 {
			t.Fatalf("%d bytes on disk after %d messages", usedBytes(dir), i)
		}
	}
	check(l.Close())
	equal(t, "the offline queue", payloads(queueOf(must(openSimulated(dir, Options{})), "offline", KeepAll)), want)
}

func TestCheckpointsCostNoMoreThanTheAppendsBetweenThem(t *testing.T) {
	t.Parallel()
	for _, topics := range []int{0, 3000} {
		l := must(openSimulated(newDisk(1<<40), Options{CheckpointEveryAppends: 100}))
		var checkpointBytes int64
		for i := range 10_000 {
			m := message("a value")
			m.Topic, m.Retain = fmt.Sprint(i%max(1, topics)), true
			must(publish(l, m))
			if before := l.Stats().Checkpoints; i%25 == 0 && l.compactOnce() == nil && l.Stats().Checkpoints > before {
				checkpointBytes += l.store.CheckpointBytes()
			}
		}
		if s := l.Stats(); s.Checkpoints == 0 || s.Checkpoints > 100 || checkpointBytes > int64(s.WrittenBytes) {
			t.Fatalf("%d topics: %d checkpoints of %d bytes for %d bytes of log", topics, s.Checkpoints, checkpointBytes, s.WrittenBytes)
		}
	}
}

func TestTheHotPathDoesNotAllocatePerMessage(t *testing.T) {
	const batch = 100
	l := openLog(t, Options{Dir: t.TempDir(), SyncInterval: time.Hour})
	pipe := newPipeline(l, 3, batch)
	limit := float64(batch / 10)
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		limit = batch / 4 // its sync.Pool drops entries at random, which costs about ten
	}
	if allocations := testing.AllocsPerRun(100, pipe.run); allocations > limit {
		t.Fatalf("%v allocations per batch of %d", allocations, batch)
	}
}

func TestACopyOfABusyLogIsConsistent(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir(), MaxSegmentBytes: 64 << 10})
	kept, passing := queueOf(l, "kept", KeepAll), queueOf(l, "passing", KeepAll)
	var busy sync.WaitGroup
	done := make(chan struct{})
	busy.Go(func() {
		defer close(done)
		for i := range 600 {
			must(publish(l, message(strings.Repeat(kibibyte, 4)), passing))
			must(publish(l, message(numbered(i)), kept))
			tx := l.Begin()
			tx.DropOldest(passing)
			check(l.Wait(tx.Commit(), Written))
			if i%60 == 0 {
				l.compactor.mu.Lock()
				check(l.reclaim(true))
				l.compactor.mu.Unlock()
			}
		}
	})
	defer busy.Wait()
	target := t.TempDir()
	for copies, finished := 0, false; !finished; copies++ {
		select {
		case <-done:
			finished = true
		case <-time.After(5 * time.Millisecond):
		}
		atLeast, dir := kept.Len(), filepath.Join(target, fmt.Sprint(copies))
		check(errors.Join(l.Wait(l.End(), Written), os.Mkdir(dir, 0o700)))
		check(Copy(l.options.Dir, func(name string, content io.Reader) error {
			return os.WriteFile(filepath.Join(dir, name), must(io.ReadAll(content)), 0o600)
		}))
		if report := must(Verify(dir)); len(report.Damage) > 0 || report.Messages < atLeast-1 {
			t.Fatalf("want %d messages, got %+v", atLeast, report)
		}
		check(os.RemoveAll(dir))
	}
}
