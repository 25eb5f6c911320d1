package upstream

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/upstream/machine"
)

const rereadTimeout = 3 * time.Second

// Sessions are all the sessions of a process.
type Sessions struct {
	options Options
	running atomic.Pointer[[]*session]

	stopWatching context.CancelFunc
	watching     sync.WaitGroup
}

// Start returns at once; the sessions connect in the background.
func Start(options Options, c *config.Config) (*Sessions, error) {
	ctx, stopWatching := context.WithCancel(context.Background())
	all := &Sessions{options: options, stopWatching: stopWatching}
	all.running.Store(new([]*session))
	if err := all.apply(c); err != nil {
		all.Stop()
		return nil, err
	}
	if store, ok := options.Store.(watchedStore); ok {
		all.watching.Go(func() { all.watchLedger(ctx, store) })
	}
	return all, nil
}

func (all *Sessions) list() []*session { return *all.running.Load() }

func (all *Sessions) find(name string) *session {
	list := all.list()
	if i := slices.IndexFunc(list, func(s *session) bool { return s.name == name }); i >= 0 {
		return list[i]
	}
	return nil
}

// sameSession reports whether a running session can become the other without being replaced.
func sameSession(before, after config.Session) bool {
	return before.Name == after.Name && before.Mode == after.Mode && before.IsAMQP() == after.IsAMQP() && identityOf(before) == identityOf(after)
}

// apply stops sessions before it starts any, since a new one may have an old one's client ID.
func (all *Sessions) apply(c *config.Config) (err error) {
	kept := map[string]*session{}
	var stopping sync.WaitGroup
	for _, s := range all.list() {
		next, named := c.Session(s.name)
		if named && sameSession(s.settings.Load().Session, next) {
			kept[s.name] = s
			s.update(settingsOf(c, next))
			continue
		}
		stopping.Go(func() {
			s.stop()
			if !named {
				all.options.PublishSystem(stateTopic(s.name), nil)
			}
		})
	}
	stopping.Wait()
	var list []*session
	for _, wanted := range c.Sessions {
		s, startErr := kept[wanted.Name], error(nil)
		if s == nil {
			s, startErr = startSession(all.options, settingsOf(c, wanted))
		}
		if startErr != nil {
			err = startErr
			continue
		}
		list = append(list, s)
	}
	all.running.Store(&list)
	return err
}

// Stop settles what is in flight on every session, disconnects and releases the leases.
func (all *Sessions) Stop() {
	all.stopWatching()
	all.watching.Wait()
	var stopping sync.WaitGroup
	for _, s := range all.list() {
		stopping.Go(s.stop)
	}
	stopping.Wait()
}

// RereadLedger implements api.TaskRunner. It gives up on a session that is
// held up for long, by a dial or the store, and which reads its record next.
func (all *Sessions) RereadLedger(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	sessions := all.list()
	for _, s := range sessions {
		s.notify(func(m *machine.Machine, _ time.Time) { m.Reread() })
	}
	for slices.ContainsFunc(sessions, (*session).rereading) && ctx.Err() == nil {
		time.Sleep(taskPollInterval)
	}
}

func (s *session) rereading() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Rereading()
}

// Level is the highest readiness that every session allows.
func (all *Sessions) Level() api.Level {
	lowest := api.LevelFull
	for _, s := range all.list() {
		if _, level := s.state(); level.Rank() < lowest.Rank() {
			lowest = level
		}
	}
	return lowest
}

// Status describes the sessions in the config's order.
func (all *Sessions) Status() []api.SessionStatus {
	statuses := []api.SessionStatus{}
	for _, s := range all.list() {
		statuses = append(statuses, s.status())
	}
	return statuses
}
