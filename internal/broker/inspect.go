package broker

import (
	"cmp"
	"slices"
	"strings"

	"holdfast/router"
)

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
		counters: b.counters,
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

// Client describes a session. Address and Protocol are empty while its client is absent.
type Client struct {
	ID, Username, Address, Protocol string
	Connected, Persistent           bool
	Subscriptions, Queued, InFlight int
	QueuedBytes                     int64
	// LeftUnixMs and ExpiresUnixMs are 0 while connected, and the latter also for never.
	LeftUnixMs, ExpiresUnixMs int64
}

// Clients returns at most limit sessions, those with the longest queues first, and how many there are.
func (b *Broker) Clients(limit int) (clients []Client, total int) {
	batch := b.Begin() // the figures of a queue agree only under the log's lock
	for _, s := range b.sessions.all() {
		client := Client{
			ID: s.clientID, Username: s.username, Connected: s.conn != nil, Persistent: s.persistent,
			Subscriptions: len(s.subscriptions), Queued: s.queue.Len(), QueuedBytes: s.queue.Bytes(),
			InFlight: s.queue.Len() - s.queue.Waiting(), LeftUnixMs: s.leftUnixMs,
		}
		if s.conn != nil {
			client.Address, client.Protocol = s.conn.socket.RemoteAddr().String(), s.conn.version.String()
		} else if ends := s.endsUnixMs(b.settings.SessionTTL); ends != never {
			client.ExpiresUnixMs = ends
		}
		clients = append(clients, client)
	}
	batch.Commit()
	slices.SortFunc(clients, func(x, y Client) int {
		return cmp.Or(cmp.Compare(y.Queued, x.Queued), strings.Compare(x.ID, y.ID))
	})
	return clients[:min(limit, len(clients))], len(clients)
}

// Retained returns the first limit retained messages that match a filter, by
// topic, and how many match. Their bytes must not be changed.
func (b *Broker) Retained(filter string, limit int) (messages []router.Message, total int) {
	keepFirst := func() {
		slices.SortFunc(messages, func(x, y router.Message) int { return strings.Compare(x.Topic, y.Topic) })
		messages = messages[:min(limit, len(messages))]
	}
	batch := b.Begin()
	var lastWanted string
	b.retained.each(batch, filter, func(m *router.Message) {
		if total++; limit == 0 || lastWanted != "" && m.Topic > lastWanted {
			return
		}
		if messages = append(messages, *m); len(messages) >= 2*limit {
			keepFirst()
			lastWanted = messages[limit-1].Topic
		}
	})
	batch.Commit()
	keepFirst()
	return messages, total
}
