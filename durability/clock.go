package durability

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"holdfast/durability/internal/index"
	"holdfast/internal/api/clock"
	"holdfast/router"
)

const (
	// clockQueue has an attribute for each correction. It exists only once the clock has been set.
	clockQueue        = "holdfast/clock"
	correctionVersion = 1
)

// correction says that the wall clock was set while the log was open, so that
// the times which it had given to messages are wrong. Records are never
// rewritten, so it applies whenever one of them is read.
type correction struct {
	Version int `json:"version"`
	// Number counts up. Each correction applies to the result of those before it.
	Number uint64 `json:"number"`
	// It covers the messages below BeforeSeq that arrived from FromUnixMs to UntilUnixMs.
	BeforeSeq   uint64 `json:"before_seq"`
	FromUnixMs  int64  `json:"from_unix_ms"`
	UntilUnixMs int64  `json:"until_unix_ms"`
	ByMs        int64  `json:"by_ms"`
}

func (c *correction) key() string { return strconv.FormatUint(c.Number, 10) }

func (c *correction) covers(m *router.Message) bool {
	return c.FromUnixMs <= m.ArrivedUnixMs && m.ArrivedUnixMs <= c.UntilUnixMs
}

// shift moves a message's times. A time of 0 stands for none.
func shift(m *router.Message, byMs int64) {
	if m.ArrivedUnixMs != 0 {
		m.ArrivedUnixMs += byMs
	}
	if m.ExpiresUnixMs != 0 {
		m.ExpiresUnixMs += byMs
	}
}

// ClockOffsetMs is how far the stored times are ahead of the caller's. See SetClockOffset.
func (tx *Tx) ClockOffsetMs() int64 { return tx.log.clockOffsetMs }

// SetClockOffset is for a caller whose times come from a clock that cannot be set.
// The log stores them plus the offset, so that its files hold wall time, and takes
// it off again when they are read. Messages that arrived at sinceUnixMs or later keep
// their age, now and after a restart. Older ones keep their stored time.
func (tx *Tx) SetClockOffset(offsetMs, sinceUnixMs int64) {
	l, nowUnixMs := tx.log, clock.NowUnixMs()
	previous := l.clockOffsetMs
	if l.clockOffsetMs = offsetMs; offsetMs == previous || sinceUnixMs > nowUnixMs {
		return
	}
	c := correction{
		Version: correctionVersion, BeforeSeq: l.nextSeq,
		FromUnixMs: sinceUnixMs + previous, UntilUnixMs: nowUnixMs + previous, ByMs: offsetMs - previous,
	}
	if count := len(l.corrections); count > 0 {
		c.Number = l.corrections[count-1].Number + 1
	}
	q := tx.CreateQueue(clockQueue, KeepAttributes)
	tx.dropSpentCorrections(q)
	value, _ := json.Marshal(c) // numbers always encode
	tx.Put(q, c.key(), value)
}

// dropSpentCorrections forgets those whose messages have all been deleted from the disk.
func (tx *Tx) dropSpentCorrections(q *Queue) {
	l := tx.log
	lowestSeq := l.nextSeq
	if l.store != nil {
		lowestSeq = l.store.Segments()[0].FirstSeq
	}
	for _, c := range slices.Clone(l.corrections) {
		if c.BeforeSeq <= lowestSeq {
			tx.Delete(q, c.key())
		}
	}
}

// applyCorrection brings what is in memory up to date. A checkpoint has its
// retained values after its attributes, so those are not moved twice.
func (s *state) applyCorrection(value []byte) error {
	var c correction
	if err := json.Unmarshal(value, &c); err != nil {
		return fmt.Errorf("read a correction of the clock: %w", err)
	} else if c.Version != correctionVersion {
		return ErrNewerVersion
	}
	s.forgetCorrection(c.key())
	s.corrections = append(s.corrections, c)
	slices.SortFunc(s.corrections, func(a, b correction) int { return cmp.Compare(a.Number, b.Number) })
	s.retained.correct(&c)
	if c.ByMs < 0 { // the index's times need only not be too late
		for _, q := range s.byID {
			q.entries.ShiftTimes(c.ByMs)
		}
	}
	return nil
}

func (s *state) forgetCorrection(key string) {
	s.corrections = slices.DeleteFunc(s.corrections, func(c correction) bool { return c.key() == key })
}

// toStored returns m with the times that the files are to hold, in the Tx's own memory if they differ.
func (tx *Tx) toStored(m *router.Message) *router.Message {
	if tx.log.clockOffsetMs == 0 {
		return m
	}
	tx.stored = *m
	shift(&tx.stored, tx.log.clockOffsetMs)
	return &tx.stored
}

// fromStored gives a message of the log the caller's times. One that is only in memory, with seq 0, has them.
func (s *state) fromStored(m *router.Message, seq uint64) {
	if seq == 0 {
		return
	}
	for i := range s.corrections {
		if c := &s.corrections[i]; seq < c.BeforeSeq && c.covers(m) {
			shift(m, c.ByMs)
		}
	}
	shift(m, -s.clockOffsetMs)
}

// storedTimes are those of a caller's message as the index holds them.
func (s *state) storedTimes(m *router.Message) index.Earliest {
	return timesOf(m).Shifted(s.clockOffsetMs)
}
