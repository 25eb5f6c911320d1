package consensus

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/files/faultfs"
	"holdfast/internal/testenv"
	"holdfast/router"
)

var seeds = flag.Uint64("seeds", 3, "how many sites TestPowerCutsOnAllMembers simulates")

// workload queues numbered messages and removes the oldest, and remembers what was acknowledged.
type workload struct {
	t *testing.T

	mu     sync.Mutex
	random *rand.Rand
	next   int
	// acknowledged must be in the queue, unless their removal was begun. removed must not be.
	acknowledged, removed map[int]bool
	acknowledgements      int
	checks                int
	leases                []*Lease
}

func newWorkload(t *testing.T, seed uint64) *workload {
	return &workload{t: t, random: rand.New(rand.NewPCG(seed, 99)), acknowledged: map[int]bool{}, removed: map[int]bool{}}
}

func (w *workload) service() Service { return &serviceFunc{run: w.run} }

func payloadOf(number int) []byte {
	size := number * 37 % 3000
	if number%401 == 400 {
		size = 2*maxPartBytes + 1000
	}
	return bytes.Repeat([]byte{byte('a' + number%26)}, size+1)
}

func (w *workload) run(ctx context.Context, log *durability.Log, lease *Lease) {
	tx := log.Begin()
	q := tx.CreateQueue("numbers", durability.KeepAll)
	tx.Commit()
	w.mu.Lock()
	w.leases = append(w.leases, lease)
	w.mu.Unlock()
	if !w.check(log, q) {
		return
	}
	var publishing sync.WaitGroup
	for range 3 {
		publishing.Go(func() {
			for ctx.Err() == nil && w.publish(log, q) == nil {
				w.checkLeases()
			}
		})
	}
	for ctx.Err() == nil && w.consume(log, q) == nil {
	}
	publishing.Wait()
}

// check compares the queue with what was acknowledged before. It reports whether the log still works.
func (w *workload) check(log *durability.Log, q *durability.Queue) bool {
	entries, err := q.Peek(durability.ReadOptions{}, nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	// With mu held, so that no later leader has acknowledged anything yet.
	if err != nil || log.Wait(log.Begin().Commit(), durability.Synced) != nil {
		return false
	}
	var numbers []int
	for _, e := range entries {
		number, _ := strconv.Atoi(e.Message.Topic)
		if numbers = append(numbers, number); !bytes.Equal(e.Message.Payload, payloadOf(number)) || w.removed[number] {
			w.t.Errorf("message %d has changed or come back", number)
		}
	}
	if !slices.IsSorted(numbers) || len(slices.Compact(slices.Clone(numbers))) < len(numbers) {
		w.t.Errorf("out of order, or repeated: %v", numbers)
	}
	for number, expected := range w.acknowledged {
		if _, found := slices.BinarySearch(numbers, number); expected && !found {
			w.t.Errorf("acknowledged message %d is lost", number)
		}
	}
	w.checks++
	return true
}

func (w *workload) publish(log *durability.Log, q *durability.Queue) error {
	w.mu.Lock()
	tx := log.Begin()
	first := w.next
	for range 1 + w.random.IntN(5) {
		if tx.Append(&router.Message{Topic: strconv.Itoa(w.next), Payload: payloadOf(w.next)}, []durability.Target{{Queue: q}}, w.next%7 == 0 && w.next < 100) == nil {
			w.next++
		}
	}
	before, position := w.next, tx.Commit()
	w.mu.Unlock()
	if err := log.Wait(position, durability.Written); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for number := first; number < before; number++ {
		if _, beingRemoved := w.acknowledged[number]; !beingRemoved {
			w.acknowledged[number] = true
		}
		w.acknowledgements++
	}
	return nil
}

func (w *workload) consume(log *durability.Log, q *durability.Queue) error {
	const backlog = 150
	var entries []durability.Entry
	if excess := q.Len() - backlog; excess > 0 {
		taken, err := q.Take(durability.ReadOptions{MaxCount: excess}, nil)
		if entries = taken.Entries; err != nil {
			return err
		}
	}
	numbers := make([]int, len(entries))
	w.mu.Lock()
	tx := log.Begin()
	for i, e := range entries {
		numbers[i], _ = strconv.Atoi(e.Message.Topic)
		w.acknowledged[numbers[i]] = false
		tx.Remove(q, e.Index)
	}
	position := tx.Commit()
	w.mu.Unlock()
	if err := log.Wait(position, durability.Written); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, number := range numbers {
		w.removed[number] = true
	}
	return nil
}

// checkLeases goes from the newest back, so a lease that holds after a later one did is a true overlap.
func (w *workload) checkLeases() {
	w.mu.Lock()
	defer w.mu.Unlock()
	slices.SortFunc(w.leases, func(a, b *Lease) int { return int(b.epoch) - int(a.epoch) })
	held := 0
	for _, lease := range w.leases {
		if lease.Check() == nil {
			held++
		}
	}
	if held > 1 {
		w.t.Error("two leaders hold the lease")
	}
}

func (w *workload) counts() (acknowledgements, checks int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.acknowledgements, w.checks
}

// flow waits for so many more acknowledgements, or until stop says so.
func (w *workload) flow(more int, stop func() bool) {
	w.t.Helper()
	before, _ := w.counts()
	testenv.Eventually(w.t, "acknowledgements", func() bool {
		now, _ := w.counts()
		return now >= before+more || stop != nil && stop()
	})
}

func TestPowerCutsOnAllMembers(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, w := rand.New(rand.NewPCG(seed, 0)), newWorkload(t, seed)
			s := newSite(t, seed, []int{3, 3, 5, 3}[seed%4], []durability.Codec{durability.CodecBinary, durability.CodecJSON}[seed%2], w.service)
			const cuts = 6
			for range cuts {
				s.start()
				w.flow(1+random.IntN(300), nil)
				switch leader := s.leader(); random.IntN(4) {
				case 0: // inside a write, a sync or a rename
					victim := s.machines[random.IntN(len(s.machines))]
					dir := []*faultfs.Dir{victim.raftDir, victim.logDir}[random.IntN(2)]
					dir.FailAfter(random.IntN(60), faultfs.ErrDead)
					w.flow(500, func() bool { return dir.Struck() != "" })
				case 1: // with entries that only the former leader has
					s.isolate(leader)
					time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
					s.heal()
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
				case 2:
					next := s.machines[(slices.Index(s.machines, leader)+1)%len(s.machines)].id
					_ = leader.member.HandOver(t.Context(), &raft.Server{ID: next, Address: raft.ServerAddress(next)})
					time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
				}
				s.cutPower()
			}
			s.start()
			w.flow(1, nil)
			if _, checks := w.counts(); checks <= cuts {
				t.Fatalf("only %d checks ran", checks)
			}
		})
	}
}

func TestALeaderWithoutAMajorityConfirmsNothing(t *testing.T) {
	logs := make(chan *durability.Log, 100)
	s := newSite(t, 0, 3, durability.CodecBinary, func() Service {
		return &serviceFunc{run: func(_ context.Context, log *durability.Log, _ *Lease) { logs <- log }}
	})
	s.start()
	log := <-logs
	for _, m := range s.machines {
		s.isolate(m)
	}
	if log.Wait(log.Begin().Commit(), durability.Written) == nil {
		t.Fatal("a Tx that logged nothing was confirmed")
	}
}

func TestAFullOrHungDiskOnOneFollowerStopsNobody(t *testing.T) {
	for _, fault := range []string{"full log", "full raft", "hung"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			w := newWorkload(t, 0)
			s := newSite(t, 0, 3, durability.CodecBinary, w.service)
			s.electionTimeout = time.Second // nothing here restarts a leader that a busy machine has stalled
			hang, release := make(chan *faultfs.Dir, 1), make(chan struct{})
			defer close(release)
			for _, m := range s.machines {
				m.raftDir.BeforeSync = func(string) {
					select {
					case dir := <-hang:
						if hang <- dir; dir == m.raftDir {
							<-release
						}
					default:
					}
				}
			}
			s.start()
			w.flow(1, nil)
			follower := s.machines[(slices.Index(s.machines, s.leader())+1)%3]
			switch fault {
			case "full log":
				follower.logDir.Fill(true)
			case "full raft":
				follower.raftDir.Fill(true)
			default:
				hang <- follower.raftDir
			}
			w.flow(3000, nil)
		})
	}
}

func TestAMemberVotesForOneWhoseAdditionItMissed(t *testing.T) {
	s := newSite(t, 0, 5, durability.CodecBinary, func() Service {
		return &serviceFunc{run: func(context.Context, *durability.Log, *Lease) {}}
	})
	s.start()
	added, absent, lagging, lost := s.machines[0], s.machines[1], s.machines[2], s.machines[3:]
	s.isolate(added)
	testenv.Eventually(t, "a removal", func() bool {
		return s.leader().member.Remove(t.Context(), added.id) == nil && absent.member.Voters() == 4
	})
	s.heal(added, lagging, lost[0], lost[1])
	s.isolate(absent)
	testenv.Eventually(t, "an addition", func() bool {
		return s.leader().member.Add(t.Context(), raft.Server{ID: added.id, Address: raft.ServerAddress(added.id)}) == nil && added.member.Voters() == 5
	})
	s.isolate(lagging)
	testenv.Eventually(t, "entries that only one of the three has", func() bool {
		has, _ := lagging.store.LastIndex()
		return added.member.Applied() > has
	})
	s.isolate(lost[0])
	s.isolate(lost[1])
	term := added.member.Term()
	testenv.Eventually(t, "the end of the term", func() bool { return !added.member.leadsIn(term) })
	s.heal(added, absent, lagging)
	testenv.Eventually(t, "a leader among the majority that is left", func() bool {
		return absent.member.Leader() == added.id || absent.member.Leader() == lagging.id
	})
}
