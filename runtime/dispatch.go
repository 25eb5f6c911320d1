package runtime

import (
	"context"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
)

type dispatchPart struct {
	dispatcher *dispatch.Dispatcher
}

func (r *Runtime) startDispatch(_ context.Context, cfg *config.Config) error {
	options := dispatch.Options{Log: r.log, NodeID: r.nodeID, Config: cfg, Logger: r.logger.Named("outbox")}
	if r.archive != nil {
		options.Archive = r.archive
	}
	r.dispatcher = dispatch.New(options)
	for _, warning := range r.dispatcher.Stranded() {
		r.logger.Warn(warning)
	}
	r.metrics.MustRegister(r.dispatcher.Collector())
	r.add(part{
		describe: r.dispatcher.Describe,
		prepare: func(_ context.Context, _, next *config.Config, _ *api.Plan) func() {
			return func() { r.dispatcher.Reconfigure(next) }
		},
		stop: background(r.dispatcher.Run),
	})
	r.admin.HandleDeadLetters(r.dispatcher.Letters())
	return nil
}
