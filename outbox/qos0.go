package outbox

import (
	"errors"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/memory"
	"holdfast/router"
)

const (
	// maxQoS0Bytes bounds the QoS 0 messages that wait in one lane.
	maxQoS0Bytes = 16 << 20
	// qos0OverheadBytes is what one costs beyond its own bytes.
	qos0OverheadBytes = 160
)

// qos0Message is a QoS 0 message. It waits in memory, and keeps its place
// among the lane's queued messages.
type qos0Message struct {
	// after is the index of the first queued message that came later.
	after   uint64
	tag     string
	message router.Message
}

func qos0Cost(m *router.Message) int64 { return int64(m.Size() + qos0OverheadBytes) }

// chargeQoS0 needs Outbox.mu.
func (l *Lane) chargeQoS0(bytes int64) {
	l.qos0Bytes += bytes
	l.outbox.options.Log.Memory().Add(memory.Queues, bytes)
}

// Forward sends a copy of m at QoS 0 if the link is up, and otherwise counts it
// as dropped. Call it inside a Tx, with a target from this lane.
func (l *Lane) Forward(m *router.Message, target durability.Target) {
	o := l.outbox
	var lost Fate
	o.mu.Lock()
	switch {
	case !o.linkUp:
		lost = LinkDown
	case len(l.qos0) > 0 && l.qos0Bytes+qos0Cost(m) > maxQoS0Bytes, !o.options.Log.Memory().Fits(l.qos0Bytes, qos0Cost(m)):
		lost = Overflowed
	default:
		l.qos0 = append(l.qos0, qos0Message{after: l.End(), tag: target.Tag, message: m.Clone()})
		l.chargeQoS0(qos0Cost(m))
		l.qos0Count.Add(1)
	}
	o.mu.Unlock()
	if lost != "" {
		o.options.Observe(l.route, lost, 1)
		l.traceDrop(lost, m, 1)
		return
	}
	o.signal()
}

// takeQoS0 removes the QoS 0 messages that came before the entry next. It lowers end to
// the first queued message that must wait for one that remains.
func (l *Lane) takeQoS0(limit int, next, end uint64, into []qos0Message) ([]qos0Message, uint64) {
	if l.qos0Count.Load() == 0 {
		return into, end
	}
	l.outbox.mu.Lock()
	defer l.outbox.mu.Unlock()
	count, bytes := 0, int64(0)
	for count < min(limit, len(l.qos0)) && bytes < turnBytes && l.qos0[count].after <= next {
		bytes += qos0Cost(&l.qos0[count].message)
		count++
	}
	into = append(into, l.qos0[:count]...)
	clear(l.qos0[:count])
	l.qos0 = l.qos0[count:]
	l.chargeQoS0(-bytes)
	l.qos0Count.Add(int32(-count))
	if len(l.qos0) > 0 {
		end = min(end, l.qos0[0].after)
	}
	return into, end
}

// setLinkUp also discards the QoS 0 messages that were waiting for the last link.
func (o *Outbox) setLinkUp(up bool) {
	lost := map[*Lane]int{}
	o.mu.Lock()
	o.linkUp = up
	for _, lane := range o.Lanes() {
		if len(lane.qos0) > 0 {
			lost[lane] = len(lane.qos0)
		}
		lane.qos0 = nil
		lane.chargeQoS0(-lane.qos0Bytes)
		lane.qos0Count.Store(0)
		lane.troubleReason, lane.troubleAdvice = "", ""
	}
	o.mu.Unlock()
	for lane, messages := range lost {
		o.options.Observe(lane.route, LinkDown, messages)
		lane.traceDrop(LinkDown, nil, messages)
	}
}

func (s *sender) sendQoS0(lane *Lane, now time.Time) error {
	// A leader that has lost its majority must pass on nothing.
	if log := s.options.Log; log.Replicated() {
		if err := s.awaitLog(log.End(), durability.Written); err != nil {
			lane.countFate(LinkDown, len(s.qos0))
			return err
		}
	}
	sent := 0
	defer func() { lane.countFate(Delivered, sent) }()
	for i := range s.qos0 {
		next := &s.qos0[i]
		if lane.expired(&next.message, now) {
			lane.countFate(Expired, 1)
			lane.traceDrop(Expired, &next.message, 1)
			continue
		}
		s.pacer.spend()
		s.offered = sending{flight: flight{entryRef: entryRef{lane: lane}}, tag: next.tag, message: next.message}
		err := s.send(&s.offered)
		if err == nil {
			sent++
			continue
		}
		refusal, refused := errors.AsType[*Refusal](err)
		if !refused {
			lane.countFate(LinkDown, len(s.qos0)-i)
			lane.traceDrop(LinkDown, nil, len(s.qos0)-i)
			return err
		}
		// No entry has index 0, so this parks the message and removes nothing.
		if _, err := lane.park([]durability.Entry{{Tag: next.tag, Message: next.message}}, *refusal); err != nil {
			lane.countFate(Overflowed, 1)
			lane.traceDrop(Overflowed, &next.message, 1)
		}
	}
	return nil
}
