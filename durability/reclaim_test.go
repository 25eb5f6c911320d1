package durability

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/internal/files/faultfs"
	"holdfast/router"
)

func retain(l *Log, topic int, payload string) error {
	_, err := publish(l, &router.Message{Topic: fmt.Sprint(topic), Payload: []byte(payload), Retain: true})
	return err
}

func TestStateThatShrinksGivesAFullLogItsRoomBack(t *testing.T) {
	t.Parallel()
	large := strings.Repeat(kibibyte, 32)
	put := func(l *Log, at int) error {
		tx := l.Begin()
		defer tx.Commit()
		if !tx.HasRoom(len(large)) {
			return ErrFull
		}
		tx.Put(tx.CreateQueue(fmt.Sprint(at), KeepAttributes), "will", []byte(large))
		return nil
	}
	keep := func(l *Log, at int) error { return retain(l, at, large) }
	for name, c := range map[string]struct {
		grow   func(*Log, int) error
		shrink func(*Tx, string)
	}{
		"retained values expire":      {keep, func(tx *Tx, at string) { tx.ClearRetained(at) }},
		"retained values are cleared": {keep, func(tx *Tx, at string) { check(tx.Append(&router.Message{Topic: at}, nil, true)) }},
		"attributes are deleted":      {put, func(tx *Tx, at string) { tx.Delete(tx.CreateQueue(at, KeepAll), "will") }},
		"queues are deleted":          {put, func(tx *Tx, at string) { tx.DeleteQueue(tx.CreateQueue(at, KeepAll)) }},
	} {
		dir := newDisk(1 << 40)
		l := must(openSimulated(dir, Options{MaxDiskBytes: 4 << 20}))
		count := 0
		for ; c.grow(l, count) == nil; count++ {
			check(l.Wait(l.End(), Synced))
			check(l.compactOnce())
		}
		check(l.compactOnce())
		tx := l.Begin()
		for at := range count {
			c.shrink(tx, fmt.Sprint(at))
		}
		check(l.Wait(tx.Commit(), Synced))
		copied := diskWith(filesOf(dir))
		for dir, l := range map[*faultfs.Dir]*Log{dir: l, copied: must(openSimulated(copied, l.options))} {
			check(l.compactOnce())
			if err := c.grow(l, 0); err != nil || usedBytes(dir) > 64<<10 {
				t.Errorf("%s (restarted: %v): %v, with %d bytes on disk", name, dir == copied, err, usedBytes(dir))
			}
		}
	}
}

// With many queues for each message, the index grows faster than the log.
func TestTheReserveCoversTheIndexOfAWideFanOut(t *testing.T) {
	t.Parallel()
	l := must(openSimulated(newDisk(4<<20), Options{}))
	var queues []*Queue
	for i := range 100 {
		queues = append(queues, queueOf(l, fmt.Sprint(i), KeepAll))
	}
	for i := 0; l.Stats().Checkpoints == 0; i++ {
		check(l.Wait(must(publish(l, message(kibibyte[:i%7]), queues...)), Written))
		l.measure()
		reserveBytes := l.Stats().ReserveBytes
		if check(l.compactOnce()); l.store.CheckpointBytes() > reserveBytes {
			t.Fatalf("a checkpoint of %d bytes, with %d in reserve", l.store.CheckpointBytes(), reserveBytes)
		}
	}
}

func fill(dir *faultfs.Dir) {
	dir.Fill(true)
	dir.StopFilling()
}

func TestASmallDrainEndsTheRefusalsOnADiskThatStaysFull(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 30)
	l := must(openSimulated(dir, Options{}))
	fillSynced(l, 0, 10)
	q := l.Queues("")[0]
	for range 3 {
		fill(dir)
		check(l.compactOnce())
	}
	_, err := publish(l, message("refused"), q)
	equal(t, "before the drain", err, ErrFull)
	drain(l, q)
	check(l.Wait(must(publish(l, message("accepted"), q)), Synced))
}

func TestALogStartsOnWhatOthersLeaveOfALargeDisk(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 30)
	check(dir.Reserve("another program's", 1<<30-3<<20))
	l := must(openSimulated(dir, Options{}))
	if accepted := fillUntilRefused(l, queueOf(l, "q", KeepAll)); accepted < 2000 {
		t.Fatalf("3 MiB took %d messages", accepted)
	}
}

func TestRestartsOnADiskThatOthersKeepFullSpareTheReserve(t *testing.T) {
	t.Parallel()
	dir := newDisk(2 << 20)
	l := must(openSimulated(dir, Options{}))
	accepted := fillUntilRefused(l, queueOf(l, "q", KeepAll))
	dir.Fill(true)
	for range 10 {
		l = must(openSimulated(dir, Options{}))
	}
	dir.StopFilling()
	equal(t, "delivered", drain(l, l.Queues("")[0]), accepted)
}
