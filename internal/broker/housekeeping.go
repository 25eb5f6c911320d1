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
			b.sweep()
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

// watch has housekeeping visit the session until it needs that no more. It needs the lock.
func (b *Broker) watch(s *session) {
	if !s.watched {
		s.watched = true
		b.watched[s] = struct{}{}
	}
}

// sweep takes the lock.
func (b *Broker) sweep() {
	batch := b.Begin()
	nowUnixMs, ttl := batch.nowUnixMs, b.settings.MessageTTL
	b.index.trimCache(b.memory)
	b.sweepBacklogs(batch)
	if b.isMemoryShort() {
		b.watchStalls()
	}
	var mayExpire []*session
	for s := range b.watched {
		expiring := s.queue.Waiting() > 0 && (ttl != 0 || s.lastExpiryUnixMs != 0)
		if expiring {
			mayExpire = append(mayExpire, s)
		}
		if s.lastExpiryUnixMs <= nowUnixMs || s.queue.Waiting() == 0 {
			s.lastExpiryUnixMs = 0
		}
		if busy := s.conn != nil && s.conn.sweep(batch); !busy && !expiring {
			s.watched = false
			delete(b.watched, s)
		}
		batch.yieldAfter(1)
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
