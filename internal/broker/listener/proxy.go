package listener

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/pires/go-proxyproto"
)

// SetProxies says whose PROXY header is trusted, for the connections accepted from now on.
func (l *Listener) SetProxies(networks []netip.Prefix) { l.proxies.Store(&networks) }

// proxiedConn may start with a PROXY header, version 1 or 2, which then gives
// its RemoteAddr. Neither version starts as MQTT, TLS or a WebSocket upgrade
// does, so a trusted network can also connect without one.
type proxiedConn struct {
	net.Conn
	socket net.Conn
	// pastHeader keeps RemoteAddr from waiting for a header that has not come.
	pastHeader atomic.Bool
}

func withProxyHeader(socket net.Conn, trusted []netip.Prefix) net.Conn {
	policy := proxyproto.REJECT
	if sender, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		address := sender.AddrPort().Addr().Unmap().WithZone("")
		if slices.ContainsFunc(trusted, func(network netip.Prefix) bool { return network.Contains(address) }) {
			policy = proxyproto.USE
		}
	}
	// The connection's own deadline covers the header.
	return &proxiedConn{Conn: proxyproto.NewConn(socket, proxyproto.WithPolicy(policy), proxyproto.SetReadHeaderTimeout(0)), socket: socket}
}

func (c *proxiedConn) Read(p []byte) (int, error) {
	count, err := c.Conn.Read(p)
	c.pastHeader.Store(true)
	if errors.Is(err, proxyproto.ErrSuperfluousProxyHeader) {
		err = errors.New("it sent a PROXY header, but its address is not in the listener's proxy_protocol")
	}
	return count, err
}

func (c *proxiedConn) RemoteAddr() net.Addr {
	if c.pastHeader.Load() {
		return c.Conn.RemoteAddr()
	}
	return c.socket.RemoteAddr()
}

func (c *proxiedConn) CloseWrite() error { return CloseWrite(c.socket) }
