package broker

import (
	"slices"

	"holdfast/durability"
	"holdfast/router"
)

func (a *subscriberSet) canRead(topic string) bool {
	return slices.ContainsFunc(a.members, func(member *subscription) bool {
		return member.hears(topic)
	})
}

// How well a member of a share group suits a message, worst first.
const (
	unsuited = iota
	absentAndFull
	connectedButFull
	absentWithRoom
	connectedWithRoom
)

// addShared gives the last form to one member of a share group, unless none may read
// it. The members that suit it best take turns.
func (p *Plan) addShared(limits *settings, from Publisher, group *subscriberSet, m *router.Message) {
	turn, moved := p.turns[group]
	if !moved {
		turn = group.turn
	}
	var best *subscription
	bestFit := unsuited
	for i := 0; i < len(group.members) && bestFit != connectedWithRoom; i++ {
		member := group.members[(turn+i)%len(group.members)]
		if fit := p.fit(limits, member, m); fit > bestFit {
			best, bestFit = member, fit
		}
	}
	if best != nil {
		f := &p.Forms[len(p.Forms)-1]
		f.turns = append(f.turns, groupTurn{group, best.slot + 1})
		p.addDelivery(limits, from, best.session, best.tag, m)
	}
}

func (p *Plan) fit(limits *settings, sub *subscription, m *router.Message) int {
	s := sub.session
	if !sub.hears(m.Topic) {
		return unsuited
	}
	queued := sub.tag.qosFor(m) > 0
	switch {
	case s.conn == nil && queued && p.hasRoom(limits, s, m.Size()):
		return absentWithRoom
	case s.conn == nil:
		return absentAndFull
	case queued && !p.hasRoom(limits, s, m.Size()):
		return connectedButFull
	}
	return connectedWithRoom
}

// handOverEnded gives the shared messages of ended sessions to the other
// members of their groups. What finds no room stays for the next round. It takes the lock.
func (b *Broker) handOverEnded() {
	b.mu.Lock()
	ended := b.sessions.ended
	b.sessions.ended = nil
	b.mu.Unlock()
	ended = slices.DeleteFunc(ended, b.handOver)
	b.mu.Lock()
	b.sessions.ended = append(ended, b.sessions.ended...)
	b.mu.Unlock()
}

func (b *Broker) handOver(s *session) (done bool) {
	var entries []durability.Entry
	for !b.isStopped() || s.queue.InMemory() { // the next run can finish a queue in the log
		var err error
		entries, err = s.queue.Peek(durability.ReadOptions{MaxCount: maxTakeCount, MaxBytes: chunkBytes}, entries)
		if err != nil {
			b.logger.Error("cannot read the queue of an ended session", "client_id", s.clientID, "error", err)
			return false
		}
		batch := b.Begin()
		if len(entries) == 0 {
			s.deleteQueue(batch)
			batch.Commit()
			return true
		}
		moved := 0
		for moved < len(entries) && s.handOverEntry(batch, &entries[moved]) {
			batch.tx.Remove(s.queue, entries[moved].Index)
			moved++
		}
		batch.Commit()
		if moved < len(entries) {
			break
		}
	}
	return false
}

// handOverEntry reports whether the entry is dealt with.
func (s *session) handOverEntry(batch *Batch, e *durability.Entry) bool {
	t, m := tag(e.Tag), &e.Message
	begunAtQoS2 := e.Resent && t.qosFor(m) == 2 // [MQTT-4.8.2-5]
	batch.plan.Reset()
	f := batch.plan.addForm(m)
	if t.shared() && !begunAtQoS2 {
		if group := batch.broker.index.group(t.sharedFilter()); group != nil {
			batch.plan.addShared(batch.broker.settings, Publisher{}, group, m)
		}
	}
	if !f.Heard() {
		batch.broker.lose(s.lossAtEnd(), s, m)
		return true
	}
	return f.Refusal == nil && batch.Apply(f, m, nil) == nil
}
