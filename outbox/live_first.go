package outbox

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/router"
)

// With LiveFirst, a connection splits a lane at its end. What arrives from then on is
// live and goes first. What lay there is the backlog: the current retained value of each
// of its topics goes next, and then all of it, oldest first.
//
// An older message must not be the last word on its topic. So it loses its retain flag, and a
// value that was sent ahead stays queued in its own place, to be sent again there if an older
// one has followed it. Nothing of this is stored: after a crash the queue alone gives the same end.

// BackfillKey is the user property of a message that was sent late. Its value is the message's arrival in Unix milliseconds.
const BackfillKey = "holdfast-backfill"

const (
	// liveShare is how many live messages may go for each of the backlog's.
	liveShare    = 7
	scanMessages = 4096
	scanBytes    = 1 << 20
)

// split is the state of one connection in a lane whose backlog is being overtaken.
type split struct {
	// liveNext is the lowest live index that has not been sent.
	liveNext uint64
	// owed counts the live messages since the backlog's last turn.
	owed int
	// ahead lists the backlog's current values that are still to be sent ahead, once listed is set.
	ahead  []*currentValue
	listed bool
	// aheadInFlight counts those that are sent and not answered. The backlog waits for them.
	aheadInFlight int
	// leftBehind is set once a live message may have stayed queued below liveNext.
	leftBehind bool
}

// currentValue is the newest retained message on a topic.
type currentValue struct {
	index uint64
	// confirmed is set once the destination has taken it, and followed once an older message was sent after it.
	confirmed, followed bool
	superseded          bool
}

// currentValues outlives connections, so that a flapping link reads the backlog once and repeats nothing.
type currentValues struct {
	// byTopic has the topics as they are sent. It covers the entries below scanned, and the live ones that were sent.
	byTopic map[string]*currentValue
	scanned uint64
}

func (l *Lane) splitBacklog() {
	end, policy := l.End(), l.policy.Load()
	if !policy.LiveFirst || l.Len() == 0 {
		l.currentValues = currentValues{}
		return
	}
	l.sending.split, l.sending.backlogEnd = &split{}, end
	if policy.ExactlyOnce && l.currentValues.byTopic == nil {
		l.currentValues.scanned = end // its retained messages keep their places
	}
	l.restartSplit()
}

// restartSplit goes back to the oldest of each part.
func (l *Lane) restartSplit() {
	if progress := &l.sending; progress.split != nil {
		*progress.split = split{liveNext: progress.backlogEnd, leftBehind: progress.split.leftBehind}
		l.setTrimmable(0, progress.backlogEnd)
	}
}

func (l *Lane) isScanning() bool {
	return l.sending.split != nil && l.currentValues.scanned < l.sending.backlogEnd
}

// scanBacklog reads on in search of retained messages, a little at a time so that live ones do not wait.
func (s *sender) scanBacklog(lane *Lane) (scanned bool, err error) {
	if !lane.isScanning() {
		return false, nil
	}
	values, rewriter := &lane.currentValues, &lane.sending.rewriter
	read := durability.ReadOptions{From: values.scanned, Before: lane.sending.backlogEnd, MaxCount: scanMessages, MaxBytes: scanBytes}
	if s.entries, err = lane.queue.Peek(read, s.entries); err != nil {
		return false, lane.readError(err)
	}
	defer clear(s.entries)
	values.scanned = read.Before
	for i := range s.entries {
		entry := &s.entries[i]
		if values.scanned = entry.Index + 1; !entry.Message.Retain {
			continue
		}
		if topic, err := rewriter.rewrite(entry.Tag, entry.Message.Topic); err == nil && !rewriter.route.ExactlyOnce {
			s.noteCurrent(lane, topic, entry.Index)
		}
	}
	return true, nil
}

// noteCurrent returns the topic's current value, which this retained message may have become.
func (s *sender) noteCurrent(lane *Lane, topic string, index uint64) *currentValue {
	values := &lane.currentValues
	last := values.byTopic[topic]
	if last != nil && last.index >= index {
		return last
	}
	if last != nil {
		if last.superseded = true; last.confirmed {
			s.accepted = append(s.accepted, entryRef{lane, last.index})
		}
	} else if values.byTopic == nil {
		values.byTopic = map[string]*currentValue{}
	}
	current := &currentValue{index: index}
	values.byTopic[strings.Clone(topic)] = current
	return current
}

// sendSplit gives a turn to the live messages, or to the backlog if it is owed one or they have none to send.
func (s *sender) sendSplit(lane *Lane, room room, end uint64, now time.Time) (got turnResult, err error) {
	progress := &lane.sending
	split := progress.split
	if progress.next >= progress.backlogEnd {
		return s.joinSplit(lane), nil
	}
	// A probe needs the same first message each time, which only the backlog has.
	probing := s.probeWindow == 1
	if owed := split.owed / liveShare; owed > 0 && !probing {
		share := room
		share.fresh = min(share.fresh, owed)
		if got, err = s.sendBacklog(lane, share, true, now); got != noProgress || err != nil {
			split.owed = 0
			return got, err
		}
	}
	if before := progress.inFlight; !probing {
		got, err = s.sendFrom(lane, &split.liveNext, end, live, room, now)
		if split.owed = min(split.owed+progress.inFlight-before+len(s.qos0), liveShare*turnMessages); got != noProgress || err != nil {
			return got, err
		}
	}
	if got, err = s.sendBacklog(lane, room, false, now); got != noProgress {
		split.owed = 0
	}
	return got, err
}

// sendBacklog may exceed the window of bytes with what it is owed, as the live messages may.
func (s *sender) sendBacklog(lane *Lane, room room, owed bool, now time.Time) (turnResult, error) {
	progress := &lane.sending
	split := progress.split
	if lane.isScanning() {
		return noProgress, nil
	}
	if !split.listed {
		lane.listAhead()
	}
	unsent := uint64(maxFlights)
	if owed {
		unsent = uint64(max(room.fresh, 1))
	}
	messages, bytes, _ := s.byteRoom(lane, unsent)
	if len(split.ahead) > 0 {
		return s.sendAhead(lane, min(messages, room.fresh, turnMessages), bytes, room, now)
	} else if split.aheadInFlight > 0 {
		s.windowFull = true
		return noProgress, nil
	}
	lane.setTrimmable(0, 0) // while it is unknown how far this turn will come
	defer func() { lane.setTrimmable(progress.next, progress.backlogEnd) }()
	read := durability.ReadOptions{From: progress.next, Before: progress.backlogEnd, MaxCount: messages, MaxBytes: bytes}
	return s.sendRange(lane, &progress.next, read, inOrder, false, room, now)
}

func (l *Lane) listAhead() {
	split := l.sending.split
	for _, current := range l.currentValues.byTopic {
		if !current.confirmed && current.index < l.sending.backlogEnd {
			split.ahead = append(split.ahead, current)
		}
	}
	slices.SortFunc(split.ahead, func(a, b *currentValue) int { return cmp.Compare(a.index, b.index) })
	split.listed = true
}

func (s *sender) sendAhead(lane *Lane, messages, bytes int, room room, now time.Time) (turnResult, error) {
	split := lane.sending.split
	if messages <= 0 {
		s.windowFull = true
		return noProgress, nil
	}
	for ; messages > 0 && bytes > 0 && len(split.ahead) > 0; messages-- {
		current := split.ahead[0]
		if split.ahead = split.ahead[1:]; current.superseded {
			continue
		}
		if _, err := s.take(lane, durability.ReadOptions{From: current.index, Before: current.index + 1}, now); err != nil {
			return noProgress, err
		} else if len(s.entries) == 0 {
			continue
		}
		bytes -= s.entries[0].Message.Size()
		err := s.offer(lane, &s.entries[0], outOfTurn, &room, now)
		if clear(s.entries); err != nil {
			return noProgress, err
		}
	}
	return progressInWindow, nil
}

// placeInSplit decides how a message of a split lane goes, and reports whether it does so now.
func (s *sender) placeInSplit(out *sending, place place, exactlyOnce bool) bool {
	lane, m := out.lane, &out.message
	progress := &lane.sending
	out.backfill = out.index < progress.backlogEnd
	if m.Retain && !out.backfill {
		// Overtaking would need a second copy in the end.
		if progress.split.leftBehind = true; place == live && (exactlyOnce || lane.policy.Load().ExactlyOnce) {
			return false
		}
	}
	if !m.Retain && len(lane.currentValues.byTopic) == 0 {
		return true
	}
	topic, err := progress.rewriter.rewrite(out.tag, m.Topic)
	if err != nil {
		return true // to be parked
	}
	current := lane.currentValues.byTopic[topic]
	if m.Retain && !out.backfill && !exactlyOnce {
		current = s.noteCurrent(lane, topic, out.index)
	}
	switch {
	case current == nil || current.index < out.index:
	case current.index > out.index:
		m.Retain, current.followed = false, true
	case place != inOrder:
		if out.current, out.backfill = current, false; out.index < progress.backlogEnd {
			progress.split.aheadInFlight++
		}
	case current.confirmed && !current.followed:
		s.accepted = append(s.accepted, out.entryRef)
		return false
	default:
		out.backfill = false
	}
	return true
}

// landAhead takes the answer to a flight, and reports whether it is a current value that stays in its place.
func (l *Lane) landAhead(f *flight, confirmed bool) (stays bool) {
	if f.current == nil {
		return false
	}
	if split := l.sending.split; split != nil && f.index < l.sending.backlogEnd {
		split.aheadInFlight--
	}
	f.current.confirmed = f.current.confirmed || confirmed
	return !f.current.superseded
}

// joinSplit makes one queue of a lane whose backlog is sent. If live messages
// were left behind, it waits for all in flight, and then goes over them again.
func (s *sender) joinSplit(lane *Lane) turnResult {
	progress := &lane.sending
	if !progress.split.leftBehind {
		progress.next = progress.split.liveNext
	} else if progress.inFlight > 0 {
		s.windowFull = true
		return noProgress
	}
	for _, current := range lane.currentValues.byTopic {
		if current.confirmed && !current.followed {
			s.accepted = append(s.accepted, entryRef{lane, current.index})
		}
	}
	progress.split, lane.currentValues = nil, currentValues{}
	lane.setTrimmable(0, 0)
	return progressCaughtUp
}

// markBackfill leaves an earlier node's mark as it is.
func markBackfill(m *router.Message) {
	if _, marked := m.Properties.User(BackfillKey); !marked {
		arrived := strconv.FormatInt(m.ArrivedUnixMs+clock.OffsetMs(), 10)
		m.Properties = m.Properties.WithUser(BackfillKey, arrived)
	}
}

// expireOvertaken expires a backlog that the log has as begun because live messages overtook it.
func (l *Lane) expireOvertaken(now time.Time) error {
	read := durability.ReadOptions{MaxCount: 1, MaxBytes: scanBytes}
	for more := l.policy.Load().LiveFirst; more && l.Len() > l.queue.Waiting(); read.MaxCount = scanMessages {
		entries, err := l.queue.Peek(read, nil)
		if err != nil || len(entries) == 0 {
			return err
		}
		read.From = entries[len(entries)-1].Index + 1
		var expired int
		expired, more = l.removeExpired(entries, now)
		l.countFate(Expired, expired)
		l.traceDrop(Expired, nil, expired)
	}
	return nil
}

// removeExpired stops at the first entry that has time left, and does nothing while the link is up: a sender expires what it reaches.
func (l *Lane) removeExpired(entries []durability.Entry, now time.Time) (expired int, all bool) {
	tx := l.outbox.options.Log.Begin()
	defer tx.Commit()
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	for i := range entries {
		if l.outbox.linkUp || !l.expired(&entries[i].Message, now) {
			return expired, false
		}
		if l.exchangeAt(entries[i].Index) == nil && tx.Remove(l.queue, entries[i].Index) {
			expired++
		}
	}
	return expired, true
}
