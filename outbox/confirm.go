package outbox

import (
	"maps"
	"slices"
	"time"

	"holdfast/durability"
)

const (
	leastBackoff = 100 * time.Millisecond
	mostBackoff  = 5 * time.Second
	// maxUnparked bounds the undeliverable messages that a lane steps over while
	// the dead letters are full. It then waits for room.
	maxUnparked       = 4096
	parkAgainInterval = time.Second
)

// collect applies the confirmations that have already arrived.
func (s *sender) collect() error {
	for {
		select {
		case confirms, open := <-s.link.Confirms():
			if err := s.receive(confirms, open); err != nil {
				return err
			}
		default:
			return nil
		}
	}
}

func (s *sender) receive(confirms []Confirm, open bool) error {
	if !open {
		return errLinkEnded
	}
	s.apply(confirms)
	return nil
}

func (s *sender) apply(confirms []Confirm) {
	before := s.unconfirmed
	s.accepted = s.accepted[:0]
	for _, confirm := range confirms {
		position := confirm.Token - s.firstToken
		if position >= uint64(len(s.flights)) || s.flights[position].lane == nil {
			continue // a repeat
		}
		answered := s.flights[position]
		s.flights[position].lane = nil
		s.unconfirmed--
		answered.lane.sending.inFlight--
		switch progress := &answered.lane.sending; {
		case confirm.Outcome == Accepted && progress.resting && answered.index > progress.refused:
			// It overtook the refused message. It stays to follow it again, or the
			// destination would end up with the older of two retained values.
		case confirm.Outcome == Accepted:
			s.accepted = append(s.accepted, answered)
			answered.lane.speedUp()
		case confirm.Outcome == Refused:
			s.parkIndex(answered.lane, answered.index, Refusal{Reason: ReasonRefused, Detail: confirm.Reason})
			answered.lane.speedUp()
		default:
			s.rest(answered, confirm.Reason)
		}
	}
	s.removeAccepted()
	s.inquest.confirmed(before - s.unconfirmed)
	if s.trialWindow > 0 {
		s.trialWindow = min(s.trialWindow+before-s.unconfirmed, maxFlights)
	}
	s.forgetAnswered()
}

func (s *sender) removeAccepted() {
	if len(s.accepted) == 0 {
		return
	}
	tx := s.options.Log.Begin()
	for _, f := range s.accepted {
		tx.Remove(f.lane.queue, f.index)
	}
	tx.Commit()
	run := 0
	for i, f := range s.accepted {
		if run++; i == len(s.accepted)-1 || s.accepted[i+1].lane != f.lane {
			f.lane.poisoned = false
			f.lane.left(Delivered, run)
			run = 0
		}
	}
}

// forgetAnswered restarts the stall clock only if the oldest flight was
// answered, so one withheld confirmation cannot hide among many that arrive.
func (s *sender) forgetAnswered() {
	answered := 0
	for answered < len(s.flights) && s.flights[answered].lane == nil {
		answered++
	}
	if answered == 0 {
		return
	}
	s.flights, s.firstToken = s.flights[answered:], s.firstToken+uint64(answered)
	s.waitingSince, s.stalls = time.Now(), 0
	s.setStalled(false)
}

func (s *sender) rest(refused flight, reason string) {
	lane, progress := refused.lane, &refused.lane.sending
	if progress.resting {
		progress.refused = min(progress.refused, refused.index)
		return
	}
	progress.refused = refused.index
	if progress.backoff == 0 {
		s.options.Logger.Debug("the destination refused a message for now", "route", lane.route, "reason", reason)
	}
	progress.backoff = min(max(2*progress.backoff, leastBackoff), mostBackoff)
	progress.resting, progress.resumeAt = true, time.Now().Add(progress.backoff)
	lane.setTrouble("publish_refused", "the destination refuses messages for now ("+reason+"); they stay queued and are sent again; check its quotas")
}

func (l *Lane) speedUp() {
	progress := &l.sending
	if progress.resting || progress.window == 0 {
		return
	}
	progress.window = min(progress.window+1, maxFlights)
	if progress.backoff > 0 {
		progress.backoff = 0
		l.setTrouble("", "")
	}
}

func (s *sender) parkIndex(lane *Lane, index uint64, cause Refusal) (parked bool) {
	entries, err := lane.queue.Peek(durability.ReadOptions{From: index, Before: index + 1}, nil)
	if err != nil {
		lane.stepOver(index, cause, err)
		return false
	}
	return len(entries) == 0 || s.park(lane, entries, cause)
}

// park makes a dead letter of one entry. Without room the entry stays queued
// and the lane steps over it, since draining may be what makes room.
func (s *sender) park(lane *Lane, entry []durability.Entry, cause Refusal) (parked bool) {
	_, err := lane.park(entry, cause)
	if err != nil {
		lane.stepOver(entry[0].Index, cause, err)
	}
	return err == nil
}

func (l *Lane) stepOver(index uint64, cause Refusal, problem error) {
	if l.unparked == nil {
		l.unparked = map[uint64]Refusal{}
	}
	l.unparked[index] = cause
	l.setTrouble("dead_letters_full", "an undeliverable message stays queued because "+problem.Error())
}

func (s *sender) parkAgain(lane *Lane, now time.Time) {
	if len(lane.unparked) == 0 {
		return
	}
	if !now.Before(lane.sending.parkAgainAt) {
		lane.sending.parkAgainAt = now.Add(parkAgainInterval)
		for _, index := range slices.Sorted(maps.Keys(lane.unparked)) {
			if !s.parkIndex(lane, index, lane.unparked[index]) {
				break
			}
			if delete(lane.unparked, index); len(lane.unparked) == 0 {
				lane.setTrouble("", "")
			}
		}
	}
	s.wakeBy(lane.sending.parkAgainAt)
}
