package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/broker/access"
	"holdfast/internal/cluster"
	"holdfast/internal/config"
)

// leaderService is the service as a cluster starts and stops it, each time that this member leads.
type leaderService struct {
	runtime *Runtime
	// policy is that of the running config. Its files may hold a mistake by the time of a failover.
	policy atomic.Pointer[access.Policy]
}

// term is what a cluster gives the service of its leader.
type term struct {
	lease  *cluster.Lease
	policy *atomic.Pointer[access.Policy]
}

// joinCluster returns at once. Until this member leads, or knows who does, it is only live.
func (r *Runtime) joinCluster(_ context.Context, cfg *config.Config) (err error) {
	leader := &leaderService{runtime: r}
	policy, err := access.Load(cfg.Broker.PasswordFile, cfg.Broker.ACLFile)
	if err != nil {
		return configError{err}
	}
	leader.policy.Store(policy)
	r.cluster, err = cluster.Start(cluster.Options{Config: cfg, Service: leader, Fail: r.fail, Logger: r.logger.Named("cluster")})
	if errors.As(err, new(*net.OpError)) {
		return listenError("cluster.listen", cfg.Cluster.Listen, err)
	} else if err != nil {
		return err
	}
	r.parts.add(part{prepare: leader.prepare, stop: func(ctx context.Context) error {
		r.cluster.Resign(ctx)
		r.cluster.Close()
		return nil
	}})
	return nil
}

func (l *leaderService) prepare(_ context.Context, current, next *config.Config, plan *api.Plan) func() {
	if next.Cluster != nil && next.Cluster.Secret != current.Cluster.Secret {
		plan.Refuse("the secret in cluster.secret_file cannot change while Holdfast runs; restart every member to apply it, or put it back")
	}
	policy, err := access.Load(next.Broker.PasswordFile, next.Broker.ACLFile)
	return func() {
		if l.runtime.cluster.Reconfigure(next); err == nil { // loading the config has checked the files
			l.policy.Store(policy)
		}
	}
}

func (l *leaderService) Start(log *durability.Log, lease *cluster.Lease) error {
	r := l.runtime
	select {
	case <-r.started:
	case <-log.Failed():
		return log.Err()
	}
	return r.startService(context.Background(), log, &term{lease, &l.policy})
}

func (l *leaderService) Stop(ctx context.Context) {
	// Once another member may lead, clients are not kept waiting for the sessions, which stop first.
	if s := l.runtime.service.Load(); s != nil {
		defer context.AfterFunc(ctx, func() { _ = s.broker.Shutdown(ctx) })()
	}
	if err := l.runtime.stopService(ctx); err != nil {
		l.runtime.logger.Warn("the service did not stop cleanly", "error", err)
	}
}

func (s *service) loadPolicy(cfg *config.Config) (*access.Policy, error) {
	if s.term != nil {
		return s.term.policy.Load(), nil
	}
	return access.Load(cfg.Broker.PasswordFile, cfg.Broker.ACLFile)
}

// checkNotMember keeps a member's folder from being served alone, beside its cluster and without its newest commits.
func checkNotMember(cfg *config.Config) error {
	if cluster.HasJoined(cfg) {
		return fmt.Errorf("the data folder %s is that of a cluster's member; put the cluster section back, "+
			"or make a single node of it with `holdfast backup` and `holdfast restore`", cfg.DataDir)
	}
	return nil
}
