package dispatch

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/outbox"
	"holdfast/router"
)

// letterMark divides the letters that were parked by some moment from those that came later.
type letterMark struct{ letter, unmatched uint64 }

func (l *Letters) mark() (m letterMark) {
	m.letter, m.unmatched = l.store.LastNumbers()
	return m
}

func (m letterMark) String() string { return fmt.Sprintf("%d,u%d", m.letter, m.unmatched) }

// parseLetterMark gives a mark that covers all for "".
func parseLetterMark(text string) (m letterMark, err error) {
	if text == "" {
		return letterMark{math.MaxUint64, math.MaxUint64}, nil
	}
	if _, err := fmt.Sscanf(text, "%d,u%d", &m.letter, &m.unmatched); err != nil || m.String() != text {
		return m, api.Errorf(api.Invalid, "invalid \"through\" %q: send the one that the count gave", text)
	}
	return m, nil
}

func (m letterMark) covers(id string) bool {
	digits, unmatched := strings.CutPrefix(id, "u")
	number, _ := strconv.ParseUint(digits, 10, 64)
	return unmatched && number <= m.unmatched || !unmatched && number <= m.letter
}

// CountLetters counts those of a route and a reason, for a question to the operator.
func (l *Letters) CountLetters(ctx context.Context, query api.LetterQuery) (api.LetterCount, error) {
	tx := l.log.Begin()
	mark, stats := l.mark(), l.store.Stats()
	tx.Commit()
	count := api.LetterCount{Through: mark.String()}
	if query.Route == "" && query.Reason == "" {
		count.Count = stats.Letters + stats.Unmatched
		return count, nil
	}
	candidates, err := l.candidates(api.LetterSelection{Route: query.Route, Reason: query.Reason})
	if err != nil {
		return count, err
	}
	for letter, err := range candidates {
		if err != nil || ctx.Err() != nil {
			return count, letterError(errors.Join(err, ctx.Err()))
		} else if matches(&letter, query.Route, query.Reason) && mark.covers(letter.ID) {
			count.Count++
		}
	}
	return count, nil
}

// settleTimeout is how long a redrive waits to see what the destinations make of its letters.
const settleTimeout = 2 * time.Second

// redriven follows the letters that a redrive has queued for a session, which may refuse them again.
type redriven struct {
	before  letterMark
	receipt Receipt
	keys    []uint64
	heldUp  bool // a link is down or far behind, so its answer is not worth waiting for
}

var letterSeed = maphash.MakeSeed()

// letterKey knows a message again, by the arrival that the redrive gave it.
func letterKey(m *router.Message) uint64 {
	return maphash.String(letterSeed, m.Topic) ^ maphash.Bytes(letterSeed, m.Payload)<<1 ^ uint64(m.ArrivedUnixMs)
}

func (r *redriven) note(p *plan) {
	for i := range p.forms {
		for _, route := range p.forms[i].queued {
			if route.lane.KeepsUp(0) {
				r.receipt.touch(route.lane)
			} else {
				r.heldUp = true
			}
			r.keys = append(r.keys, letterKey(&p.forms[i].message))
		}
	}
}

// report waits briefly for the destinations, and adds what became of the letters.
func (r *redriven) report(ctx context.Context, store *outbox.DeadLetters, result *api.LetterResult) {
	if len(r.keys) == 0 {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	result.StillQueued = r.receipt.WaitForDestinations(waiting) != nil || r.heldUp
	slices.Sort(r.keys)
	after := ""
	if r.before.letter > 0 {
		after = strconv.FormatUint(r.before.letter, 10)
	}
	for letter, err := range store.After(after) {
		if err != nil || ctx.Err() != nil || letter.Reason == outbox.ReasonUnmatched {
			break
		}
		if _, found := slices.BinarySearch(r.keys, letterKey(&letter.Message)); found {
			if result.ParkedAgain++; len(result.Reparked) < maxListedFailures {
				result.Reparked = append(result.Reparked, api.LetterFailure{ID: letter.ID, Error: strings.TrimSuffix(letter.Reason+": "+letter.Detail, ": ")})
			}
		}
	}
}
