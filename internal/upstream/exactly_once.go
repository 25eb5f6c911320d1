package upstream

import (
	"errors"
	"fmt"
	"time"

	"holdfast/internal/dispatch"
	"holdfast/internal/upstream/machine"
)

const reasonAtLeastOnce = "at_least_once"

var errTooManyReleases = errors.New("the broker has sent more PUBRELs than it can have messages in flight")

// release takes the PUBRELs of one read. They pass any deliveries that wait for room, since they need none.
func (in *intake) release(packetIDs []uint16) {
	if !in.holdsLease() {
		return
	}
	if receipt := in.session.source.Release(packetIDs); !receipt.MustSync {
		if err := in.acker.complete(packetIDs); err != nil {
			in.fail(err)
		}
	} else if in.acker.addReleases(receipt, packetIDs) > 2*maxUnacked {
		in.fail(errTooManyReleases)
	}
}

// resumeSource tells the log what the CONNACK means for the state that it keeps of the session.
func (s *session) resumeSource(conn *connection, sessionLost bool) {
	connected := dispatch.Connection{SessionPresent: conn.granted.SessionPresent, SessionLost: sessionLost}
	if grant := s.currentGrant(); grant != nil {
		connected.LeaseToken = grant.Token()
	}
	if cause := s.source.Connected(connected); cause != "" {
		advice := fmt.Sprintf("Exactly once did not hold at %s: %s. It holds again from then on, and each route counts its messages in doubt.",
			time.Now().UTC().Format(time.RFC3339), cause)
		s.logger.Warn(advice)
		s.lastDoubt.Store(&advice)
	}
}

// noteGranted records the QoS of each SUBACK.
func (s *session) noteGranted(subscriptions []machine.Subscription, answers []machine.Answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, answer := range answers {
		s.conn.belowQoS2[subscriptions[i].Filter] = answer.Err == nil && answer.Code < 2
	}
}

// inboundDoubt says why the exactly_once routes from the session deliver at least once, or did, or is empty.
func (s *session) inboundDoubt(conn *connection) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, route := range s.settings.Load().routes {
		if route.ExactlyOnce && conn.belowQoS2[route.Filter] {
			return fmt.Sprintf("Route %s delivers at least once, because the broker does not grant QoS 2 for %q. "+
				"Each delivery that it sends again is counted as in doubt. Allow QoS 2 there, or remove exactly_once.", route.Name, route.Filter)
		}
	}
	if advice := s.lastDoubt.Load(); advice != nil {
		return *advice
	}
	return ""
}
