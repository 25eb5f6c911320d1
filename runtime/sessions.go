package runtime

import (
	"context"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/upstream"
)

func (r *Runtime) startSessions(_ context.Context, cfg *config.Config) error {
	sessions, err := upstream.Start(upstream.Options{
		NodeID:        r.nodeID,
		Store:         r.store,
		Log:           r.log,
		Sink:          r.dispatcher,
		PublishSystem: r.broker.PublishSystem,
		Logger:        r.logger.Named("upstream"),
	}, cfg)
	if err != nil {
		return err
	}
	r.metrics.MustRegister(sessions)
	r.admin.HandleSessionTasks(sessions)
	r.add(part{
		describe: func(status *api.Status) { status.Sessions = sessions.Status() },
		level:    sessions.Level,
		prepare:  sessions.Prepare,
		stop: func(context.Context) error {
			sessions.Stop()
			return nil
		},
	})
	return nil
}
