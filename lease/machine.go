package lease

import "time"

// instant is a reading of this process's monotonic clock. Instants are never
// stored or compared between processes.
type instant = time.Duration

// machine makes every decision about one lease, with no I/O and no clock.
//
// Two rules keep owners apart. The holder counts its term from before it sent
// the write that was last confirmed, and stops a fifth of the TTL early.
// Anyone else counts a whole TTL from after it first read that write, and then
// swaps against its revision. The write lies between the two starting points,
// so the term is over before the wait is, unless one clock runs a quarter
// faster than the other.
type machine struct {
	owner, instance string
	ttl             time.Duration

	seen     record
	revision int64
	seenAt   instant // when revision was first read
	known    bool    // something has been read

	highestToken uint64 // ever seen

	token    uint64 // of the term in progress, or 0
	deadline instant
	renewAt  instant
}

// write is a swap to try: store record if the lease still has revision.
type write struct {
	record   record
	revision int64
	sentAt   instant
}

func term(ttl time.Duration) time.Duration { return ttl - ttl/5 }

// observe takes the result of a read that has returned by now.
func (m *machine) observe(r record, revision int64, now instant) {
	m.highestToken = max(m.highestToken, r.Token)
	if r.Token < m.seen.Token && r.free() && !m.seen.free() {
		// The lease was deleted, or the store put back from a copy. The last
		// holder may not know yet, so its term is waited out.
		r = m.seen
		r.Instance = ""
	}
	if !m.known || revision != m.revision || r != m.seen {
		m.seen, m.revision, m.seenAt, m.known = r, revision, now, true
	}
	if !m.wrote(m.token) {
		m.resign()
	}
}

// wrote reports whether the stored lease is this machine's, for that token.
func (m *machine) wrote(token uint64) bool {
	return m.seen.Instance == m.instance && m.seen.Token == token && !m.seen.Released
}

// holds reports whether a term is in progress. One that has ended never resumes.
func (m *machine) holds(now instant) bool {
	if now >= m.deadline {
		m.resign()
	}
	return m.token != 0
}

// resign ends the term without telling the store.
func (m *machine) resign() { m.token = 0 }

// remaining is how long the stored lease must still go unrenewed before it can be taken.
func (m *machine) remaining(now instant) time.Duration {
	if m.seen.free() {
		return 0
	}
	return max(0, m.seenAt+m.seen.ttl()-now)
}

// acquire proposes a new term. The machine's own lapsed lease needs no wait,
// because it knows that term to be over.
func (m *machine) acquire(now instant) (write, bool) {
	if !m.known || m.holds(now) || m.remaining(now) > 0 && m.seen.Instance != m.instance {
		return write{}, false
	}
	next := record{Token: m.highestToken + 1, Owner: m.owner, Instance: m.instance, TTLMs: m.ttl.Milliseconds()}
	return write{next, m.revision, now}, true
}

// renew proposes to extend the term, when that is due.
func (m *machine) renew(now instant) (write, bool) {
	if !m.holds(now) || now < m.renewAt {
		return write{}, false
	}
	next := m.seen
	next.Renewals++
	next.TTLMs = m.ttl.Milliseconds()
	// A shorter TTL binds from now, since the write may land unconfirmed.
	m.deadline = min(m.deadline, now+term(next.ttl()))
	return write{next, m.revision, now}, true
}

// release proposes to free the lease of a term that has been resigned.
func (m *machine) release(token uint64, now instant) (write, bool) {
	if m.token == token || !m.wrote(token) {
		return write{}, false
	}
	next := m.seen
	next.Released = true
	return write{next, m.revision, now}, true
}

// confirm takes the news that w was stored under revision.
func (m *machine) confirm(w write, revision int64, now instant) {
	starts := w.record.Renewals == 0
	continues := m.holds(now) && m.token == w.record.Token
	m.seen, m.revision, m.seenAt = w.record, revision, now
	m.highestToken = max(m.highestToken, w.record.Token)
	if !w.record.Released && (starts || continues) {
		m.token = w.record.Token
		m.deadline = w.sentAt + term(w.record.ttl())
		m.renewAt = w.sentAt + w.record.ttl()/4
	}
}
