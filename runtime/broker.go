package runtime

import (
	"context"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/broker"
	"holdfast/internal/broker/access"
	"holdfast/internal/config"
)

func (s *service) startBroker(cfg *config.Config) error {
	policy, err := s.loadPolicy(cfg)
	if err != nil {
		return configError{err}
	}
	s.broker, err = broker.New(broker.Options{
		Log: s.log, Config: cfg.Broker, Persist: cfg.Durability.Persist,
		Policy: policy, WillGrace: willGrace(cfg), Gate: s.dispatcher, Tracer: s.dispatcher.Tracer(), Logger: s.logger.Named("broker"),
	})
	if err != nil {
		return err
	}
	s.dispatcher.Attach(s.broker)
	s.routes.HandleBroker(s.broker)
	s.routes.HandleDiagnosis(s.dispatcher.Tracer(), func(request api.ExplainRequest) (api.Explanation, error) {
		return s.dispatcher.Explain(s.runtime.config.Load(), request)
	})
	s.parts.add(part{describe: s.describeBroker, prepare: s.prepareBroker, stop: s.broker.Shutdown})
	return s.expose(s.broker)
}

func (s *service) describeBroker(status *api.Status) {
	stats := s.broker.Stats()
	status.Broker = api.BrokerStatus{
		Listeners: s.runtime.BrokerAddresses(), Clients: stats.Connected, Sessions: stats.Sessions, Subscriptions: stats.Subscriptions,
		Retained: stats.Retained, Queued: stats.Queued, Received: stats.Received, Sent: stats.Sent, Dropped: stats.Dropped,
	}
}

func (s *service) prepareBroker(_ context.Context, _, next *config.Config, plan *api.Plan) func() {
	policy, err := access.Load(next.Broker.PasswordFile, next.Broker.ACLFile)
	if err != nil {
		plan.Refuse("%v", err)
		return nil
	}
	return func() {
		s.broker.SetWillGrace(willGrace(next))
		s.broker.Reconfigure(next.Broker, policy)
	}
}

func willGrace(cfg *config.Config) time.Duration {
	if cfg.Cluster == nil {
		return 0
	}
	return cfg.Cluster.WillGrace
}
