package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"holdfast/internal/api"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
)

// port is a listener of the local broker, bound.
type port struct {
	*listener.Listener
	// endpoint is as it was when the port was bound. Its clients share it, so it never changes.
	endpoint *config.Listener
	// tls is what the port serves now. Runtime.changing guards it.
	tls *config.TLS
}

// ports are the local broker's listeners.
type ports struct {
	// bound is in the config's order. Only a start and a reload replace it.
	bound     atomic.Pointer[[]*port]
	accepting sync.WaitGroup
}

func (p *ports) all() []*port {
	if bound := p.bound.Load(); bound != nil {
		return *bound
	}
	return nil
}

// BrokerAddresses returns the addresses that the local broker listens on, in the config's order.
func (r *Runtime) BrokerAddresses() []string {
	addresses := []string{}
	for _, p := range r.listeners.all() {
		addresses = append(addresses, p.Addr().String())
	}
	return addresses
}

// bindListeners comes before the service, whose recovery publishes wills: a start that then fails should not.
func (r *Runtime) bindListeners(_ context.Context, cfg *config.Config) error {
	if err := checkCertificates(cfg.Broker.Listeners); err != nil {
		return configError{err}
	}
	bound := make([]*port, len(cfg.Broker.Listeners))
	if _, err := r.bindMissing(bound, cfg.Broker.Listeners); err != nil {
		return err
	}
	r.listeners.bound.Store(&bound)
	r.parts.add(part{prepare: r.prepareListeners, stop: r.closeListeners})
	return nil
}

func (r *Runtime) bind(endpoint config.Listener) (*port, error) {
	certificates, err := endpoint.TLS.Server()
	if err != nil {
		return nil, err
	}
	l, err := listener.Listen(listener.Options{
		Address: endpoint.Address, TLS: certificates, WebSocket: endpoint.WebSocket, Compression: endpoint.Compression,
		Proxies: endpoint.Proxies(), Logger: r.logger.Named("broker"),
	})
	return &port{Listener: l, endpoint: &endpoint, tls: endpoint.TLS}, err
}

// bindMissing fills the gaps in bound, all or none, and returns the ports that it added.
func (r *Runtime) bindMissing(bound []*port, endpoints []config.Listener) (added []*port, err error) {
	for i, endpoint := range endpoints {
		if bound[i] != nil {
			continue
		}
		if bound[i], err = r.bind(endpoint); err != nil {
			closePorts(added)
			return nil, err
		}
		added = append(added, bound[i])
	}
	return added, nil
}

func closePorts(ports []*port) {
	for _, p := range ports {
		_ = p.Close() // it may be closed already
	}
}

func (r *Runtime) closeListeners(context.Context) error {
	closePorts(r.listeners.all())
	return nil
}

// acceptClients is the last part to start that clients see, so a stop first turns new ones away.
func (r *Runtime) acceptClients(context.Context, *config.Config) error {
	for _, p := range r.listeners.all() {
		r.accept(p)
	}
	r.parts.add(part{stop: func(ctx context.Context) error {
		defer r.listeners.accepting.Wait()
		return r.closeListeners(ctx)
	}})
	return nil
}

func (r *Runtime) accept(p *port) {
	r.listeners.accepting.Go(func() {
		for socket, err := p.Accept(); err == nil; socket, err = p.Accept() {
			r.admit(socket, p.endpoint)
		}
	})
	r.logger.Info("listening", "address", p.Addr().String(), "tls", p.tls != nil, "websocket", p.endpoint.WebSocket)
}

// admit hands a new connection to the broker, which may be another member's, or ends it if none runs. It does not block.
func (r *Runtime) admit(socket net.Conn, endpoint *config.Listener) {
	if f := r.front.Load(); f != nil {
		f.relay.Admit(socket, endpoint)
	} else if s := r.service.Load(); s != nil {
		s.broker.Admit(socket, endpoint)
	} else {
		listener.Abort(socket)
	}
}

func checkCertificates(endpoints []config.Listener) error {
	for _, endpoint := range endpoints {
		if _, err := endpoint.TLS.Server(); err != nil {
			return fmt.Errorf("listener %s: %w", endpoint.Address, err)
		}
	}
	return nil
}

// serves reports whether the port can go on as the endpoint. Certificates and trusted proxies change in place.
func (p *port) serves(endpoint config.Listener) bool {
	if (endpoint.TLS == nil) != (p.tls == nil) {
		return false
	}
	endpoint.TLS, endpoint.ProxyProtocol = p.endpoint.TLS, p.endpoint.ProxyProtocol
	return reflect.DeepEqual(endpoint, *p.endpoint)
}

// match returns the port that stays for each endpoint, or nil, and the ports that go.
func (p *ports) match(endpoints []config.Listener) (staying, going []*port) {
	staying, going = make([]*port, len(endpoints)), slices.Clone(p.all())
	for i, endpoint := range endpoints {
		if at := slices.IndexFunc(going, func(p *port) bool { return p.serves(endpoint) }); at >= 0 {
			staying[i] = going[at]
			going = slices.Delete(going, at, at+1)
		}
	}
	return staying, going
}

// blocks reports whether the port may have to close before the endpoint can be bound.
func (p *port) blocks(endpoint config.Listener) bool {
	_, own, _ := net.SplitHostPort(p.Addr().String())
	_, wanted, _ := net.SplitHostPort(endpoint.Address)
	return own == wanted
}

// prepareListeners tries each new address, so that a plan shows one that is taken. Its
// step is for the ports that stay; moveListeners has dealt with the others by then.
func (r *Runtime) prepareListeners(_ context.Context, _, next *config.Config, plan *api.Plan) func() {
	endpoints := next.Broker.Listeners
	if err := checkCertificates(endpoints); err != nil {
		plan.Refuse("%v", err)
		return nil
	}
	staying, going := r.listeners.match(endpoints)
	for _, p := range going {
		plan.RemoveListeners = append(plan.RemoveListeners, p.endpoint.Address)
	}
	for i, endpoint := range endpoints {
		if staying[i] != nil {
			continue
		}
		plan.AddListeners = append(plan.AddListeners, endpoint.Address)
		if slices.ContainsFunc(going, func(p *port) bool { return p.blocks(endpoint) }) {
			continue
		}
		if trial, err := r.bind(endpoint); err != nil {
			plan.Refuse("%v", err)
		} else {
			_ = trial.Close()
		}
	}
	return func() {
		for i, p := range r.listeners.all() {
			r.updatePort(p, endpoints[i])
		}
	}
}

func (r *Runtime) updatePort(p *port, endpoint config.Listener) {
	p.SetProxies(endpoint.Proxies())
	if reflect.DeepEqual(endpoint.TLS, p.tls) {
		return
	}
	certificates, _ := endpoint.TLS.Server() // prepare has checked them, and the config holds their content
	p.tls = endpoint.TLS
	p.SetTLS(certificates)
	if s := r.service.Load(); s != nil {
		s.broker.DisconnectUntrusted(endpoint.Address, p.StillTrusts)
	}
	if f := r.front.Load(); f != nil {
		f.relay.DisconnectUntrusted(endpoint.Address, p.StillTrusts)
	}
}

// moveListeners is the one step of a reload that can fail, since only binding an address
// proves it free. It comes first, and on failure leaves the listeners and their clients as they were.
func (r *Runtime) moveListeners(current, next *config.Config) error {
	endpoints := next.Broker.Listeners
	bound, going := r.listeners.match(endpoints)
	blocking := slices.DeleteFunc(slices.Clone(going), func(p *port) bool { return !slices.ContainsFunc(endpoints, p.blocks) })
	closePorts(blocking)
	added, err := r.bindMissing(bound, endpoints)
	if err != nil {
		return api.Errorf(api.Conflict, "%v", errors.Join(err, r.reopen(blocking, current)))
	}
	r.listeners.bound.Store(&bound)
	closePorts(going)
	for _, p := range going {
		if s := r.service.Load(); s != nil {
			s.broker.DisconnectListener(p.endpoint)
		}
		if f := r.front.Load(); f != nil {
			f.relay.DisconnectListener(p.endpoint)
		}
		r.logger.Info("stopped listening", "address", p.Addr().String())
	}
	for _, p := range added {
		r.accept(p)
	}
	return nil
}

// reopen binds again the ports that were closed for a reload that failed.
func (r *Runtime) reopen(closed []*port, current *config.Config) (err error) {
	bound := slices.Clone(r.listeners.all())
	for _, p := range closed {
		at := slices.Index(bound, p)
		endpoint := current.Broker.Listeners[at]
		endpoint.Address = p.Addr().String()
		again, problem := r.bind(endpoint)
		if problem != nil {
			err = errors.Join(err, fmt.Errorf("%s could not be opened again, and stays closed until a restart: %w", p.endpoint.Address, problem))
			continue
		}
		again.endpoint, bound[at] = p.endpoint, again
		r.accept(again)
	}
	r.listeners.bound.Store(&bound)
	return err
}
