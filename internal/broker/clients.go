package broker

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/api/clock"
)

// Clients returns one page of the sessions, those with the longest queues first.
func (b *Broker) Clients(query api.ClientQuery) api.ClientList {
	type found struct {
		session *session
		queued  int
	}
	var list api.ClientList
	var matches []found
	search := strings.ToLower(strings.TrimSpace(query.Search))
	batch := b.Begin()
	b.eachSession(batch, func(s *session) {
		if list.Total++; containsFolded(s.clientID, search) || containsFolded(s.username, search) {
			matches = append(matches, found{s, s.queue.Len()})
		}
	})
	batch.Commit()
	slices.SortFunc(matches, func(x, y found) int {
		return cmp.Or(cmp.Compare(y.queued, x.queued), strings.Compare(x.session.queue.Name(), y.session.queue.Name()))
	})
	page := matches[min(query.Offset, len(matches)):]
	list.Matching, list.Clients = len(matches), make([]api.ClientEntry, min(query.Limit, len(page)))
	batch = b.Begin()
	defer batch.Commit()
	for i := range list.Clients {
		list.Clients[i] = page[i].session.entry(batch)
		batch.YieldIfDue()
	}
	return list
}

// containsFolded takes a part in lower case.
func containsFolded(text, part string) bool {
	return part == "" || strings.Contains(strings.ToLower(text), part)
}

func (s *session) entry(batch *Batch) api.ClientEntry {
	entry := api.ClientEntry{
		ID: s.clientID, Username: s.username, Connected: s.conn != nil, Persistent: s.persistent,
		Subscriptions: len(s.subscriptions), Queued: s.queue.Len(), QueuedBytes: s.queue.Bytes(),
		InFlight: s.queue.Len() - s.queue.Waiting(), LeftAt: wallTime(s.leftUnixMs),
	}
	if s.conn != nil {
		entry.Address, entry.Protocol = s.conn.socket.RemoteAddr().String(), s.conn.version.String()
	} else if ends := s.endsUnixMs(batch.broker.settings.SessionTTL); ends != never {
		entry.ExpiresAt = wallTime(ends)
	}
	return entry
}

// wallTime gives the zero time for 0.
func wallTime(unixMs int64) time.Time {
	if unixMs == 0 {
		return time.Time{}
	}
	return clock.Wall(unixMs).UTC()
}

// named returns the sessions that a name may mean, the connected one first.
func (t *sessionTable) named(name api.ClientName) []*session {
	sessions := slices.DeleteFunc(slices.Clone(t.byID[name.ID]), func(s *session) bool {
		return name.Username != nil && s.username != *name.Username
	})
	if at := slices.IndexFunc(sessions, func(s *session) bool { return s.conn != nil }); at > 0 {
		sessions[0], sessions[at] = sessions[at], sessions[0]
	}
	return sessions
}

func errNoSession(name api.ClientName) error {
	who := fmt.Sprintf("client %q", name.ID)
	if name.Username != nil {
		who += fmt.Sprintf(" of user %q", *name.Username)
	}
	return api.Errorf(api.NotFound, "%s has no session; `holdfast clients list` shows those that do", who)
}

// Client describes a client by its session, its history, or both.
func (b *Broker) Client(name api.ClientName) (api.ClientDetail, error) {
	detail := api.ClientDetail{ClientEntry: api.ClientEntry{ID: name.ID}, Filters: []api.ClientFilter{}}
	var queue *durability.Queue
	batch := b.Begin()
	if sessions := b.sessions.named(name); len(sessions) > 0 {
		queue = sessions[0].queue
		sessions[0].describe(batch, &detail)
	}
	batch.Commit()
	if detail.Events = b.history.of(name.ID); queue == nil && len(detail.Events) == 0 {
		return detail, errNoSession(name)
	} else if queue == nil {
		return detail, nil
	}
	slices.SortFunc(detail.Filters, func(x, y api.ClientFilter) int { return strings.Compare(x.Filter, y.Filter) })
	entries, err := queue.Peek(durability.ReadOptions{MaxCount: 1}, nil)
	if len(entries) > 0 {
		m := &entries[0].Message
		detail.Oldest = &api.QueuedMessage{
			Topic: m.Topic, PayloadBytes: len(m.Payload), ArrivedAt: wallTime(m.ArrivedUnixMs),
			AgeSeconds: secondsSince(m.ArrivedUnixMs, clock.NowUnixMs()), Sent: entries[0].Resent,
		}
	}
	return detail, err
}

func secondsSince(unixMs, nowUnixMs int64) float64 { return float64(max(nowUnixMs-unixMs, 0)) / 1000 }

func (s *session) describe(batch *Batch, detail *api.ClientDetail) {
	batch.broker.flushRepeats(s)
	detail.HasSession, detail.ClientEntry, detail.QueueEnd = true, s.entry(batch), s.queue.NextIndex()
	for _, other := range batch.broker.sessions.byID[s.clientID] {
		if other != s {
			detail.OtherUsers = append(detail.OtherUsers, other.username)
		}
	}
	if s.will != nil {
		detail.WillTopic = s.will.Topic
	}
	if c := s.conn; c != nil {
		window := &c.sender.window
		detail.KeepaliveSeconds, detail.MaxInFlight, detail.WaitingQoS0 = int(c.keepalive/time.Second), window.size, len(c.sender.qos0.items)
		if window.count > 0 {
			detail.UnacknowledgedSeconds = secondsSince(window.slots[window.head].sentUnixMs, batch.nowUnixMs)
		}
	}
	if detail.Queued > 0 {
		detail.HoldUp = s.holdUp(batch.nowUnixMs)
	}
	for _, sub := range s.subscriptions {
		detail.Filters = append(detail.Filters, api.ClientFilter{Filter: sub.Filter, QoS: sub.QoS, NoLocal: sub.NoLocal, RetainAsPublished: sub.RetainAsPublished})
		batch.YieldIfDue()
	}
}

// slowAcknowledgement is how long a delivery may go unanswered before that is worth a word.
const slowAcknowledgement = 2 * time.Second

// holdUp says why the session's queue does not move, if it does not. It needs the lock.
func (s *session) holdUp(nowUnixMs int64) string {
	if s.conn == nil {
		return "the client is absent"
	}
	switch window := &s.conn.sender.window; {
	case !window.hasRoom(s.conn.sender.cursor):
		return "the client has not acknowledged what is in flight, so no more is sent"
	case window.count > 0 && nowUnixMs-window.slots[window.head].sentUnixMs >= slowAcknowledgement.Milliseconds():
		return "the client has not acknowledged what is in flight"
	}
	return ""
}
