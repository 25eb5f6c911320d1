package broker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"holdfast/durability"
)

// recoverSessions reads every session before it changes any, so that a log it cannot read stays untouched.
func (b *Broker) recoverSessions() error {
	queues := b.log.Queues(queuePrefix)
	batch := b.Begin()
	defer batch.Commit()
	sessions := make([]*session, len(queues))
	for i, queue := range queues {
		var err error
		if sessions[i], err = loadSession(batch.tx, queue); err != nil {
			return err
		}
	}
	noticeRewind(batch.tx, sessions)
	for _, s := range sessions {
		b.adopt(batch, s)
	}
	// Wills go out only now that every subscription is back.
	for _, s := range sessions {
		switch {
		case s.ended:
		case s.leftUnixMs == 0:
			// The moment of a crash is unknown. Counting from now never ends a session early.
			s.interrupt(batch)
		default:
			s.advance(batch)
		}
	}
	return nil
}

func loadSession(tx *durability.Tx, queue *durability.Queue) (*session, error) {
	s := &session{queue: queue, subscriptions: map[string]*subscription{}}
	// These stand if salvage has lost the session's record: its messages are still worth delivering.
	s.clientID, s.expirySeconds = strings.TrimPrefix(queue.Name(), queuePrefix), neverExpires
	for key, value := range tx.Attributes(queue) {
		if err := s.loadAttribute(key, value); err != nil {
			return nil, fmt.Errorf("cannot recover %q of the session %q: %w", key, queue.Name(), err)
		}
	}
	s.shift(-tx.ClockOffsetMs())
	return s, nil
}

func (s *session) loadAttribute(key string, value []byte) (err error) {
	kind, name, _ := strings.Cut(key, "/")
	switch {
	case key == sessionKey:
		s.sessionRecord, err = decodeSession(value)
	case key == willKey:
		s.will, err = decodeWill(value)
	case kind+"/" == subscriptionPrefix:
		s.subscriptions[name], err = decodeSubscription(name, value)
	case kind+"/" == receivedPrefix:
		packetID, r, err := decodeReceipt(name, value)
		s.noteReceived(packetID, r)
		return err
	case kind+"/" == releasedPrefix:
		var index uint64
		index, err = decodeMark(name, value)
		s.released = with(s.released, index)
	case kind+"/" == feedPrefix:
		var feed *retainedFeed
		feed, err = decodeFeed(name, value)
		s.feeds = append(s.feeds, feed)
	default:
		err = errors.New("this Holdfast does not know it: run the newer Holdfast that wrote it")
	}
	return err
}

func decodeMark(name string, value []byte) (uint64, error) {
	number, err := strconv.ParseUint(name, 10, 64)
	return number, errors.Join(err, openValue(value).finish())
}

// with adds to a set, which most sessions never need and so starts as nil.
func with[K comparable](set map[K]struct{}, key K) map[K]struct{} {
	if set == nil {
		set = map[K]struct{}{}
	}
	set[key] = struct{}{}
	return set
}

// adopt puts a session that was read from the log to use.
func (b *Broker) adopt(batch *Batch, s *session) {
	b.sessions.queueNames[s.queue.Name()] = struct{}{}
	s.reportExpiry(b)
	s.persistent = s.expirySeconds != 0
	s.logged = true
	if s.queue.Len() == 0 {
		// The messages were in memory only, and a mark must not outlive its entry.
		for index := range s.released {
			batch.tx.Delete(s.queue, releasedKey(index))
		}
		s.released = nil
	}
	defer s.recharge(b)
	if s.ended {
		s.subscriptions, s.feeds = nil, nil
		b.sessions.ended = append(b.sessions.ended, s)
		return
	}
	if s.persistent { // persist may have changed since the last run
		keep := b.keepFor(true, false)
		batch.tx.SetKeep(s.queue, keep)
		s.logged = keep != durability.KeepNothing
	}
	s.setPermissions(b)
	for _, sub := range s.subscriptions {
		sub.session = s
		s.subscriptionBytes += filterBytes(sub.Filter)
		b.index.add(sub)
	}
	feeds := slices.SortedFunc(slices.Values(s.feeds), func(x, y *retainedFeed) int { return cmp.Compare(x.from, y.from) })
	s.feeds = nil
	for _, f := range feeds {
		f.renewed, f.subscribedUnixMs = true, f.subscribedUnixMs-batch.tx.ClockOffsetMs()
		s.addFeed(batch, f)
	}
	if s.queue.Len() > 0 {
		s.mayHoldShared, s.lastExpiryUnixMs = true, never
		b.watch(s)
	}
	b.sessions.byID[s.clientID] = append(b.sessions.byID[s.clientID], s)
}
