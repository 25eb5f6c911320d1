package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"holdfast/internal/api"
)

const (
	pollInterval = 100 * time.Millisecond
	// An attempt may overrun a short wait, so that the wait ends with a status to show.
	leastAttempt = 2 * time.Second
	// A process that answers nothing for this long is frozen, not busy.
	longestAttempt = 15 * time.Second
	// haltGrace lets a session notice that its cause was mended just before the wait began.
	haltGrace = 500 * time.Millisecond
)

// Status fetches the status.
func (c *Client) Status(ctx context.Context, timeout time.Duration) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, min(max(timeout, leastAttempt), longestAttempt))
	defer cancel()
	return Get[api.Status](ctx, c, "/api/v1/status")
}

// AwaitLevel is Await for a level.
func AwaitLevel(ctx context.Context, find func() *Client, level api.Level, timeout time.Duration, progress io.Writer) (api.Status, error) {
	return Await(ctx, find, string(level), func(status api.Status) error { return whyBelow(level, status) }, timeout, progress)
}

// Await polls until whyNot finds nothing wrong, and returns the last status that
// it saw. It also waits for the process to start, so it asks find for a client each time.
func Await(ctx context.Context, find func() *Client, goal string, whyNot func(api.Status) error, timeout time.Duration, progress io.Writer) (api.Status, error) {
	deadline, reportAt := time.Now().Add(timeout), time.Now().Add(2*time.Second)
	var haltedSince time.Time
	for {
		status, err := find().Status(ctx, time.Until(deadline))
		if err == nil {
			err = whyNot(status)
		}
		if err == nil {
			return status, nil
		}
		if _, halted := errors.AsType[haltedError](err); !halted {
			haltedSince = time.Time{}
		} else if haltedSince.IsZero() {
			haltedSince = time.Now()
		} else if time.Since(haltedSince) >= haltGrace {
			return status, fmt.Errorf("%s will not be reached: %w", goal, err)
		}
		if time.Now().After(deadline) || ctx.Err() != nil {
			return status, fmt.Errorf("gave up waiting for %s: %w", goal, err)
		}
		if time.Now().After(reportAt) {
			_, _ = fmt.Fprintf(progress, "waiting for %s: %v\n", goal, err)
			reportAt = time.Now().Add(10 * time.Second)
		}
		time.Sleep(pollInterval)
	}
}

// haltedError is a session that waits for an operator, so that waiting for it is pointless.
type haltedError struct{ session api.SessionStatus }

func (e haltedError) Error() string {
	return fmt.Sprintf("session %q is terminal (%s), and stays so until an operator acts", e.session.Name, e.session.Reason)
}

// whyBelow names a session that holds the level down, a terminal one if there is any.
func whyBelow(level api.Level, status api.Status) error {
	if status.Level.Rank() >= level.Rank() {
		return nil
	} else if status.Cluster != nil && status.Cluster.Leader == "" {
		return fmt.Errorf("the level is %s, as the cluster has no leader", status.Level)
	}
	for _, session := range status.Sessions {
		if session.State == "terminal" && session.Task == "" && session.Level.Rank() < level.Rank() {
			return haltedError{session}
		}
	}
	for _, session := range status.Sessions {
		if session.Level.Rank() >= level.Rank() {
			continue
		}
		state := session.State
		if session.Reason != "" {
			state += " (" + session.Reason + ")"
		}
		return fmt.Errorf("the level is %s, as session %q is %s", status.Level, session.Name, state)
	}
	return fmt.Errorf("the level is %s", status.Level)
}
