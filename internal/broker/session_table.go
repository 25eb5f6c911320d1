package broker

import (
	"cmp"
	"strconv"

	"holdfast/durability"
	"holdfast/internal/config"
)

// sessionTable holds every session. The broker's lock guards it.
type sessionTable struct {
	// byID has those that have not ended. A client ID has several only if different
	// users chose it, and at most one of those is connected.
	byID map[string][]*session
	// ended have left byID, and keep their queues until their shared messages are handed over.
	ended []*session
	// queueNames has the queue of each session in byID and in ended.
	queueNames map[string]struct{}
	// overdraftBytes is what admitsRecord has let in since the log last had room.
	overdraftBytes int
}

// find returns the session that a client may resume. Where user names
// mean something, each user has its own session under a client ID, so that
// nobody can take over or discard the messages of another.
func (t *sessionTable) find(limits *settings, clientID string, who identity) *session {
	var named, unowned *session
	for _, s := range t.byID[clientID] {
		switch {
		case s.certified && who.proof == anonymous: // another listener may admit any name unchecked
		case s.username == who.username && (named == nil || s.certified):
			named = s
		case s.unclaimed && (s.username == "" || who.username == ""), !s.owned && !limits.owns(who):
			unowned = s
		}
	}
	return cmp.Or(named, unowned)
}

func (t *sessionTable) connectionOf(clientID string) *conn {
	for _, s := range t.byID[clientID] {
		if s.conn != nil {
			return s.conn
		}
	}
	return nil
}

// all returns a copy, so that the caller may end sessions as it goes.
func (t *sessionTable) all() []*session {
	all := make([]*session, 0, len(t.byID))
	for _, sameID := range t.byID {
		all = append(all, sameID...)
	}
	return all
}

func (b *Broker) keepFor(persistent, hasWill bool) durability.Keep {
	switch {
	case b.persist.Sessions == config.PersistMemory, !persistent && !hasWill:
		return durability.KeepNothing
	case b.persist.Queues == config.PersistMemory, !persistent:
		return durability.KeepAttributes
	}
	return durability.KeepAll
}

func (t *sessionTable) create(batch *Batch, clientID string, persistent, hasWill bool) *session {
	name := queuePrefix + clientID
	for n := 2; ; n++ {
		if _, taken := t.queueNames[name]; !taken {
			break
		}
		name = queuePrefix + clientID + "#" + strconv.Itoa(n)
	}
	keep := batch.broker.keepFor(persistent, hasWill)
	s := &session{
		sessionRecord: sessionRecord{clientID: clientID},
		queue:         batch.tx.CreateQueue(name, keep),
		persistent:    persistent,
		logged:        keep != durability.KeepNothing,
	}
	s.reportExpiry(batch.broker)
	t.queueNames[name] = struct{}{}
	t.byID[clientID] = append(t.byID[clientID], s)
	return s
}

// maxOverdraftBytes is how much of new sessions and subscriptions a full log
// still takes. It comes out of the space that is kept for acknowledgements.
const maxOverdraftBytes = 256 << 10

// admitsRecord reports whether the log can afford a new session or subscription of this name.
func (t *sessionTable) admitsRecord(batch *Batch, name string) bool {
	const restOfRecordBytes = 64
	bytes := len(name) + restOfRecordBytes
	switch {
	case batch.broker.persist.Sessions == config.PersistMemory:
	case batch.tx.HasRoom(bytes):
		t.overdraftBytes = 0
	case t.overdraftBytes+bytes <= maxOverdraftBytes:
		t.overdraftBytes += bytes
	default:
		return false
	}
	return true
}
