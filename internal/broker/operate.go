package broker

import (
	"cmp"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

// ActOnClient kicks, purges or deletes a client, and returns once that is synced.
func (b *Broker) ActOnClient(action api.ClientAction, request api.ClientRequest) (api.ClientResult, error) {
	result := api.ClientResult{ID: request.ID}
	batch := b.Begin()
	s, err := b.sessions.target(action, request.ClientName)
	if err != nil {
		batch.Commit()
		return result, err
	}
	username, end := s.username, min(cmp.Or(request.Before, s.queue.NextIndex()), s.queue.NextIndex())
	switch action {
	case api.ClientKick:
		result.Disconnected = true
		if !s.persistent {
			result.Discarded = s.queue.Len()
		}
		s.conn.close(batch, refusal(mqtt.AdministrativeAction, "an operator disconnected the client"))
	case api.ClientDelete:
		result.Disconnected, result.Discarded = s.conn != nil, s.queue.Len()
		if s.delete(batch); s.awaitsHandOver(b) {
			result.Discarded, result.Queued = 0, s.queue.Len()
		}
	case api.ClientPurge:
		result.Discarded = s.purgeWaiting(batch, end)
	}
	batch.Commit()
	if action == api.ClientPurge {
		err = b.purgeBegun(s, end, &result.Discarded)
	}
	if action == api.ClientPurge || action == api.ClientKick && s.persistent {
		result.Queued = s.queue.Len()
	}
	b.logger.Warn("an operator acted on a client", "action", action, "client_id", hclog.Quote(clip(request.ID)),
		"user", hclog.Quote(clip(username)), "discarded_messages", result.Discarded)
	return result, cmp.Or(err, b.log.Wait(b.log.End(), durability.Synced))
}

// target returns the one session that an action can mean.
func (t *sessionTable) target(action api.ClientAction, name api.ClientName) (*session, error) {
	switch sessions := t.named(name); {
	case len(sessions) == 0:
		return nil, errNoSession(name)
	case action == api.ClientKick && sessions[0].conn == nil:
		return nil, api.Errorf(api.Conflict, "client %q is not connected; `holdfast clients delete` ends its session", name.ID)
	case action != api.ClientKick && len(sessions) > 1 && name.Username == nil:
		return nil, api.Errorf(api.Conflict, "the users %q and %q each have a session as client %q; choose one with --user",
			sessions[0].username, sessions[1].username, name.ID)
	default:
		return sessions[0], nil
	}
}

// delete ends the session as its expiry would, will and all, and forgets the client.
func (s *session) delete(batch *Batch) {
	s.endedByOperator = true
	if s.conn != nil {
		s.conn.close(batch, refusal(mqtt.AdministrativeAction, "an operator deleted the session"))
	}
	if !s.ended {
		s.end(batch)
	}
	if len(batch.broker.sessions.byID[s.clientID]) == 0 {
		batch.broker.history.forget(s.clientID)
	}
}

func (s *session) awaitsHandOver(b *Broker) bool {
	ended := b.sessions.ended
	return len(ended) > 0 && ended[len(ended)-1] == s
}

// purgeWaiting discards what is queued below end and has not been sent.
func (s *session) purgeWaiting(batch *Batch, end uint64) (discarded int) {
	for waiting := s.conn; waiting != nil && len(waiting.sender.qos0.items) > 0 && waiting.sender.qos0.items[0].before <= end; {
		waiting.sender.qos0.pop(batch.broker.memory)
		discarded++
		batch.YieldIfDue()
	}
	// Retained values that are still owed were never queued, so they are not counted. At QoS 2 a begun exchange finishes from the window.
	s.dropFeeds(batch, func(f *retainedFeed) bool { return f.from < end })
	// The entries from end on came later. They wait behind all the others.
	for !s.ended && s.queue.Waiting() > int(s.queue.NextIndex()-end) && batch.tx.DropOldest(s.queue) {
		discarded++
		batch.YieldIfDue()
	}
	batch.broker.loseMany(droppedByOperator, s, nil, discarded, "")
	return discarded
}

// purgeBegun discards what was sent and is not acknowledged, except at QoS 2: the client may hold
// that packet ID, and unless it is released would take a later message for a repeat. It takes the lock.
func (b *Broker) purgeBegun(s *session, end uint64, discarded *int) error {
	for from := uint64(1); from < end; {
		entries, err := s.queue.Peek(durability.ReadOptions{From: from, Before: end, MaxCount: maxTakeCount, MaxBytes: chunkBytes}, nil)
		if err != nil || len(entries) == 0 {
			return err
		}
		batch, removed := b.Begin(), 0
		for i := range entries {
			e := &entries[i]
			atQoS2 := tag(e.Tag).qosFor(&e.Message) == 2
			// An entry that waited when it was read may have been sent since, but only to a connected client.
			if !s.ended && !(atQoS2 && (e.Resent || s.conn != nil)) && batch.tx.Remove(s.queue, e.Index) { //nolint:staticcheck // reads best so
				removed++
			}
		}
		b.loseMany(droppedByOperator, s, nil, removed, "")
		batch.Commit()
		from, *discarded = entries[len(entries)-1].Index+1, *discarded+removed
	}
	return nil
}

// DisconnectListener ends the connections that were admitted with this very endpoint. Their sessions stay.
func (b *Broker) DisconnectListener(endpoint *config.Listener) {
	batch := b.Begin()
	defer batch.Commit()
	for c := range b.conns {
		if c.endpoint == endpoint {
			c.close(batch, refusal(mqtt.AdministrativeAction, "a reload removed or changed the listener"))
		}
		batch.YieldIfDue()
	}
}
