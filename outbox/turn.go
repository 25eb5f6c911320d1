package outbox

import (
	"errors"
	"fmt"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/router"
)

// laneProgress is how far one connection has come in a lane.
type laneProgress struct {
	// next is the lowest index that has not been sent.
	next     uint64
	inFlight int
	rewriter rewriter

	// After a passing refusal the lane pauses, then starts again from its oldest
	// message, with a window that grows from 1.
	paused   bool
	refused  uint64 // the lowest index that was refused
	resumeAt time.Time
	backoff  time.Duration
	window   int

	retryParkAt time.Time

	// skipped is the index of an entry that is queued behind next but not in flight, or 0.
	skipped      uint64
	skippedSince time.Time
}

// takeTurn sends up to limit messages from a lane, and reports whether it got anywhere.
func (s *sender) takeTurn(lane *Lane, limit int, now time.Time) (bool, error) {
	progress := &lane.sending
	end := lane.End() // before Len, or an entry that arrives between the two would be skipped
	if lane.Len() == 0 {
		progress.next = end
	}
	s.retryPark(lane, now)
	if limit = s.laneRoom(lane, limit, now); limit <= 0 {
		return false, nil
	}
	s.qos0, end = lane.takeQoS0(limit, end, s.qos0[:0])
	if len(s.qos0) > 0 {
		defer clear(s.qos0)
		return true, s.sendQoS0(lane, now)
	}
	if progress.next >= end {
		return false, s.checkSkipped(lane, now)
	}
	taken, err := lane.queue.Take(durability.ReadOptions{
		From: progress.next, Before: end, MaxCount: limit, MaxBytes: turnBytes,
		NowUnixMs: clock.UnixMs(now), MaxAge: lane.limits.Load().MessageTTL,
	}, s.entries)
	if err == nil {
		err = s.options.Log.Wait(taken.Position, durability.Written)
	}
	if err != nil {
		return false, fmt.Errorf("read the queue of route %s: %w", lane.route, err)
	}
	s.entries = taken.Entries
	defer clear(s.entries)
	lane.countFate(Expired, taken.Expired)
	if len(taken.Entries) == 0 && taken.Expired == 0 {
		progress.next = end
	}
	progress.next = max(progress.next, taken.Next)
	return true, s.sendEntries(lane, now)
}

// checkSkipped reports a stall if a lane with nothing left to send still holds
// a message. Only a fault of ours can cause that, and a new link sends it.
func (s *sender) checkSkipped(lane *Lane, now time.Time) error {
	progress, timeout := &lane.sending, s.settings.Load().ConfirmTimeout
	if timeout == 0 || progress.inFlight > 0 || len(lane.awaitingPark) > 0 {
		return nil
	}
	head, ok := lane.head()
	if !ok || head.Index >= progress.next {
		return nil
	}
	if head.Index != progress.skipped {
		progress.skipped, progress.skippedSince = head.Index, now
	}
	if deadline := progress.skippedSince.Add(timeout); now.Before(deadline) {
		s.wakeBy(deadline)
		return nil
	}
	s.setStalled(true)
	return fmt.Errorf("%w: route %s has held a message for %s without sending it", ErrStalled, lane.route, timeout)
}

func (s *sender) laneRoom(lane *Lane, limit int, now time.Time) int {
	progress := &lane.sending
	switch {
	case len(lane.awaitingPark) >= maxAwaitingPark, progress.paused && progress.inFlight > 0:
		return 0
	case progress.paused && now.Before(progress.resumeAt):
		s.wakeBy(progress.resumeAt)
		return 0
	case progress.paused:
		progress.paused, progress.next, progress.window = false, 0, 1
	}
	if progress.window > 0 {
		return min(limit, progress.window-progress.inFlight)
	}
	return limit
}

func (s *sender) sendEntries(lane *Lane, now time.Time) error {
	for i := range s.entries {
		entry := &s.entries[i]
		if _, undeliverable := lane.awaitingPark[entry.Index]; undeliverable {
			continue
		}
		// The log does not expire an entry that was sent before. Its time may be up all the same.
		if entry.Resent && lane.expired(&entry.Message, now) {
			s.discard(lane, entry)
			continue
		}
		err := s.send(lane, entry.Tag, &entry.Message, 1)
		if err == nil || errors.Is(err, errLinkEnded) { // a large message can end the link halfway
			s.flights = append(s.flights, flight{lane, entry.Index, entry.Message.Size()})
			s.unconfirmed++
			lane.sending.inFlight++
		}
		if err == nil {
			continue
		}
		refusal, refused := errors.AsType[*Refusal](err)
		if !refused {
			return err
		}
		s.park(lane, s.entries[i:i+1], *refusal)
	}
	return nil
}

func (s *sender) sendQoS0(lane *Lane, now time.Time) error {
	sent := 0
	defer func() { lane.countFate(Delivered, sent) }()
	for i := range s.qos0 {
		next := &s.qos0[i]
		if lane.expired(&next.message, now) {
			lane.countFate(Expired, 1)
			lane.traceDrop(Expired, &next.message, 1)
			continue
		}
		err := s.send(lane, next.tag, &next.message, 0)
		if err == nil {
			sent++
			continue
		}
		refusal, refused := errors.AsType[*Refusal](err)
		if !refused {
			lane.countFate(LinkDown, len(s.qos0)-i)
			lane.traceDrop(LinkDown, nil, len(s.qos0)-i)
			return err
		}
		// No entry has index 0, so this parks the message and removes nothing.
		if _, err := lane.park([]durability.Entry{{Tag: next.tag, Message: next.message}}, *refusal); err != nil {
			lane.countFate(Overflowed, 1)
			lane.traceDrop(Overflowed, &next.message, 1)
		}
	}
	return nil
}

// send rewrites and marks a stored message, and hands it to the link with the next token.
func (s *sender) send(lane *Lane, tag string, stored *router.Message, qos byte) (err error) {
	out := &s.outgoing
	*out = *stored
	out.QoS = qos
	if out.Topic, err = lane.sending.rewriter.rewrite(tag, stored.Topic); err != nil {
		return err
	}
	if guard := s.settings.Load().LoopGuard; guard != nil {
		s.properties = guard.Mark(s.properties[:0], stored, out.Topic)
		out.Properties = s.properties
	} else {
		out.Properties = out.Properties.WithoutUser(router.LoopMarkKey)
	}
	token := s.firstToken + uint64(len(s.flights))
	if err = s.link.Send(token, out); err == nil && s.options.Tracer.On() {
		s.traceSent(lane, token, stored, out)
	}
	*out = router.Message{}
	if err != nil {
		if _, refused := errors.AsType[*Refusal](err); refused {
			return err
		}
		s.lastFlush, err = time.Now(), fmt.Errorf("%w: %w", errLinkEnded, err)
	}
	s.sent++
	s.unflushed = true
	s.pacer.spend()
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
