package runtime

import (
	"context"
	"crypto/tls"
	"fmt"
	"reflect"

	"holdfast/internal/api"
	"holdfast/internal/broker"
	"holdfast/internal/broker/access"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
)

type brokerPart struct {
	broker    *broker.Broker
	listeners []*listener.Listener // in the config's order
}

// BrokerAddresses returns the addresses that the local broker listens on, in the config's order.
func (r *Runtime) BrokerAddresses() []string {
	addresses := make([]string, len(r.listeners))
	for i, l := range r.listeners {
		addresses[i] = l.Addr().String()
	}
	return addresses
}

func (r *Runtime) startBroker(_ context.Context, cfg *config.Config) error {
	policy, certificates, err := loadAccess(cfg.Broker)
	if err != nil {
		return configError{err}
	}
	// Bind first: recovery publishes wills, which a start that then fails should not do.
	if err = r.listen(cfg.Broker.Listeners, certificates); err == nil {
		r.broker, err = broker.New(broker.Options{
			Log: r.log, Config: cfg.Broker, Persist: cfg.Durability.Persist,
			Policy: policy, Gate: r.dispatcher, Logger: r.logger.Named("broker"),
		})
	}
	if err != nil {
		for _, l := range r.listeners {
			l.Close()
		}
		return err
	}
	r.dispatcher.Attach(r.broker)
	r.metrics.MustRegister(r.broker)
	r.admin.HandleBroker(r.broker)
	r.add(part{describe: r.describeBroker, prepare: r.prepareBroker, stop: r.broker.Shutdown})
	for i, endpoint := range cfg.Broker.Listeners {
		r.broker.Serve(r.listeners[i], endpoint)
		r.logger.Info("listening", "address", r.listeners[i].Addr().String(), "tls", endpoint.TLS != nil, "websocket", endpoint.WebSocket)
	}
	return nil
}

// loadAccess returns the passwords and ACLs, and each listener's TLS settings.
func loadAccess(settings config.Broker) (*access.Policy, []*tls.Config, error) {
	policy, err := access.Load(settings.PasswordFile, settings.ACLFile)
	if err != nil {
		return nil, nil, err
	}
	certificates := make([]*tls.Config, len(settings.Listeners))
	for i, endpoint := range settings.Listeners {
		if certificates[i], err = endpoint.TLS.Server(); err != nil {
			return nil, nil, fmt.Errorf("listener %s: %w", endpoint.Address, err)
		}
	}
	return policy, certificates, nil
}

func (r *Runtime) listen(endpoints []config.Listener, certificates []*tls.Config) error {
	for i, endpoint := range endpoints {
		l, err := listener.Listen(listener.Options{
			Address: endpoint.Address, TLS: certificates[i], WebSocket: endpoint.WebSocket, Logger: r.logger.Named("broker"),
		})
		if err != nil {
			return err
		}
		r.listeners = append(r.listeners, l)
	}
	return nil
}

func (r *Runtime) describeBroker(status *api.Status) {
	stats := r.broker.Stats()
	status.Broker = api.BrokerStatus{
		Listeners: r.BrokerAddresses(), Clients: stats.Connected, Sessions: stats.Sessions, Subscriptions: stats.Subscriptions,
		Retained: stats.Retained, Queued: stats.Queued, Received: stats.Received, Sent: stats.Sent, Dropped: stats.Dropped,
	}
}

// prepareBroker relies on config.RestartKeys to refuse any other set of listeners.
func (r *Runtime) prepareBroker(_ context.Context, current, next *config.Config, plan *api.Plan) func() {
	policy, certificates, err := loadAccess(next.Broker)
	if err != nil {
		plan.Refuse("%v", err)
		return nil
	}
	return func() {
		r.broker.Reconfigure(next.Broker, policy)
		for i, endpoint := range next.Broker.Listeners {
			if !reflect.DeepEqual(endpoint.TLS, current.Broker.Listeners[i].TLS) {
				r.listeners[i].SetTLS(certificates[i])
				r.broker.DisconnectUntrusted(endpoint.Address, r.listeners[i].StillTrusts)
			}
		}
	}
}
