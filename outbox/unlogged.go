package outbox

import (
	"holdfast/durability"
	"holdfast/router"
)

const (
	// maxUnloggedBytes bounds the QoS 0 messages that wait in one lane.
	maxUnloggedBytes = 16 << 20
	// unloggedOverheadBytes is what one costs beyond its own bytes.
	unloggedOverheadBytes = 160
)

// unloggedMessage is a QoS 0 message. It waits in memory, and keeps its place
// among the lane's queued messages.
type unloggedMessage struct {
	// after is the index of the first queued message that came later.
	after   uint64
	tag     string
	message router.Message
}

func unloggedCost(m *router.Message) int64 { return int64(m.Size() + unloggedOverheadBytes) }

// Forward sends a copy of m at QoS 0 if the link is up, and otherwise counts it
// as dropped. Call it inside a Tx, with a target from this lane.
func (l *Lane) Forward(m *router.Message, target durability.Target) {
	o := l.outbox
	var lost Fate
	o.mu.Lock()
	switch {
	case !o.linkUp:
		lost = LinkDown
	case len(l.unlogged) > 0 && l.unloggedBytes+unloggedCost(m) > maxUnloggedBytes:
		lost = Overflowed
	default:
		l.unlogged = append(l.unlogged, unloggedMessage{after: l.End(), tag: target.Tag, message: m.Clone()})
		l.unloggedBytes += unloggedCost(m)
		l.unloggedCount.Add(1)
	}
	o.mu.Unlock()
	if lost != "" {
		o.options.Observe(l.route, lost, 1)
		return
	}
	o.signal()
}

// takeUnlogged removes the QoS 0 messages whose turn has come. It lowers end to
// the first queued message that must wait for one that remains.
func (l *Lane) takeUnlogged(limit int, end uint64, into []unloggedMessage) ([]unloggedMessage, uint64) {
	if l.unloggedCount.Load() == 0 {
		return into, end
	}
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	count, bytes := 0, int64(0)
	for count < min(limit, len(l.unlogged)) && bytes < turnBytes && l.unlogged[count].after <= l.sending.next {
		bytes += unloggedCost(&l.unlogged[count].message)
		count++
	}
	into = append(into, l.unlogged[:count]...)
	clear(l.unlogged[:count])
	l.unlogged, l.unloggedBytes = l.unlogged[count:], l.unloggedBytes-bytes
	l.unloggedCount.Add(int32(-count))
	if len(l.unlogged) > 0 {
		end = min(end, l.unlogged[0].after)
	}
	return into, end
}

// setLinkUp also discards the QoS 0 messages that were waiting for the last link.
func (o *Outbox) setLinkUp(up bool) {
	lost := map[string]int{}
	o.mu.Lock()
	o.linkUp = up
	for _, lane := range o.Lanes() {
		if len(lane.unlogged) > 0 {
			lost[lane.route] = len(lane.unlogged)
		}
		lane.unlogged, lane.unloggedBytes = nil, 0
		lane.unloggedCount.Store(0)
		lane.troubleReason, lane.troubleAdvice = "", ""
	}
	o.mu.Unlock()
	for route, messages := range lost {
		o.options.Observe(route, LinkDown, messages)
	}
}
