package upstream

import (
	"context"
	"errors"
	"time"

	"holdfast/internal/upstream/machine"
	"holdfast/lease"
)

func (s *session) currentGrant() *lease.Grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grant
}

// acquire waits as a standby, in the background.
func (s *session) acquire(ctx context.Context) {
	s.acquiring.Go(func() {
		if grant, err := s.keeper.Acquire(ctx); err == nil {
			s.notify(func(*machine.Machine, time.Time) { s.beginTerm(grant) })
		}
	})
}

// beginTerm starts a term as the owner. The caller holds s.mu.
func (s *session) beginTerm(grant *lease.Grant) {
	if s.grant != grant {
		s.endTerm(s.grant)
		s.grant, s.expiresAt = grant, time.Time{}
		s.watching.Go(func() {
			<-grant.Lost()
			s.notify(func(*machine.Machine, time.Time) {
				if s.grant == grant {
					s.lapsedToken.Store(grant.Token())
				}
				s.endTerm(grant)
			})
		})
	}
	s.machine.Acquired()
}

// endTerm ends a term, and drops its connection with nothing more written. The caller holds s.mu.
func (s *session) endTerm(grant *lease.Grant) {
	if grant == nil || s.grant != grant {
		return
	}
	s.grant = nil
	s.machine.LeaseLost()
	s.interrupt()
	if s.conn != nil {
		s.conn.link.Close()
	}
}

// noteFenced ends a term that the store says is over.
func (s *session) noteFenced(grant *lease.Grant, err error) {
	if errors.Is(err, lease.ErrLost) {
		grant.Abandon()
		s.notify(func(*machine.Machine, time.Time) { s.endTerm(grant) })
	}
}

func (s *session) giveUpLease(release bool) {
	s.mu.Lock()
	grant := s.grant
	s.endTerm(grant)
	s.mu.Unlock()
	switch {
	case grant == nil:
	case release:
		ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
		defer cancel()
		if err := grant.Release(ctx); err != nil {
			s.logger.Warn("the lease was not released, so a standby waits out its TTL", "error", err)
		}
	default:
		grant.Abandon()
	}
}

// closeLease releases on a clean stop, except for a terminal session.
func (s *session) closeLease() {
	if s.keeper == nil {
		return
	}
	s.acquiring.Wait()
	s.mu.Lock()
	terminal := s.machine.Terminal()
	s.mu.Unlock()
	s.giveUpLease(!terminal)
	s.keeper.Close()
	s.watching.Wait()
}

// fence returns the check to make before each write on a new connection, which must end once it fails.
// A cluster's can pass again later. An exclusive session's is bound to the present term.
func (s *session) fence() func() error {
	if s.options.Leadership != nil {
		return s.options.Leadership.Check
	}
	if s.keeper == nil {
		return func() error { return nil }
	}
	grant := s.currentGrant()
	return func() error {
		if grant == nil || !grant.Valid() {
			return lease.ErrLost
		}
		return nil
	}
}
