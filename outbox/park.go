package outbox

import (
	"maps"
	"slices"
	"time"

	"holdfast/durability"
	"holdfast/router"
)

const (
	// maxAwaitingPark bounds the undeliverable messages that a lane steps over while
	// the dead letters are full. It then waits for room.
	maxAwaitingPark   = 4096
	retryParkInterval = time.Second
)

// park moves entries to the dead letters, each atomically, until one finds no room.
func (l *Lane) park(entries []durability.Entry, cause Refusal) (parked int, err error) {
	options := &l.outbox.options
	tx := options.Log.Begin()
	for i := range entries {
		var route router.Route
		if route, err = decodeTag(entries[i].Tag); err != nil {
			break
		}
		route.Name, route.To, route.QoS = l.route, options.Session, 1
		if route.ExactlyOnce {
			route.QoS = 2
		}
		letter := Letter{Reason: cause.Reason, Detail: cause.Detail, Route: route, Message: entries[i].Message}
		if err = options.DeadLetters.Park(tx, &letter); err != nil {
			break
		}
		tx.Remove(l.queue, entries[i].Index)
		l.owed.settle(tx, entries[i].Index)
		l.traceParked(&entries[i].Message, cause)
		parked++
	}
	tx.Commit()
	l.countFate(Parked, parked)
	return parked, err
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
	s.abandonExchange(lane, entry[0].Index)
	_, err := lane.park(entry, cause)
	if err != nil {
		lane.parkLater(entry[0].Index, cause, err)
	} else if x := lane.exchangeAt(entry[0].Index); x != nil && x.isUnsent() {
		s.setExchangeNow(lane, x, exchangeClosed)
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
