package broker

import (
	"math"
	"slices"
	"sort"
	"sync"

	"holdfast/durability"
	"holdfast/internal/mqtt/topictree"
	"holdfast/router"
)

const (
	// maxFeedCopies is how many copies of a value one SUBSCRIBE gets. Further filters that match share the last.
	maxFeedCopies = 32
	// placesPerRead bounds a read that finds little, so that replies can go out in between.
	placesPerRead = 8192

	// maxLikeFeeds is how many feeds with the same filters a session is owed. A client on a bad link may subscribe on every connection.
	maxLikeFeeds = 4

	feedBytes     = 512
	feedSentBytes = 80
	// feedDone is the place of a feed that has been read to its end.
	feedDone = math.MaxInt
)

// retainedFeed is the retained values of a SUBSCRIBE that has too many to look through or to
// queue at once. It reads them from a snapshot, without the lock and as fast as the client takes
// them. It has a range of the queue's indexes to itself, which gives its deliveries their packet
// IDs, and puts them ahead of every message that is published later. The broker's lock guards it.
type retainedFeed struct {
	// These never change.
	filters      []feedFilter
	index        func() *topictree.Filters[tag] // built on first use
	from, before uint64

	subscribedUnixMs int64
	values           durability.RetainedSnapshot
	// renewed is set if values is later than the SUBSCRIBE. The values that arrived in
	// between are passed over, as the session has them as ordinary messages.
	renewed   bool
	between   timeSpan
	shedBytes int64 // Tx.RetainedShedBytes when values was taken

	at   feedPosition
	next uint64               // the index for the next copy above QoS 0
	sent map[uint64]sentValue // the unacknowledged ones, by index
}

// timeSpan has an end because a clock that is slow puts the values from before the start in the future.
type timeSpan struct{ afterUnixMs, untilUnixMs int64 }

func (s timeSpan) has(unixMs int64) bool { return s.afterUnixMs < unixMs && unixMs <= s.untilUnixMs }

type feedFilter struct {
	filter string
	tag    tag
}

// feedPosition is a place in the snapshot, and how many copies of its value have been sent.
type feedPosition struct{ place, copies int }

type sentValue struct {
	place int
	tag   tag
}

type feedCopy struct {
	place int
	entry durability.Entry // without an index
}

var copyBuffers = sync.Pool{New: func() any { return new([maxTakeCount]feedCopy) }}

// feedRead is one round of a feed. It is a copy of all that it needs, so that it can run without the lock.
type feedRead struct {
	feed    *retainedFeed
	values  durability.RetainedSnapshot
	between timeSpan
	at      feedPosition

	copies       []feedCopy
	stoppedBytes int // as in durability.Taken
}

func newRetainedFeed(filters []feedFilter, from, before uint64, subscribedUnixMs int64) *retainedFeed {
	return &retainedFeed{
		filters: filters, from: from, before: before, next: from, subscribedUnixMs: subscribedUnixMs,
		index: sync.OnceValue(func() *topictree.Filters[tag] {
			var index topictree.Filters[tag]
			for _, f := range filters {
				index.Set(f.filter, f.tag)
			}
			return &index
		}),
	}
}

// startFeed needs the subscriptions to have begun in this Batch.
func (s *session) startFeed(batch *Batch, subs []*subscription) {
	filters := make([]feedFilter, len(subs))
	for i, sub := range subs {
		t := sub.tag.keepingRetain()
		if s.persistent {
			t = t.atMost(1) // after a restart the feed begins again, which QoS 2 does not allow
		}
		filters[i] = feedFilter{sub.Filter, t}
	}
	s.dropLikeFeeds(batch, filters)
	from := s.queue.NextIndex()
	f := newRetainedFeed(filters, from, from+uint64(batch.tx.RetainedCount()*min(len(subs), maxFeedCopies))+1, batch.nowUnixMs)
	s.addFeed(batch, f)
	s.saveFeed(batch, f)
	batch.touch(s.conn)
}

func (s *session) saveFeed(batch *Batch, f *retainedFeed) {
	if s.durable() && !s.queue.InMemory() && f.isAcknowledged() {
		batch.tx.Put(s.queue, feedKey(f.from), f.encode(batch.tx.ClockOffsetMs()))
	}
}

// dropLikeFeeds makes way for a feed that will send the same topics, with their later values.
func (s *session) dropLikeFeeds(batch *Batch, filters []feedFilter) {
	like := 0
	batch.steps += len(s.feeds)
	s.dropFeeds(batch, func(f *retainedFeed) bool {
		if !slices.Equal(f.filters, filters) {
			return false
		}
		like++
		return like >= maxLikeFeeds && f.at == feedPosition{}
	})
}

func (f *retainedFeed) takeSnapshot(batch *Batch) {
	if f.values, f.shedBytes = batch.tx.RetainedSnapshot(), batch.tx.RetainedShedBytes(); f.renewed {
		f.between = timeSpan{f.subscribedUnixMs, batch.nowUnixMs}
	}
}

// addFeed takes a feed that follows the session's others.
func (s *session) addFeed(batch *Batch, f *retainedFeed) {
	b := batch.broker
	f.takeSnapshot(batch)
	batch.tx.SkipTo(s.queue, f.before)
	s.feeds, b.retained.feeds = append(s.feeds, f), with(b.retained.feeds, f)
	s.feedBytes += f.bytes()
	s.recharge(b)
}

// dropFeeds ends the feeds for which unwanted is true.
func (s *session) dropFeeds(batch *Batch, unwanted func(*retainedFeed) bool) {
	s.feeds = slices.DeleteFunc(s.feeds, func(f *retainedFeed) bool {
		if !unwanted(f) {
			return false
		}
		delete(batch.broker.retained.feeds, f)
		batch.tx.Delete(s.queue, feedKey(f.from))
		s.feedBytes -= f.bytes() + int64(len(f.sent))*feedSentBytes
		return true
	})
	s.recharge(batch.broker)
}

func anyFeed(*retainedFeed) bool { return true }

func (f *retainedFeed) isFinished() bool { return f.at.place == feedDone && len(f.sent) == 0 }

// isAcknowledged reports whether any copy may be above QoS 0.
func (f *retainedFeed) isAcknowledged() bool {
	return slices.ContainsFunc(f.filters, func(filter feedFilter) bool { return filter.tag.atMost(0) != filter.tag })
}

func (f *retainedFeed) bytes() int64 {
	bytes := int64(feedBytes)
	for _, filter := range f.filters {
		bytes += filterBytes(filter.filter)
	}
	return bytes
}

// feedFrom returns the feed that has an index or else the first after it, or nil.
func (s *session) feedFrom(index uint64) *retainedFeed {
	if at := sort.Search(len(s.feeds), func(i int) bool { return s.feeds[i].before > index }); at < len(s.feeds) {
		return s.feeds[at]
	}
	return nil
}

// value reads a place as the subscription saw it.
func (r *feedRead) value(place int, m *router.Message) bool {
	return r.values.At(place, m) && !r.between.has(m.ArrivedUnixMs)
}

func (f *retainedFeed) newRead() feedRead {
	return feedRead{feed: f, values: f.values, between: f.between, at: f.at}
}

// run finds the next copies within the limits of the options, where only those above QoS 0 count towards MaxCount.
func (r *feedRead) run(o durability.ReadOptions) {
	var m router.Message
	var tags []tag
	collect := func(t tag) bool {
		if len(tags) < maxFeedCopies {
			tags = append(tags, t)
		} else {
			tags[len(tags)-1] = tags[len(tags)-1].merge(t)
		}
		return true
	}
	index, count, bytes := r.feed.index(), 0, 0
	for end := min(r.at.place+placesPerRead, r.values.Places()); r.at.place < end; r.at = (feedPosition{place: r.at.place + 1}) {
		if tags = tags[:0]; r.value(r.at.place, &m) {
			index.Match(m.Topic, collect)
		}
		for ; r.at.copies < len(tags); r.at.copies++ {
			if m.Size() > o.MaxEntryBytes && len(r.copies) == 0 {
				r.stoppedBytes = m.Size()
			}
			bytes += m.Size()
			if r.stoppedBytes > 0 || count == o.MaxCount || len(r.copies) == maxTakeCount || bytes > o.MaxBytes && len(r.copies) > 0 {
				return
			}
			t := tags[r.at.copies]
			if t.qosFor(&m) > 0 {
				count++
			}
			r.copies = append(r.copies, feedCopy{r.at.place, durability.Entry{Tag: string(t), Message: m}})
		}
	}
	if r.at.place >= r.values.Places() {
		r.at.place = feedDone
	}
}

// deliverFeed encodes what a read found.
func (sn *sender) deliverFeed(batch *Batch, r *feedRead) {
	c, s, f := sn.conn, sn.conn.session, r.feed
	f.at = r.at
	for i := range r.copies {
		e := &r.copies[i].entry
		m, t := &e.Message, tag(e.Tag)
		if c.broker.settings.retainedUntilUnixMs(m) <= batch.nowUnixMs || !s.permissions.CanRead(m.Topic) {
			continue
		}
		m.Retain, m.ArrivedUnixMs = true, batch.nowUnixMs
		if t.qosFor(m) == 0 || f.next == f.before { // only a clock that stepped across a restart uses up the range
			sn.appendQoS0(m, t.atMost(0), batch.nowUnixMs)
			continue
		}
		e.Index, f.next = f.next, f.next+1
		if awaited, ok := sn.deliverEntry(e, batch.nowUnixMs); ok {
			if f.sent == nil {
				f.sent = map[uint64]sentValue{}
			}
			f.sent[e.Index] = sentValue{r.copies[i].place, t}
			s.feedBytes += feedSentBytes
			sn.window.push(slot{index: e.Index, awaited: awaited, sentUnixMs: batch.nowUnixMs})
		}
	}
	if sn.cursor = f.next; f.at.place == feedDone {
		sn.cursor = f.before
	}
	sn.afterFeedRound(batch, f)
}

// resendFeed repeats what an earlier connection left unacknowledged, and returns the size of a value that is too large for this round.
func (sn *sender) resendFeed(batch *Batch, f *retainedFeed, o durability.ReadOptions) (stoppedBytes int) {
	s := sn.conn.session
	for ; sn.cursor < f.next && o.MaxCount > 0 && sn.window.hasRoom(sn.cursor) && sn.conn.writer.out.size() < o.MaxBytes; sn.cursor++ {
		if _, unacknowledged := f.sent[sn.cursor]; !unacknowledged {
			continue
		}
		e, ok := f.entry(sn.cursor)
		if ok && e.Message.Size() > o.MaxEntryBytes {
			return e.Message.Size()
		}
		var inFlight slot
		if ok && s.permissions.CanRead(e.Message.Topic) {
			inFlight.awaited, ok = sn.deliverEntry(&e, batch.nowUnixMs)
		}
		if !ok || inFlight.awaited == 0 {
			s.settleFeed(batch, sn.cursor)
			continue
		}
		inFlight.index, inFlight.sentUnixMs = e.Index, batch.nowUnixMs
		sn.window.push(inFlight)
		o.MaxCount--
	}
	if sn.cursor == f.next && f.at.place == feedDone {
		sn.cursor = f.before
	}
	sn.afterFeedRound(batch, f)
	return 0
}

func (sn *sender) afterFeedRound(batch *Batch, f *retainedFeed) {
	s := sn.conn.session
	if f.isFinished() {
		s.dropFeeds(batch, (*retainedFeed).isFinished)
	}
	s.recharge(batch.broker)
	sn.afterRound(batch.nowUnixMs)
}

// entry returns a copy that was sent, unless its value has since been replaced and let go of.
func (f *retainedFeed) entry(index uint64) (e durability.Entry, ok bool) {
	sent, ok := f.sent[index]
	read := f.newRead()
	ok = ok && read.value(sent.place, &e.Message)
	e.Index, e.Tag, e.Resent, e.Message.Retain = index, string(sent.tag), true, true
	return e, ok
}

// settleFeed ends a delivery, if it is a feed's.
func (s *session) settleFeed(batch *Batch, index uint64) {
	f := s.feedFrom(index)
	if f == nil {
		return
	}
	if _, sent := f.sent[index]; sent {
		delete(f.sent, index)
		if s.feedBytes -= feedSentBytes; f.isFinished() {
			s.dropFeeds(batch, (*retainedFeed).isFinished)
		}
	}
}

// renewFeeds follows a change to the retained values. It keeps what the snapshots
// of slow and absent clients hold on to within a sixteenth of the budget.
func (r *retainedMessages) renewFeeds(batch *Batch) {
	shed, step := batch.tx.RetainedShedBytes(), min(batch.broker.memory.Limit()/32, 256<<20)
	if shed < r.renewedAtBytes+step {
		return
	}
	r.renewedAtBytes = shed
	for f := range r.feeds {
		if shed-f.shedBytes >= step {
			f.renewed = true
			f.takeSnapshot(batch)
		}
	}
}
