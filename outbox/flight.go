package outbox

import "time"

// maxFlights bounds the record of sent packets while the oldest stays unconfirmed.
const maxFlights = 1 << 18

// entryRef names a queued message.
type entryRef struct {
	lane  *Lane
	index uint64
}

// step is what a flight asks of the destination.
type step byte

const (
	stepPublish step = iota // take a message
	stepRelease             // finish a QoS 2 message
	stepSweep               // let go of a packet ID that the log does not know; it has no entry
)

// flight is a packet that was sent, and gets one confirmation.
type flight struct {
	entryRef
	step  step
	bytes int
	// behind is how many flights were unconfirmed when it was sent.
	behind int
	retain bool
	// dup marks a QoS 2 publish that the broker may already have.
	dup bool
	// exchange is set for a message of an exactly-once route.
	exchange *exchange
	// current is set for a retained value that is sent ahead of older messages.
	current *currentValue

	answered bool
	// deferred marks an accepted retained message, which stays queued until all before it are answered.
	deferred bool
}

// flightList holds the flights from the oldest unconfirmed one on. A token is
// firstToken plus a position in it; none is reused, whatever packet IDs do.
type flightList struct {
	flights    []flight
	firstToken uint64
	// unconfirmed counts the flights that are not answered, and unconfirmedBytes adds up their bytes.
	unconfirmed, unconfirmedBytes int
	// lastAnswered is the highest token that was answered.
	lastAnswered uint64
	// waitingSince is when the oldest flight became the one to wait for.
	waitingSince time.Time
}

func (l *flightList) nextToken() uint64 { return l.firstToken + uint64(len(l.flights)) }

func (l *flightList) push(f flight) {
	f.behind = l.unconfirmed
	l.flights = append(l.flights, f)
	l.unconfirmed++
	l.unconfirmedBytes += f.bytes
}

func (l *flightList) isAnswered(token uint64) bool {
	position := token - l.firstToken
	return position >= uint64(len(l.flights)) || l.flights[position].answered
}

// answer returns nil for a repeat. The result is valid until the next push.
func (l *flightList) answer(token uint64) *flight {
	if l.isAnswered(token) {
		return nil
	}
	f := &l.flights[token-l.firstToken]
	f.answered, l.lastAnswered = true, max(l.lastAnswered, token)
	l.unconfirmed--
	l.unconfirmedBytes -= f.bytes
	return f
}

// oldestIsOvertaken reports whether a later flight than the oldest was answered.
func (l *flightList) oldestIsOvertaken() bool { return l.lastAnswered > l.firstToken }
