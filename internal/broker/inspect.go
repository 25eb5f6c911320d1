package broker

import "time"

// Stats is a snapshot of the broker. Received, Sent and Dropped count messages since the start.
type Stats struct {
	Connected, Sessions, Subscriptions, Retained, Queued int
	Received, Sent, Dropped                              uint64
	// GaveWay is the part of Dropped that max_memory cost.
	GaveWay          uint64
	WaitingForMemory int

	counters
	persistentSessions, inFlight, heldQoS0 int
	queuedBytes, retainedBytes             int64
	lockCPU                                time.Duration
}

// Stats returns the current figures.
func (b *Broker) Stats() Stats {
	batch := b.Begin()
	defer batch.Commit()
	return b.stats(batch)
}

func (b *Broker) stats(batch *Batch) Stats {
	stats := Stats{
		Connected: b.connected, Subscriptions: b.index.count,
		Retained: batch.tx.RetainedCount(), retainedBytes: batch.tx.RetainedBytes(),
		Received: b.counters.messagesReceived, Sent: b.counters.messagesSent,
		GaveWay: b.counters.gaveWay, WaitingForMemory: int(b.reservations.waiting.Load()),
		counters: b.counters, lockCPU: b.mu.cpu,
	}
	for kind, count := range stats.lost {
		if loss(kind).isDrop() || loss(kind) == discardedSlowReader {
			stats.Dropped += count
		}
	}
	b.eachSession(batch, func(s *session) {
		stats.Sessions++
		stats.Queued += s.queue.Len()
		stats.queuedBytes += s.queue.Bytes()
		stats.inFlight += s.queue.Len() - s.queue.Waiting()
		if s.persistent {
			stats.persistentSessions++
		}
		if s.conn != nil {
			stats.heldQoS0 += len(s.conn.sender.qos0.items)
		}
	})
	return stats
}
