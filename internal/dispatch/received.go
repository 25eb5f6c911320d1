package dispatch

import (
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"holdfast/durability"
	"holdfast/router"
)

// Exactly once from an upstream is the receiving half of QoS 2, with its state in the log:
//
//	PUBLISH  the packet ID is recorded in the commit of the message's effects
//	PUBREC   waits until that commit is synced; the upstream sends PUBLISH again until it has it
//	PUBREL   the packet ID is deleted
//	PUBCOMP  waits until that is synced, because the upstream may then use the ID again
//
// So after any crash, a PUBLISH that comes again is either known or has had no effect.
const (
	receivedPrefix = "received/"
	// rewoundKey is there from a restore until the next connection has reported it.
	rewoundKey = "rewound"
)

// receivedIDs are the deliveries on exactly_once routes that await PUBREL.
type receivedIDs struct {
	byID map[uint16]received
	// used is set once there has been an ID, whose deletion may not be synced yet.
	used bool
	// resuming is set until the connection's first new message or SUBACK. Resends come before
	// those [MQTT-4.6.0-1], and a session that was lost unnoticed has no filter until then.
	resuming bool
}

type received struct {
	// An upstream can lose its state unnoticed, as when the CONNACK that says so is cut
	// off, and then uses an ID again. The checksum tells its new message from ours.
	checksum uint64
	route    string
}

func receivedKey(packetID uint16) string { return receivedPrefix + strconv.Itoa(int(packetID)) }

func checksum(m *router.Message) uint64 {
	return xxhash.Sum64String(m.Topic)*31 + xxhash.Sum64(m.Payload)
}

// load reports whether the attribute is a packet ID.
func (r *receivedIDs) load(key string, value []byte) bool {
	name, ok := strings.CutPrefix(key, receivedPrefix)
	packetID, err := strconv.ParseUint(name, 10, 16)
	if ok = ok && err == nil; ok {
		text, route, _ := strings.Cut(string(value), " ")
		sum, _ := strconv.ParseUint(text, 16, 64) // a wrong one only lets a repeat through
		r.add(uint16(packetID), received{sum, route})
	}
	return ok
}

func (r *receivedIDs) add(packetID uint16, delivery received) {
	if r.byID == nil {
		r.byID = map[uint16]received{}
	}
	r.byID[packetID], r.used = delivery, true
}

// isRepeat reports whether a QoS 2 delivery has been here before. Not every broker sets DUP on a resend.
func (s *Source) isRepeat(tx *durability.Tx, in *Inbound) bool {
	r := &s.received
	earlier, known := r.byID[in.PacketID]
	repeat := known && (in.Resent || r.resuming && !in.AfterSuback) && earlier.checksum == checksum(&in.Message)
	r.resuming = r.resuming && (repeat || in.Resent)
	if known && !repeat {
		s.abandon(tx, in.PacketID)
	}
	return repeat
}

// noteReceived records a delivery that took an exactly_once route, in the commit of its effects.
func (s *Source) noteReceived(tx *durability.Tx, in *Inbound, routes []*route) {
	for _, r := range routes {
		switch {
		case !r.ExactlyOnce:
		case in.PacketID != 0:
			sum := checksum(&in.Message)
			s.received.add(in.PacketID, received{sum, r.Name})
			var value [64]byte
			tx.Put(s.queue, receivedKey(in.PacketID), append(append(strconv.AppendUint(value[:0], sum, 16), ' '), r.Name...))
			return
		case in.Resent: // at QoS 1, nothing says whether the first attempt got here
			r.counts.inDoubt.Add(1)
		}
	}
}

// Release forgets the packet IDs that PUBREL has named. The receipt says when to answer.
func (s *Source) Release(packetIDs []uint16) (receipt Receipt) {
	log := s.dispatcher.log
	tx := log.Begin()
	for _, packetID := range packetIDs {
		s.release(tx, packetID)
	}
	receipt.MustSync = s.received.used
	if tx.Commit(); receipt.MustSync {
		receipt.Position = log.End() // an earlier connection may have deleted them, only just
	}
	return receipt
}

func (s *Source) release(tx *durability.Tx, packetID uint16) {
	if _, known := s.received.byID[packetID]; known {
		delete(s.received.byID, packetID)
		tx.Delete(s.queue, receivedKey(packetID))
	}
}

// abandon drops the ID of a delivery that the upstream no longer knows as ours, and may use again.
func (s *Source) abandon(tx *durability.Tx, packetID uint16) {
	s.dispatcher.counts.of(s.received.byID[packetID].route).inDoubt.Add(1)
	s.release(tx, packetID)
}

func (s *Source) abandonReceived(tx *durability.Tx) {
	for packetID := range s.received.byID {
		s.abandon(tx, packetID)
	}
}

// resume readies the IDs for a new connection, and says why exactly once did not hold since the last, if so.
func (s *Source) resume(tx *durability.Tx, c Connection) (doubt string) {
	s.received.resuming = true
	if _, rewound := s.attributes[rewoundKey]; rewound {
		s.delete(tx, rewoundKey)
		doubt = "the log was restored, recovered or salvaged, so it may lack messages that were acknowledged, and repeat others"
	}
	if !c.SessionPresent {
		s.abandonReceived(tx)
	}
	if c.SessionLost {
		doubt = "the upstream lost our session, with the messages that were in flight or that it had queued"
	}
	if !slices.ContainsFunc(s.dispatcher.table.routes, func(r *route) bool { return r.ExactlyOnce && (r.From == s.name || r.To == s.name) }) {
		return ""
	}
	return doubt
}
