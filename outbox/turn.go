package outbox

import (
	"errors"
	"fmt"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/router"
)

const (
	// A lane sends at most this much before the next lane has its turn.
	turnMessages = 512
	turnBytes    = 128 << 10
	// stagedTurnFactor lengthens a turn that costs a sync.
	stagedTurnFactor = 4
)

// laneProgress is how far one connection has come in a lane.
type laneProgress struct {
	// next is the lowest index that has not been sent, apart from what split has sent ahead.
	next uint64
	// inFlight counts the messages that are staged, unconfirmed or deferred.
	inFlight int
	rewriter rewriter
	// stages is set while the lane's messages are exactly once.
	stages bool
	// unsentExchanges counts the exchanges that wait to be published on this connection.
	unsentExchanges int

	// split is nil unless live messages are overtaking a backlog, which is what lies below backlogEnd.
	split      *split
	backlogEnd uint64

	// After a passing refusal the lane pauses, then starts again from its oldest
	// message, with a window that grows from 1.
	paused   bool
	refused  uint64 // the lowest index that was refused
	resumeAt time.Time
	backoff  time.Duration
	window   int
	// witness is how far behind the refused message the one lies that is to be tried in the pause, or 0.
	witness uint64

	retryParkAt time.Time

	// skipped is the index of an entry that is queued behind next but not in flight, or 0.
	skipped      uint64
	skippedSince time.Time
}

// turnResult says whether a turn got anywhere.
type turnResult byte

const (
	noProgress       turnResult = iota
	progressCaughtUp            // with little to send, which may go beyond the window of bytes
	progressInWindow
)

// place is how an entry's turn to be sent came about.
type place byte

const (
	inOrder   place = iota
	live            // as a new message, ahead of a backlog
	outOfTurn       // as a current value, a witness or an open exchange
)

// errNoRoom means that an entry has to wait for a packet ID, or for those before it to be released.
var errNoRoom = errors.New("no room in the window")

func (s *sender) takeTurn(lane *Lane, room room, now time.Time) (turnResult, error) {
	progress := &lane.sending
	end := lane.End() // before Len, or an entry that arrives between the two would be skipped
	if lane.Len() == 0 && progress.split == nil {
		progress.next = end
	}
	s.retryPark(lane, now)
	if len(lane.awaitingPark) >= maxAwaitingPark {
		return noProgress, nil
	}
	scanned, err := s.scanBacklog(lane)
	if err != nil {
		return noProgress, err
	}
	got, err := s.sendFromLane(lane, room, end, now)
	if scanned && got == noProgress {
		got = progressCaughtUp
	}
	return got, err
}

func (s *sender) sendFromLane(lane *Lane, room room, end uint64, now time.Time) (turnResult, error) {
	progress := &lane.sending
	if s.stillPaused(lane, now) {
		return s.sendWitness(lane, room, now)
	}
	if progress.window > 0 {
		free := progress.window - progress.inFlight
		if room.resend, room.fresh = min(room.resend, free), min(room.fresh, free); free <= 0 {
			s.windowFull = true
			return noProgress, nil
		}
	}
	if progress.unsentExchanges > 0 {
		if got, waiting, err := s.resendExchanges(lane, room, now); got != noProgress || waiting || err != nil {
			return got, err
		}
	}
	if progress.split != nil {
		return s.sendSplit(lane, room, end, now)
	}
	got, err := s.sendFrom(lane, &progress.next, end, inOrder, room, now)
	if got == noProgress && err == nil && progress.next >= end {
		err = s.checkSkipped(lane, now)
	}
	return got, err
}

// sendFrom sends what lies between a cursor and end: QoS 0 messages if it is their turn, or else entries.
func (s *sender) sendFrom(lane *Lane, next *uint64, end uint64, place place, room room, now time.Time) (turnResult, error) {
	limit := min(room.fresh, turnMessages)
	if lane.qos0Count.Load() > 0 && place == inOrder && lane.hasUnreleased() {
		limit = 0 // a broker may pass a QoS 2 message on only when it is released
	}
	s.qos0, end = lane.takeQoS0(limit, *next, end, s.qos0[:0])
	if len(s.qos0) > 0 {
		defer clear(s.qos0)
		return progressCaughtUp, s.sendQoS0(lane, now)
	}
	if *next >= end {
		return noProgress, nil
	}
	messages, bytes, caughtUp := s.byteRoom(lane, min(end-*next, uint64(lane.Len())))
	read := durability.ReadOptions{From: *next, Before: end, MaxCount: messages, MaxBytes: bytes}
	return s.sendRange(lane, next, read, place, caughtUp, room, now)
}

func (s *sender) sendRange(lane *Lane, next *uint64, read durability.ReadOptions, place place, caughtUp bool, room room, now time.Time) (turnResult, error) {
	progress := &lane.sending
	factor := 1
	if read.MaxCount = min(read.MaxCount, room.fresh); progress.stages {
		factor, read.MaxCount = stagedTurnFactor, min(read.MaxCount, room.qos2)
		s.sweep.wanted = true
	}
	if read.MaxCount <= 0 {
		s.windowFull = true
		return noProgress, nil
	}
	read.MaxCount, read.MaxBytes = min(read.MaxCount, factor*turnMessages), min(read.MaxBytes, factor*turnBytes)
	taken, err := s.take(lane, read, now)
	if err != nil {
		return noProgress, err
	}
	defer clear(s.entries)
	if *next = max(*next, taken.Next); len(taken.Entries) == 0 && taken.Expired == 0 {
		*next = read.Before
	}
	for i := range s.entries {
		if err := s.offer(lane, &s.entries[i], place, &room, now); errors.Is(err, errNoRoom) {
			if *next = s.entries[i].Index; i == 0 {
				return noProgress, nil
			}
			break
		} else if err != nil {
			return noProgress, err
		}
	}
	progress.stages = progress.rewriter.route.ExactlyOnce || progress.stages && len(s.entries) == 0
	if caughtUp {
		return progressCaughtUp, nil
	}
	return progressInWindow, nil
}

// take reads into s.entries, and marks those as begun.
func (s *sender) take(lane *Lane, read durability.ReadOptions, now time.Time) (durability.Taken, error) {
	read.NowUnixMs, read.MaxAge = clock.UnixMs(now), lane.limits.Load().MessageTTL
	taken, err := lane.queue.Take(read, s.entries)
	if err == nil && !lane.sending.stages { // what is staged waits for a sync anyway
		err = s.awaitLog(taken.Position, durability.Written)
	}
	s.entries = taken.Entries
	lane.countFate(Expired, taken.Expired)
	return taken, lane.readError(err)
}

// sending is a message on its way to the link.
type sending struct {
	flight
	tag      string
	message  router.Message
	qos      byte
	backfill bool
}

// offer sends or stages an entry, unless it is in flight, undeliverable or no longer needed.
func (s *sender) offer(lane *Lane, entry *durability.Entry, place place, room *room, now time.Time) error {
	progress := &lane.sending
	if _, undeliverable := lane.awaitingPark[entry.Index]; undeliverable {
		return nil
	}
	route, err := progress.rewriter.routeOf(entry.Tag)
	if err != nil {
		return err
	}
	out := &s.offered
	*out = sending{flight: flight{entryRef: entryRef{lane, entry.Index}}, tag: entry.Tag, message: entry.Message, qos: 1}
	if route.ExactlyOnce {
		progress.stages, out.exchange = true, lane.exchangeAt(entry.Index)
	}
	switch {
	case out.exchange != nil && !out.exchange.isUnsent():
		return nil
	case !route.ExactlyOnce && place == inOrder && lane.hasUnreleased():
		s.windowFull = true // a broker may pass a QoS 2 message on only when it is released
		return errNoRoom
	case out.exchange == nil && entry.Resent && lane.expired(&entry.Message, now):
		// The log does not expire an entry that has begun. Its time may be up all the same.
		s.discard(lane, entry)
		return nil
	case progress.split != nil && !s.placeInSplit(out, place, route.ExactlyOnce):
		return nil
	}
	out.backfill = out.backfill || progress.split == nil && entry.Index < progress.backlogEnd
	if route.ExactlyOnce {
		if err := s.beginExchange(out, room); err != nil {
			return err
		} else if place == outOfTurn && entry.Message.Retain {
			s.keepRetained(out.entryRef)
		}
	}
	s.pacer.spend()
	s.window.spend(entry.Message.Size()+s.overheadBytes, now)
	progress.inFlight++
	if !progress.stages {
		return s.publish(out)
	}
	s.staged = append(s.staged, *out)
	s.stagedBytes += entry.Message.Size() + s.overheadBytes
	return nil
}

// publish sends a queued message, or parks it if the link can never carry it.
func (s *sender) publish(out *sending) error {
	err := s.send(out)
	refusal, refused := errors.AsType[*Refusal](err)
	if !refused {
		return err
	}
	out.lane.sending.inFlight--
	out.lane.landAhead(&out.flight, false)
	s.exchangeRefused(&out.flight)
	s.parkIndex(out.lane, out.index, *refusal)
	return nil
}

// send rewrites and marks a stored message, and hands it to the link with the next token.
func (s *sender) send(in *sending) (err error) {
	lane, stored, out := in.lane, &in.message, &s.outgoing
	*out = *stored
	defer func() { *out = router.Message{} }()
	if out.Topic, err = lane.sending.rewriter.rewrite(in.tag, stored.Topic); err != nil {
		return err
	}
	out.QoS, out.Retain = in.qos, out.Retain && lane.newerRetained[out.Topic] <= in.index
	if guard := s.settings.Load().LoopGuard; guard != nil {
		s.properties = guard.Mark(s.properties[:0], stored, out.Topic)
		out.Properties = s.properties
	} else {
		out.Properties = out.Properties.WithoutUser(router.LoopMarkKey)
	}
	if in.backfill {
		markBackfill(out)
	}
	token := s.nextToken()
	if in.qos == 2 {
		err = s.mqtt.SendQoS2(token, out, in.exchange.packetID, in.dup)
	} else {
		err = s.link.Send(token, out)
	}
	if _, refused := errors.AsType[*Refusal](err); refused {
		return err
	} else if err != nil {
		s.lastFlush, err = time.Now(), fmt.Errorf("%w: %w", errLinkEnded, err)
	} else if s.options.Tracer.On() {
		s.traceSent(lane, token, stored, out)
	}
	if in.qos > 0 { // also after an error, since a large message can end the link halfway
		in.bytes, in.retain = out.Size()+packetOverheadBytes, out.Retain
		s.push(in.flight)
	}
	s.sent++
	s.unflushed = true
	return err
}

func (l *Lane) expired(m *router.Message, now time.Time) bool {
	ttl := l.limits.Load().MessageTTL
	nowUnixMs := clock.UnixMs(now)
	return m.Expired(nowUnixMs) || ttl > 0 && nowUnixMs-m.ArrivedUnixMs >= ttl.Milliseconds()
}

func (s *sender) discard(lane *Lane, entry *durability.Entry) {
	tx := s.options.Log.Begin()
	removed := tx.Remove(lane.queue, entry.Index)
	tx.Commit()
	if removed {
		lane.countFate(Expired, 1)
		lane.traceDrop(Expired, &entry.Message, 1)
	}
}
