package broker

import (
	"time"

	"golang.org/x/time/rate"
)

const (
	sweepInterval = time.Second
	// reportInterval is the least time between two log lines about lost messages.
	reportInterval = 10 * time.Second
)

// housekeepingLoop frees what has expired or lies idle. Delivery never waits for it,
// and never relies on it to hold back an expired message.
func (b *Broker) housekeepingLoop() {
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	defer b.statistics.Stop()
	report := lossReport{limiter: rate.NewLimiter(rate.Every(reportInterval), 1)}
	var expiring expiringQueues
	for {
		select {
		case <-b.stopped:
			return
		case <-b.housework:
			b.unsubscribeEnded()
			b.handOverEnded()
		case <-b.statistics.C:
			b.publishStatistics()
		case <-sweep.C:
			b.handOverEnded()
			b.expireRetained()
			b.sweep(&expiring)
			report.update(b)
		}
	}
}

// wakeHousekeeping needs no lock.
func (b *Broker) wakeHousekeeping() {
	select {
	case b.housework <- struct{}{}:
	default:
	}
}

// watch has housekeeping visit the session, and again for as long as it needs that. It needs the lock.
func (b *Broker) watch(s *session) {
	if !s.watched {
		s.watched = true
		b.watched[s] = struct{}{}
	}
}

// expiringQueues are the sessions that have messages which may expire. Only housekeeping uses it.
type expiringQueues struct {
	sessions map[*session]struct{}
	// rest is how many sweeps pass before they are all looked at again, so that an idle node's cost does not grow with them.
	rest int
}

const queuesPerSweep = 2000

// sweep takes the lock.
func (b *Broker) sweep(expiring *expiringQueues) {
	batch := b.Begin()
	nowUnixMs, ttl := batch.nowUnixMs, b.settings.MessageTTL
	b.index.trimCache(b.memory)
	b.sweepBacklogs(batch)
	if b.isMemoryShort() {
		b.watchStalls()
	}
	var mayExpire []*session
	review := func(s *session) bool {
		if s.ended || s.queue.Waiting() == 0 || ttl == 0 && s.lastExpiryUnixMs == 0 {
			s.lastExpiryUnixMs = 0
			return false
		}
		if mayExpire = append(mayExpire, s); s.lastExpiryUnixMs <= nowUnixMs {
			s.lastExpiryUnixMs = 0
		}
		return true
	}
	if expiring.rest--; expiring.rest < 0 {
		for s := range expiring.sessions {
			if s.watched || !review(s) {
				delete(expiring.sessions, s)
			}
			batch.yieldAfter(1)
		}
		expiring.rest = len(expiring.sessions) / queuesPerSweep
	}
	for s := range b.watched {
		if review(s) {
			expiring.sessions = with(expiring.sessions, s)
		}
		if s.conn == nil || !s.conn.sweep(batch) {
			s.watched = false
			delete(b.watched, s)
		}
		batch.yieldAfter(1)
	}
	if len(b.watched) == 0 {
		b.watched = map[*session]struct{}{} // a range over a map takes as long as when it was largest
	}
	batch.Commit()

	var expired uint64
	for _, s := range mayExpire {
		removed, err := s.queue.Expire(nowUnixMs, ttl)
		if err != nil {
			b.logger.Error("cannot expire queued messages", "client_id", s.clientID, "error", err)
		}
		expired += uint64(removed)
	}
	b.mu.Lock()
	b.counters.lost[droppedExpired] += expired
	b.mu.Unlock()
}

// sweep reports whether the connection needs another visit.
func (c *conn) sweep(batch *Batch) (again bool) {
	idle := c.sender.qos0.cursorAtSweep == c.sender.cursor
	c.sender.qos0.cursorAtSweep = c.sender.cursor
	if idle && c.sender.window.count == 0 {
		c.sender.window.slots = nil
		c.recharge()
	}
	if idle && len(c.sender.qos0.items) > 0 && !c.sender.window.hasRoom(c.sender.cursor) {
		c.sender.qos0.stalled = true
		batch.touch(c)
	}
	if c.receiver.deferredClose != nil {
		c.receiver.reviewDeferredClose(batch)
	}
	return len(c.sender.qos0.items) > 0 || c.sender.window.isLarge() || c.receiver.deferredClose != nil
}
