package outbox

import (
	"holdfast/internal/api"
	"holdfast/internal/trace"
	"holdfast/router"
)

var dropDetails = map[Fate]string{
	Expired:    "it expired before it could be sent: see the publisher's message expiry and the route's message_ttl",
	Overflowed: "the route's queue is full: see max_queued_bytes and overflow",
	LinkDown:   "QoS 0 is not kept while the session is disconnected: see min_qos",
}

func (l *Lane) event(kind api.EventKind) api.TraceEvent {
	return api.TraceEvent{Event: kind, Route: l.route, Session: l.outbox.options.Session}
}

// traceDrop reports one message, or any number that are not at hand.
func (l *Lane) traceDrop(fate Fate, m *router.Message, messages int) {
	tracer := l.outbox.options.Tracer
	if !tracer.On() || messages == 0 {
		return
	}
	e := l.event(api.EventDropped)
	if e.Reason, e.Detail = string(fate), dropDetails[fate]; m == nil {
		e.Count = uint64(messages)
	}
	tracer.Emit(e, m)
}

func (l *Lane) traceParked(m *router.Message, cause Refusal) {
	if tracer := l.outbox.options.Tracer; tracer.On() {
		e := l.event(api.EventParked)
		e.Reason, e.Detail = cause.Reason, cause.Detail
		tracer.Emit(e, m)
	}
}

// traceSent remembers the message for its confirmation, which has only the token. The tracer must be on.
func (s *sender) traceSent(lane *Lane, token uint64, stored, out *router.Message) {
	e := lane.event(api.EventSent)
	e.DestinationTopic, e.QoS = out.Topic, new(out.QoS)
	if out.QoS > 0 {
		if s.traced == nil {
			s.traced = map[uint64]router.Message{}
		}
		s.traced[token] = trace.Identify(stored)
	}
	s.options.Tracer.Emit(e, stored)
}

// traceConfirm is also called once the tracer is off, to let go of what traceSent kept.
func (s *sender) traceConfirm(lane *Lane, confirm Confirm) {
	if !s.options.Tracer.On() {
		s.traced = nil
		return
	}
	e := lane.event(api.EventAcknowledged)
	switch confirm.Outcome {
	case Retry, Failed:
		e.Event, e.Reason, e.Detail = api.EventRefused, "publish_refused", confirm.Reason+"; it stays queued, and is sent again"
	case Refused:
		e.Event, e.Reason, e.Detail = api.EventRefused, ReasonRefused, confirm.Reason
	}
	if m, known := s.traced[confirm.Token]; known {
		delete(s.traced, confirm.Token)
		s.options.Tracer.Emit(e, &m)
	} else {
		s.options.Tracer.Emit(e, nil)
	}
}
