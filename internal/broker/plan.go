package broker

import (
	"errors"
	"slices"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/router"
)

// Errors that refuse a publish, besides durability.ErrFull.
var (
	ErrQueueFull    = errors.New("a subscriber's queue is full, and queue_overflow is reject")
	ErrRetainedFull = errors.New("the retained messages have reached max_retained_bytes")
)

// Publisher says where a message comes from. The zero value is any source but a local client.
type Publisher struct {
	// Resent is set if the message may have been here before.
	Resent bool
	// Will is set for a will. It cannot be sent again, so no subscriber's queue may refuse it.
	Will bool
	// System is set for the broker's own $SYS messages, whose retained values stay out of the log.
	System bool

	session *session
}

// ClientID is empty unless a local client published the message.
func (p Publisher) ClientID() string {
	if p.session == nil {
		return ""
	}
	return p.session.clientID
}

// Username is that of the local client, if any. It needs the Batch.
func (p Publisher) Username() string {
	if p.session == nil {
		return ""
	}
	return p.session.username
}

// Fate is what becomes of one session's copy of a message.
type Fate byte

// The fates. Only Apply finds out about DiscardSlowReader, where the plan said SendNow.
const (
	SendNow           Fate = iota // QoS 0, which is never queued
	Enqueue                       // there is room
	Displace                      // queued at the cost of the oldest
	DropOverflow                  // the queue is full
	DropOffline                   // nothing is queued for absent clients
	DiscardAbsent                 // QoS 0, and the client is absent
	DiscardSlowReader             // QoS 0, and too much already waits for the client
	Refuse                        // the queue is full, which refuses the whole message
)

func (f Fate) String() string {
	return [...]string{
		SendNow:           "sent at QoS 0",
		Enqueue:           "queued",
		Displace:          "queued in place of the oldest: the queue is full",
		DropOverflow:      "dropped: the queue is full",
		DropOffline:       "dropped: the client is absent, and max_offline_messages is 0",
		DiscardAbsent:     "discarded: QoS 0, and the client is absent",
		DiscardSlowReader: "discarded: QoS 0, and the client reads too slowly",
		Refuse:            "refused: the queue is full, and queue_overflow is reject",
	}[f]
}

// Queued reports whether the copy enters the session's queue.
func (f Fate) Queued() bool { return f == Enqueue || f == Displace }

// Delivery is one session's copy of a message.
type Delivery struct {
	Fate Fate
	QoS  byte

	session *session
	tag     tag
}

// ClientID names the subscriber.
func (d *Delivery) ClientID() string { return d.session.clientID }

// Username is the subscriber's, if it has one. It needs the Batch.
func (d *Delivery) Username() string { return d.session.username }

// SharedFilter is the $share filter whose turn fell on this subscriber, or empty.
func (d *Delivery) SharedFilter() string {
	if !d.tag.shared() {
		return ""
	}
	return d.tag.sharedFilter()
}

// RetainedEffect is what a message does to its topic's retained value.
type RetainedEffect byte

// The effects.
const (
	RetainedUnchanged RetainedEffect = iota
	RetainedSet
	RetainedCleared
)

// Form is what the broker would do with a message under one topic and QoS.
type Form struct {
	Deliveries []Delivery
	Retained   RetainedEffect
	// LogBytes is the room to reserve for it in the log.
	LogBytes int
	// Refusal is ErrQueueFull, ErrRetainedFull or ErrRetainedMemory if the form cannot be applied.
	Refusal error

	topic   string // borrowed from the message
	size    int
	matched bool                // it was offered to all who subscribe, not to one session or group
	targets []durability.Target // one for each queued delivery
	turns   []groupTurn
}

// groupTurn is where a share group's next search for a member starts.
type groupTurn struct {
	group *subscriberSet
	next  int
}

// Heard reports whether a subscription matches, whether or not its client is connected.
func (f *Form) Heard() bool { return len(f.Deliveries) > 0 }

// Plan is what the broker would do with one message, which routes may give it in
// several forms. Each form counts the room that those before it take. A plan holds
// until its Batch ends or applies another. Reusing one saves allocations.
type Plan struct {
	Forms []Form

	// What the unrefused forms before the last take. Both are empty while there is one form.
	loads map[*session]load
	turns map[*subscriberSet]int
}

// load is an addition to a queue.
type load struct{ messages, bytes int }

// Reset empties the plan for the next message.
func (p *Plan) Reset() {
	if len(p.Forms) > 1 {
		clear(p.loads)
		clear(p.turns)
	}
	for i := range p.Forms {
		p.Forms[i].topic = ""
	}
	p.Forms = p.Forms[:0]
}

func (p *Plan) addForm(m *router.Message) *Form {
	if n := len(p.Forms); n > 0 && p.Forms[n-1].Refusal == nil {
		p.account(&p.Forms[n-1])
	}
	p.Forms = slices.Grow(p.Forms, 1)[:len(p.Forms)+1]
	f := &p.Forms[len(p.Forms)-1]
	f.Deliveries, f.targets, f.turns = f.Deliveries[:0], f.targets[:0], f.turns[:0]
	f.Retained, f.LogBytes, f.Refusal, f.topic, f.size, f.matched = RetainedUnchanged, 0, nil, m.Topic, m.Size(), false
	return f
}

func (p *Plan) account(f *Form) {
	if p.loads == nil {
		p.loads, p.turns = map[*session]load{}, map[*subscriberSet]int{}
	}
	for _, d := range f.Deliveries {
		if d.Fate.Queued() {
			earlier := p.loads[d.session]
			p.loads[d.session] = load{earlier.messages + 1, earlier.bytes + f.size}
		}
	}
	for _, turn := range f.turns {
		p.turns[turn.group] = turn.next
	}
}

// hasRoom reports whether the session's queue can take the last form on top of the earlier ones.
func (p *Plan) hasRoom(limits *settings, s *session, size int) bool {
	var earlier load
	if len(p.loads) > 0 {
		earlier = p.loads[s]
	}
	return s.hasRoom(limits, earlier.messages+1, earlier.bytes+size)
}

// Plan adds m to p as a new form, and returns that form's index. It changes nothing else.
func (b *Batch) Plan(p *Plan, from Publisher, m *router.Message) (form int) {
	b.planForm(p, from, m, m.Retain && !from.System)
	return len(p.Forms) - 1
}

func (b *Batch) planForm(p *Plan, from Publisher, m *router.Message, retain bool) *Form {
	f, limits := p.addForm(m), b.broker.settings
	f.matched = true
	found := b.match(m.Topic)
	for i := range found.recipients {
		r := &found.recipients[i]
		t := r.tag
		if r.session == from.session {
			t = r.ownTag // [MQTT-3.8.3-3]
		}
		if t != "" {
			p.addDelivery(limits, from, r.session, t, m)
		}
	}
	for _, group := range found.groups {
		p.addShared(limits, from, group, m)
	}
	switch {
	case !retain:
	case len(m.Payload) == 0:
		f.Retained = RetainedCleared
	default:
		if f.Retained = RetainedSet; !p.hasRetainedRoom(b.tx, limits) {
			f.Refusal = ErrRetainedFull
		} else if !b.hasRetainedMemory(m) {
			f.Refusal = ErrRetainedMemory
		}
	}
	f.LogBytes = b.tx.LogBytes(m, f.targets, retain)
	return f
}

// addDelivery decides the fate of a session's copy of the last form.
func (p *Plan) addDelivery(limits *settings, from Publisher, s *session, t tag, m *router.Message) {
	f := &p.Forms[len(p.Forms)-1]
	d := Delivery{session: s, tag: t, QoS: t.qosFor(m)}
	switch {
	case d.QoS == 0 && s.conn == nil:
		d.Fate = DiscardAbsent
	case d.QoS == 0:
		d.Fate = SendNow
	case p.hasRoom(limits, s, f.size):
		d.Fate = Enqueue
	case s.conn == nil && limits.MaxOfflineMessages == 0:
		d.Fate = DropOffline
	case limits.QueueOverflow == config.Reject && !from.Will:
		d.Fate, f.Refusal = Refuse, ErrQueueFull
	case limits.QueueOverflow == config.Reject, limits.QueueOverflow == config.DropNewest:
		d.Fate = DropOverflow
	default:
		d.Fate = Displace
	}
	if d.Fate.Queued() {
		f.targets = append(f.targets, durability.Target{Queue: s.queue, Tag: string(t)})
	}
	f.Deliveries = append(f.Deliveries, d)
}

// hasRetainedRoom reports whether the plan's retained values fit max_retained_bytes.
// What does not make the store larger always fits.
func (p *Plan) hasRetainedRoom(tx *durability.Tx, limits *settings) bool {
	if limits.MaxRetainedBytes == 0 {
		return true
	}
	room, last := limits.MaxRetainedBytes-tx.RetainedBytes(), len(p.Forms)-1
	sets := func(i int) bool {
		return p.Forms[i].Retained == RetainedSet && (i == last || p.Forms[i].Refusal == nil)
	}
	var growth int64
	for i := range p.Forms {
		if sets(i) {
			growth += int64(p.Forms[i].size)
		}
	}
	for i := 0; i <= last && growth > room; i++ { // only now is it worth looking up what they replace
		if sets(i) {
			growth -= p.replacedBytes(tx, i)
		}
	}
	return growth <= max(room, 0)
}

// replacedBytes is the size of the retained value that a form would replace.
func (p *Plan) replacedBytes(tx *durability.Tx, form int) (bytes int64) {
	topic := p.Forms[form].topic
	for _, earlier := range slices.Backward(p.Forms[:form]) {
		if earlier.topic == topic && earlier.Retained == RetainedSet && earlier.Refusal == nil {
			return int64(earlier.size)
		}
	}
	tx.Retained(topic, func(replaced *router.Message) bool {
		bytes = int64(replaced.Size())
		return false
	})
	return bytes
}
