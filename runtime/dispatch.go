package runtime

import (
	"context"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
)

func (s *service) startDispatch(cfg *config.Config) error {
	if err := dispatch.CheckLog(s.log); err != nil {
		return err
	}
	options := dispatch.Options{Log: s.log, NodeID: s.identity, Config: cfg, Logger: s.logger.Named("outbox")}
	if s.archive != nil {
		options.Archive = s.archive
	}
	s.dispatcher = dispatch.New(options)
	for _, warning := range s.dispatcher.Stranded() {
		s.logger.Warn(warning)
	}
	s.parts.add(part{
		describe: s.dispatcher.Describe,
		prepare: func(_ context.Context, _, next *config.Config, _ *api.Plan) func() {
			return func() { s.dispatcher.Reconfigure(next) }
		},
		stop: background(s.dispatcher.Run),
	})
	s.parts.add(part{stop: func(context.Context) error {
		s.dispatcher.Tracer().Close()
		return nil
	}})
	s.routes.HandleDeadLetters(s.dispatcher.Letters())
	return s.expose(s.dispatcher.Collector())
}
