package upstream

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"holdfast/internal/api"
	"holdfast/internal/mqtt/wsdeflate"
	"holdfast/internal/upstream/machine"
	"holdfast/ledger"
)

const (
	reasonNoRoom         = "no_room"
	reasonBlocked        = "broker_blocked"
	reasonSettingRefused = "setting_refused"
	reasonDiskStalled    = "disk_stalled"

	unmatchedLogInterval = 10 * time.Second
	maxLoggedTopicBytes  = 256
)

func (s *session) state() (string, api.Level) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stateLocked()
}

// stateLocked does not wait for the driver, which a hung store can hold up, to notice a lost connection.
func (s *session) stateLocked() (string, api.Level) {
	state, level := s.machine.State()
	if level != api.LevelRunning && s.conn != nil && s.conn.failure() != nil {
		return machine.StateConnecting, api.LevelRunning
	}
	return state, level
}

// shownURL is the canonical form, which has no query: that is where signed credentials go.
func shownURL(url string) string {
	canonical, _ := ledger.NewIdentity(url, "any")
	return cmp.Or(canonical.Broker, url)
}

func (s *session) status() api.SessionStatus {
	c := s.settings.Load()
	status := api.SessionStatus{Name: s.name, URL: shownURL(c.URL), ClientID: c.ClientID, Mode: string(c.Mode)}
	status.SentBytes, status.ReceivedBytes = s.meter.Sent.Load(), s.meter.Received.Load()
	status.Unmatched = s.counts.unmatched.Load()
	s.mu.Lock()
	status.State, status.Level = s.stateLocked()
	status.Reason, status.Advice = s.machine.Trouble()
	status.Filters = s.machine.Filters()
	if status.State != machine.StateStandby {
		status.ExpiresAt = s.expiresAt
	}
	if s.task != nil && !s.task.Done {
		status.Task = fmt.Sprintf("%s: %s (deliveries: %d)", s.task.Kind, s.task.Phase(), s.task.Routed+s.task.Unmatched)
	}
	conn := s.conn
	s.mu.Unlock()
	if conn != nil {
		status.URLInUse, status.Compression = shownURL(conn.address.url), "none"
		if conn.granted.Compressed {
			status.Compression = wsdeflate.Extension
		}
	}
	if s.keeper != nil {
		s.describeLease(&status)
	}
	if status.Reason == "" && status.State != machine.StateStandby {
		status.Reason, status.Advice = s.flowTrouble(conn)
	}
	return status
}

func (s *session) describeLease(status *api.SessionStatus) {
	held := s.keeper.Status()
	status.Lease = &api.LeaseStatus{Owner: held.Owner, Token: held.Token, RemainingSeconds: held.Remaining.Round(100 * time.Millisecond).Seconds()}
	switch {
	case status.State != machine.StateStandby || status.Reason == machine.ReasonRetired || status.Reason == machine.ReasonLedgerMoved:
	case held.Err != nil:
		status.Reason, status.Advice = machine.ReasonStoreUnavailable, fmt.Sprintf("The lease cannot be taken: %v", held.Err)
	case status.Reason == "" && held.Token != 0 && held.Token == s.lapsedToken.Load():
		// A store that hangs takes longer to fail than the term takes to end.
		status.Reason, status.Advice = machine.ReasonStoreUnavailable, "The store did not renew this process's lease in time. It is taken again once the store answers."
	case status.Reason == "" && held.Owner != "":
		status.Advice = fmt.Sprintf("Node %q holds the lease. This process takes over when it is released or runs out.", held.Owner)
	}
}

// flowTrouble is what holds up messages on a session that is otherwise in order.
func (s *session) flowTrouble(conn *connection) (reason, advice string) {
	if s.counts.diskStalls.Load() > 0 {
		return reasonDiskStalled, diskStallAdvice
	}
	if conn == nil {
		return s.outbox.Trouble()
	}
	if blocker, ok := conn.link.(interface{ Blocked() string }); ok && blocker.Blocked() != "" {
		return reasonBlocked, fmt.Sprintf("RabbitMQ has blocked publishing (%s). Messages wait in the outbox until its alarm clears.", blocker.Blocked())
	}
	if reason, advice = s.outbox.Trouble(); reason != "" {
		return reason, advice
	}
	if conn.intake != nil {
		if blocked := conn.intake.blocked.Load(); blocked != nil {
			return reasonNoRoom, fmt.Sprintf("Deliveries wait on the broker, unacknowledged, until there is room: %v. See runbooks/backlog.md.", *blocked)
		}
	}
	if advice = s.inboundDoubt(conn); advice != "" {
		return reasonAtLeastOnce, advice
	}
	if conn.omitted != 0 {
		return reasonSettingRefused, conn.omitted.advice()
	}
	if refusal := conn.stateRefusal.Load(); refusal != nil {
		return reasonSettingRefused, fmt.Sprintf("The link's state is not on state_topic: %v. Allow that topic there, or remove state_topic.", *refusal)
	}
	return "", strings.TrimSpace(conn.expiryWarning() + " " + conn.compressionWarning())
}

type announcement struct{ state, reason string }

func stateTopic(session string) string { return "$SYS/holdfast/sessions/" + session + "/state" }

// announce logs and publishes a change of state. Only the driver calls it, so
// the last message is always the present state.
func (s *session) announce() {
	var now announcement
	s.mu.Lock()
	now.state, _ = s.machine.State()
	reason, advice := s.machine.Trouble()
	halting := s.machine.Terminal()
	s.mu.Unlock()
	now.reason = reason
	before := s.announced
	s.announced = now
	if now.state != before.state {
		s.options.PublishSystem(stateTopic(s.name), []byte(now.state))
	}
	switch {
	case now == before:
	case now.state == machine.StateTerminal:
		s.logger.Error("the session is terminal", "reason", reason, "advice", advice)
	case halting: // the terminal state follows, with the same advice
	case reason != "" && reason != before.reason:
		s.logger.Warn("the session needs attention", "state", now.state, "reason", reason, "advice", advice)
	case now.state != before.state:
		s.logger.Info("session state", "state", now.state)
	}
}

// unmatchedLog names the topics of unmatched deliveries without flooding the log.
type unmatchedLog struct {
	limit rate.Sometimes
	// unlogged counts the deliveries since the last line.
	unlogged int
}

func (l *unmatchedLog) note(logger hclog.Logger, topic string) {
	l.unlogged++
	l.limit.Do(func() {
		logger.Warn("an unmatched delivery: no route and nothing in the ledger matches it; a copy is in the dead letters",
			"topic", strconv.Quote(topic[:min(len(topic), maxLoggedTopicBytes)]), "not_logged_since_last", l.unlogged-1, "runbook", "runbooks/session-reset.md")
		l.unlogged = 0
	})
}
