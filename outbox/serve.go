package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"holdfast/durability"
	"holdfast/router"
)

const (
	// A lane sends at most this much before the next lane has its turn.
	turnMessages = 512
	turnBytes    = 128 << 10
	// maxFlights bounds the record of sent messages while the oldest stays unconfirmed.
	maxFlights = 1 << 18
	// settleTimeout is how long a cancelled Serve waits for confirmations.
	settleTimeout      = 2 * time.Second
	slowBytesPerSecond = 16 << 10
	headStart          = 3 * time.Second
)

// sender is the state of one call of Serve.
type sender struct {
	*Outbox
	link    Link
	started time.Time
	turn    int

	// flights are the sent messages from the oldest unconfirmed one on. A token is
	// firstToken plus a position in it; none is reused, whatever packet IDs do.
	flights     []flight
	firstToken  uint64
	unconfirmed int
	// waitingSince is when the oldest flight became the one to wait for.
	waitingSince time.Time
	lastFlush    time.Time
	sent         int
	unflushed    bool

	// In a probe nothing is sent before quietUntil, and probeWindow is not 0.
	quietUntil  time.Time
	probeWindow int
	wakeAt      time.Time

	// traced has the flights that a trace has seen, by token.
	traced map[uint64]router.Message

	entries    []durability.Entry
	qos0       []qos0Message
	accepted   []flight
	outgoing   router.Message
	properties router.Properties
}

// flight is a sent message. Its lane is nil once it has been answered.
type flight struct {
	lane  *Lane
	index uint64
	bytes int
}

// transferTime is how long the message itself may take on a slow link.
func (f flight) transferTime() time.Duration {
	return time.Duration(f.bytes) * time.Second / slowBytesPerSecond
}

// Serve delivers over one connection. It returns nil once ctx has ended and it
// has waited briefly for what is in flight; after an error, replace the link.
// Whatever was not confirmed is sent again, in order, by the next call.
func (o *Outbox) Serve(ctx context.Context, link Link) error {
	o.serving.Lock()
	defer o.serving.Unlock()
	s := &sender{Outbox: o, link: link, started: time.Now(), firstToken: 1}
	for _, lane := range o.Lanes() {
		lane.sending = laneProgress{}
	}
	if quiet, ok := o.poison.probe(); ok {
		s.quietUntil, s.probeWindow = s.started.Add(quiet), 1
		s.turn = max(0, slices.Index(o.Lanes(), o.poison.suspect.lane))
	}
	s.delayPoisonedLanes()
	o.setLinkUp(true)
	err := s.run(ctx)
	for _, lane := range o.Lanes() {
		lane.findLowestIndex()
	}
	o.setLinkUp(false)
	if err == nil || errors.Is(err, errLinkEnded) {
		err = s.settle(err)
	}
	if ctx.Err() != nil && errors.Is(err, errLinkEnded) {
		return nil
	}
	return err
}

// delayPoisonedLanes gives the other lanes a head start after a poison message. A
// route whose every message drops the connection would otherwise starve them.
func (s *sender) delayPoisonedLanes() {
	lastPoisoned, lanes := s.lastPoisoned, s.Lanes()
	s.lastPoisoned = nil
	if lastPoisoned == nil {
		return
	}
	s.turn = slices.Index(lanes, lastPoisoned) + 1
	if !slices.ContainsFunc(lanes, func(l *Lane) bool { return !l.poisoned && l.Len() > 0 }) {
		return
	}
	for _, lane := range lanes {
		if lane.poisoned {
			lane.sending.paused, lane.sending.resumeAt = true, s.started.Add(headStart)
		}
	}
}

func (s *sender) run(ctx context.Context) error {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for ctx.Err() == nil {
		if err := s.collect(); err != nil {
			return err
		}
		s.wakeAt = time.Time{}
		if err := s.checkStall(); err != nil {
			return err
		}
		busy, err := s.round()
		if err != nil {
			return err
		} else if busy {
			continue
		}
		if timer.Stop(); !s.wakeAt.IsZero() {
			timer.Reset(time.Until(s.wakeAt))
		}
		select {
		case confirms, open := <-s.link.Confirms():
			if err := s.receive(confirms, open); err != nil {
				return err
			}
		case <-s.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return nil
}

func (s *sender) wakeBy(t time.Time) {
	if s.wakeAt.IsZero() || t.Before(s.wakeAt) {
		s.wakeAt = t
	}
}

func (s *sender) checkStall() error {
	timeout := s.settings.Load().ConfirmTimeout
	if s.unconfirmed == 0 || timeout == 0 {
		return nil
	}
	// Each stall in a row allows for a slower link, so a large message gets through in the end.
	deadline := s.waitingSince.Add(timeout + s.flights[0].transferTime()*time.Duration(1+s.stalls))
	if time.Now().Before(deadline) {
		s.wakeBy(deadline)
		return nil
	}
	s.setStalled(true)
	if link, ok := s.link.(blockingLink); ok && link.Blocked() != "" {
		s.waitingSince = time.Now() // a new link would be blocked too, and repeat a window of messages
		s.wakeBy(s.waitingSince.Add(timeout))
		return nil
	}
	s.stalls++
	return fmt.Errorf("%w: no acknowledgement for %s, with %d in flight", ErrStalled, timeout, s.unconfirmed)
}

// round gives each lane one turn while there is room, and reports whether any used it.
func (s *sender) round() (busy bool, err error) {
	now := time.Now()
	if now.Before(s.quietUntil) {
		s.wakeBy(s.quietUntil)
		return false, nil
	}
	wasIdle := s.unconfirmed == 0
	lanes := s.Lanes()
	room := s.room(now)
	for range lanes {
		if room <= 0 {
			break
		}
		s.turn %= len(lanes)
		lane := lanes[s.turn]
		s.turn++
		used, err := s.takeTurn(lane, min(room, turnMessages), now)
		if err != nil {
			return false, err
		} else if used {
			busy, room = true, s.room(now)
		}
	}
	if !s.unflushed {
		return busy, nil
	}
	s.unflushed, s.lastFlush = false, time.Now()
	if err := s.link.Flush(); err != nil {
		return false, fmt.Errorf("%w: %w", errLinkEnded, err)
	}
	// A long write on a slow link is not the destination's delay.
	if s.lastFlush = time.Now(); wasIdle {
		s.waitingSince = s.lastFlush
	}
	return true, nil
}

func (s *sender) room(now time.Time) int {
	window := s.link.Window()
	if s.probeWindow > 0 {
		window = min(window, s.probeWindow)
	}
	allowed, retryAt := s.pacer.allowance(now, s.settings.Load().MaxPublishRate)
	if allowed == 0 && s.hasWork() {
		s.wakeBy(retryAt)
	}
	return min(window-s.unconfirmed, maxFlights-len(s.flights), allowed)
}

func (s *sender) hasWork() bool {
	return slices.ContainsFunc(s.Lanes(), func(l *Lane) bool { return l.Len() > 0 || l.qos0Count.Load() > 0 })
}

// settle takes in the last confirmations. If the link has ended, it passes the
// facts to the poison detector.
func (s *sender) settle(cause error) error {
	endedAt := time.Now()
	timeout := time.NewTimer(settleTimeout)
	defer timeout.Stop()
	for waiting := true; waiting && s.unconfirmed > 0; {
		select {
		case confirms, open := <-s.link.Confirms():
			if waiting = open; open {
				s.apply(confirms)
			} else if cause == nil {
				cause, endedAt = errLinkEnded, time.Now()
			}
		case <-timeout.C:
			waiting = false
		}
	}
	if cause == nil && s.sent > 0 {
		return nil
	}
	end := disconnect{sent: s.sent, unconfirmed: s.unconfirmed, lifetime: endedAt.Sub(s.started), sinceSend: endedAt.Sub(s.lastFlush)}
	if s.unconfirmed > 0 {
		end.oldest = s.flights[0]
	}
	if link, ok := s.link.(blamelessLink); ok {
		end.blameless = link.Blameless()
	}
	if s.poison.ended(end) {
		s.lastPoisoned, end.oldest.lane.poisoned = end.oldest.lane, true
		detail := fmt.Sprintf("the destination hung up each of the %d times that it was sent alone", failedProbesToPark)
		s.parkIndex(end.oldest.lane, end.oldest.index, Refusal{Reason: ReasonDropsConnection, Detail: detail})
	}
	return cause
}
