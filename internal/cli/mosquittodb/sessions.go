package mosquittodb

import (
	"slices"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/internal/cli"
)

// queue is the part of a session's queue that is still to be written.
type queue struct {
	session *broker.ImportedSession
	rest    []delivery
}

func (im *importer) writeSessions(clients []*client) error {
	var queues []*queue
	for _, c := range clients {
		left, alive := im.leftUnixMs(c)
		if !alive {
			im.report.leaveOut(leftEndedSession, 1)
			im.report.leaveOut(leftInEndedSession, len(c.outgoing))
			continue
		}
		q := &queue{session: &broker.ImportedSession{
			ClientID: c.id, Username: c.username, UserInDoubt: im.userInDoubt(c), ExpirySeconds: c.expirySeconds, LeftUnixMs: left,
		}}
		if err := im.commit(func(tx *durability.Tx) error { return im.writeSession(tx, c, q) }); err != nil {
			return err
		}
		queues = append(queues, q)
	}
	if im.report.RaisedFromQoS0 > 0 {
		im.report.note("%s at QoS 0 will be delivered at QoS 1, as all that is queued is.", cli.Count(im.report.RaisedFromQoS0, "message", "messages"))
	}
	return mergeQueues(queues, im.writeMessage)
}

// userInDoubt is true where the file cannot say whose a session is. Format 5 has no user names,
// and older versions of format 6 give an anonymous client the name of the client before it.
func (im *importer) userInDoubt(c *client) bool {
	b := im.cfg.Broker
	return im.db.version == 5 || c.username != "" && slices.ContainsFunc(b.Listeners, b.AdmitsAnonymous)
}

// leftUnixMs works back from the session's end to when its client left.
func (im *importer) leftUnixMs(c *client) (left int64, alive bool) {
	lifeMs, ttlMs := int64(c.expirySeconds)*1000, im.cfg.Broker.SessionTTL.Milliseconds()
	if im.cfg.Broker.SessionTTL != 0 {
		lifeMs = min(lifeMs, ttlMs)
	} else if c.expirySeconds == neverExpires {
		return im.nowUnixMs, true
	}
	if left = im.nowUnixMs; c.endsUnix != 0 {
		left = max(min(c.endsUnix*1000-lifeMs, left), 1)
	}
	return left, left+lifeMs > im.nowUnixMs
}

func (im *importer) writeSession(tx *durability.Tx, c *client, q *queue) error {
	var exchanges []broker.ImportedExchange
	q.rest = c.outgoing[:0] // filtered in place, as a queue can be long
	for _, d := range c.outgoing {
		released := d.state == stateResendPubrel || d.state == stateAwaitsPubcomp
		switch {
		case d.qos == 2 && (released || d.state == stateAwaitsPubrec):
			// QoS 1 messages that were sent before it fall behind it, which MQTT's order allows.
			m := d.Message
			m.QoS, m.Retain, m.ExpiresUnixMs = 2, d.retain, 0
			exchanges = append(exchanges, broker.ImportedExchange{ImportedDelivery: d.options(), Message: m, PacketID: d.packetID, Released: released})
		case d.Expired(im.nowUnixMs):
			im.report.leaveOut(leftExpired, 1)
		default:
			if q.rest = append(q.rest, d); d.qos == 0 {
				im.report.RaisedFromQoS0++
			}
		}
	}
	if err := q.session.Create(tx, exchanges); err != nil {
		return err
	}
	for _, s := range c.subscriptions {
		q.session.Subscribe(tx, s.Subscription, s.id)
	}
	for _, d := range c.incoming {
		q.session.Received(tx, d.packetID, &d.Message)
	}
	im.report.Sessions++
	im.report.Subscriptions += len(c.subscriptions)
	im.report.Queued += len(exchanges) + len(q.rest)
	return nil
}

func (d delivery) options() broker.ImportedDelivery {
	return broker.ImportedDelivery{QoS: max(d.qos, 1), KeepRetain: d.retain, SubscriptionID: d.subscriptionID}
}

// writeMessage appends the one message that is at the head of all these queues.
func (im *importer) writeMessage(queues []*queue) error {
	m, targets := queues[0].rest[0].Message, make([]durability.Target, len(queues))
	for i, q := range queues {
		options := q.rest[0].options()
		m.QoS, m.Retain = max(m.QoS, options.QoS), m.Retain || options.KeepRetain
		targets[i] = q.session.Target(options)
	}
	return im.commit(func(tx *durability.Tx) error { return tx.Append(&m, targets, false) })
}

// mergeQueues empties the queues through write, each in its order. A message waits until it is at the
// head of every queue that has it, so that its payload is logged once, unless the queues' orders conflict.
func mergeQueues(queues []*queue, write func([]*queue) error) error {
	unwritten, waiting := map[*message]int{}, map[*message][]*queue{}
	for _, q := range queues {
		for _, d := range q.rest {
			unwritten[d.message]++
		}
	}
	var ready, blocked []*message
	arrive := func(q *queue) {
		if len(q.rest) == 0 {
			return
		}
		m := q.rest[0].message
		if waiting[m] = append(waiting[m], q); len(waiting[m]) == unwritten[m] {
			ready = append(ready, m)
		} else if len(waiting[m]) == 1 {
			blocked = append(blocked, m)
		}
	}
	for _, q := range queues {
		arrive(q)
	}
	for len(waiting) > 0 {
		var m *message
		if len(ready) > 0 {
			m, ready = ready[0], ready[1:]
		} else {
			m, blocked = blocked[0], blocked[1:]
		}
		group := waiting[m]
		if len(group) == 0 {
			continue
		}
		delete(waiting, m)
		unwritten[m] -= len(group)
		if err := write(group); err != nil {
			return err
		}
		for _, q := range group {
			q.rest = q.rest[1:]
			arrive(q)
		}
	}
	return nil
}
