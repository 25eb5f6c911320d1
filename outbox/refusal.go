package outbox

import (
	"errors"
	"fmt"
	"time"

	"holdfast/durability"
)

// A refusal that may be about the message or about the broker is settled by a
// witness: another message, sent while the refused one rests. A busy broker
// refuses that too, or takes the refused one in the end.

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 5 * time.Second
	// strikesToPark is how often a message must be refused again after others got through.
	// Soon after one was parked, the next needs fewer.
	strikesToPark     = 5
	strikesToParkNext = 2
	recentVerdict     = time.Minute
	// maxWitnessDistance bounds how far behind a run of bad messages a witness is sought.
	maxWitnessDistance = 1024
)

// evidence is what a session's answers say about the destination.
type evidence struct {
	// taken counts the messages that it took, and relented those that it took after refusing them.
	taken, relented uint64
	lastVerdict     time.Time
}

// suspicion is the case against the message that last paused a lane.
type suspicion struct {
	index   uint64
	strikes int
	// taken and relented are the evidence's at its last refusal.
	taken, relented uint64
	witness         uint64
}

// lastRefusal is the one that last paused a lane. Some brokers hang up right after it.
type lastRefusal struct {
	entryRef
	reason string
	at     time.Time
	// sent is how many messages the connection had carried by then.
	sent int
}

func (s *sender) noteAnswer(f *flight, outcome Outcome) {
	taken := outcome == Accepted || outcome == Received
	if taken {
		s.evidence.taken++
		if suspicion := &f.lane.suspicion; f.index == suspicion.index {
			s.evidence.relented++
			suspicion.index = 0
		}
	}
	if taken || outcome == Refused {
		s.noteProbeAnswer(f.entryRef, taken)
	}
}

func (s *sender) pause(refused entryRef, confirm Confirm) {
	lane, progress := refused.lane, &refused.lane.sending
	if !progress.paused || s.lastRefusal.lane == nil {
		s.lastRefusal = lastRefusal{refused, confirm.Reason, time.Now(), s.sent}
	}
	if progress.paused {
		progress.refused = min(progress.refused, refused.index)
		return
	}
	if progress.backoff == 0 {
		s.options.Logger.Debug("the destination refused a message for now", "route", lane.route, "reason", confirm.Reason)
	}
	progress.backoff = min(max(2*progress.backoff, minBackoff), maxBackoff)
	progress.paused, progress.refused, progress.resumeAt = true, refused.index, time.Now().Add(progress.backoff)
	if !s.strike(refused, confirm.Outcome) {
		lane.setTrouble("publish_refused", "the destination refuses "+refused.describe()+" for now ("+confirm.Reason+
			"); it stays queued and is sent again; check the destination's quotas and its log")
		return
	}
	progress.backoff, progress.resumeAt, s.evidence.lastVerdict = 0, time.Now(), time.Now()
	lane.setTrouble("", "")
	detail := fmt.Sprintf("%s, %d times in a row while other messages got through", confirm.Reason, lane.suspicion.strikes+1)
	s.parkIndex(lane, refused.index, Refusal{Reason: ReasonRefused, Detail: detail})
}

// strike reports whether the message is now known to be at fault. If not, it may ask for a witness.
func (s *sender) strike(refused entryRef, outcome Outcome) (atFault bool) {
	suspicion, evidence := &refused.lane.suspicion, &s.evidence
	if outcome != Failed || refused.index != suspicion.index || evidence.relented != suspicion.relented {
		*suspicion = newSuspicion(refused.index, evidence)
		return false
	}
	if evidence.taken > suspicion.taken {
		suspicion.strikes++
		suspicion.witness++ // a new one each time, since each is sent again later
	} else {
		suspicion.witness = fartherWitness(suspicion.witness)
	}
	suspicion.taken = evidence.taken
	if suspicion.strikes >= strikesToPark || suspicion.strikes >= strikesToParkNext && time.Since(evidence.lastVerdict) < recentVerdict {
		return true
	}
	refused.lane.sending.witness = suspicion.witness
	return false
}

func newSuspicion(index uint64, e *evidence) suspicion {
	return suspicion{index: index, taken: e.taken, relented: e.relented}
}

func fartherWitness(distance uint64) uint64 {
	if distance >= maxWitnessDistance {
		return 1
	}
	return max(2*distance, 1)
}

// stillPaused ends a pause whose time is up, once all that was in flight is answered.
func (s *sender) stillPaused(lane *Lane, now time.Time) bool {
	progress := &lane.sending
	switch {
	case !progress.paused:
		return false
	case progress.inFlight > 0:
		return true
	case now.Before(progress.resumeAt):
		s.wakeBy(progress.resumeAt)
		return true
	}
	progress.paused, progress.next, progress.window, progress.witness = false, 0, 1, 0
	lane.restartSplit()
	return false
}

// sendWitness sends one message from behind the refused one, if the pause asks for that.
func (s *sender) sendWitness(lane *Lane, room room, now time.Time) (turnResult, error) {
	progress := &lane.sending
	if progress.witness == 0 || progress.inFlight > 0 || lane.isScanning() {
		return noProgress, nil
	}
	first, end := progress.refused+1, lane.End()
	if first >= end {
		return noProgress, nil
	}
	read := durability.ReadOptions{From: min(progress.refused+progress.witness, end-1), Before: end, MaxCount: 1}
	_, err := s.take(lane, read, now)
	if read.From = first; err == nil && len(s.entries) == 0 {
		_, err = s.take(lane, read, now)
	}
	if err != nil || len(s.entries) == 0 {
		return noProgress, err
	}
	defer clear(s.entries)
	if x := lane.exchangeAt(s.entries[0].Index); room.fresh <= 0 && (x == nil || !x.holdsID()) {
		return noProgress, nil
	}
	if err := s.offer(lane, &s.entries[0], outOfTurn, &room, now); errors.Is(err, errNoRoom) {
		return noProgress, nil
	} else if err != nil {
		return noProgress, err
	}
	progress.witness = 0
	return progressCaughtUp, nil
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
