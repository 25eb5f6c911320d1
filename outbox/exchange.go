package outbox

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"holdfast/durability"
)

// exchangeState is how far an exactly-once message has come. The numbers are part of the format.
type exchangeState byte

const (
	exchangeClosed exchangeState = iota // never stored
	// published: the broker may hold the message under the packet ID. Only a PUBLISH with that ID may follow.
	exchangePublished
	// released: the broker has the message, and may have forgotten the ID. Only PUBREL may follow.
	exchangeReleased
	// doubted: the broker may have the message, and would not know a second copy.
	exchangeDoubted
	// returned: it is to be sent as new.
	exchangeReturned
)

// exchange is an exactly-once message that has begun. Its entry stays queued,
// and neither expires nor is trimmed, until the exchange is closed.
type exchange struct {
	index uint64
	state exchangeState
	// packetID is 0 unless holdsID.
	packetID uint16
	// busy is set while its next packet is staged or in flight on this connection.
	busy bool
}

func (x *exchange) holdsID() bool { return x.state == exchangePublished || x.state == exchangeReleased }

// isUnsent reports whether it waits for a PUBLISH.
func (x *exchange) isUnsent() bool {
	return !x.busy && x.state != exchangeReleased && x.state != exchangeClosed
}

func (l *Lane) findExchange(index uint64) (position int, found bool) {
	if last := len(l.exchanges) - 1; last < 0 || l.exchanges[last].index < index {
		return last + 1, false
	}
	return slices.BinarySearchFunc(l.exchanges, index, func(x *exchange, index uint64) int { return cmp.Compare(x.index, index) })
}

func (l *Lane) exchangeAt(index uint64) *exchange {
	if position, found := l.findExchange(index); found {
		return l.exchanges[position]
	}
	return nil
}

func (l *Lane) addExchange(index uint64) *exchange {
	x := &exchange{index: index}
	position, _ := l.findExchange(index)
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	l.exchanges = slices.Insert(l.exchanges, position, x)
	return x
}

func (l *Lane) hasExchanges() bool {
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	return len(l.exchanges) > 0
}

// hasUnreleased reports whether some exchange's PUBREL has not been sent on this connection.
func (l *Lane) hasUnreleased() bool {
	return slices.ContainsFunc(l.exchanges, func(x *exchange) bool {
		return x.state == exchangePublished || x.state == exchangeReleased && !x.busy
	})
}

// A lane's exchanges are one attribute of its queue: a version byte, then runs of
// four varints, which are the first index, the count, the state and the first packet ID.
// Within a run the indexes count up by 1, and so do the IDs unless they are 0.
const (
	exchangesKey     = "exchanges"
	exchangesVersion = 1
)

// saveExchanges also forgets those that are closed.
func (l *Lane) saveExchanges(tx *durability.Tx) {
	l.outbox.mu.Lock()
	l.exchanges = slices.DeleteFunc(l.exchanges, func(x *exchange) bool { return x.state == exchangeClosed })
	l.outbox.mu.Unlock()
	if l.exchangesChanged = false; len(l.exchanges) == 0 {
		tx.Delete(l.queue, exchangesKey)
		return
	}
	l.outbox.keepPeer(tx)
	tx.Put(l.queue, exchangesKey, encodeExchanges(l.exchanges))
}

func encodeExchanges(exchanges []*exchange) []byte {
	encoded := []byte{exchangesVersion}
	for len(exchanges) > 0 {
		first, count := exchanges[0], 1
		for count < len(exchanges) && exchanges[count].follows(exchanges[count-1]) {
			count++
		}
		for _, number := range [...]uint64{first.index, uint64(count), uint64(first.state), uint64(first.packetID)} {
			encoded = binary.AppendUvarint(encoded, number)
		}
		exchanges = exchanges[count:]
	}
	return encoded
}

func (x *exchange) follows(previous *exchange) bool {
	return x.index == previous.index+1 && x.state == previous.state && (!x.holdsID() || x.packetID == previous.packetID+1)
}

var errExchangesFormat = fmt.Errorf("the state of exactly-once messages cannot be read: %w", errUnknownFormat)

func decodeExchanges(encoded []byte) (exchanges []*exchange, err error) {
	if len(encoded) == 0 || encoded[0] != exchangesVersion {
		return nil, errExchangesFormat
	}
	for rest, next := encoded[1:], uint64(1); len(rest) > 0; {
		var run [4]uint64
		for i := range run {
			var length int
			if run[i], length = binary.Uvarint(rest); length <= 0 {
				return nil, errExchangesFormat
			}
			rest = rest[length:]
		}
		index, count, state, packetID := run[0], run[1], run[2], run[3]
		x := exchange{index: index, state: exchangeState(state), packetID: uint16(packetID)}
		if index < next || index >= 1<<63 || count > uint64(maxFlights-len(exchanges)) || state == 0 || state > uint64(exchangeReturned) ||
			x.holdsID() && (packetID < FirstQoS2PacketID || packetID > 1<<16-count || count > qos2PacketIDs) || !x.holdsID() && packetID != 0 {
			return nil, errExchangesFormat
		}
		for next = index + count; x.index < next; x.index++ {
			if exchanges = append(exchanges, new(x)); x.holdsID() {
				x.packetID++
			}
		}
	}
	return exchanges, nil
}
