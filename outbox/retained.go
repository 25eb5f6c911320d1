package outbox

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/api/memory"
	"holdfast/router"
)

// A retained message that a route drops leaves the destination in an old state for good.
// So a lane owes the latest value, or deletion, of each topic that it has not queued, or
// that a limit may yet take out of its queue. The owed values have a queue of their own,
// which no limit applies to, and rejoin the back of the lane while the link is up.
// Each is stored as its message, with the tag
//
//	"1" NUL its index in the lane, or 0 NUL its tag in the lane
const (
	owedQueuePrefix = "owed/"
	owedVersion     = "1"
)

// owedValues are a lane's owed values. The log's lock guards all but count.
type owedValues struct {
	// queue is nil until the first value. It has one entry for each of byTopic.
	queue   *durability.Queue
	byTopic map[string]owedValue
	// byEntry has the topics whose value has an entry.
	byEntry map[uint64]string
	// settled has the topics that were settled during a Fetching, and is nil outside one.
	settled map[string]struct{}
	// requeuedEnd is the end of the last batch that rejoined the lane.
	requeuedEnd uint64
	count       atomic.Int64 // len(byTopic)
	// bytes is the memory of the two maps, which is charged to budget.
	bytes                    int64
	budget                   *memory.Budget
	mostByTopic, mostByEntry int32 // for memory.Delete
}

type owedValue struct {
	// index is its place in owedValues.queue, and entry the one that it got in the lane, or 0.
	index, entry uint64
	// pending is set if this process has counted the message, and no fate for it.
	pending bool
}

func encodeOwedTag(entry uint64, laneTag string) string {
	return owedVersion + tagSeparator + strconv.FormatUint(entry, 10) + tagSeparator + laneTag
}

func decodeOwedTag(tag string) (entry uint64, laneTag string, err error) {
	if fields := strings.SplitN(tag, tagSeparator, 3); len(fields) == 3 && fields[0] == owedVersion {
		if entry, err = strconv.ParseUint(fields[1], 10, 64); err == nil {
			return entry, fields[2], nil
		}
	}
	return 0, "", fmt.Errorf("a retained value cannot be read: %w", errUnknownFormat)
}

func owedBytes(topic string) int64 { return 128 + memory.Allocated(len(topic)) }

func (v *owedValues) charge(bytes int64) {
	v.bytes += bytes
	v.budget.Add(memory.Index, bytes)
}

var errNoMemory = errors.New("max_memory has no room for more retained values that a route owes")

func (v *owedValues) add(topic string, value owedValue) {
	if v.byTopic == nil {
		v.byTopic, v.byEntry = map[string]owedValue{}, map[uint64]string{}
	}
	topic = strings.Clone(topic)
	if _, known := v.byTopic[topic]; !known {
		v.charge(owedBytes(topic))
	}
	if v.byTopic[topic] = value; value.entry != 0 {
		v.byEntry[value.entry] = topic
	}
	v.count.Store(int64(len(v.byTopic)))
}

func (v *owedValues) remove(tx *durability.Tx, topic string) (removed owedValue) {
	removed, owed := v.byTopic[topic]
	if owed {
		tx.Remove(v.queue, removed.index)
		v.byEntry = memory.Delete(v.byEntry, removed.entry, &v.mostByEntry)
		v.byTopic = memory.Delete(v.byTopic, topic, &v.mostByTopic)
		v.charge(-owedBytes(topic))
		v.count.Store(int64(len(v.byTopic)))
	}
	return removed
}

// settle notes that an entry of the lane was delivered or parked, in the Tx that removes it.
func (v *owedValues) settle(tx *durability.Tx, entry uint64) {
	if topic, owed := v.byEntry[entry]; owed {
		if v.remove(tx, topic); v.settled != nil {
			v.settled[topic] = struct{}{}
		}
	}
}

func (v *owedValues) discard(tx *durability.Tx) {
	if v.queue != nil {
		tx.DeleteQueue(v.queue)
	}
	v.queue, v.byTopic, v.byEntry = nil, nil, nil
	v.charge(-v.bytes)
	v.count.Store(0)
}

// Owed is the number of topics whose retained value has yet to be confirmed, queued or not.
// It leaves out the queued ones that no limit can discard, unless they are tracked.
func (l *Lane) Owed() int { return int(l.owed.count.Load()) }

// Owes reports whether the topic is one of those that Owed counts. Call it inside a Tx.
func (l *Lane) Owes(topic string) bool {
	_, owed := l.owed.byTopic[topic]
	_, settled := l.owed.settled[topic]
	return owed || settled
}

// Fetching makes Owes stay true of a topic until end, since a broker may confirm a value ahead of
// the older one that a SUBSCRIBE has asked it for. It reports whether any is owed. Call both outside a Tx.
func (o *Outbox) Fetching() (owes bool, end func()) {
	lanes := o.Lanes()
	tx := o.options.Log.Begin()
	defer tx.Commit()
	for _, lane := range lanes {
		if lane.Owed() > 0 {
			owes, lane.owed.settled = true, map[string]struct{}{}
		}
	}
	return owes, func() {
		defer o.options.Log.Begin().Commit()
		for _, lane := range lanes {
			lane.owed.settled = nil
		}
	}
}

// KeepsUp reports whether a retained QoS 0 message of this size may be queued: the link is
// up, and the message neither displaces another nor waits behind a long backlog. Otherwise Defer it.
func (l *Lane) KeepsUp(bytes int) bool {
	queued, limit := l.Bytes(), l.limits.Load().MaxBytes
	return (queued < maxQoS0Bytes || l.policy.Load().LiveFirst) && (limit == 0 || queued+int64(bytes) <= limit) && l.outbox.isLinkUp()
}

func (o *Outbox) isLinkUp() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.linkUp
}

// Defer keeps a retained message that was not queued until it can be, or until a newer
// one replaces it. Counted says that it has been counted as dropped.
func (l *Lane) Defer(tx *durability.Tx, m *router.Message, target durability.Target, counted bool) error {
	return l.owe(tx, m, target.Tag, owedValue{pending: !counted})
}

// NoteRetained must follow each retained message that is queued, with its index, in the same Tx.
// With track, Owes knows of it even if no limit can discard it.
func (l *Lane) NoteRetained(tx *durability.Tx, m *router.Message, target durability.Target, index uint64, track bool) {
	limits := l.limits.Load()
	mayBeDiscarded := limits.MessageTTL > 0 || limits.Overflow == DropOldest && (limits.MaxBytes > 0 || l.queue.InMemory())
	if !mayBeDiscarded && !track || l.owe(tx, m, target.Tag, owedValue{entry: index}) != nil {
		l.supersede(tx, m.Topic)
	}
}

// owe supersedes the topic's last value even if the log has no room for this one.
func (l *Lane) owe(tx *durability.Tx, m *router.Message, tag string, value owedValue) error {
	v := &l.owed
	l.supersede(tx, m.Topic)
	if v.queue == nil {
		v.queue = tx.CreateQueue(owedQueuePrefix+l.queue.Name(), durability.KeepAll)
	}
	if !v.budget.IndexFits(v.bytes) || !v.queue.FitsMemory(m.Size()) {
		return errNoMemory
	}
	value.index = v.queue.NextIndex()
	err := tx.Append(m, []durability.Target{{Queue: v.queue, Tag: encodeOwedTag(value.entry, tag)}}, false)
	if err == nil {
		v.add(m.Topic, value)
	}
	return err
}

func (l *Lane) supersede(tx *durability.Tx, topic string) {
	if l.Owed() == 0 || !l.owed.remove(tx, topic).pending {
		return
	}
	fate := LinkDown
	if l.outbox.isLinkUp() {
		fate = Overflowed
	}
	l.outbox.options.Observe(l.route, fate, 1)
}

// loadOwed reads the owed values of the lanes, which nothing else uses yet.
func (o *Outbox) loadOwed() {
	log, lanes := o.options.Log, map[string]*Lane{}
	for _, lane := range o.Lanes() {
		lanes[owedQueuePrefix+lane.queue.Name()] = lane
	}
	for _, queue := range log.Queues(owedQueuePrefix + queueName(o.options.Session, "")) {
		lane := lanes[queue.Name()]
		if lane == nil { // an older Holdfast has removed the route
			tx := log.Begin()
			tx.DeleteQueue(queue)
			tx.Commit()
			continue
		}
		lane.owed.queue = queue
		if err := lane.owed.load(); err != nil {
			o.options.Logger.Error("cannot read the retained values that wait for the destination", "route", lane.route, "error", err)
		}
	}
}

func (v *owedValues) load() error {
	for from := uint64(0); ; {
		entries, err := v.queue.Peek(durability.ReadOptions{From: from, MaxCount: turnMessages, MaxBytes: turnBytes}, nil)
		if err != nil || len(entries) == 0 {
			return err
		}
		for i := range entries {
			entry, _, err := decodeOwedTag(entries[i].Tag)
			if err != nil {
				return err
			}
			v.add(entries[i].Message.Topic, owedValue{index: entries[i].Index, entry: entry})
			from = entries[i].Index + 1
		}
	}
}

// requeueOwed puts the owed values that are not in their lanes at the back. These may exceed
// MaxBytes, so a batch waits for the one before it to leave, unless the link is new. Call it outside a Tx.
func (o *Outbox) requeueOwed(newLink bool) {
	for _, lane := range o.Lanes() {
		if lane.Owed() == 0 || !o.isLinkUp() {
			continue
		}
		if err := lane.requeueOwed(newLink); err != nil {
			o.options.Logger.Debug("retained values wait for room", "route", lane.route, "error", err)
		}
	}
}

func (l *Lane) requeueOwed(newLink bool) error {
	start := l.End() // every entry below it has left
	if head, ok := l.head(); ok {
		start = head.Index
	} else if l.Len() > 0 {
		return nil
	}
	room := int64(maxQoS0Bytes)
	if limit := l.limits.Load().MaxBytes; limit > 0 {
		room = min(room, max(limit/2, turnBytes))
	}
	log := l.outbox.options.Log
	tx := log.Begin()
	queue, from := l.owed.queue, l.owed.firstDue(start)
	waits := queue == nil || !newLink && l.owed.requeuedEnd > start
	tx.Commit()
	if waits {
		return nil
	}
	for end := queue.NextIndex(); room > 0 && from < end; {
		entries, err := queue.Peek(durability.ReadOptions{From: from, Before: end, MaxCount: turnMessages, MaxBytes: turnBytes}, nil)
		if err != nil || len(entries) == 0 {
			return err
		}
		from = entries[len(entries)-1].Index + 1
		tx := log.Begin()
		for i := 0; i < len(entries) && room > 0 && err == nil; i++ {
			if value := l.owed.byTopic[entries[i].Message.Topic]; value.index == entries[i].Index && value.entry < start {
				room -= int64(entries[i].Message.Size())
				err = l.requeue(tx, &entries[i], value)
			}
		}
		if log.Pace(tx.Commit()); err != nil {
			return err
		}
	}
	return nil
}

// firstDue is the lowest index of a value that is not in a lane which begins at start.
func (v *owedValues) firstDue(start uint64) uint64 {
	first := uint64(math.MaxUint64)
	for _, value := range v.byTopic {
		if value.entry < start {
			first = min(first, value.index)
		}
	}
	return first
}

func (l *Lane) requeue(tx *durability.Tx, owed *durability.Entry, value owedValue) error {
	m, observe := &owed.Message, l.outbox.options.Observe
	_, tag, err := decodeOwedTag(owed.Tag)
	if err != nil {
		return err
	}
	if m.ArrivedUnixMs = clock.NowUnixMs(); m.Expired(m.ArrivedUnixMs) { // message_ttl starts again; the publisher's expiry does not
		if l.owed.remove(tx, m.Topic); value.pending {
			observe(l.route, Expired, 1)
		}
		return nil
	}
	target, index := durability.Target{Queue: l.queue, Tag: tag}, l.End()
	if err := tx.Append(m, []durability.Target{target}, false); err != nil {
		return err
	}
	if l.owed.remove(tx, m.Topic); !value.pending {
		observe(l.route, Requeued, 1)
	}
	l.NoteRetained(tx, m, target, index, true)
	l.owed.requeuedEnd = l.End()
	return nil
}
