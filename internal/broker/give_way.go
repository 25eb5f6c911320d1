package broker

import (
	"holdfast/internal/config"
	"holdfast/router"
)

// Two things keep the queues in memory within max_memory. A queue is full once it holds
// several times the room that is left (memory.Budget.Fits), so the largest stops growing
// first. And when little room is left, the largest are cut back here, whether or not they
// still get messages, so that a client that keeps up never pays for one that does not.

const (
	// maxGiveWayMessages bounds the work of one commit. The next goes on.
	maxGiveWayMessages = 8192
	gaveWayDetail      = "memory is short, and this is among the largest queues: see max_memory"
)

// backlogs are the sessions that may be worth cutting back. The broker's lock guards it.
type backlogs struct {
	sessions map[*session]struct{} // exactly those with session.backlogged set
	// retryBelow, if stuck, is the room at which another attempt is due: the last freed too little.
	stuck      bool
	retryBelow int64
}

// backlogBytes is what waits for the client in memory, or awaits its acknowledgement there.
func (s *session) backlogBytes() (bytes int64) {
	if s.queue.InMemory() {
		bytes = s.queue.MemoryBytes()
	}
	if s.conn != nil {
		bytes += s.conn.sender.qos0.bytes
	}
	return bytes
}

// smallBacklogBytes is the size to which no backlog is cut.
func (b *Broker) smallBacklogBytes() int64 { return b.memory.Limit() / 256 }

// noteBacklog follows an addition to what waits in memory.
func (b *Broker) noteBacklog(s *session) {
	if !s.backlogged && s.backlogBytes() > b.smallBacklogBytes() {
		s.backlogged, b.backlogs.sessions = true, with(b.backlogs.sessions, s)
	}
}

// shedSent keeps a queue from being full of entries that forgetOneSent could remove.
func (s *session) shedSent(batch *Batch) {
	for n := 0; n < maxGiveWayMessages && s.conn != nil && s.queue.MemoryBytes() > batch.broker.memory.QueueRoom(); n++ {
		if !s.conn.sender.forgetOneSent(batch) {
			return
		}
	}
}

// sweepBacklogs forgets the sessions that have caught up, and lets the next commit try again.
func (b *Broker) sweepBacklogs(batch *Batch) {
	b.backlogs.stuck = false
	for s := range b.backlogs.sessions {
		held := s.backlogBytes()
		if held < s.cutToBytes/2 || b.memory.QueueRoom() > b.memory.Limit()/4 {
			s.cutToBytes = 0
		}
		if held <= b.smallBacklogBytes() {
			s.backlogged, s.cutToBytes = false, 0
			delete(b.backlogs.sessions, s)
		}
		batch.yieldAfter(1)
	}
}

// makeRoom lowers the largest backlogs together, until the queues have room for so much, and at least an eighth of the budget.
func (b *Broker) makeRoom(batch *Batch, bytes int64) {
	if len(b.backlogs.sessions) == 0 {
		return
	}
	limit, room := b.memory.Limit(), b.memory.QueueRoom()
	if room >= max(bytes, limit/8) || b.backlogs.stuck && room > b.backlogs.retryBelow {
		return
	}
	wanted := max(bytes, limit/8) + limit/64 // more than enough, so that not every commit comes here
	var level int64
	for s := range b.backlogs.sessions {
		level = max(level, s.backlogBytes())
	}
	for allowance := maxGiveWayMessages; level > b.smallBacklogBytes(); {
		level = max(level-level/16-1, b.smallBacklogBytes())
		for s := range b.backlogs.sessions {
			for ; allowance > 0 && s.backlogBytes() > level && s.giveWay(batch); allowance-- {
				if b.memory.QueueRoom() >= wanted {
					b.backlogs.stuck = false
					return
				}
			}
		}
		if allowance == 0 {
			return
		}
	}
	b.backlogs.stuck, b.backlogs.retryBelow = true, b.memory.QueueRoom()-limit/64
}

// giveWay frees one message, and reports false if the overflow policy allows none.
func (s *session) giveWay(batch *Batch) bool {
	b, policy := batch.broker, batch.broker.settings.QueueOverflow
	if s.ended {
		return false
	}
	var qos0 *qos0Queue
	if s.conn != nil {
		if s.conn.sender.forgetOneSent(batch) {
			return true
		}
		qos0 = &s.conn.sender.qos0
	}
	mayDrop := s.queue.InMemory() && s.queue.Waiting() > 0 && policy != config.Reject
	switch {
	case qos0 != nil && len(qos0.items) > 0 && (!mayDrop || qos0.bytes > s.queue.Bytes()):
		if policy == config.DropOldest {
			b.loseToMemory(discardedSlowReader, s, &qos0.pop(b.memory).message.Message)
		} else {
			b.loseToMemory(discardedSlowReader, s, &qos0.popNewest(b.memory).message.Message)
		}
	case mayDrop && policy == config.DropOldest && batch.tx.DropOldest(s.queue),
		mayDrop && policy == config.DropNewest && batch.tx.DropNewest(s.queue):
		b.loseToMemory(droppedOverflow, s, nil)
	default:
		return false
	}
	if policy == config.DropNewest {
		s.cutToBytes = s.backlogBytes() // or later messages would take the place of those just dropped
	}
	return true
}

func (s *session) isCutBack(moreBytes int64) bool {
	return s.cutToBytes != 0 && s.backlogBytes()+moreBytes > s.cutToBytes
}

// forgetOneSent removes an entry that is in flight but can never be sent again, which loses nothing.
func (sn *sender) forgetOneSent(batch *Batch) bool {
	c, s := sn.conn, sn.conn.session
	if s.persistent || s.mayHoldShared || c.resendsWhileConnected() {
		return false
	}
	for _, inFlight := range sn.window.from(sn.forgottenBefore) {
		sn.forgottenBefore = inFlight.index + 1
		if inFlight.awaited != 0 && batch.tx.Remove(s.queue, inFlight.index) {
			return true
		}
	}
	return false
}

// countForgotten is how many of the deliveries in flight the queue no longer has.
func (sn *sender) countForgotten() (count int) {
	for _, inFlight := range sn.window.from(0) {
		if inFlight.index >= sn.forgottenBefore {
			break
		} else if inFlight.awaited != 0 {
			count++
		}
	}
	return count
}

// loseToMemory is lose for a message that its queue's own limits would have let stay.
func (b *Broker) loseToMemory(kind loss, s *session, m *router.Message) {
	b.counters.gaveWay++
	b.loseMany(kind, s, m, 1, gaveWayDetail)
}

// loseOverflow accounts for a message that a full queue costs, by whichever limit.
func (b *Broker) loseOverflow(s *session, m *router.Message, size int) {
	if s.fitsBudget(size) {
		b.lose(droppedOverflow, s, m)
	} else {
		b.loseToMemory(droppedOverflow, s, m)
	}
}

func (s *session) fitsBudget(bytes int) bool {
	return s.queue.FitsMemory(bytes) && (!s.queue.InMemory() || !s.isCutBack(int64(bytes)))
}
