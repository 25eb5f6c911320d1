package outbox

import (
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"holdfast/durability"
)

// ErrDeadLettersFull means that a letter would exceed Budgets.MaxBytes.
var ErrDeadLettersFull = errors.New("the dead letters are full: redrive or delete some with `holdfast dlq`, or raise dead_letters.max_bytes or max_memory")

// ErrNoSuchLetter means that an ID names no dead letter.
var ErrNoSuchLetter = errors.New("there is no such dead letter")

const parkLogInterval = 10 * time.Second

// Budgets bound the dead letters, in bytes. 0 is no limit.
type Budgets struct {
	// MaxBytes is for all but unmatched deliveries. Nothing is evicted: Park refuses.
	MaxBytes int64
	// MaxUnmatchedBytes is for unmatched deliveries. The oldest give way.
	MaxUnmatchedBytes int64
}

// DeadLetterStats is a snapshot of the dead letters.
type DeadLetterStats struct {
	Budgets
	Letters, Unmatched    int
	Bytes, UnmatchedBytes int64
	// Evicted counts the unmatched deliveries that have given way since Open.
	Evicted uint64
}

// DeadLetters keeps parked messages in the log.
type DeadLetters struct {
	letters, unmatched *durability.Queue
	budgets            atomic.Pointer[Budgets]
	evicted            atomic.Uint64
	logger             hclog.Logger
	parkLog            rate.Sometimes
}

// OpenDeadLetters returns the log's dead letters, with no limit. Call it
// outside a Tx. The logger may be nil.
func OpenDeadLetters(log *durability.Log, logger hclog.Logger) *DeadLetters {
	if logger == nil {
		logger = hclog.NewNullLogger()
	}
	tx := log.Begin()
	defer tx.Commit()
	d := &DeadLetters{
		letters:   tx.CreateQueue("dead/letters", durability.KeepAll),
		unmatched: tx.CreateQueue("dead/unmatched", durability.KeepAll),
		logger:    logger,
		parkLog:   rate.Sometimes{Interval: parkLogInterval},
	}
	d.SetBudgets(Budgets{})
	return d
}

// SetBudgets replaces the budgets. They apply from the next Park.
func (d *DeadLetters) SetBudgets(budgets Budgets) { d.budgets.Store(&budgets) }

// Stats may be called inside or outside a Tx. Outside one, its counts and sizes may be a commit apart.
func (d *DeadLetters) Stats() DeadLetterStats {
	return DeadLetterStats{
		Budgets: *d.budgets.Load(), Evicted: d.evicted.Load(),
		Letters: d.letters.Len(), Bytes: d.letters.Bytes(),
		Unmatched: d.unmatched.Len(), UnmatchedBytes: d.unmatched.Bytes(),
	}
}

// Fits returns the error that Park would give for want of room, or nil.
func (d *DeadLetters) Fits(tx *durability.Tx, letter *Letter) error {
	stamped := *letter
	stamped.ParkedAt = time.Now()
	stored := encodeLetter(&stamped)
	if letter.Reason != ReasonUnmatched && d.exceeds(stored.Size()) {
		return ErrDeadLettersFull
	} else if !tx.HasRoom(stored.Size()) {
		return durability.ErrFull
	}
	return nil
}

func (d *DeadLetters) exceeds(bytes int) bool {
	limit := d.budgets.Load().MaxBytes
	return limit > 0 && d.letters.Bytes()+int64(bytes) > limit || !d.letters.FitsMemory(bytes)
}

// Park sets the letter's ParkedAt and stores a copy, or returns
// ErrDeadLettersFull or durability.ErrFull.
func (d *DeadLetters) Park(tx *durability.Tx, letter *Letter) error {
	letter.ParkedAt = time.Now()
	stored := encodeLetter(letter)
	if letter.Reason != ReasonUnmatched {
		if d.exceeds(stored.Size()) {
			return ErrDeadLettersFull
		}
		err := tx.Append(&stored, []durability.Target{{Queue: d.letters, Tag: letter.version()}}, false)
		if err == nil {
			d.parkLog.Do(func() {
				// Not under the log's lock: a blocked terminal must not stop the broker.
				go d.logger.Warn("parked a message as a dead letter; see `holdfast dlq list`",
					"route", letter.Route.Name, "reason", letter.Reason, "detail", hclog.Quote(letter.Detail), "dead_letters", d.letters.Len())
			})
		}
		return err
	}
	limit := d.budgets.Load().MaxUnmatchedBytes
	if limit > 0 && int64(stored.Size()) > limit {
		d.evicted.Add(1)
		return nil
	}
	for limit > 0 && d.unmatched.Bytes()+int64(stored.Size()) > limit && tx.DropOldest(d.unmatched) {
		d.evicted.Add(1)
	}
	for d.unmatched.InMemory() && !d.unmatched.FitsMemory(stored.Size()) {
		if d.evicted.Add(1); !tx.DropOldest(d.unmatched) {
			return nil
		}
	}
	return tx.Append(&stored, []durability.Target{{Queue: d.unmatched, Tag: letterVersion}}, false)
}

// Remove deletes a letter, and reports whether it was there.
func (d *DeadLetters) Remove(tx *durability.Tx, id string) bool {
	queue, _, index := d.locate(id)
	return index > 0 && tx.Remove(queue, index)
}

func (d *DeadLetters) locate(id string) (queue *durability.Queue, idPrefix string, index uint64) {
	unmatched, index := parseLetterID(id)
	if unmatched {
		return d.unmatched, unmatchedPrefix, index
	}
	return d.letters, "", index
}

// Get returns one letter, or ErrNoSuchLetter. Call it outside a Tx.
func (d *DeadLetters) Get(id string) (Letter, error) {
	queue, idPrefix, index := d.locate(id)
	entries, err := queue.Peek(durability.ReadOptions{From: index, Before: index + 1}, nil)
	if err != nil {
		return Letter{}, err
	} else if len(entries) == 0 {
		return Letter{}, fmt.Errorf("%w: %q", ErrNoSuchLetter, id)
	}
	return decodeLetter(idPrefix, &entries[0])
}

// After yields the letters that follow the given ID, or all for "": oldest
// first, and unmatched deliveries last. It leaves out those parked meanwhile,
// and stops at an error. Call it outside a Tx.
func (d *DeadLetters) After(id string) iter.Seq2[Letter, error] { return d.Matching(id, "", "") }

// Matching is After for the letters of a route and a reason, either of which may be empty.
// It passes over the others without decoding them.
func (d *DeadLetters) Matching(id, route, reason string) iter.Seq2[Letter, error] {
	filter := newLetterFilter(route, reason)
	return func(yield func(Letter, error) bool) {
		queue, _, index := d.locate(id)
		if id != "" && index == 0 {
			yield(Letter{}, fmt.Errorf("%w: %q", ErrNoSuchLetter, id))
			return
		}
		unmatchedEnd := d.unmatched.NextIndex()
		if queue == d.letters {
			if !scanLetters(d.letters, "", index+1, d.letters.NextIndex(), filter, yield) {
				return
			}
			index = 0
		}
		scanLetters(d.unmatched, unmatchedPrefix, index+1, unmatchedEnd, filter, yield)
	}
}

func scanLetters(queue *durability.Queue, idPrefix string, from, end uint64, filter letterFilter, yield func(Letter, error) bool) (more bool) {
	const count, bytes = 1024, 1 << 20
	var entries []durability.Entry
	for from < end {
		var err error
		entries, err = queue.Peek(durability.ReadOptions{From: from, Before: end, MaxCount: count, MaxBytes: bytes}, entries)
		if err != nil {
			yield(Letter{}, err)
			return false
		} else if len(entries) == 0 {
			break
		}
		for i := range entries {
			if !filter.mayMatch(&entries[i]) {
				continue
			}
			if letter, err := decodeLetter(idPrefix, &entries[i]); (err != nil || filter.matches(&letter)) && !yield(letter, err) || err != nil {
				return false
			}
		}
		from = entries[len(entries)-1].Index + 1
	}
	return true
}
