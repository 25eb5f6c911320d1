package broker

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"holdfast/durability"
	"holdfast/internal/broker/access"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

const (
	queuePrefix  = "client/"
	neverExpires = math.MaxUint32 // as a Session Expiry Interval
	never        = math.MaxInt64  // as a time
)

type session struct {
	sessionRecord
	queue *durability.Queue
	// persistent sessions outlive their connection. Any other is logged only for its will's sake.
	persistent bool
	logged     bool

	conn          *conn // nil while the client is absent
	subscriptions map[string]*subscription
	will          *mqtt.Will
	timer         *time.Timer // for the will and the expiry, while the client is absent

	received map[uint16]receipt  // QoS 2 from the client: packet IDs that await PUBREL
	released map[uint64]struct{} // QoS 2 to the client: entries that await PUBCOMP

	permissions   *access.Permissions
	recheckBefore uint64 // entries below this index were queued under other permissions

	resumeFrom       uint64 // no entry has a lower index
	lastExpiryUnixMs int64  // no entry's own expiry is later
	mayHoldShared    bool
	watched          bool

	// Scratch space for subscriptionIndex.walk.
	lastWalk      uint64
	recipientSlot int
}

func (s *session) durable() bool { return s.persistent && s.logged }

func (s *session) setPermissions(policy *access.Policy) {
	s.permissions = policy.Permissions(s.clientID, s.username)
	s.recheckBefore = s.queue.NextIndex()
}

// endsUnixMs is when the session of an absent client expires.
func (s *session) endsUnixMs(ttl time.Duration) int64 {
	ends := int64(never)
	if s.expirySeconds != neverExpires {
		ends = s.leftUnixMs + int64(s.expirySeconds)*1000
	}
	if ttl != 0 {
		ends = min(ends, s.leftUnixMs+ttl.Milliseconds())
	}
	return ends
}

func (s *session) lossAtEnd() loss {
	if s.persistent {
		return droppedSessionEnded
	}
	return discardedCleanSession
}

// findSession returns the session that a client may resume. Where user names
// mean something, each user has its own session under a client ID, so that
// nobody can take over or discard the messages of another.
func (b *Broker) findSession(clientID string, who identity) *session {
	var named, unowned *session
	for _, s := range b.sessions[clientID] {
		switch {
		case s.certified && who.proof == anonymous: // another listener may admit any name unchecked
		case s.username == who.username && (named == nil || s.certified):
			named = s
		case !s.owned && !b.settings.owns(who):
			unowned = s
		}
	}
	return cmp.Or(named, unowned)
}

func (b *Broker) connectionOf(clientID string) *conn {
	for _, s := range b.sessions[clientID] {
		if s.conn != nil {
			return s.conn
		}
	}
	return nil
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

func (b *Batch) createSession(clientID string, persistent, hasWill bool) *session {
	name := queuePrefix + clientID
	for n := 2; ; n++ {
		if _, taken := b.broker.queueNames[name]; !taken {
			break
		}
		name = queuePrefix + clientID + "#" + strconv.Itoa(n)
	}
	keep := b.broker.keepFor(persistent, hasWill)
	s := &session{
		sessionRecord: sessionRecord{clientID: clientID},
		queue:         b.tx.CreateQueue(name, keep),
		persistent:    persistent,
		logged:        keep != durability.KeepNothing,
	}
	b.broker.queueNames[name] = struct{}{}
	b.broker.sessions[clientID] = append(b.broker.sessions[clientID], s)
	return s
}

// maxOverdraftBytes is how much of new sessions and subscriptions a full log
// still takes. It comes out of the space that is kept for acknowledgements.
const maxOverdraftBytes = 256 << 10

// admitsRecord reports whether the log can afford a new session or subscription of this name.
func (b *Batch) admitsRecord(name string) bool {
	const restOfRecordBytes = 64
	broker, bytes := b.broker, len(name)+restOfRecordBytes
	switch {
	case broker.persist.Sessions == config.PersistMemory:
	case b.tx.HasRoom(bytes):
		broker.overdraftBytes = 0
	case broker.overdraftBytes+bytes <= maxOverdraftBytes:
		broker.overdraftBytes += bytes
	default:
		return false
	}
	return true
}

func (b *Batch) saveSession(s *session) {
	if s.logged {
		b.tx.Put(s.queue, sessionKey, s.encode())
	}
}

// leave starts the clocks of a session whose connection has ended.
func (b *Batch) leave(s *session) {
	s.leftUnixMs = b.nowUnixMs
	if b.advance(s); !s.ended {
		b.saveSession(s)
	}
}

// advance does what is due for an absent client, and sets the timer for what is not yet.
func (b *Batch) advance(s *session) {
	s.stopTimer()
	next := s.endsUnixMs(b.broker.settings.SessionTTL)
	if next <= b.nowUnixMs {
		if s.persistent {
			b.broker.counters.sessionsExpired++
		}
		b.endSession(s)
		return
	}
	if s.will != nil {
		if due := s.leftUnixMs + int64(s.will.DelaySeconds)*1000; due > b.nowUnixMs {
			next = min(next, due) // [MQTT-3.1.3-9]
		} else {
			b.publishWill(s)
		}
	}
	if next != never && !b.broker.isStopped() {
		// Timers stand still while the machine sleeps, and miss a step of the clock, so look again now and then.
		wait := min(next-b.nowUnixMs, time.Minute.Milliseconds())
		broker := b.broker
		s.timer = time.AfterFunc(time.Duration(wait)*time.Millisecond, func() { broker.onSessionTimer(s) })
	}
}

func (b *Broker) onSessionTimer(s *session) {
	if b.isStopped() {
		return
	}
	batch := b.Begin()
	defer batch.Commit()
	if s.timer != nil {
		batch.advance(s)
	}
}

func (s *session) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// endSession discards the session of an absent client.
func (b *Batch) endSession(s *session) {
	broker := b.broker
	s.stopTimer()
	s.ended = true
	for _, sub := range s.subscriptions {
		broker.index.remove(sub)
	}
	s.subscriptions = nil
	delete(broker.watched, s)
	others := slices.DeleteFunc(broker.sessions[s.clientID], func(other *session) bool { return other == s })
	if broker.sessions[s.clientID] = others; len(others) == 0 {
		delete(broker.sessions, s.clientID)
	}
	b.publishWill(s) // [MQTT-3.1.2-8]

	if !s.mayHoldShared || s.queue.Len() == 0 || broker.index.sharedCount == 0 {
		b.deleteQueue(s)
		return
	}
	// Handing over reads the queue, which cannot be done under the lock. The record lets a restart finish it.
	b.saveSession(s)
	broker.ended = append(broker.ended, s)
	select {
	case broker.housework <- struct{}{}:
	default:
	}
}

func (b *Batch) deleteQueue(s *session) {
	b.broker.counters.lost[s.lossAtEnd()] += uint64(s.queue.Len())
	delete(b.broker.queueNames, s.queue.Name())
	b.tx.DeleteQueue(s.queue)
}
