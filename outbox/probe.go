package outbox

import (
	"fmt"
	"slices"
	"time"
)

// headStart is how long the other lanes have to themselves after a poison message.
const headStart = 3 * time.Second

// beginProbe sets a new connection up as the poisonDetector asks.
func (s *sender) beginProbe() {
	if suspect := s.poison.suspect; suspect.lane != nil {
		if entry, err := suspect.lane.peek(suspect.index); entry == nil && err == nil { // it has expired, or was trimmed
			s.poison = poisonDetector{disconnects: s.poison.disconnects, confirmsToClear: s.poison.confirmsToClear}
			s.setSuspectAdvice("")
		}
	}
	if quiet, ok := s.poison.probe(); ok {
		s.quietUntil, s.probeWindow = s.started.Add(quiet), 1
		s.turn = max(0, slices.Index(s.Lanes(), s.poison.suspect.lane))
	}
	if s.poison.resting {
		s.restSuspect()
	}
	s.delayPoisonedLanes()
}

// restSuspect pauses the suspect's lane. The witness comes from behind the suspect and from other lanes in turn.
func (s *sender) restSuspect() {
	suspect := s.poison.suspect
	progress := &suspect.lane.sending
	s.quietUntil = s.started
	progress.paused, progress.refused, progress.resumeAt = true, suspect.index, s.started.Add(s.poison.rest())
	othersWait := slices.ContainsFunc(s.Lanes(), func(l *Lane) bool { return l != suspect.lane && l.Len() > 0 })
	if !othersWait || s.poison.unwitnessed%2 == 1 && suspect.lane.Len() > 1 {
		progress.witness = s.poison.witness // with a window of 1, it then has the link to itself
		return
	}
	s.turn++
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

func (s *sender) noteProbeAnswer(answered entryRef, taken bool) {
	switch detector := &s.poison; {
	case answered == detector.suspect:
		detector.resting = false
		s.setSuspectAdvice("")
	case detector.resting && taken:
		detector.notePassed(time.Now())
		if progress, soon := &detector.suspect.lane.sending, time.Now().Add(minRest); progress.resumeAt.After(soon) {
			progress.resumeAt = soon
		}
	}
}

func (s *sender) widenProbe(answered int) {
	if answered == 0 {
		return
	}
	if s.poison.confirmed(answered); s.probeWindow > 0 {
		s.probeWindow = min(s.probeWindow+answered, maxFlights)
	}
}

// judgeDisconnect passes the facts of a connection's end to the poisonDetector.
func (s *sender) judgeDisconnect(endedAt time.Time) {
	end := disconnect{sent: s.sent, lifetime: endedAt.Sub(s.started), sinceSend: endedAt.Sub(s.lastFlush)}
	for i := range s.flights {
		if f := &s.flights[i]; !f.answered && f.step == stepPublish {
			if end.unconfirmed++; end.unconfirmed == 1 {
				end.oldest, end.oldestBytes = f.entryRef, f.bytes
			}
		}
	}
	if link, ok := s.link.(blamelessLink); ok {
		end.blameless = link.Blameless()
	}
	if s.mqtt != nil {
		end.complaint = s.mqtt.Complaint()
		if refused := s.lastRefusal; refused.lane != nil && refused.lane.sending.paused && endedAt.Sub(refused.at) < promptHangUp {
			end.oldest, end.unconfirmed, end.sent, end.complaint = refused.entryRef, end.unconfirmed+1, refused.sent, refused.reason
		}
	}
	if !end.blameless && end.complaint == "" && s.noteQoS2Unanswered() {
		s.poison = poisonDetector{}
		return
	}
	because := ""
	if end.complaint != "" {
		because = " (" + end.complaint + ")"
	}
	advice := ""
	if s.poison.ended(end) {
		s.lastPoisoned, end.oldest.lane.poisoned = end.oldest.lane, true
		s.qos2Support = qos2Support{} // it may have been this message, and not QoS 2
		detail := "the destination hung up each time that it was sent alone" + because
		s.parkIndex(end.oldest.lane, end.oldest.index, Refusal{Reason: ReasonDropsConnection, Detail: detail})
	} else if suspect := s.poison.suspect; s.poison.failedProbes > 0 {
		advice = fmt.Sprintf("route %s: the destination hangs up%s when it is sent %s; that becomes a dead letter if it is found to be the cause",
			suspect.lane.route, because, suspect.describe())
	}
	s.setSuspectAdvice(advice)
}

func (o *Outbox) setSuspectAdvice(advice string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.suspectAdvice = advice
}
