package broker

import (
	"cmp"
	"slices"

	"holdfast/internal/mqtt"
)

// packetIDs is how many packet IDs there are.
const packetIDs = 65535

// packetID derives an entry's ID from its index, so that it is the same after a
// crash without a record of its own. IDs are distinct because the entries in
// flight never span packetIDs indexes.
func packetID(index uint64) uint16 { return uint16((index-1)%packetIDs) + 1 }

type slot struct {
	index      uint64
	sentUnixMs int64
	awaited    mqtt.Type // 0 once settled
}

// window is the deliveries in flight on a connection, in queue order. The broker's lock guards it.
type window struct {
	slots []slot // those before head are settled, and the one at head is not
	head  int
	count int
	size  int // the most that may be in flight [MQTT-3.3.4-9]
}

func (w *window) oldestOr(fallback uint64) uint64 {
	if w.count == 0 {
		return fallback
	}
	return w.slots[w.head].index
}

func (w *window) hasRoom(index uint64) bool {
	return w.count < w.size && index-w.oldestOr(index) < packetIDs
}

func (w *window) push(s slot) {
	if len(w.slots) == cap(w.slots) && w.count <= len(w.slots)/2 {
		w.slots = slices.DeleteFunc(w.slots, func(s slot) bool { return s.awaited == 0 })
		w.head = 0
	}
	w.slots = append(w.slots, s)
	w.count++
}

// from returns the slots from an index on, settled or not.
func (w *window) from(index uint64) []slot {
	live := w.slots[w.head:]
	at, _ := slices.BinarySearchFunc(live, index, compareSlot)
	return live[at:]
}

func compareSlot(s slot, index uint64) int { return cmp.Compare(s.index, index) }

// find returns the delivery with a packet ID, or nil. The result is valid until the next push.
func (w *window) find(id uint16) *slot {
	if w.count == 0 {
		return nil
	}
	live := w.slots[w.head:]
	oldestID := packetID(live[0].index)
	if id == oldestID {
		return &live[0]
	}
	index := live[0].index + (uint64(id)+packetIDs-uint64(oldestID))%packetIDs
	at, found := slices.BinarySearchFunc(live, index, compareSlot)
	if !found || live[at].awaited == 0 {
		return nil
	}
	return &live[at]
}

func (w *window) settle(s *slot) {
	s.awaited = 0
	if w.count--; w.count == 0 {
		w.slots, w.head = w.slots[:0], 0
		return
	}
	for w.slots[w.head].awaited == 0 {
		w.head++
	}
}

// settleRun settles the oldest deliveries for as long as they have consecutive
// indexes and acks has their PUBACKs in order. It returns the first's index and their number.
func (w *window) settleRun(acks []mqtt.ShortAck) (first uint64, count int) {
	first = w.oldestOr(0)
	for ; count < len(acks) && w.count > 0; count++ {
		oldest := &w.slots[w.head]
		if oldest.index != first+uint64(count) || oldest.awaited != mqtt.PUBACK ||
			acks[count] != (mqtt.ShortAck{Type: mqtt.PUBACK, PacketID: packetID(oldest.index)}) {
			break
		}
		w.settle(oldest)
	}
	return first, count
}

// isLarge reports whether the window's memory is worth giving back when it is idle.
func (w *window) isLarge() bool { return cap(w.slots) > 32 }
