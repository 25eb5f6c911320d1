package outbox

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/durability"
)

// An exactly-once message crosses in three steps, each behind a record in the log:
//
//	record: published, with a packet ID   sync   PUBLISH ─► PUBREC
//	record: released                      sync   PUBREL  ─► PUBCOMP
//	record: closed, with the entry's removal
//
// So after a crash the log is never behind the wire: a PUBLISH is repeated only with its
// ID, and never after its PUBREL. The last record needs no sync of its own, because a repeated
// PUBREL is harmless and the ID's next use waits for a later one. One sync serves a whole round.

const (
	releaseBytes = 4
	// sweepWindow is fewer answers than a broker queues for a client.
	sweepWindow = 512
)

// exactlyOnceState is the part of a sender that serves exactly-once routes.
type exactlyOnceState struct {
	// useQoS2 is false if they have to go at QoS 1.
	useQoS2 bool
	ids     packetIDs
	sweep   sweep
	// staged and releases wait for the round's sync. stagedBytes is about the size of the first.
	staged      []sending
	stagedBytes int
	releases    []flight
	// changedLanes are those with exchangesChanged.
	changedLanes []*Lane
}

// packetIDs follows the exchanges that have one.
type packetIDs struct {
	taken [qos2PacketIDs]bool
	// held counts them. idle counts those that are not busy: they too are in the broker's window.
	held, idle int
	next       int
}

// take needs held to be below qos2PacketIDs. IDs go round in order, so that the stored runs are long.
func (p *packetIDs) take() uint16 {
	for p.taken[p.next] {
		p.next = (p.next + 1) % qos2PacketIDs
	}
	id := uint16(FirstQoS2PacketID + p.next)
	p.next = (p.next + 1) % qos2PacketIDs
	return id
}

// count adds an exchange to the sums, or with -1 takes it out.
func (s *sender) count(lane *Lane, x *exchange, sign int) {
	if x.isUnsent() {
		lane.sending.unsentExchanges += sign
	}
	if x.holdsID() {
		s.ids.taken[x.packetID-FirstQoS2PacketID] = sign > 0
		if s.ids.held += sign; !x.busy {
			s.ids.idle += sign
		}
	}
}

// setExchange is the only way that a sender changes an exchange.
func (s *sender) setExchange(lane *Lane, x *exchange, state exchangeState, busy bool) {
	s.count(lane, x, -1)
	if state != x.state && !lane.exchangesChanged {
		lane.exchangesChanged, s.changedLanes = true, append(s.changedLanes, lane)
	}
	if x.state, x.busy = state, busy; !x.holdsID() {
		x.packetID = 0
	} else if x.packetID == 0 {
		x.packetID = s.ids.take()
	}
	s.count(lane, x, 1)
}

func (s *sender) saveExchanges(tx *durability.Tx) {
	for _, lane := range s.changedLanes {
		lane.saveExchanges(tx)
	}
	s.changedLanes = s.changedLanes[:0]
}

// resumeExchanges takes over what earlier connections left open.
func (s *sender) resumeExchanges() {
	s.chooseQoS()
	for _, lane := range s.Lanes() {
		s.sweep.wanted = s.sweep.wanted || lane.sending.stages
		for _, x := range lane.exchanges {
			// The broker may have taken this one and refused an older one, with neither answer heard.
			if x.busy = false; x.holdsID() {
				s.keepRetained(entryRef{lane, x.index})
			}
			if s.count(lane, x, 1); x.state == exchangeReleased {
				s.releases = append(s.releases, flight{entryRef: entryRef{lane, x.index}, exchange: x})
			}
		}
	}
}

// lacksPacketID also holds once an exchange has been abandoned since the room was measured.
func (s *sender) lacksPacketID(room *room) bool {
	return room.qos2 <= 0 || s.useQoS2 && !s.peer.Swept
}

// beginExchange readies an entry's exchange for a PUBLISH, or returns errNoRoom.
func (s *sender) beginExchange(out *sending, room *room) error {
	x, state := out.exchange, exchangeDoubted
	if s.useQoS2 {
		state, out.qos, out.dup = exchangePublished, 2, x != nil && x.state == exchangePublished
		if s.sweep.wanted = true; !out.dup {
			if s.lacksPacketID(room) {
				s.windowFull = true
				return errNoRoom
			}
			room.qos2--
		}
	}
	if x == nil {
		x = out.lane.addExchange(out.index)
	} else if x.state == exchangeDoubted {
		s.options.Observe(out.lane.route, InDoubt, 1)
	}
	out.exchange = x
	s.setExchange(out.lane, x, state, true)
	return nil
}

// resendExchanges stages the open exchanges, which go before the lane's other messages. waiting says that one found no room.
func (s *sender) resendExchanges(lane *Lane, room room, now time.Time) (got turnResult, waiting bool, err error) {
	for _, x := range slices.Clone(lane.exchanges) {
		if _, undeliverable := lane.awaitingPark[x.index]; undeliverable || !x.isUnsent() {
			continue
		}
		if room.resend <= 0 || s.unconfirmedBytes+s.stagedBytes >= s.window.bytes {
			s.windowFull = true
			return got, true, nil
		}
		// One that cannot have an ID yet is passed over, since those behind it may hold the IDs that it waits for.
		if !x.holdsID() && (room.fresh <= 0 || s.lacksPacketID(&room)) {
			s.windowFull, s.sweep.wanted, waiting = true, true, true
			continue
		}
		entry, err := lane.peek(x.index)
		if err != nil {
			return got, false, err
		}
		if got = progressInWindow; entry == nil { // parked, or lost to damage
			s.abandonExchange(lane, x.index)
			s.setExchange(lane, x, exchangeClosed, false)
			continue
		}
		if room.resend--; !x.holdsID() {
			room.fresh--
		}
		if err := s.offer(lane, entry, outOfTurn, &room, now); err != nil {
			return got, false, err
		}
	}
	return got, waiting, nil
}

// sendStaged syncs the log, and then sends what depended on that.
func (s *sender) sendStaged() error {
	s.removeAccepted()
	if len(s.staged) == 0 && len(s.releases) == 0 {
		return nil
	}
	staged, releases := s.staged, s.releases
	s.staged, s.releases, s.stagedBytes = staged[:0], releases[:0], 0
	defer clear(staged)
	if s.unflushed { // other routes need not wait for the disk
		if err := s.link.Flush(); err != nil {
			return fmt.Errorf("%w: %w", errLinkEnded, err)
		}
	}
	if err := s.awaitLog(s.options.Log.End(), durability.Synced); err != nil {
		return fmt.Errorf("record the state of exactly-once messages: %w", err)
	}
	for _, f := range releases {
		f.step = stepRelease
		s.setExchange(f.lane, f.exchange, exchangeReleased, true)
		if err := s.sendRelease(f, f.exchange.packetID); err != nil {
			return err
		}
	}
	var err error
	for i := 0; i < len(staged) && err == nil; i++ {
		err = s.publish(&staged[i])
	}
	s.removeAccepted()
	return err
}

func (s *sender) sendRelease(f flight, packetID uint16) error {
	if err := s.mqtt.Release(s.nextToken(), packetID); err != nil {
		return fmt.Errorf("%w: %w", errLinkEnded, err)
	}
	f.bytes, s.unflushed = releaseBytes, true
	s.push(f)
	return nil
}

// exchangeTaken handles a PUBREC, or the PUBACK of a broker without QoS 2.
func (s *sender) exchangeTaken(f *flight, outcome Outcome) {
	lane, x := f.lane, f.exchange
	if x == nil {
		return
	}
	if progress := &lane.sending; f.retain && (progress.paused || progress.unsentExchanges > 0) {
		s.keepRetained(f.entryRef)
	}
	if outcome == Received {
		if !s.peer.HasQoS2 {
			s.changePeer(func(p *peerRecord) { p.HasQoS2 = true })
		}
		s.setExchange(lane, x, exchangeReleased, false)
		s.releases = append(s.releases, flight{entryRef: f.entryRef, exchange: x})
		return
	}
	if x.holdsID() {
		if s.lacksQoS2("the broker takes QoS 2 as QoS 1"); f.dup {
			s.options.Observe(lane.route, InDoubt, 1)
		}
	}
	s.completeExchange(f)
}

func (s *sender) completeExchange(f *flight) {
	s.setExchange(f.lane, f.exchange, exchangeClosed, false)
	s.accepted = append(s.accepted, f.entryRef)
}

// exchangeRefused frees the packet ID, unless the broker may hold it from an earlier connection.
func (s *sender) exchangeRefused(f *flight) {
	switch {
	case f.exchange == nil:
	case f.dup:
		s.setExchange(f.lane, f.exchange, exchangePublished, false)
	default:
		s.setExchange(f.lane, f.exchange, exchangeReturned, false)
	}
}

// abandonExchange is for an entry that will not be sent again. The broker may be left holding its packet ID.
func (s *sender) abandonExchange(lane *Lane, index uint64) {
	x := lane.exchangeAt(index)
	if x == nil || x.state != exchangePublished {
		return
	}
	s.changePeer(func(p *peerRecord) { p.Swept = false })
	s.sweep.next = 0
	s.setExchangeNow(lane, x, exchangeDoubted)
	s.options.Observe(lane.route, InDoubt, 1)
}

// setExchangeNow also commits the change, with all that has been accepted so far.
func (s *sender) setExchangeNow(lane *Lane, x *exchange, state exchangeState) {
	s.setExchange(lane, x, state, false)
	s.removeAccepted()
}

// sweep releases every packet ID that no exchange has, when the broker may hold some that
// the log does not know. It would take a new message with such an ID for a repeat, and drop it.
type sweep struct {
	wanted bool
	// next is the offset of the ID to release next.
	next, unconfirmed int
}

func (s *sender) sendSweep() error {
	if s.peer.Swept || !s.useQoS2 || !s.sweep.wanted {
		return nil
	}
	// A sweep that starts again waits for the last one's answers, which have the same IDs.
	for ; s.sweep.next < qos2PacketIDs && s.sweep.unconfirmed < sweepWindow && (s.sweep.next > 0 || s.sweep.unconfirmed == 0); s.sweep.next++ {
		if s.ids.taken[s.sweep.next] {
			continue
		}
		if err := s.sendRelease(flight{step: stepSweep}, uint16(FirstQoS2PacketID+s.sweep.next)); err != nil {
			return err
		}
		s.sweep.unconfirmed++
	}
	if s.sweep.next == qos2PacketIDs && s.sweep.unconfirmed == 0 {
		s.changePeer(func(p *peerRecord) { p.Swept = true })
		s.signal()
	}
	return nil
}

// A retained message that may overtake an older one cannot follow it again. So its index is
// kept, under its topic, and older messages on that topic lose their retain flag.
const newerRetainedPrefix = "retained/"

func (s *sender) keepRetained(ref entryRef) {
	lane := ref.lane
	entry, err := lane.peek(ref.index)
	if entry == nil || err != nil || !entry.Message.Retain {
		return
	}
	topic, err := lane.sending.rewriter.rewrite(entry.Tag, entry.Message.Topic)
	if err != nil || lane.newerRetained[topic] > ref.index {
		return
	}
	lane.noteNewerRetained(topic, ref.index)
	tx := s.options.Log.Begin()
	defer tx.Commit()
	tx.Put(lane.queue, newerRetainedPrefix+topic, strconv.AppendUint(nil, ref.index, 10))
}

func (l *Lane) noteNewerRetained(topic string, index uint64) {
	if l.newerRetained == nil {
		l.newerRetained = map[string]uint64{}
	}
	l.newerRetained[strings.Clone(topic)] = index
}

// forgetNewerRetained drops the indexes that have nothing older left in the queue.
func (l *Lane) forgetNewerRetained() {
	if len(l.newerRetained) == 0 {
		return
	}
	lowest := l.End()
	if head, ok := l.head(); ok {
		lowest = head.Index
	} else if l.Len() > 0 {
		return
	}
	tx := l.outbox.options.Log.Begin()
	defer tx.Commit()
	for topic, index := range l.newerRetained {
		if index <= lowest {
			delete(l.newerRetained, topic)
			tx.Delete(l.queue, newerRetainedPrefix+topic)
		}
	}
}
