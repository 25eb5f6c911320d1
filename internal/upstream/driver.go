package upstream

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/store"
	"holdfast/internal/upstream/classify"
	"holdfast/internal/upstream/link"
	"holdfast/internal/upstream/machine"
	"holdfast/internal/upstream/transport"
	"holdfast/lease"
	"holdfast/ledger"
)

const (
	storeTimeout  = 5 * time.Second
	markerTimeout = 2 * time.Second
)

func (s *session) run(ctx context.Context) {
	defer close(s.stopped)
	for ctx.Err() == nil {
		if s.conn != nil && s.conn.failure() != nil {
			s.disconnect()
		}
		s.refetch()
		step, cancel := context.WithCancel(ctx)
		action := s.next(cancel)
		s.announce()
		if _, acquire := action.(machine.Acquire); acquire {
			s.acquire(ctx)
		} else {
			s.perform(step, action)
		}
		cancel()
	}
	if s.conn != nil {
		s.disconnect()
	}
	s.closeLease()
}

func (s *session) next(interrupt context.CancelFunc) machine.Action {
	now := time.Now()
	traffic := machine.Traffic{Routed: s.counts.routed.Load(), Unmatched: s.counts.unmatched.Load(), Queued: s.outbox.Len()}
	if s.conn != nil && s.conn.stalled(now, s.settings.Load().UnmatchedGrace/2) {
		traffic.StalledAt = now
	}
	select {
	case <-s.wake: // this turn covers every event so far
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interrupt = interrupt
	s.machine.Observe(now, traffic)
	action := s.machine.Next(now)
	s.table.Store(s.machine.Table())
	return action
}

func (s *session) perform(ctx context.Context, action machine.Action) {
	switch a := action.(type) {
	case machine.Wait:
		s.wait(ctx, a.Until)
	case machine.GiveUpLease:
		s.giveUpLease(a.Release)
	case machine.Load:
		s.load(ctx)
	case machine.Save:
		s.save(ctx, a.Edit)
	case machine.Remove:
		err := s.write(ctx, func(ctx context.Context, l *ledger.Ledger) error { return l.Remove(ctx, s.identity) })
		s.notify(func(m *machine.Machine, _ time.Time) { m.Removed(err) })
	case machine.Dial:
		s.dial(ctx, a)
	case machine.Serve:
		s.conn.serve()
	case machine.Subscribe:
		answers := s.subscribe(ctx, a.Subscriptions)
		s.noteGranted(a.Subscriptions, answers)
		s.notify(func(m *machine.Machine, now time.Time) { m.Subscribed(now, a, answers) })
	case machine.Unsubscribe:
		answers := s.conn.unsubscribe(ctx, a.Filters)
		s.notify(func(m *machine.Machine, now time.Time) { m.Unsubscribed(now, a, answers) })
	case machine.SendMarker:
		s.sendMarker(ctx, a)
	case machine.Probe:
		if s.conn.ping(ctx) {
			s.notify(func(m *machine.Machine, _ time.Time) { m.Probed(a) })
		}
	case machine.Hangup:
		s.disconnect()
	case machine.AbandonOutbox:
		moved, err := s.outbox.Abandon(ctx)
		s.notify(func(m *machine.Machine, now time.Time) { m.OutboxAbandoned(now, moved, err) })
	}
}

func (s *session) wait(ctx context.Context, until time.Time) {
	var ended <-chan struct{}
	if s.conn != nil {
		ended = s.conn.link.Done()
	}
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-s.wake:
	case <-ended:
	case <-ctx.Done():
	}
}

func (s *session) load(ctx context.Context) {
	record, err, grant := ledger.Record{}, ledger.ErrNoRecord, s.currentGrant()
	if s.identity != (ledger.Identity{}) {
		limited, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		records := s.ledger
		if grant != nil {
			records = records.Fenced(grant)
		}
		record, err = records.Load(limited, s.identity)
		s.noteSeeded(&record)
		s.noteFenced(grant, err)
	}
	s.notify(func(m *machine.Machine, now time.Time) {
		// What was read before a term began says nothing about that term.
		if ctx.Err() == nil && s.grant == grant {
			m.Loaded(now, record, err)
			if errors.Is(err, store.ErrDeleted) {
				m.StoreDeleted(err)
			}
		}
	})
}

func (s *session) save(ctx context.Context, edit machine.Edit) {
	var record ledger.Record
	err := s.write(ctx, func(ctx context.Context, l *ledger.Ledger) (err error) {
		if edit.Create {
			record, err = l.Baseline(ctx, s.identity, edit.Apply)
		} else {
			record, err = l.Update(ctx, s.identity, edit.Apply)
		}
		return err
	})
	s.notify(func(m *machine.Machine, now time.Time) { m.Saved(now, edit, record, err) })
}

// write changes the ledger, under the lease's fence if the session has one. A
// stop does not cut it short, since an unwritten baseline needs an operator.
func (s *session) write(ctx context.Context, change func(context.Context, *ledger.Ledger) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	if s.keeper == nil {
		return change(ctx, s.ledger)
	}
	grant := s.currentGrant()
	if grant == nil {
		return lease.ErrLost
	}
	err := change(ctx, s.ledger.Fenced(grant))
	s.noteFenced(grant, err)
	return err
}

func (s *session) sendMarker(ctx context.Context, marker machine.SendMarker) {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	if err := s.conn.mqtt.Publish(ctx, classify.Marker(marker.Topic, marker.Nonce)); err != nil {
		s.logger.Debug("the barrier marker was not taken", "error", err)
	}
	s.notify(func(m *machine.Machine, _ time.Time) { m.MarkerSent(s.conn.failure() == nil) })
}

func (s *session) dial(ctx context.Context, how machine.Dial) {
	used := s.settings.Load()
	conn, unconfirmed, err := s.connect(ctx, used, how)
	if err != nil {
		if ctx.Err() == nil {
			s.notify(func(m *machine.Machine, now time.Time) {
				if err = config.WithTLSAdvice(err); transport.IsRefusedLogin(err) {
					m.LoginRefused(now, err)
				} else {
					m.DialFailed(now, err)
				}
				// When an earlier process was last connected is unknown, so this is the latest that it can be.
				if s.expiresAt.IsZero() && m.Recorded() {
					s.expiresAt = used.expiresAt(now, used.SessionExpiry)
				}
			})
		}
		return
	}
	var sessionLost bool
	s.notify(func(m *machine.Machine, now time.Time) {
		s.conn, s.expiresAt = conn, time.Time{}
		sessionLost = m.Connected(now, how, machine.Facts{
			SessionPresent: conn.granted.SessionPresent, Identifiers: conn.granted.SubscriptionIDs,
			// A broker that announces QoS 0 is still asked for 1, so that status shows what is lost.
			MaxQoS: min(used.MaxQoS, max(conn.granted.MaxQoS, 1)),
		})
		if unconfirmed || needsReconnect(used.Session, s.settings.Load().Session) {
			m.Reconnect()
		}
	})
	if s.resumeSource(conn, sessionLost); !conn.granted.SessionPresent {
		s.retained.forget()
	}
	if sessionLost {
		s.logger.Warn("the broker has lost our session, with its filters and whatever it had queued; subscribing again")
	}
	if warning := conn.expiryWarning(); warning != "" {
		s.logger.Warn(warning)
	}
	if warning := conn.compressionWarning(); warning != "" {
		s.logger.Warn(warning)
	}
	if conn.omitted != 0 && !unconfirmed {
		s.logger.Warn(conn.omitted.advice())
	}
	if conn.address != conn.first {
		s.logger.Warn("connected to a fallback address; the first is used again once it answers", "url", shownURL(conn.address.url))
	}
}

func (s *session) disconnect() {
	conn := s.conn
	cause := conn.failure()
	conn.close()
	if conn.serving && conn.mqtt != nil {
		conn.address.search.ended(ending{
			lasted: time.Since(conn.servingSince), hungUp: cause != nil && !conn.mqtt.Blameless(),
			stateUnanswered: conn.stateUnanswered.Load(), expandedTooFar: errors.Is(cause, link.ErrExpandsTooFar),
		})
	}
	s.notify(func(m *machine.Machine, now time.Time) {
		s.conn = nil
		if conn.durable {
			s.expiresAt = conn.settings.expiresAt(now, conn.granted.SessionExpiry)
		}
		m.Disconnected(now, cause)
	})
}
