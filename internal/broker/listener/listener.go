// Package listener accepts the connections of local clients: TCP, TLS and
// mutual TLS, each with or without WebSocket.
//
// Accept does no handshake. TLS and WebSocket run theirs within the first Read
// or Write, under the connection's deadline, so a slow peer delays nobody else
// and the broker's connection limit and connect timeout cover it.
package listener

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

const firstAcceptPause, longestAcceptPause = 5 * time.Millisecond, time.Second

// Options describe one listener.
type Options struct {
	// Address is host:port. An IPv4 address serves IPv4 alone; [::] or no host serves both families.
	Address string
	// TLS is nil for a plain listener.
	TLS       *tls.Config
	WebSocket bool
	// Compression offers permessage-deflate to WebSocket clients.
	Compression bool
	// Proxies are the networks whose PROXY header is trusted.
	Proxies []netip.Prefix
	Logger  hclog.Logger
}

// Listener is a net.Listener whose certificates can be replaced. A plain
// connection is a bare *net.TCPConn.
type Listener struct {
	net.Listener
	tls                    atomic.Pointer[tls.Config]
	proxies                atomic.Pointer[[]netip.Prefix]
	webSocket, compression bool
	logger                 hclog.Logger
}

// Listen binds the address.
func Listen(o Options) (*Listener, error) {
	network := "tcp"
	if address, err := netip.ParseAddrPort(o.Address); err == nil && address.Addr().Is4() {
		network = "tcp4" // Go would widen 0.0.0.0 to IPv6 too
	}
	tcp, err := net.Listen(network, o.Address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is already in use; stop what listens there, or change broker.listeners", o.Address)
	case err != nil:
		return nil, fmt.Errorf("%w; check the address in broker.listeners", err)
	}
	l := &Listener{Listener: tcp, webSocket: o.WebSocket, compression: o.Compression, logger: o.Logger}
	if l.logger == nil {
		l.logger = hclog.NewNullLogger()
	}
	l.SetTLS(o.TLS)
	l.SetProxies(o.Proxies)
	return l, nil
}

// SetTLS applies to the connections accepted from now on. Session tickets
// issued under the previous configuration no longer resume.
func (l *Listener) SetTLS(config *tls.Config) { l.tls.Store(config) }

// Accept waits for a connection. It rides out passing faults, such as a lack
// of file descriptors, and fails only once the listener is closed.
func (l *Listener) Accept() (net.Conn, error) {
	for pause := firstAcceptPause; ; pause = min(2*pause, longestAcceptPause) {
		conn, err := l.Listener.Accept()
		if err == nil {
			return l.wrap(conn), nil
		}
		if errors.Is(err, net.ErrClosed) {
			return nil, err
		}
		l.logger.Warn("cannot accept a connection; if files have run out, raise the open-file limit", "error", err, "retry_in", pause)
		time.Sleep(pause)
	}
}

func (l *Listener) wrap(conn net.Conn) net.Conn {
	if trusted := *l.proxies.Load(); len(trusted) > 0 {
		conn = withProxyHeader(conn, trusted)
	}
	if config := l.tls.Load(); config != nil {
		conn = tls.Server(conn, config)
	}
	if l.webSocket && l.compression {
		conn = &webSocketConn{Conn: conn, compression: newCompression()}
	} else if l.webSocket {
		conn = &webSocketConn{Conn: conn}
	}
	return conn
}

// StillTrusts reports whether the present client authorities and revocation lists would admit a
// connection that has finished its handshake, for use after SetTLS.
func (l *Listener) StillTrusts(conn net.Conn) bool {
	config := l.tls.Load()
	if config == nil || config.ClientAuth != tls.RequireAndVerifyClientCert {
		return true
	}
	if _, ok := conn.(Relayed); ok {
		return true // the member that it dialled has the certificate, and judges it
	}
	chain := state(conn).PeerCertificates
	if len(chain) == 0 {
		return false
	}
	options := x509.VerifyOptions{
		Roots: config.ClientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := chain[0].Verify(options)
	if err == nil && config.VerifyConnection != nil {
		err = config.VerifyConnection(tls.ConnectionState{PeerCertificates: chain, VerifiedChains: chains})
	}
	return err == nil
}

// PeerName returns the common name in the client's verified certificate, or "".
// Call it after the first Read.
func PeerName(conn net.Conn) string {
	if relayed, ok := conn.(Relayed); ok {
		return relayed.PeerName()
	}
	if chains := state(conn).VerifiedChains; len(chains) > 0 {
		return chains[0][0].Subject.CommonName
	}
	return ""
}

// Abort closes the socket at once, ending any Read or Write. Close, which first
// says goodbye on TLS and WebSocket, can block for seconds.
func Abort(conn net.Conn) {
	if socket, ok := conn.(*webSocketConn); ok {
		socket.compression.stop()
	}
	_ = socketOf(conn).Close()
}

// socketOf returns what lies below WebSocket, TLS and the PROXY header.
func socketOf(conn net.Conn) net.Conn {
	conn = belowWebSocket(conn)
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if proxied, ok := conn.(*proxiedConn); ok {
		conn = proxied.socket
	}
	return conn
}

func state(conn net.Conn) tls.ConnectionState {
	if secure, ok := belowWebSocket(conn).(*tls.Conn); ok {
		return secure.ConnectionState()
	}
	return tls.ConnectionState{}
}

func belowWebSocket(conn net.Conn) net.Conn {
	if socket, ok := conn.(*webSocketConn); ok {
		return socket.Conn
	}
	return conn
}
