package runtime

import (
	"context"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/upstream"
)

func (s *service) startSessions(cfg *config.Config) error {
	var leadership upstream.Leadership
	if s.term != nil {
		leadership = s.term.lease
	}
	sessions, err := upstream.Start(upstream.Options{
		Leadership:    leadership,
		NodeID:        s.identity,
		Store:         s.store,
		Log:           s.log,
		Sink:          s.dispatcher,
		PublishSystem: s.broker.PublishSystem,
		Logger:        s.logger.Named("upstream"),
	}, cfg)
	if err != nil {
		return err
	}
	s.routes.HandleSessionTasks(sessions)
	s.parts.add(part{
		describe: func(status *api.Status) { status.Sessions = sessions.Status() },
		level:    sessions.Level,
		prepare:  sessions.Prepare,
		stop: func(context.Context) error {
			sessions.Stop()
			return nil
		},
	})
	return s.expose(sessions)
}
