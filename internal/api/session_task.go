package api

import (
	"context"
	"time"
)

// SessionTask is work on a session that an operator asks for.
type SessionTask string

// The tasks, each the last element of its route.
const (
	TaskDrain  SessionTask = "drain"
	TaskVerify SessionTask = "verify"
	TaskReset  SessionTask = "reset"
	TaskRetire SessionTask = "retire"
)

// TaskRequest is the body of POST /api/v1/sessions/{name}/{task}.
type TaskRequest struct {
	// Abandon makes retire move the outbox to the dead letters, and do without the broker.
	Abandon bool `json:"abandon,omitempty"`
}

// TaskResult is what a finished task found and did.
type TaskResult struct {
	Session string `json:"session"`
	// State is the session's state afterwards.
	State string `json:"state"`
	// Backlog is "empty" (proven by the barrier), "quiet" or "flowing", for verify and reset.
	Backlog string `json:"backlog,omitempty"`
	// Deliveries counts all that came meanwhile, of which some were Replays or Unmatched.
	Deliveries uint64 `json:"deliveries"`
	Replays    uint64 `json:"replays"`
	Unmatched  uint64 `json:"unmatched"`
	// What was published upstream for GapSeconds from GapStart may have missed a reset session.
	GapStart   time.Time `json:"gap_start,omitzero"`
	GapSeconds float64   `json:"gap_seconds,omitempty"`
	// Queued messages are still in the outbox, and Abandoned ones became dead letters.
	Queued    int `json:"queued"`
	Abandoned int `json:"abandoned"`
	// BrokerSessionLeft means that retire could not end the session on the broker.
	BrokerSessionLeft bool `json:"broker_session_left,omitempty"`
}

// TaskRunner runs a task until it is done. Ending the context interrupts it safely.
type TaskRunner interface {
	RunTask(ctx context.Context, session string, task SessionTask, request TaskRequest) (TaskResult, error)
	// RereadLedger returns once the sessions' status reflects the store as it is now.
	RereadLedger(ctx context.Context)
}
