package outbox

import (
	"maps"
	"slices"
	"time"

	"holdfast/durability"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 5 * time.Second
	// maxAwaitingPark bounds the undeliverable messages that a lane steps over while
	// the dead letters are full. It then waits for room.
	maxAwaitingPark   = 4096
	retryParkInterval = time.Second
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
		if s.traced != nil || s.options.Tracer.On() {
			s.traceConfirm(answered.lane, confirm)
		}
		switch progress := &answered.lane.sending; {
		case confirm.Outcome == Accepted && progress.paused && answered.index > progress.refused:
			// It overtook the refused message. It stays to follow it again, or the
			// destination would end up with the older of two retained values.
		case confirm.Outcome == Accepted:
			s.accepted = append(s.accepted, answered)
			answered.lane.widenWindow()
		case confirm.Outcome == Refused:
			s.parkIndex(answered.lane, answered.index, Refusal{Reason: ReasonRefused, Detail: confirm.Reason})
			answered.lane.widenWindow()
		default:
			s.pause(answered, confirm.Reason)
		}
	}
	s.removeAccepted()
	s.poison.confirmed(before - s.unconfirmed)
	if s.probeWindow > 0 {
		s.probeWindow = min(s.probeWindow+before-s.unconfirmed, maxFlights)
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
			f.lane.countFate(Delivered, run)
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

func (s *sender) pause(refused flight, reason string) {
	lane, progress := refused.lane, &refused.lane.sending
	if progress.paused {
		progress.refused = min(progress.refused, refused.index)
		return
	}
	progress.refused = refused.index
	if progress.backoff == 0 {
		s.options.Logger.Debug("the destination refused a message for now", "route", lane.route, "reason", reason)
	}
	progress.backoff = min(max(2*progress.backoff, minBackoff), maxBackoff)
	progress.paused, progress.resumeAt = true, time.Now().Add(progress.backoff)
	lane.setTrouble("publish_refused", "the destination refuses messages for now ("+reason+"); they stay queued and are sent again; check its quotas")
}

func (l *Lane) widenWindow() {
	progress := &l.sending
	if progress.paused || progress.window == 0 {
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
		lane.parkLater(index, cause, err)
		return false
	}
	return len(entries) == 0 || s.park(lane, entries, cause)
}

// park makes a dead letter of one entry. Without room the entry stays queued
// and the lane steps over it, since draining may be what makes room.
func (s *sender) park(lane *Lane, entry []durability.Entry, cause Refusal) (parked bool) {
	_, err := lane.park(entry, cause)
	if err != nil {
		lane.parkLater(entry[0].Index, cause, err)
	}
	return err == nil
}

func (l *Lane) parkLater(index uint64, cause Refusal, problem error) {
	if l.awaitingPark == nil {
		l.awaitingPark = map[uint64]Refusal{}
	}
	l.awaitingPark[index] = cause
	l.setTrouble("dead_letters_full", "an undeliverable message stays queued because "+problem.Error())
}

func (s *sender) retryPark(lane *Lane, now time.Time) {
	if len(lane.awaitingPark) == 0 {
		return
	}
	if !now.Before(lane.sending.retryParkAt) {
		lane.sending.retryParkAt = now.Add(retryParkInterval)
		for _, index := range slices.Sorted(maps.Keys(lane.awaitingPark)) {
			if !s.parkIndex(lane, index, lane.awaitingPark[index]) {
				break
			}
			if delete(lane.awaitingPark, index); len(lane.awaitingPark) == 0 {
				lane.setTrouble("", "")
			}
		}
	}
	s.wakeBy(lane.sending.retryParkAt)
}
