package lease

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

const tick = 20 * time.Millisecond

// world runs machines against a store whose reads and writes are late, lost or
// applied without an answer. Each process has a clock with its own origin and
// rate, and each write carries an arbitrary wall-clock time.
type world struct {
	random    *rand.Rand
	now       time.Duration
	calm      bool // no more faults
	processes []*process
	leases    [2]storedLease // the two names of a session that is moved back and forth
	inUse     int            // where the ledger record is
	revision  int64
	events    []event
	started   int
}

type storedLease struct {
	record   record
	revision int64
}

type event struct {
	due time.Duration
	run func()
}

type process struct {
	machine
	name        int // which lease it competes for
	origin      time.Duration
	rate        float64
	frozenUntil time.Duration
	busy        bool
	toRelease   uint64
	// workingAs is the token under which it found the ledger record, and so connected.
	workingAs uint64
}

func (w *world) clock(p *process) instant { return p.origin + time.Duration(float64(w.now)*p.rate) }

func (w *world) fault(oneIn int) bool { return !w.calm && w.random.IntN(oneIn) == 0 }

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit)))
}

func (w *world) later(run func()) {
	delay := w.upTo(2 * tick)
	if w.fault(25) {
		delay = w.upTo(6 * time.Second)
	}
	w.events = append(w.events, event{w.now + delay, run})
}

// answer runs on the process, once that is awake.
func (w *world) answer(p *process, run func()) {
	w.later(func() {
		if w.now < p.frozenUntil {
			w.answer(p, run)
		} else {
			run()
		}
	})
}

// spawn gives every process the same owner, as on cloned hosts.
func (w *world) spawn() *process {
	w.started++
	return &process{
		machine: machine{owner: "clone", instance: fmt.Sprint(w.started), ttl: MinTTL + w.upTo(3*time.Second)},
		name:    w.inUse, origin: w.upTo(1000 * time.Hour), rate: 0.92 + 0.16*w.random.Float64(),
	}
}

func (w *world) put(name int, r record) int64 {
	w.revision++
	w.leases[name] = storedLease{r, w.revision}
	return w.revision
}

func (w *world) round(p *process) {
	p.busy = true
	w.later(func() {
		stored := w.leases[p.name]
		w.answer(p, func() {
			now := w.clock(p)
			p.observe(stored.record, stored.revision, now)
			next, wanted := p.release(p.toRelease, now)
			if !wanted {
				next, wanted = p.renew(now)
			}
			if !wanted {
				next, wanted = p.acquire(now)
			}
			if p.busy = wanted; wanted {
				next.record = next.record.stamped(time.UnixMilli(w.random.Int64N(1 << 42)))
				w.swap(p, next)
			}
		})
	})
}

func (w *world) swap(p *process, next write) {
	timesOut := w.fault(10)
	if timesOut {
		w.answer(p, func() { p.busy = false })
	}
	if timesOut && w.fault(2) {
		return
	}
	w.later(func() {
		var revision int64
		if w.leases[p.name].revision == next.revision {
			revision = w.put(p.name, next.record)
		}
		if timesOut {
			return
		}
		w.answer(p, func() {
			if p.busy = false; revision != 0 {
				p.confirm(next, revision, w.clock(p))
			}
		})
	})
}

func (w *world) step() {
	w.now += tick
	events := w.events
	w.events = nil
	for _, e := range events {
		if e.due <= w.now {
			e.run()
		} else {
			w.events = append(w.events, e)
		}
	}
	if w.fault(1500) {
		moved := transferred(w.leases[w.inUse].record, w.leases[1-w.inUse].record)
		w.put(0, moved)
		w.put(1, moved)
		w.inUse = 1 - w.inUse
	}
	for i, p := range w.processes {
		switch {
		case w.now < p.frozenUntil:
		case w.fault(800), w.calm && p.name != w.inUse:
			w.processes[i] = w.spawn()
		case w.fault(400):
			p.frozenUntil = w.now + w.upTo(8*time.Second)
		case w.fault(400):
			p.toRelease = p.token
			p.resign()
		case w.fault(100):
			p.ttl = MinTTL + w.upTo(8*time.Second)
		case !p.busy:
			w.round(p)
		}
	}
}

// working returns the tokens of those who would write to the upstream if they ran now.
func (w *world) working() (tokens []uint64) {
	for _, p := range w.processes {
		view := p.machine // asking must not help the machine to notice its deadline
		if !view.holds(w.clock(p)) {
			continue
		}
		if p.name == w.inUse && w.leases[p.name].record.Token == p.token { // a fenced Load
			p.workingAs = p.token
		}
		if p.workingAs == p.token {
			tokens = append(tokens, p.token)
		}
	}
	return tokens
}

func TestSeededFaultsNeverYieldTwoOwners(t *testing.T) {
	terms := 0
	for seed := range uint64(60) {
		w := &world{random: rand.New(rand.NewPCG(seed, 0))}
		w.processes = []*process{w.spawn(), w.spawn(), w.spawn()}
		var latest uint64
		for w.now < 150*time.Second {
			w.calm = w.now > 110*time.Second
			w.step()
			switch tokens := w.working(); {
			case len(tokens) > 1:
				t.Fatalf("seed %d, at %s: tokens %v are at work together", seed, w.now, tokens)
			case len(tokens) == 1 && tokens[0] < latest:
				t.Fatalf("seed %d, at %s: token %d is at work after %d", seed, w.now, tokens[0], latest)
			case len(tokens) == 1 && tokens[0] > latest:
				latest = tokens[0]
				terms++
			case len(tokens) == 0 && w.now > 145*time.Second:
				t.Fatalf("seed %d, at %s: no owner long after the last fault", seed, w.now)
			}
		}
	}
	if terms < 300 {
		t.Fatalf("only %d terms: the faults do not bite", terms)
	}
}
