// Package port is the one socket on which the members of a cluster reach each
// other. Each connection is encrypted, proves the secret at both ends, and then
// carries one stream of a named kind.
package port

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

const (
	greetingTimeout = 5 * time.Second
	acceptPause     = 50 * time.Millisecond
)

// Options say who a member is.
type Options struct {
	Listen, Name, NodeID, Secret string
	// ClusterID is empty until the member has one.
	ClusterID func() (id, replaces string)
	Logger    hclog.Logger
}

// Port accepts and opens streams until Close.
type Port struct {
	options  Options
	tls      *tls.Config
	socket   net.Listener
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
	refusals rate.Sometimes

	mu    sync.Mutex
	kinds map[string]*listener // under mu
}

// Open binds the port.
func Open(options Options) (*Port, error) {
	p := &Port{options: options, kinds: map[string]*listener{}, refusals: rate.Sometimes{Interval: time.Minute}}
	var err error
	if p.tls, err = tlsConfig(options.Secret); err != nil {
		return nil, err
	}
	if p.socket, err = net.Listen("tcp", options.Listen); err != nil {
		return nil, err
	}
	p.life, p.end = context.WithCancel(context.Background())
	p.running.Go(p.accept)
	return p, nil
}

// Addr is where the port listens.
func (p *Port) Addr() net.Addr { return p.socket.Addr() }

// Close ends every listener. Streams that were handed out stay their owners' to close.
func (p *Port) Close() {
	p.end()
	_ = p.socket.Close()
	p.running.Wait()
}

func (p *Port) greeting(kind string) greeting {
	g := greeting{Version: protocolVersion, Name: p.options.Name, NodeID: p.options.NodeID, Kind: kind}
	g.ClusterID, g.Replaces = p.options.ClusterID()
	return g
}

// Dial looks the address up anew. The context bounds only the opening.
func (p *Port) Dial(ctx context.Context, nodeID, address, kind string) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("member %s: %w", nodeID, err)
	}
	stream := tls.Client(socket, p.tls)
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	if err = p.greet(stream, nodeID, kind); !keep() {
		err = errors.New("it does not answer")
	}
	if err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("member %s at %s: %w", nodeID, address, err)
	}
	return stream, nil
}

func (p *Port) greet(stream *tls.Conn, nodeID, kind string) error {
	own := p.greeting(kind)
	if err := Send(stream, own); errors.Is(err, errOtherSecret) {
		return p.refuse(nodeID, stream, err)
	} else if err != nil {
		return err
	}
	peer, err := Receive[greeting](stream)
	if err != nil {
		return err
	}
	switch err := own.admits(peer); {
	case err != nil:
		return p.refuse(nodeID, stream, err)
	case peer.NodeID != nodeID:
		return p.refuse(nodeID, stream, fmt.Errorf("the node there is %q; check node_id and cluster.members", peer.NodeID))
	case peer.Kind != kind:
		return errors.New("it is not ready")
	}
	return nil
}

// refuse logs a mistake in the setup now and then, since waiting will not mend it.
func (p *Port) refuse(nodeID string, stream net.Conn, reason error) error {
	p.refusals.Do(func() {
		p.options.Logger.Warn("refused a node", "node_id", nodeID, "address", stream.RemoteAddr(), "reason", reason)
	})
	return reason
}

func (p *Port) accept() {
	for p.life.Err() == nil {
		socket, err := p.socket.Accept()
		if err != nil {
			time.Sleep(acceptPause) // out of descriptors, or closed
			continue
		}
		p.running.Go(func() {
			if !p.admit(socket) {
				_ = socket.Close()
			}
		})
	}
}

// admit reports whether a listener has taken the connection.
func (p *Port) admit(socket net.Conn) bool {
	ctx, cancel := context.WithTimeout(p.life, greetingTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	stream := tls.Server(socket, p.tls)
	peer, err := Receive[greeting](stream)
	if err != nil {
		p.options.Logger.Debug("refused a connection to the cluster's port", "from", socket.RemoteAddr(), "error", err)
		return false
	}
	own := p.greeting("")
	p.mu.Lock()
	l := p.kinds[peer.Kind]
	p.mu.Unlock()
	if err := own.admits(peer); err != nil {
		_ = p.refuse(peer.NodeID, stream, err)
	} else if l != nil {
		own.Kind = peer.Kind
	}
	if Send(stream, own) != nil || own.Kind == "" || !keep() {
		return false
	}
	select {
	case l.streams <- stream:
		return true
	case <-l.life.Done():
	case <-ctx.Done():
	}
	return false
}

// Listen yields the streams of a kind. They are refused while it has no listener.
func (p *Port) Listen(kind string) net.Listener {
	l := &listener{port: p, kind: kind, streams: make(chan net.Conn)}
	l.life, l.end = context.WithCancel(p.life)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kinds[kind] = l
	return l
}

type listener struct {
	port    *Port
	kind    string
	streams chan net.Conn
	life    context.Context
	end     context.CancelFunc
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case stream := <-l.streams:
		return stream, nil
	case <-l.life.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.end()
	l.port.mu.Lock()
	defer l.port.mu.Unlock()
	if l.port.kinds[l.kind] == l {
		delete(l.port.kinds, l.kind)
	}
	return nil
}

func (l *listener) Addr() net.Addr { return l.port.Addr() }

// Abort closes a stream at once. Close would first wait to say goodbye.
func Abort(stream net.Conn) {
	if secured, ok := stream.(*tls.Conn); ok {
		stream = secured.NetConn()
	}
	_ = stream.Close()
}
