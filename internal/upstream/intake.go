package upstream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"holdfast/internal/dispatch"
	"holdfast/internal/upstream/classify"
	"holdfast/internal/upstream/link"
	"holdfast/internal/upstream/machine"
	"holdfast/outbox"
	"holdfast/router"
)

const (
	// maxUnacked is more than a broker can have unacknowledged without reusing a packet ID.
	maxUnacked = 1 << 16
	// unsubackTimeout is how long a session on its way to terminal waits for UNSUBACKs.
	unsubackTimeout = 5 * time.Second
)

var errTooManyUnacked = errors.New("the broker has sent more unacknowledged messages than MQTT allows")

// intake takes one connection's deliveries, on its reader's goroutine. It never
// waits for room or for a sync, because the outbox's acknowledgements come
// through the same reader. Only a disk that falls far behind holds it up, which
// bounds the log's unwritten commits; the link then counts no time against the broker.
type intake struct {
	session    *session
	acker      acker
	checkLease func() error
	leaseLost  atomic.Bool
	fail       func(error)
	// repeatsRetained is true of MQTT 3.1.1, where each SUBSCRIBE brings the retained messages again.
	repeatsRetained bool
	// fetching is set from a SUBSCRIBE that asks for the retained values until they have come.
	fetching atomic.Bool
	// copiesDue is set, under try_private, from any SUBSCRIBE until its retained messages have come.
	copiesDue atomic.Bool

	// mu guards what follows, up to acks, and the session's retained and unmatchedLog.
	// It is taken before the log's lock and the session's.
	mu sync.Mutex
	// discarding leaves every later delivery unacknowledged, for the broker to send again.
	discarding bool
	waiting    waitQueue
	// copies counts the repeats of each topic that routes were spared while copiesDue was set.
	copies map[string]int
	// blocked is why deliveries are waiting or being discarded for want of room. It is
	// set whenever waiting holds any, changed only under mu, and read without it.
	blocked atomic.Pointer[error]

	// Scratch space for the batch in progress.
	classifier classify.Classifier
	inbound    []dispatch.Inbound
	outcomes   []outcome
	acks       []link.Ack
	disk       diskWait

	cancel, stopRetrying context.CancelFunc
	workers              sync.WaitGroup
}

// outcome is what became of one delivery of the batch in progress.
type outcome struct {
	// end is the index in inbound after the delivery's own entries.
	end                 int
	replay              *classify.Replay
	marker              string
	unmatched, repeated bool
}

func newIntake(s *session, ack func([]link.Ack) error, checkLease func() error, fail func(error)) *intake {
	in := &intake{session: s, checkLease: checkLease, fail: fail}
	in.acker.session, in.acker.send, in.acker.wake = s, ack, make(chan struct{}, 1)
	in.waiting.filled = make(chan struct{}, 1)
	return in
}

func (in *intake) start() {
	ctx, cancel := context.WithCancel(context.Background())
	retrying, stopRetrying := context.WithCancel(ctx)
	in.cancel, in.stopRetrying = cancel, stopRetrying
	in.workers.Go(func() { in.retry(retrying) })
	in.workers.Go(func() {
		if err := in.acker.run(ctx); err != nil {
			in.fail(err)
		}
	})
}

// settle takes no more deliveries that need an acknowledgement, and
// acknowledges those already dispatched unless the connection ends first.
func (in *intake) settle(ended <-chan struct{}) {
	in.mu.Lock()
	in.discard()
	in.mu.Unlock()
	in.stopRetrying()
	in.acker.close()
	settled := make(chan struct{})
	go func() {
		in.workers.Wait()
		close(settled)
	}()
	select {
	case <-settled:
	case <-ended:
	case <-time.After(settleTimeout):
	}
	in.cancel()
	<-settled
}

// holdsLease stays false once it was, and ends the connection: only a new one
// brings back what the caller passes over, and nothing may overtake that.
func (in *intake) holdsLease() bool {
	if err := in.checkLease(); err != nil {
		in.leaseLost.Store(true)
		in.fail(err)
	}
	return !in.leaseLost.Load()
}

func (in *intake) receive(batch []link.Delivery) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.holdsLease() {
		in.countLost(batch)
		return
	}
	if !in.discarding && in.blocked.Load() == nil {
		batch = batch[in.deliver(batch):]
	}
	for i := range batch {
		if batch[i].Message.QoS > 0 || in.waitsItsTurn(&batch[i]) {
			in.keepWaiting(&batch[i])
		} else if in.deliver(batch[i:i+1]) == 0 {
			in.session.counts.discarded.Add(1)
		}
	}
}

// deliver dispatches deliveries and returns how many it has dealt with. The next
// one, if any, is a held replay or found no room.
func (in *intake) deliver(batch []link.Delivery) (taken int) {
	if in.acker.unacked.Load() >= maxUnacked && slices.ContainsFunc(batch, needsAck) {
		in.blocked.Store(&errTooManyUnacked)
		return 0
	}
	held := in.classifyBatch(batch)
	var receipt dispatch.Receipt
	if len(in.inbound) > 0 {
		var err error
		in.disk.during(in.session, func() { receipt, err = in.session.options.Sink.Deliver(in.session.name, in.inbound) })
		if err != nil {
			in.session.retained.forget()
			in.discard()
			in.fail(err)
			return 0
		}
	}
	for taken < len(in.outcomes) && in.outcomes[taken].end <= receipt.Accepted {
		taken++
	}
	in.account(batch[:taken], receipt)
	switch {
	case taken < len(in.outcomes):
		in.noteRefusal(&batch[taken], taken, receipt)
	case held != nil:
		in.hold(&batch[taken], held)
	}
	clear(in.inbound) // they point into the read buffer
	return taken
}

func needsAck(d link.Delivery) bool { return d.Message.QoS > 0 }

// classifyBatch fills inbound and outcomes, up to the first replay that must be held.
func (in *intake) classifyBatch(batch []link.Delivery) (held *classify.Replay) {
	table, fetching := in.session.table.Load(), in.fetching.Load()
	in.classifier.Reset()
	in.inbound, in.outcomes = in.inbound[:0], in.outcomes[:0]
	for i := range batch {
		d := &batch[i]
		verdict := in.classifier.Classify(table, &d.Message, d.SubscriptionIDs)
		if verdict.Replay != nil && verdict.Replay.Held {
			return verdict.Replay
		}
		routes := verdict.Routes
		if in.repeatsRetained {
			routes = in.withoutRepeats(d, routes)
		}
		delivery := dispatch.Inbound{
			Message: d.Message, Resent: d.Dup, AfterSuback: d.AfterSuback, PacketID: d.Ack.QoS2PacketID(), Fetched: fetching && d.Message.Retain,
			MayWait: d.Message.QoS == 0 && !in.discarding && storesQoS0(routes, d.Message.Topic),
		}
		alreadyParked, routed := i == 0 && d.Message.QoS > 0 && in.waiting.headParked, len(routes) > 0 || verdict.Unmatched
		if verdict.Park && !alreadyParked {
			letter := delivery
			letter.Routes, letter.Park, letter.Partial = verdict.ParkedRoutes, outbox.ReasonPinnedReplay, routed
			in.inbound = append(in.inbound, letter)
		}
		if routed {
			delivery.Routes, delivery.Park, delivery.Unmatched = routes, parkReason(d, len(routes)), verdict.Unmatched
			in.inbound = append(in.inbound, delivery)
		} else if delivery.PacketID != 0 && len(verdict.Routes) > 0 {
			delivery.Routes, delivery.Copy = verdict.Routes, true
			in.inbound = append(in.inbound, delivery)
		}
		in.outcomes = append(in.outcomes, outcome{
			end: len(in.inbound), replay: verdict.Replay, marker: verdict.Marker,
			unmatched: verdict.Unmatched, repeated: len(routes) < len(verdict.Routes),
		})
	}
	return nil
}

// parkReason is the dead-letter reason of a delivery that cannot take its routes.
func parkReason(d *link.Delivery, routes int) string {
	switch {
	case routes == 0:
		return ""
	case d.Oversize:
		return outbox.ReasonTooLarge
	case !utf8.ValidString(d.Message.Topic), d.Malformed && router.ValidateTopic(d.Message.Topic) != nil:
		return outbox.ReasonInvalidTopic
	case d.Malformed:
		return outbox.ReasonMalformed
	}
	return ""
}

// account counts the deliveries that were dealt with, and queues their acknowledgements.
func (in *intake) account(taken []link.Delivery, receipt dispatch.Receipt) {
	s := in.session
	var routed, replays uint64
	var eventful bool
	in.acks = in.acks[:0]
	for i := range taken {
		result, message := &in.outcomes[i], &taken[i].Message
		if message.QoS > 0 {
			in.acks, in.waiting.headParked = append(in.acks, taken[i].Ack), false
		}
		switch {
		case result.unmatched:
			s.counts.unmatched.Add(1)
			s.unmatchedLog.note(s.logger, message.Topic)
		case result.marker != "":
			eventful = true
		case result.replay != nil:
			routed, replays, eventful = routed+1, replays+1, true
		default:
			routed++
		}
		if result.repeated {
			s.counts.repeatedRetained.Add(1)
		}
	}
	s.counts.routed.Add(routed)
	s.counts.replays.Add(replays)
	if eventful {
		s.notify(func(m *machine.Machine, now time.Time) { in.report(m, now, taken) })
	}
	// If a delivery's dead letter was written and its routes were refused, its later
	// acknowledgement must wait for this receipt too.
	if len(in.acks) > 0 || receipt.Accepted > 0 && len(taken) < len(in.outcomes) {
		in.acker.add(receipt, in.acks)
	}
}

func (in *intake) report(m *machine.Machine, now time.Time, taken []link.Delivery) {
	for i, result := range in.outcomes[:len(taken)] {
		if result.replay != nil {
			m.Replayed(now, result.replay)
		} else if result.marker != "" && taken[i].Message.QoS > 0 {
			m.MarkerReturned(result.marker)
		}
	}
}

// hold fails closed on a replay: neither it nor anything after it is acknowledged.
func (in *intake) hold(d *link.Delivery, replay *classify.Replay) {
	s, pinned := in.session, d.Message.Clone()
	in.discard()
	s.notify(func(m *machine.Machine, _ time.Time) {
		m.Held(replay, pinned.Topic, slices.Clone(d.SubscriptionIDs))
	})
	time.AfterFunc(unsubackTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.conn != nil && s.conn.intake == in {
			s.machine.Reconnect()
			s.interrupt()
		}
	})
}
