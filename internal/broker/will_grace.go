package broker

import (
	"errors"
	"time"

	"holdfast/internal/broker/listener"
)

// SetWillGrace applies to the clients that are cut off from now on.
func (b *Broker) SetWillGrace(grace time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.willGrace = grace
}

// wasCutOff reports whether a closing connection ends for a reason that says nothing about the client.
func (c *conn) wasCutOff() bool {
	kind := closeKindOf(c.cause)
	if relayed, ok := c.socket.(listener.Relayed); ok && kind != closedByClient && relayed.MemberIsSilent() {
		return true // its client can be back, or out of keep-alive, before the member is given up
	}
	return kind == closedByShutdown || kind == closedLogFailure || errors.Is(c.cause, listener.ErrRelayLost)
}

// interrupt is leave for a client that may be well, and on its way to another member
// of the cluster. Until its grace ends the log goes on saying that it is
// connected, so a leader that takes over meanwhile gives it a new one.
func (s *session) interrupt(batch *Batch) {
	b := batch.broker
	if b.willGrace == 0 || s.will == nil {
		s.leave(batch)
		return
	}
	if s.expirySeconds == 0 {
		s = s.endButForWill(batch)
	}
	s.leftUnixMs, s.graceUnixMs = batch.nowUnixMs, batch.nowUnixMs+b.willGrace.Milliseconds()
	s.advance(batch)
}

// endButForWill moves the will to an empty session, so that nothing more is queued for a client that cannot resume.
func (s *session) endButForWill(batch *Batch) *session {
	record, will := s.sessionRecord, s.will
	s.setWill(batch, nil)
	s.end(batch)
	keeper := batch.broker.sessions.create(batch, record.clientID, false, true)
	keeper.sessionRecord = record
	keeper.setPermissions(batch.broker)
	keeper.save(batch)
	keeper.setWill(batch, will)
	return keeper
}

// returnInGrace withdraws the will of a client that is back in time, whether or not it resumes its session.
func (s *session) returnInGrace(batch *Batch) {
	if s.graceUnixMs > batch.nowUnixMs {
		s.setWill(batch, nil)
		s.graceUnixMs = batch.nowUnixMs
	}
}
