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
	// settleTimeout is how long a cancelled Serve waits for confirmations.
	settleTimeout = 2 * time.Second
	// packetOverheadBytes is about what a packet adds to its message.
	packetOverheadBytes = 8
	loopMarkBytes       = 48
)

// sender is the state of one call of Serve. Its loop has three steps:
//
//  1. apply takes in confirmations, and removes, pauses or parks (confirm.go, refusal.go).
//  2. round gives each lane a turn within the room that the windows leave (window.go, turn.go,
//     live_first.go). A turn sends at once, or stages what needs its state on the disk first.
//  3. sendStaged syncs once for the whole round, and sends that (exactly_once.go).
type sender struct {
	*Outbox
	link Link
	// mqtt is link, or nil if that is no MQTTLink.
	mqtt    MQTTLink
	started time.Time
	turn    int
	wakeAt  time.Time

	flightList
	window  byteWindow
	samples []pendingSample
	// heldUp is the time spent waiting for the log since the confirmations were last collected.
	heldUp time.Duration
	// overheadBytes is about what sending adds to a stored message.
	overheadBytes int
	ping          *stallPing
	// beyondWindow lets the next message exceed the window of bytes. beyondWindowFor was then the oldest token.
	beyondWindow    bool
	beyondWindowFor uint64

	// sent counts messages, and no other packets.
	sent      int
	lastFlush time.Time
	// unflushed is set by a send, and lingering by a Flush that the link may still be holding back.
	unflushed, lingering bool
	// windowFull is set in a round that left a message unsent for lack of room.
	windowFull bool

	// In a probe nothing is sent before quietUntil, and probeWindow is not 0.
	quietUntil  time.Time
	probeWindow int
	lastRefusal lastRefusal

	exactlyOnceState

	// traced has the flights that a trace has seen, by token.
	traced map[uint64]router.Message

	entries    []durability.Entry
	qos0       []qos0Message
	accepted   []entryRef
	offered    sending
	outgoing   router.Message
	properties router.Properties
}

// Serve delivers over one connection. It returns nil once ctx has ended and it
// has waited briefly for what is in flight; after an error, replace the link.
// Whatever was not confirmed is sent again, in order, by the next call.
func (o *Outbox) Serve(ctx context.Context, link Link) error {
	o.serving.Lock()
	defer o.serving.Unlock()
	if o.formatErr != nil {
		return o.formatErr
	}
	s := o.newSender(link)
	o.setLinkUp(true)
	o.requeueOwed(true)
	err := s.run(ctx)
	s.removeAccepted() // a round may have ended halfway, and the next sender knows nothing of its changes
	for _, lane := range o.Lanes() {
		lane.setTrimmable(0, 0)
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

func (o *Outbox) newSender(link Link) *sender {
	s := &sender{Outbox: o, link: link, started: time.Now(), window: byteWindow{bytes: firstWindowBytes}, overheadBytes: packetOverheadBytes}
	s.firstToken = 1
	if s.mqtt, _ = link.(MQTTLink); s.mqtt != nil {
		s.window.roundTrip = s.mqtt.RoundTrip()
	}
	if o.settings.Load().LoopGuard != nil {
		s.overheadBytes += loopMarkBytes
	}
	for _, lane := range o.Lanes() {
		lane.sending = laneProgress{stages: lane.policy.Load().ExactlyOnce}
		lane.splitBacklog()
	}
	s.resumeExchanges()
	s.beginProbe()
	return s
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

// round gives each lane one turn while there is room, and reports whether anything was done.
func (s *sender) round() (busy bool, err error) {
	now := time.Now()
	if now.Before(s.quietUntil) {
		s.wakeBy(s.quietUntil)
		return false, nil
	}
	wasIdle := s.unconfirmed == 0
	s.windowFull = false
	if busy, err = s.takeTurns(now); err == nil {
		err = s.sendSweep()
	}
	if err == nil {
		err = s.sendStaged()
	}
	if err != nil {
		return false, err
	}
	busy, s.offered = busy || s.unflushed, sending{}
	if err := s.flush(s.windowFull || s.probeWindow > 0 || s.sweep.unconfirmed > 0); err != nil {
		return false, err
	}
	if wasIdle { // a long write on a slow link is not the destination's delay
		s.waitingSince = s.lastFlush
	}
	return busy, nil
}

func (s *sender) takeTurns(now time.Time) (busy bool, err error) {
	lanes, room := s.Lanes(), s.room(now)
	first := s.turn
	for i := 0; i < len(lanes) && room.resend > 0; i++ {
		position := (first + i) % len(lanes)
		got, err := s.takeTurn(lanes[position], room, now)
		if err != nil {
			return false, err
		} else if got == noProgress {
			continue
		}
		// A lane that was caught up took no room from the backlogs, so it does not change whose turn is next.
		if busy, room = true, s.room(now); got == progressInWindow || room.fresh <= 0 {
			s.turn = position + 1
		}
	}
	s.windowFull = s.windowFull || room.fresh <= 0 && !room.paced
	return busy, nil
}

// flush lets the link gather more, unless nothing more can follow until these are confirmed.
func (s *sender) flush(urgent bool) error {
	if !s.unflushed && (!urgent || !s.lingering) {
		return nil
	}
	s.unflushed, s.lingering, s.lastFlush = false, !urgent, time.Now()
	flush := s.link.Flush
	if link, ok := s.link.(lingeringLink); ok && urgent {
		flush = link.FlushNow
	}
	if err := flush(); err != nil {
		return fmt.Errorf("%w: %w", errLinkEnded, err)
	}
	if s.windowFull {
		s.beginSample(s.lastFlush)
	}
	s.lastFlush = time.Now()
	return nil
}

func (s *sender) hasWork() bool {
	return slices.ContainsFunc(s.Lanes(), func(l *Lane) bool { return l.Len() > 0 || l.qos0Count.Load() > 0 })
}

// settle takes in the last confirmations. If the link has ended, it looks for a message that caused that.
func (s *sender) settle(cause error) error {
	endedAt := time.Now()
	timeout := time.NewTimer(settleTimeout)
	defer timeout.Stop()
	for waiting := true; waiting; {
		if cause == nil {
			// What the broker has received, it may not pass on until it is released.
			if cause = s.sendStaged(); cause == nil {
				cause = s.flush(true)
			}
		}
		if s.unconfirmed == 0 {
			break
		}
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
	if cause != nil || s.sent == 0 {
		s.judgeDisconnect(endedAt)
	}
	return cause
}
