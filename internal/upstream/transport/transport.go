// Package transport opens the TCP stream to an upstream, directly or through a
// proxy, and counts its bytes. MQTT and AMQP links both start from it.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
)

// Meter counts bytes at the socket, so the handshakes and framing of a proxy,
// TLS and WebSocket are included, and TCP's own headers are not.
type Meter struct{ Sent, Received atomic.Uint64 }

// Dialer opens streams. The zero value dials directly and counts nothing.
type Dialer struct {
	// Proxy has the scheme http, https or socks5, a port, and any credentials.
	Proxy *url.URL
	// ProxyTLS serves an https proxy; nil trusts the system's roots.
	ProxyTLS *tls.Config
	Meter    *Meter
	// MayWrite, if set, is asked before each write, for a protocol whose client cannot ask itself.
	MayWrite func() error
}

// Dial returns a stream to host:port. Every byte passes through what wrap makes
// of the socket. The context bounds only the call.
func (d Dialer) Dial(ctx context.Context, address string, wrap func(*net.TCPConn) (net.Conn, error)) (net.Conn, error) {
	next := address
	if d.Proxy != nil {
		next = d.Proxy.Host
	}
	var dialer net.Dialer
	tcp, err := dialer.DialContext(ctx, "tcp", next)
	if err != nil {
		return nil, d.blameProxy(err)
	}
	stream, err := wrap(tcp.(*net.TCPConn))
	if d.Meter != nil {
		stream = metered{stream, d.Meter}
	}
	if d.MayWrite != nil {
		stream = fenced{stream, d.MayWrite}
	}
	if err == nil && d.Proxy != nil {
		stopWatching := context.AfterFunc(ctx, func() { _ = tcp.Close() })
		if stream, err = d.tunnel(ctx, stream, address); !stopWatching() {
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		_ = tcp.Close()
		return nil, d.blameProxy(err)
	}
	return stream, nil
}

type fenced struct {
	net.Conn
	mayWrite func() error
}

func (c fenced) Write(p []byte) (int, error) {
	if err := c.mayWrite(); err != nil {
		_ = c.Close()
		return 0, err
	}
	return c.Conn.Write(p)
}

type metered struct {
	net.Conn
	meter *Meter
}

func (c metered) Read(p []byte) (int, error) {
	count, err := c.Conn.Read(p)
	c.meter.Received.Add(uint64(count))
	return count, err
}

func (c metered) Write(p []byte) (int, error) {
	count, err := c.Conn.Write(p)
	c.meter.Sent.Add(uint64(count))
	return count, err
}

type loginRefused struct{ error }

func (e loginRefused) Unwrap() error { return e.error }

// RefusedLogin marks an error as a peer's refusal of our credentials.
func RefusedLogin(err error) error { return loginRefused{err} }

// IsRefusedLogin reports whether an error is so marked, or is a TLS peer's
// refusal of our certificate. Trying again soon is unlikely to help.
func IsRefusedLogin(err error) bool {
	// crypto/tls has no type for an alert that it received.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		text := alert.Err.Error()
		return strings.Contains(text, "certificate") || strings.Contains(text, "access denied")
	}
	_, marked := errors.AsType[loginRefused](err)
	return marked
}
