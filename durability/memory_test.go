package durability

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"holdfast/internal/api/memory"
	"holdfast/router"
)

func TestAllThatIsChargedIsGivenBack(t *testing.T) {
	l, random := openLog(t, Options{Dir: t.TempDir()}), rand.New(rand.NewPCG(1, 2))
	tx := l.Begin()
	var targets []Target
	for n := range 6 {
		targets = append(targets, Target{Queue: tx.CreateQueue(fmt.Sprint(n), Keep(n%3)), Tag: fmt.Sprint(n)})
	}
	for n := range 20_000 {
		q, key := targets[random.IntN(len(targets))].Queue, fmt.Sprint("a/", random.IntN(50), "/b")
		switch random.IntN(8) {
		case 0:
			tx.DropOldest(q)
		case 1:
			tx.DropNewest(q)
		case 2:
			tx.Put(q, key, make([]byte, random.IntN(100)))
		case 3:
			tx.Delete(q, key)
			tx.ClearRetained(key)
		default:
			m := &router.Message{Topic: key, Payload: make([]byte, random.IntN(300))}
			check(tx.Append(m, targets[random.IntN(len(targets)):], true))
		}
		if n%3000 == 0 {
			tx.SetKeep(q, Keep(random.IntN(3)))
			tx.Commit()
			l.compactor.mu.Lock()
			must2(l.checkpoint())
			l.compactor.mu.Unlock()
			tx = l.Begin()
		}
	}
	for _, target := range targets {
		tx.DeleteQueue(target.Queue)
	}
	for m := range tx.RetainedSnapshot().All("") {
		tx.ClearRetained(m.Topic)
	}
	tx.Commit()
	for use := range memory.Caches {
		if held := l.Memory().Of(use); held != 0 {
			t.Errorf("%d bytes of %v are still charged", held, use)
		}
	}
}

func TestAMessageInManyQueuesIsChargedOnce(t *testing.T) {
	l := openLog(t, Options{Disabled: true})
	tx := l.Begin()
	defer tx.Commit()
	var targets []Target
	for n := range 20 {
		targets = append(targets, Target{Queue: tx.CreateQueue(fmt.Sprint(n), KeepNothing)})
	}
	check(tx.Append(message(strings.Repeat("x", 1<<20)), targets, false))
	for _, target := range targets {
		if held := l.Memory().Of(memory.Queues); held < 1<<20 || held > 3<<19 {
			t.Fatalf("a megabyte is charged as %d bytes", held)
		}
		tx.DropOldest(target.Queue)
	}
}

func TestARetainedSnapshotNeverChanges(t *testing.T) {
	tx, random := openLog(t, Options{Disabled: true}).Begin(), rand.New(rand.NewPCG(3, 4))
	defer tx.Commit()
	var snapshots []RetainedSnapshot
	var wanted []map[string]string
	values := map[string]string{}
	for n := range 10_000 {
		topic, payload := fmt.Sprint(random.IntN(3*pageValues)), fmt.Sprint(n)
		if values[topic] = payload; random.IntN(3) == 0 {
			delete(values, topic)
		}
		check(tx.Append(&router.Message{Topic: topic, Payload: []byte(values[topic])}, nil, true))
		if n%500 == 0 {
			snapshots, wanted = append(snapshots, tx.RetainedSnapshot()), append(wanted, maps.Clone(values))
		}
	}
	for i, snapshot := range snapshots {
		got := map[string]string{}
		for m := range snapshot.All("#") {
			got[m.Topic] = string(m.Payload)
		}
		if !maps.Equal(got, wanted[i]) || snapshot.Len() != len(got) {
			t.Fatalf("snapshot %d has changed", i)
		}
	}
}

func TestACheckpointHasEachQueueAsItWasAtTheCut(t *testing.T) {
	l := openLog(t, Options{Dir: t.TempDir()})
	l.compactor.mu.Lock()
	defer l.compactor.mu.Unlock()
	changes := []func(*Tx, *Queue){
		func(*Tx, *Queue) {},
		func(tx *Tx, q *Queue) { check(tx.Append(message("later"), []Target{{Queue: q}}, false)) },
		func(tx *Tx, q *Queue) { tx.Remove(q, 1) },
		func(tx *Tx, q *Queue) { tx.begin(q, 2) },
		func(tx *Tx, q *Queue) { tx.Put(q, "key", []byte("later")) },
		func(tx *Tx, q *Queue) { tx.SetKeep(q, KeepNothing) },
		func(tx *Tx, q *Queue) { tx.SkipTo(q, 100) },
		func(tx *Tx, q *Queue) { tx.DeleteQueue(q) },
	}
	s, tx := l.newSnapshot(), l.Begin()
	var queues []*Queue
	for n := range changes {
		q := tx.CreateQueue(fmt.Sprint(n), KeepAll)
		tx.Put(q, "key", []byte("first"))
		check(tx.Append(message("first"), []Target{{Queue: q}}, false))
		queues = append(queues, q)
	}
	l.startSnapshot(s)
	for n, change := range changes {
		change(tx, queues[n])
	}
	tx.Put(tx.CreateQueue("later", KeepAll), "key", []byte("later"))
	tx.Commit()
	l.finishSnapshot()
	if len(s.queues) != len(changes) {
		t.Fatalf("it has %d queues, want %d", len(s.queues), len(changes))
	}
	for _, q := range s.queues {
		if got := fmt.Sprintf("%d %d %d %d %s", q.keep, q.next, q.begun, q.length, q.attributes["key"]); got != "0 2 0 1 first" {
			t.Errorf("queue %s is %q", q.name, got)
		}
	}
}

func TestALargeMessageIsKeptWithoutACopyThatCanChange(t *testing.T) {
	for _, codec := range []Codec{CodecBinary, CodecJSON} {
		l := openLog(t, Options{Dir: t.TempDir(), Codec: codec})
		tx := l.Begin()
		to := []Target{{Queue: tx.CreateQueue("q", KeepAll)}}
		tx.Commit()
		payloads := []string{strings.Repeat("a", 3<<20), "small", strings.Repeat("b", 3<<20), "last"}
		for _, payload := range payloads {
			tx = l.Begin()
			check(tx.Append(message(payload), to, false))
			check(l.Wait(tx.Commit(), Written))
		}
		for i, e := range must(to[0].Queue.Peek(ReadOptions{}, nil)) {
			if string(e.Message.Payload) != payloads[i] || e.Message.Topic != message("").Topic || l.cache.get(uint64(i+1)) == nil {
				t.Errorf("%s: message %d is not cached as it was", codec, i)
			}
		}
		tx = l.Begin()
		l.cache = tailCache{}
		tx.Commit()
		var fromDisk []Entry
		for i := range payloads {
			fromDisk = append(fromDisk, must(to[0].Queue.Peek(ReadOptions{From: uint64(i + 1), MaxCount: 1}, nil))...)
		}
		for i, payload := range payloads {
			equal(t, "read back whole", string(fromDisk[i].Message.Payload) == payload, true)
		}
	}
}
