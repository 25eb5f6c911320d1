package runtime

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"reflect"
	"sync"

	"holdfast/internal/api"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
)

// BrokerAddresses returns the addresses that the local broker listens on, in the config's order.
func (r *Runtime) BrokerAddresses() []string {
	addresses := make([]string, len(r.listeners))
	for i, l := range r.listeners {
		addresses[i] = l.Addr().String()
	}
	return addresses
}

// bindListeners comes before the service, whose recovery publishes wills: a start that then fails should not.
func (r *Runtime) bindListeners(_ context.Context, cfg *config.Config) error {
	certificates, err := loadCertificates(cfg.Broker.Listeners)
	if err != nil {
		return configError{err}
	}
	r.parts.add(part{prepare: r.prepareListeners, stop: r.closeListeners})
	for i, endpoint := range cfg.Broker.Listeners {
		l, err := listener.Listen(listener.Options{
			Address: endpoint.Address, TLS: certificates[i], WebSocket: endpoint.WebSocket, Proxies: endpoint.Proxies(), Logger: r.logger.Named("broker"),
		})
		if err != nil {
			return err
		}
		r.listeners = append(r.listeners, l)
	}
	return nil
}

func (r *Runtime) closeListeners(context.Context) error {
	for _, l := range r.listeners {
		_ = l.Close() // it may be closed already
	}
	return nil
}

// acceptClients is the last part to start that clients see, so a stop first turns new ones away.
func (r *Runtime) acceptClients(_ context.Context, cfg *config.Config) error {
	var accepting sync.WaitGroup
	for i, endpoint := range cfg.Broker.Listeners {
		l := r.listeners[i]
		accepting.Go(func() {
			for socket, err := l.Accept(); err == nil; socket, err = l.Accept() {
				r.admit(socket, &endpoint)
			}
		})
		r.logger.Info("listening", "address", l.Addr().String(), "tls", endpoint.TLS != nil, "websocket", endpoint.WebSocket)
	}
	r.parts.add(part{stop: func(ctx context.Context) error {
		defer accepting.Wait()
		return r.closeListeners(ctx)
	}})
	return nil
}

// admit hands a new connection to the broker, or ends it if none runs. It does not block.
func (r *Runtime) admit(socket net.Conn, endpoint *config.Listener) {
	if s := r.service.Load(); s != nil {
		s.broker.Admit(socket, endpoint)
	} else {
		listener.Abort(socket)
	}
}

func loadCertificates(endpoints []config.Listener) (certificates []*tls.Config, err error) {
	certificates = make([]*tls.Config, len(endpoints))
	for i, endpoint := range endpoints {
		if certificates[i], err = endpoint.TLS.Server(); err != nil {
			return nil, fmt.Errorf("listener %s: %w", endpoint.Address, err)
		}
	}
	return certificates, nil
}

// prepareListeners relies on config.RestartKeys to refuse any other set of listeners.
func (r *Runtime) prepareListeners(_ context.Context, current, next *config.Config, plan *api.Plan) func() {
	certificates, err := loadCertificates(next.Broker.Listeners)
	if err != nil {
		plan.Refuse("%v", err)
		return nil
	}
	return func() {
		for i, endpoint := range next.Broker.Listeners {
			r.listeners[i].SetProxies(endpoint.Proxies())
			if reflect.DeepEqual(endpoint.TLS, current.Broker.Listeners[i].TLS) {
				continue
			}
			r.listeners[i].SetTLS(certificates[i])
			if s := r.service.Load(); s != nil {
				s.broker.DisconnectUntrusted(endpoint.Address, r.listeners[i].StillTrusts)
			}
		}
	}
}
