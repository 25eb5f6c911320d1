package broker

import (
	"math"
	"slices"
	"time"

	"holdfast/durability"
	"holdfast/internal/broker/access"
	"holdfast/internal/mqtt"
)

const (
	queuePrefix  = "client/"
	neverExpires = math.MaxUint32 // as a Session Expiry Interval
	never        = math.MaxInt64  // as a time
)

// session is what the broker keeps for a client ID and a user. The broker's lock
// guards it, and its methods need that. Only the queue may be used without.
type session struct {
	sessionRecord
	queue *durability.Queue
	// persistent sessions outlive their connection. Any other is logged only for its will's sake.
	persistent bool
	logged     bool

	conn          *conn // nil while the client is absent; else conn.session is this, and conn is not closing
	subscriptions map[string]*subscription
	will          *mqtt.Will
	// dueUnixMs is the next will or expiry of an absent client, if timerPlace is not 0. See sessionTimers.
	dueUnixMs  int64
	timerPlace int
	// graceUnixMs, unless 0, holds back the will and the expiry until then. See interrupt.
	graceUnixMs int64

	received map[uint16]receipt  // QoS 2 from the client: packet IDs that await PUBREL
	released map[uint64]struct{} // QoS 2 to the client: entries that await PUBCOMP
	// staleBefore is the index below which the client may hold a packet ID from before a restore.
	staleBefore uint64

	feeds []*retainedFeed // in order of their indexes

	permissions   *access.Permissions
	recheckBefore uint64 // entries below this index were queued under other permissions

	resumeFrom       uint64 // no entry has a lower index
	lastExpiryUnixMs int64  // no entry's own expiry is later
	mayHoldShared    bool   // false promises that no entry came by a share group
	watched          bool   // see Broker.watch

	backlogged bool // see backlogs
	deleted    bool // its queue is gone, and with it the last use for it

	// cutToBytes, unless 0, is what its backlog may not exceed, as it has given way under drop_newest.
	cutToBytes int64
	// chargedBytes is what recharge has charged, and the others are its inputs.
	chargedBytes, subscriptionBytes, feedBytes int64
	mostMarks                                  int
	mostSubscriptions                          int32 // for memory.Delete

	endedByOperator bool
	repeats         repeats

	// Scratch space for subscriptionIndex.walk, under that index's lock.
	lastWalk    uint64
	recipientAt int
}

func (s *session) durable() bool { return s.persistent && s.logged }

func (s *session) setPermissions(b *Broker) {
	if s.username == programUser && s.certified {
		return
	}
	if s.unclaimed {
		return // it queues everything, and its claimant's rules decide at delivery
	}
	permissions := b.settings.policy.Permissions(s.clientID, s.username)
	b.index.lock()
	s.permissions = permissions
	b.index.mu.Unlock()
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
	if s.endedByOperator {
		return droppedByOperator
	}
	if s.persistent {
		return droppedSessionEnded
	}
	return discardedCleanSession
}

func (s *session) save(batch *Batch) {
	if s.logged {
		stored := s.sessionRecord
		stored.shift(batch.tx.ClockOffsetMs())
		batch.tx.Put(s.queue, sessionKey, stored.encode())
	}
}

// leave starts the clocks of a session whose connection has ended.
func (s *session) leave(batch *Batch) {
	s.leftUnixMs = batch.nowUnixMs
	if s.advance(batch); !s.ended {
		s.save(batch)
	}
}

// advance does what is due for an absent client, and sets the timer for what is not yet.
func (s *session) advance(batch *Batch) {
	s.stopTimer(batch.broker)
	if s.graceUnixMs > batch.nowUnixMs {
		s.setTimer(batch, s.graceUnixMs)
		return
	} else if s.graceUnixMs != 0 {
		s.graceUnixMs = 0
		s.save(batch)
	}
	next := s.endsUnixMs(batch.broker.settings.SessionTTL)
	if next <= batch.nowUnixMs {
		if s.persistent {
			batch.broker.counters.sessionsExpired++
		}
		s.end(batch)
		return
	}
	if s.will != nil {
		if due := s.leftUnixMs + int64(s.will.DelaySeconds)*1000; due > batch.nowUnixMs {
			next = min(next, due) // [MQTT-3.1.3-9]
		} else {
			s.publishWill(batch)
		}
	}
	s.setTimer(batch, next)
}

// end discards the session of an absent client.
func (s *session) end(batch *Batch) {
	broker := batch.broker
	s.stopTimer(broker)
	broker.index.lock()
	s.ended = true
	broker.index.mu.Unlock()
	s.endSubscriptions(batch)
	s.dropFeeds(batch, anyFeed)
	delete(broker.watched, s)
	others := slices.DeleteFunc(broker.sessions.byID[s.clientID], func(other *session) bool { return other == s })
	if broker.sessions.byID[s.clientID] = others; len(others) == 0 {
		delete(broker.sessions.byID, s.clientID)
	}
	s.publishWill(batch) // [MQTT-3.1.2-8]

	if !s.mayHoldShared || s.queue.Len() == 0 || broker.index.sharedCount == 0 {
		s.deleteQueue(batch)
		return
	}
	// Handing over reads the queue, which cannot be done under the lock. The record lets a restart finish it.
	s.save(batch)
	broker.sessions.ended = append(broker.sessions.ended, s)
	broker.wakeHousekeeping()
}

func (s *session) deleteQueue(batch *Batch) {
	batch.broker.loseMany(s.lossAtEnd(), s, nil, s.queue.Len(), "")
	batch.broker.flushRepeats(s)
	delete(batch.broker.sessions.queueNames, s.queue.Name())
	batch.steps += s.queue.Len()
	batch.tx.DeleteQueue(s.queue)
	s.deleted = true
	s.recharge(batch.broker)
}
