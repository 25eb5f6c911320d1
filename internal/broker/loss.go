package broker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"holdfast/internal/api"
	"holdfast/router"
)

// lossDetails say why one message was lost, for a trace or a client's history.
var lossDetails = [lossKinds]string{
	droppedOverflow:       "the client's queue is full: see max_queued_messages, max_offline_messages and max_queued_memory",
	droppedOffline:        "the client is absent, and max_offline_messages is 0",
	droppedExpired:        "it expired before it could be sent: see the publisher's message expiry and message_ttl",
	droppedSessionEnded:   "the session expired, or was started afresh",
	droppedTooLarge:       "it is above the client's Maximum Packet Size",
	droppedNotAuthorized:  "the ACL no longer lets the client read it",
	droppedWill:           "the will found no room in a route, the log or the retained messages",
	droppedByOperator:     "an operator purged the queue or deleted the session",
	discardedAbsent:       "QoS 0 is not kept for an absent client",
	discardedSlowReader:   "QoS 0, and the client reads too slowly: see max_queued_memory",
	discardedCleanSession: "the clean session ended with its connection",
	refusedNotAuthorized:  "this client may not publish on the topic",
	refusedTooDeep:        "the topic has more levels than max_topic_depth",
}

// lose accounts for a message that a session may not publish, or will not get: in the metrics,
// the log, the client's history and the trace. m is nil if it is not at hand. It needs the lock.
func (b *Broker) lose(kind loss, s *session, m *router.Message) { b.loseMany(kind, s, m, 1, "") }

// loseMany is lose for any number of messages. A detail replaces that of the kind.
func (b *Broker) loseMany(kind loss, s *session, m *router.Message, count int, detail string) {
	if count == 0 {
		return
	}
	about := &losses[kind]
	b.counters.lost[kind] += uint64(count)
	if about.warning != "" {
		b.losers.add(kind, s, m, uint64(count))
	}
	repeat := b.isRepeat(s, about.label, uint64(count))
	if repeat && !b.tracer.On() {
		return
	}
	e := s.event(api.EventDropped)
	e.Reason, e.Detail = about.label, cmp.Or(detail, lossDetails[kind], about.warning)
	switch {
	case kind == refusedNotAuthorized && m != nil:
		e.Event, e.Rule = api.EventDenied, s.publishRule(m.Topic)
	case kind.isRefusal():
		e.Event = api.EventRefused
	case m == nil:
		e.Count = uint64(count)
	}
	if !repeat {
		b.remember(e, m)
	}
	if b.tracer.On() {
		b.tracer.Emit(e, m)
	}
}

// reportExpiry has the session's queue name the messages that expire, which the caller of Take or Expire then counts.
func (s *session) reportExpiry(b *Broker) {
	s.queue.OnExpire(func(m *router.Message) { // under the log's lock alone
		b.report(api.TraceEvent{
			Event: api.EventDropped, ClientID: s.clientID, Reason: losses[droppedExpired].label, Detail: lossDetails[droppedExpired],
		}, m)
	})
}

// noteUnheard needs the lock.
func (b *Broker) noteUnheard(s *session, m *router.Message) {
	const reason = "no_route"
	b.counters.unheard++
	repeat := b.isRepeat(s, reason, 1)
	if repeat && !b.tracer.On() {
		return
	}
	e := s.event(api.EventUnrouted)
	if e.Reason, e.Detail = reason, "no route takes it, and no client subscribes"; m.Retain {
		e.Detail += ", so only the retained value changes"
	}
	if !repeat {
		b.remember(e, m)
	}
	if b.tracer.On() {
		b.tracer.Emit(e, m)
	}
}

// report puts an event in its client's history, and in the trace.
func (b *Broker) report(e api.TraceEvent, m *router.Message) {
	if b.remember(e, m); b.tracer.On() {
		b.tracer.Emit(e, m)
	}
}

func (b *Broker) remember(e api.TraceEvent, m *router.Message) {
	if e.ClientID == "" {
		return
	}
	event := api.ClientEvent{
		Count: max(e.Count, 1), Event: e.Event, Reason: e.Reason, Detail: e.Detail, Rule: e.Rule,
		Topic: e.Filter, Username: e.Username, Address: e.Address,
	}
	if m != nil {
		event.Topic = m.Topic
	}
	b.history.add(e.ClientID, event)
}

// maxNamedLosers is how many clients a report names for each kind of loss.
const maxNamedLosers = 5

// losers are the first clients to suffer each kind of loss since the last report. The broker's lock guards them.
type losers [lossKinds][]loser

type loser struct {
	clientID, username, topic string
	messages                  uint64
}

func (l *losers) add(kind loss, s *session, m *router.Message, count uint64) {
	at := slices.IndexFunc(l[kind], func(known loser) bool { return known.clientID == s.clientID })
	switch {
	case at >= 0:
		l[kind][at].messages += count
	case len(l[kind]) < maxNamedLosers:
		first := loser{clientID: s.clientID, username: s.username, messages: count}
		if m != nil {
			first.topic = strings.Clone(clip(m.Topic))
		}
		l[kind] = append(l[kind], first)
	}
}

// lossReport logs what the counters have gained, so that a flood of drops is a few lines.
type lossReport struct {
	reported [lossKinds]uint64
	limiter  *rate.Limiter
}

func (r *lossReport) update(b *Broker) {
	if r.limiter.Tokens() < 1 {
		return
	}
	b.mu.Lock()
	lost, named := b.counters.lost, b.losers
	b.losers = losers{}
	b.mu.Unlock()
	logged := false
	for kind, total := range lost {
		if warning := losses[kind].warning; total > r.reported[kind] && warning != "" {
			logLoss(b.logger, warning, total-r.reported[kind], named[kind])
			logged = true
		}
	}
	if logged {
		r.limiter.Allow()
	}
	r.reported = lost
}

func logLoss(logger hclog.Logger, warning string, messages uint64, named []loser) {
	for _, l := range named {
		logger.Warn(warning, "messages", l.messages,
			"client_id", hclog.Quote(clip(l.clientID)), "user", hclog.Quote(clip(l.username)), "topic", hclog.Quote(l.topic))
		messages -= min(messages, l.messages)
	}
	if messages > 0 {
		logger.Warn(warning, "messages", messages)
	}
}
