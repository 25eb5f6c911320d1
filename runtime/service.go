package runtime

import (
	"context"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/durability"
	"holdfast/internal/admin"
	"holdfast/internal/archive"
	"holdfast/internal/broker"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
	"holdfast/internal/store"
)

// service is all that runs on an open log. A process can stop one and start
// another, while its ports stay open. The fields do not change once it has started.
type service struct {
	runtime *Runtime
	logger  hclog.Logger
	log     *durability.Log
	// identity names this node to upstreams and in loop marks.
	identity string
	term     *term // nil on a single node

	parts  parts
	routes admin.Routes

	store      *store.Store     // holds the ledger and the leases
	archive    *archive.Archive // nil when the archive is off
	dispatcher *dispatch.Dispatcher
	broker     *broker.Broker
}

// startService runs the current config on a log, which stays the caller's to close after stopService.
func (r *Runtime) startService(ctx context.Context, log *durability.Log, term *term) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	cfg := r.config.Load()
	s := &service{runtime: r, logger: r.logger, log: log, identity: cfg.Identity(r.nodeID), term: term}
	for _, start := range []func(*config.Config) error{
		s.readClock, s.reportLog, s.startStore, s.startArchive, s.startDispatch, s.startBroker, s.limitResources, s.followClock, s.startSessions,
	} {
		err := ctx.Err()
		if err == nil {
			err = start(cfg)
		}
		if err != nil {
			stopping, cancel := context.WithTimeout(context.Background(), stopTimeout)
			defer cancel()
			return s.parts.stop(stopping, err)
		}
	}
	r.admin.SetServiceRoutes(&s.routes)
	r.service.Store(s)
	return nil
}

// stopService settles what is in flight while ctx lasts. It does nothing if no service runs.
func (r *Runtime) stopService(ctx context.Context) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	s := r.service.Swap(nil)
	if s == nil {
		return nil
	}
	r.admin.SetServiceRoutes(nil)
	return s.parts.stop(ctx, nil)
}

// serve runs one service for the life of the process, or leaves it to the cluster to say when.
func (r *Runtime) serve(ctx context.Context, cfg *config.Config) error {
	if cfg.Cluster != nil {
		return r.joinCluster(ctx, cfg)
	}
	r.parts.add(part{stop: r.stopService})
	return r.startService(ctx, r.log, nil)
}

func (s *service) expose(metrics ...prometheus.Collector) error {
	return s.runtime.expose(&s.parts, metrics...)
}
