package broker

import (
	"time"
)

const (
	sweepInterval = time.Second
	// reportInterval is the least time between two log lines about lost messages.
	reportInterval = 10 * time.Second
)

// keepHouse frees what has expired or lies idle. Delivery never waits for it,
// and never relies on it to hold back an expired message.
func (b *Broker) keepHouse() {
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	defer b.statistics.Stop()
	var report lossReport
	for {
		select {
		case <-b.stopped:
			return
		case <-b.housework:
			b.handOverEnded()
		case <-b.statistics.C:
			b.publishStatistics()
		case <-sweep.C:
			b.handOverEnded()
			b.sweep()
			report.update(b)
		}
	}
}

// watch has housekeeping visit the session until it needs that no more.
func (b *Broker) watch(s *session) {
	if !s.watched {
		s.watched = true
		b.watched[s] = struct{}{}
	}
}

func (b *Broker) sweep() {
	batch := b.Begin()
	nowUnixMs, ttl := batch.nowUnixMs, b.settings.MessageTTL
	batch.expireRetained()
	b.index.trimCache()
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
	idle := c.backlog.cursorAtSweep == c.cursor
	c.backlog.cursorAtSweep = c.cursor
	if idle && c.window.count == 0 {
		c.window.slots = nil
	}
	if idle && len(c.backlog.items) > 0 && !c.window.hasRoom(c.cursor) {
		c.backlog.stalled = true
		batch.touch(c)
	}
	if c.reprieve != nil {
		c.reviewReprieve(batch)
	}
	return len(c.backlog.items) > 0 || c.window.isLarge() || c.reprieve != nil
}

// lossReport logs what the counters have gained, so that a flood of drops is one line.
type lossReport struct {
	reported [lossKinds]uint64
	at       time.Time
}

func (r *lossReport) update(b *Broker) {
	if time.Since(r.at) < reportInterval {
		return
	}
	b.mu.Lock()
	lost := b.counters.lost
	b.mu.Unlock()
	for kind, total := range lost {
		if about := losses[kind]; total > r.reported[kind] && about.warning != "" {
			b.logger.Warn(about.warning, "messages", total-r.reported[kind])
			r.at = time.Now()
		}
	}
	r.reported = lost
}
