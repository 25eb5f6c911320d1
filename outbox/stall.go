package outbox

import (
	"fmt"
	"time"
)

const (
	// droppedAfter is how long an overtaken message may stay unconfirmed, on a link whose limit is unknown.
	droppedAfter = 2 * time.Second
	pingGrace    = time.Second
	pingPoll     = 50 * time.Millisecond
	// ignoredToPark is how many connections may pass one message over while they confirm others.
	ignoredToPark = 3
)

// stallPing asks whether the oldest flight is late or lost: the answer to a ping
// queues behind all that we have sent, and behind all that the broker is sending.
type stallPing struct {
	sent   time.Time
	result func() (answered bool, silence time.Duration)
}

// checkStall returns ErrStalled once the oldest flight will get no confirmation.
func (s *sender) checkStall() error {
	settings := s.settings.Load()
	timeout := settings.ConfirmTimeout
	if s.unconfirmed == 0 || timeout == 0 {
		return nil
	}
	mayBeDropped := settings.MaxInFlight == 0 && s.mqtt != nil && s.flights[0].step == stepPublish && s.flights[0].behind > 0 && s.unconfirmed > 1
	if link, ok := s.link.(heldLink); ok && link.HeldUntil().After(s.waitingSince) {
		s.waitingSince = link.HeldUntil()
	}
	patience := timeout
	if short := droppedAfter + 4*s.window.roundTrip; mayBeDropped && !s.mqtt.AnnouncesWindow() {
		if s.oldestIsOvertaken() {
			patience = min(patience, short)
		} else {
			s.sendBeyondWindow(s.waitingSince.Add(short / 2))
		}
	}
	// Each stall in a row allows for a slower link, so a large message gets through in the end.
	deadline := s.waitingSince.Add(patience + s.window.transferTime(s.flights[0].bytes)*time.Duration(1+s.stalls))
	if time.Now().Before(deadline) {
		s.wakeBy(deadline)
		return nil
	}
	alive, wait, err := s.askBroker(timeout)
	if wait || err != nil {
		return err
	}
	s.setStalled(true)
	if link, ok := s.link.(blockingLink); ok && link.Blocked() != "" {
		s.waitingSince = time.Now() // a new link would be blocked too, and repeat a window of messages
		s.wakeBy(s.waitingSince.Add(timeout))
		return nil
	}
	if s.stalls++; alive {
		s.explainStall(mayBeDropped)
	}
	return fmt.Errorf("%w: no acknowledgement for %s, with %d in flight", ErrStalled, patience.Round(time.Millisecond), s.unconfirmed)
}

// sendBeyondWindow lets one more message go at the given time, once for each oldest flight.
// A window full of dropped messages would otherwise leave nothing to overtake them.
func (s *sender) sendBeyondWindow(at time.Time) {
	switch {
	case s.beyondWindowFor == s.firstToken:
	case time.Now().Before(at):
		s.wakeBy(at)
	default:
		s.beyondWindowFor, s.beyondWindow = s.firstToken, true
	}
}

// askBroker says to wait while the ping is unanswered and bytes still move.
func (s *sender) askBroker(timeout time.Duration) (alive, wait bool, err error) {
	if s.mqtt == nil {
		return false, false, nil
	}
	now := time.Now()
	if s.ping == nil {
		s.ping = &stallPing{now, s.mqtt.BeginPing()}
	}
	answered, silence := s.ping.result()
	if !answered && (silence < timeout || now.Sub(s.ping.sent) < min(timeout, pingGrace+4*s.window.roundTrip)) {
		s.wakeBy(now.Add(pingPoll))
		return false, true, nil
	}
	if err = s.collect(); s.ping == nil { // the confirmation came just ahead of the answer
		s.wakeBy(now)
		return answered, true, err
	}
	return answered, false, err
}

// explainStall looks for the cause when a broker answers a ping and not the oldest flight.
func (s *sender) explainStall(mayBeDropped bool) {
	oldest := s.flights[0]
	switch {
	case s.noteQoS2Unanswered():
	case mayBeDropped:
		s.mu.Lock()
		s.foundLimit.narrow(oldest.behind, time.Now())
		s.mu.Unlock()
		s.options.Logger.Warn("the broker drops what exceeds a limit in flight; using a smaller window", "max_inflight", s.foundLimit.messages)
	case oldest.step == stepPublish && s.oldestIsOvertaken():
		if s.ignored != oldest.entryRef {
			s.ignored, s.ignoredTimes = oldest.entryRef, 0
		}
		if s.ignoredTimes++; s.ignoredTimes >= ignoredToPark {
			detail := fmt.Sprintf("the destination left it unanswered on %d connections, on which it took other messages", s.ignoredTimes)
			s.parkIndex(oldest.lane, oldest.index, Refusal{Reason: ReasonRefused, Detail: detail})
			s.setStalled(false)
		}
	}
}

// checkSkipped reports a stall if a lane with nothing left to send still holds
// a message. Only a fault of ours can cause that, and a new link sends it.
func (s *sender) checkSkipped(lane *Lane, now time.Time) error {
	progress, timeout := &lane.sending, s.settings.Load().ConfirmTimeout
	if timeout == 0 || progress.inFlight > 0 || len(lane.awaitingPark) > 0 || len(lane.exchanges) > 0 {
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
