package broker

import (
	"holdfast/internal/api"
)

// maxExplainedSubscribers bounds an explanation, which is made under the lock.
const maxExplainedSubscribers = 1000

// StandIn returns a publisher to plan for, never to apply, and fills in whether it would be let through.
func (b *Batch) StandIn(request api.ExplainRequest, answer *api.Explanation) Publisher {
	broker, s := b.broker, &session{sessionRecord: sessionRecord{clientID: request.ClientID}}
	if known := broker.sessions.named(api.ClientName{ID: request.ClientID, Username: request.Username}); len(known) > 0 {
		s = known[0]
	} else {
		if request.Username != nil {
			s.username = *request.Username
		}
		s.permissions = broker.settings.policy.Permissions(s.clientID, s.username)
	}
	answer.Access = &api.Access{ClientID: s.clientID, Username: s.username, Allowed: s.mayPublish(request.Topic), Rule: s.publishRule(request.Topic)}
	if broker.settings.tooDeep(request.Topic) {
		answer.Refusal = lossDetails[refusedTooDeep]
	} else if !answer.Access.Allowed {
		answer.Refusal = lossDetails[refusedNotAuthorized]
	}
	return Publisher{session: s}
}

// ExplainForm adds those who subscribe to a planned form's topic, whether or not they may read it.
func (b *Batch) ExplainForm(f *Form, answer *api.Explanation) {
	add := func(s *session, describe func(*api.ExplainedSubscriber)) {
		if len(answer.Subscribers) >= maxExplainedSubscribers {
			answer.MoreSubscribers++
			return
		}
		subscriber := api.ExplainedSubscriber{
			ClientID: s.clientID, Username: s.username, Connected: s.conn != nil, Persistent: s.persistent, Topic: f.topic, Queued: s.queue.Len(),
		}
		describe(&subscriber)
		answer.Subscribers = append(answer.Subscribers, subscriber)
	}
	for i := range f.Deliveries {
		d := &f.Deliveries[i]
		add(d.session, func(subscriber *api.ExplainedSubscriber) {
			subscriber.Outcome, subscriber.QoS, subscriber.Filter, subscriber.Detail = d.Fate.event(), d.QoS, d.SharedFilter(), d.Fate.String()
			if holdUp := d.session.holdUp(b.nowUnixMs); d.Fate.Queued() && holdUp != "" {
				subscriber.Detail += "; " + holdUp
			}
		})
	}
	b.broker.index.eachDenied(f.topic, func(sub *subscription) {
		add(sub.session, func(subscriber *api.ExplainedSubscriber) {
			subscriber.Outcome, subscriber.Filter, subscriber.Detail = api.EventDenied, sub.Filter, "denied: it may not read the topic"
			subscriber.Rule = sub.session.permissions.ReadRule(f.topic)
		})
	})
}

func (f Fate) event() api.EventKind {
	switch {
	case f.Queued():
		return api.EventQueued
	case f == SendNow:
		return api.EventSent
	case f == Refuse:
		return api.EventRefused
	}
	return api.EventDropped
}
