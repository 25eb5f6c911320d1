package durability

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"holdfast/internal/files/faultfs"
	"holdfast/router"
)

var (
	simulationSeeds = flag.Int("seeds", 170, "how many seeds the crash simulation runs")
	firstSeed       = flag.Int("seed", 1, "the crash simulation's first seed")
)

const crashesPerSeed = 12

// openSimulated opens a log that does I/O only when the test asks for it.
func openSimulated(dir *faultfs.Dir, options Options) (*Log, error) {
	options.Dir = "simulated"
	options = must(options.withDefaults())
	options.SyncInterval = 0
	l, _, err := open(dir, options, math.MaxInt64)
	if err == nil {
		l.writer.GiveUpWaiting()
	}
	return l, err
}

// simulation runs random work against a log and a model until a fault strikes. The
// recovered log must equal the model as of some commit, no earlier than the last
// that was acknowledged: as written if the process died, as synced if power was lost.
type simulation struct {
	t      *testing.T
	seed   int
	random *rand.Rand
	dir    *faultfs.Dir
	log    *Log
	model  model
	// history has the lasting state at each commit; written and synced are places in it.
	history         []model
	written, synced int
	messages        int
}

func TestCrashSimulation(t *testing.T) {
	t.Parallel()
	struck, crashes := map[string]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*simulationSeeds; seed++ {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		s := &simulation{t: t, seed: seed, random: random, dir: faultfs.New(random, 256<<10), history: []model{newModel()}}
		s.restart()
		for range crashesPerSeed {
			s.arm(40)
			for steps := 0; steps < 400 && s.step() == nil; steps++ {
			}
			struck[strings.Map(withoutDigits, s.dir.Struck())]++
			crashes++
			s.restart()
		}
	}
	t.Logf("%d crashes, by operation: %v", crashes, struck)
	for _, operation := range []string{
		"create .wal", "write .wal", "sync .wal", "sync folder", // appending and rotation
		"write draft.tmp", "sync draft.tmp", "rename checkpoint", "remove .wal", // checkpoints
		"rename .wal", // compaction
	} {
		if struck[operation] == 0 && *simulationSeeds >= 100 {
			t.Errorf("no fault struck %q", operation)
		}
	}
}

func withoutDigits(r rune) rune {
	if r >= '0' && r <= '9' {
		return -1
	}
	return r
}

func (s *simulation) chance(percent int) bool { return s.random.IntN(100) < percent }

func (s *simulation) arm(within int) {
	faults := []error{faultfs.ErrDead, faultfs.ErrDead, faultfs.ErrDead, syscall.EIO}
	s.dir.FailAfter(s.random.IntN(within), faults[s.random.IntN(len(faults))])
}

// restart crashes and recovers, now and then with another crash during recovery.
func (s *simulation) restart() {
	floor := s.written
	s.dir.BeforeSync = nil
	s.dir.Fill(false)
	for {
		powerCut := s.chance(60)
		if powerCut {
			floor = s.synced
		}
		s.dir.Restart(powerCut)
		armed := s.chance(20)
		if armed {
			s.arm(12)
		}
		options := Options{MaxSegmentBytes: int64(300 + s.random.IntN(3000)), CheckpointEveryAppends: 20}
		if s.chance(8) {
			options.Codec = CodecJSON
		}
		var err error
		if s.log, err = openSimulated(s.dir, options); err == nil && (!armed || s.dir.Struck() == "") {
			break
		}
		if err != nil && (!armed || !errors.Is(err, faultfs.ErrDead) && !errors.Is(err, syscall.EIO)) {
			s.t.Fatalf("seed %d: %v", s.seed, err)
		}
	}
	s.dir.FailAfter(0, nil)
	s.model = observe(s.log)
	if !slices.ContainsFunc(s.history[floor:], s.model.equals) || s.log.Stats().LostMessages > 0 {
		s.t.Fatalf("seed %d: recovered\n%v\nbut at least this was acknowledged\n%v", s.seed, s.model, s.history[floor])
	}
	s.history, s.written, s.synced = []model{s.model.lasting()}, 0, 0
	// Publishers do not stop for a checkpoint.
	s.dir.BeforeSync = func(name string) {
		if name == "draft.tmp" && s.chance(50) {
			s.transact()
			_ = s.wait(Written)
		}
	}
}

func (s *simulation) step() error {
	switch roll := s.random.IntN(100); {
	case roll < 55:
		s.transact()
	case roll < 65:
		s.take()
	case roll < 80:
		return s.wait(Written)
	case roll < 90:
		return s.wait(Synced)
	case roll < 94:
		_ = s.log.compactOnce()
	case roll < 98:
		s.log.compactor.unfinished = true // forces a checkpoint
		s.log.refusedBytes = int64(s.random.IntN(2)) << 40
		_ = s.log.compactOnce()
	case roll < 99:
		s.dir.Fill(s.chance(50))
		s.dir.StopFilling()
	default:
		if s.wait(Written) == nil && !observe(s.log).equals(s.model) {
			s.t.Fatalf("seed %d: the open log has\n%v\nwant\n%v", s.seed, observe(s.log), s.model)
		}
	}
	return s.log.Err()
}

func (s *simulation) wait(level Level) error {
	last := len(s.history) - 1
	err := s.log.Wait(s.log.End(), level)
	if err == nil {
		if s.written = last; level == Synced {
			s.synced = last
		}
	}
	return err
}

func (s *simulation) transact() {
	tx := s.log.Begin()
	for range 1 + s.random.IntN(4) {
		s.change(tx, fmt.Sprint("q", s.random.IntN(4)))
	}
	tx.Commit()
	s.history = append(s.history, s.model.lasting())
}

func (s *simulation) randomKeep() Keep { return Keep(max(0, s.random.IntN(8)-5)) }

func (s *simulation) change(tx *Tx, name string) {
	m, exists := s.model.Queues[name]
	if !exists {
		m = modelQueue{Keep: s.randomKeep(), Next: 1}
		s.model.Queues[name] = m
	}
	q := tx.CreateQueue(name, m.Keep)
	key := fmt.Sprint("k", s.random.IntN(3))
	switch roll := s.random.IntN(1000); {
	case roll < 1:
		for range 300 + s.random.IntN(600) { // several blocks of the index
			s.append(tx, 0, name)
		}
		return
	case roll < 550:
		s.append(tx, s.random.IntN(200), name, fmt.Sprint("q", s.random.IntN(8)))
		return
	case roll < 830:
		from := s.random.IntN(len(m.Entries)+1) * s.random.IntN(2)
		before := from + s.random.IntN(len(m.Entries)-from+1)
		for _, e := range m.Entries[from:before] {
			tx.Remove(q, e.Index)
		}
		m.Entries = slices.Concat(m.Entries[:from], m.Entries[before:])
	case roll < 870:
		at := slices.IndexFunc(m.Entries, func(e modelEntry) bool { return !e.Begun })
		if tx.DropOldest(q); at >= 0 {
			m.Entries = slices.Concat(m.Entries[:at], m.Entries[at+1:])
		}
	case roll < 930:
		attributes := map[string]string{}
		maps.Copy(attributes, m.Attributes)
		attributes[key], m.Attributes = fmt.Sprint(roll), attributes
		tx.Put(q, key, []byte(attributes[key]))
	case roll < 950:
		m.Attributes = maps.Clone(m.Attributes)
		delete(m.Attributes, key)
		tx.Delete(q, key)
	case roll < 985:
		m.Keep = s.randomKeep()
		tx.SetKeep(q, m.Keep)
	default:
		tx.DeleteQueue(q)
		delete(s.model.Queues, name)
		return
	}
	s.model.Queues[name] = m
}

func (s *simulation) append(tx *Tx, padding int, names ...string) {
	s.messages++
	payload, retain := fmt.Sprint(s.messages, strings.Repeat(".", padding)), padding > 0 && s.chance(15)
	if retain && s.chance(25) {
		payload = ""
	}
	var targets []Target
	for _, name := range names {
		if q := s.log.byName[name]; q != nil {
			targets = append(targets, Target{q, strings.Repeat("t", padding%3)})
		}
	}
	m := router.Message{Topic: fmt.Sprint("topic/", s.random.IntN(4)), Payload: []byte(payload)}
	if tx.Append(&m, targets, retain) != nil {
		return
	}
	for _, target := range targets {
		q := s.model.Queues[target.Queue.name]
		q.Entries, q.Next = append(q.Entries, modelEntry{Index: q.Next, Tag: target.Tag, Payload: payload}), q.Next+1
		s.model.Queues[target.Queue.name] = q
	}
	if retain && payload == "" {
		delete(s.model.Retained, m.Topic)
	} else if retain {
		s.model.Retained[m.Topic] = payload
	}
}

func (s *simulation) take() {
	name, count := fmt.Sprint("q", s.random.IntN(4)), 1+s.random.IntN(8)
	m, exists := s.model.Queues[name]
	if !exists {
		return
	}
	if _, err := s.log.byName[name].Take(ReadOptions{MaxCount: count}, nil); err != nil {
		return
	}
	m.Entries = slices.Clone(m.Entries)
	for i := range min(count, len(m.Entries)) {
		m.Entries[i].Begun = true
	}
	s.model.Queues[name] = m
	s.history = append(s.history, s.model.lasting())
}
