package runtime

import (
	"context"
	"net"

	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/cluster/relay"
	"holdfast/internal/config"
)

// The kinds of stream on the cluster's port that carry clients and requests.
const clientStreams, adminStreams = "clients", "admin"

// front makes any member look like the leader, to clients and on the admin port.
type front struct {
	relay  *relay.Relay
	survey *survey
}

func (r *Runtime) startFront(_ context.Context, cfg *config.Config) error {
	if r.cluster == nil {
		r.admin.StandAlone()
		return nil
	}
	dial := func(kind string) func(context.Context, string) (net.Conn, error) {
		return func(ctx context.Context, nodeID string) (net.Conn, error) { return r.cluster.Dial(ctx, nodeID, kind) }
	}
	peers := admin.NewPeers(r.nodeID, r.cluster, dial(adminStreams))
	f := &front{survey: newSurvey(r, peers)}
	f.survey.noteConfig(cfg)
	f.relay = relay.New(relay.Options{
		NodeID: r.nodeID, Member: r.cluster, Dial: dial(clientStreams), IsSilent: f.survey.isSilent, Logger: r.logger.Named("broker"),
		Limits: func() config.Broker { return r.config.Load().Broker },
		Broker: func() relay.Broker {
			if s := r.service.Load(); s != nil {
				return s.broker
			}
			return nil
		},
	})
	f.relay.SetMaxMemory(cfg.MemoryLimit())
	r.parts.add(part{prepare: func(_ context.Context, _, next *config.Config, _ *api.Plan) func() {
		return func() { f.relay.SetMaxMemory(next.MemoryLimit()) }
	}})
	f.survey.onAway = f.relay.DropGuestsOf
	r.front.Store(f)
	r.admin.JoinCluster(peers)

	r.parts.add(part{stop: background(func(ctx context.Context) { f.relay.Run(ctx, r.cluster.Listen(clientStreams)) })})
	r.parts.add(part{stop: background(func(ctx context.Context) { r.admin.ServePeers(ctx, r.cluster.Listen(adminStreams), f.survey) })})
	r.parts.add(part{prepare: f.survey.prepare, stop: background(f.survey.run)})
	return r.expose(&r.parts, clusterMetrics{f})
}
