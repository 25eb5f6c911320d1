package upstream

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/upstream/machine"
	"holdfast/lease"
)

const taskPollInterval = 20 * time.Millisecond

var (
	taskKinds = map[api.SessionTask]machine.Kind{
		api.TaskDrain: machine.Drain, api.TaskVerify: machine.Verify, api.TaskReset: machine.Reset, api.TaskRetire: machine.Retire,
	}
	errStopping = errors.New("the session is stopping; nothing is lost, so run the command again once it is back")
)

// RunTask implements api.TaskRunner.
func (all *Sessions) RunTask(ctx context.Context, name string, task api.SessionTask, request api.TaskRequest) (api.TaskResult, error) {
	s := all.find(name)
	if s == nil {
		return all.abandonStrayOutbox(ctx, name, request.Abandon)
	}
	t := &machine.Task{Kind: taskKinds[task], Abandon: request.Abandon}
	if err := s.runTask(ctx, t); err != nil {
		s.logger.Warn("the command did not finish", "command", t.Kind, "error", err)
		return api.TaskResult{}, api.Errorf(api.Conflict, "%s %s: %v", t.Kind, name, s.explain(t, err))
	}
	s.logger.Info("the command finished", "command", t.Kind, "replays", t.Replays, "abandoned", t.Abandoned)
	state, _ := s.state()
	return api.TaskResult{
		Session: name, State: state, Backlog: string(t.Backlog),
		Deliveries: t.Routed + t.Unmatched, Replays: t.Replays, Unmatched: t.Unmatched,
		GapStart: t.GapStart, GapSeconds: t.Gap.Seconds(), Queued: s.outbox.Len(), Abandoned: t.Abandoned,
		BrokerSessionLeft: t.Kind == machine.Retire && !t.BrokerSessionEnded,
	}, nil
}

// abandonStrayOutbox serves a name that the config no longer has.
func (all *Sessions) abandonStrayOutbox(ctx context.Context, name string, abandon bool) (api.TaskResult, error) {
	queued := all.options.Sink.Queued(name)
	switch {
	case queued == 0:
		return api.TaskResult{}, api.Errorf(api.NotFound, "the running config has no session %q; `holdfast status` lists its sessions", name)
	case !abandon:
		return api.TaskResult{}, api.Errorf(api.Conflict, "the running config has no session %q, but its outbox holds %d messages: "+
			"put the session back to deliver them, or run `holdfast session retire %s --abandon` to make dead letters of them", name, queued, name)
	}
	moved, err := all.options.Sink.Outbox(name).Abandon(ctx)
	return api.TaskResult{Session: name, Abandoned: moved}, err
}

func (s *session) runTask(ctx context.Context, t *machine.Task) error {
	if err := s.beginTask(ctx, t); err != nil {
		return err
	}
	ticker := time.NewTicker(taskPollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			s.notify(func(m *machine.Machine, _ time.Time) { m.Cancel(t, ctx.Err()) })
		case <-s.stopped:
			s.notify(func(m *machine.Machine, _ time.Time) { m.Cancel(t, errStopping) })
		}
		s.mu.Lock()
		done := t.Done
		s.mu.Unlock()
		if done {
			return t.Err
		}
	}
}

// beginTask first takes the lease, which a terminal session has let run out.
func (s *session) beginTask(ctx context.Context, t *machine.Task) (err error) {
	if s.settings.Load().IsAMQP() && t.Kind != machine.Retire {
		return errors.New("an AMQP session only publishes, so it has no filters and no upstream backlog")
	}
	s.mu.Lock()
	needsLease, err := s.machine.MayBegin(t)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	var grant *lease.Grant
	if needsLease {
		if grant, err = s.keeper.TryAcquire(ctx); err != nil {
			return err
		}
	}
	s.notify(func(m *machine.Machine, now time.Time) {
		if grant != nil {
			s.beginTerm(grant)
		}
		if err = m.Begin(now, t); err == nil {
			s.task = t
			if t.Abandon && s.conn == nil {
				s.interrupt() // an attempt to reach a broker that is gone can take long
			}
		}
	})
	return err
}

// explain adds the next step to a task's error.
func (s *session) explain(t *machine.Task, err error) error {
	advice := s.status().Advice
	if _, held := errors.AsType[*lease.HeldError](err); held {
		return fmt.Errorf("%w; run the command on that node, or stop it first", err)
	}
	switch {
	case errors.Is(err, machine.ErrOffline) && t.Kind == machine.Retire:
		return fmt.Errorf("%w, so it was not retired. If the upstream is gone for good, add --abandon. %s", err, advice)
	case errors.Is(err, machine.ErrNoBaseline) && !strings.Contains(advice, "ledger seed"): // it only sends, so its status has no advice
		return fmt.Errorf("%w. Attest them with `holdfast ledger seed %s FILTER...`; see runbooks/baseline-required.md", err, s.name)
	case errors.Is(err, machine.ErrOffline), errors.Is(err, machine.ErrStuck), errors.Is(err, machine.ErrPinned), errors.Is(err, machine.ErrNoBaseline):
		return fmt.Errorf("%w. %s", err, advice)
	}
	return err
}
