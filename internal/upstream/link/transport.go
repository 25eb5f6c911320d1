package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"
)

var schemes = map[string]struct {
	port           string
	tls, webSocket bool
}{
	"mqtt":  {port: "1883"},
	"mqtts": {port: "8883", tls: true},
	"ws":    {port: "80", webSocket: true},
	"wss":   {port: "443", tls: true, webSocket: true},
}

// openTransport returns the stream that carries MQTT and the socket under it.
func openTransport(ctx context.Context, o *Options) (net.Conn, *socket, error) {
	target, err := url.Parse(o.URL)
	if err != nil || schemes[target.Scheme].port == "" || target.Hostname() == "" {
		return nil, nil, errors.New("the URL must be mqtt://, mqtts://, ws:// or wss:// and name a host")
	}
	scheme := schemes[target.Scheme]
	var dialer net.Dialer
	tcp, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), scheme.port)))
	if err != nil {
		return nil, nil, err
	}
	socket, err := newSocket(tcp.(*net.TCPConn), o)
	stream := net.Conn(socket)
	if err == nil && scheme.tls {
		stream, err = startTLS(ctx, stream, o.TLS, target.Hostname())
	}
	if err == nil && scheme.webSocket {
		stream, err = startWebSocket(ctx, stream, *target)
	}
	if err != nil {
		_ = tcp.Close()
		return nil, nil, err
	}
	return stream, socket, nil
}

func startTLS(ctx context.Context, conn net.Conn, config *tls.Config, host string) (net.Conn, error) {
	if config = config.Clone(); config == nil {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	config.ServerName = cmp.Or(config.ServerName, host)
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return secure, nil
}

func startWebSocket(ctx context.Context, conn net.Conn, target url.URL) (net.Conn, error) {
	target.User = nil
	reuse := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	client := &http.Client{
		Transport:     &http.Transport{DialContext: reuse, DialTLSContext: reuse},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	options := &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"mqtt"}} // [MQTT-6.0.0-3]
	upgraded, _, err := websocket.Dial(ctx, target.String(), options)                     //nolint:bodyclose // Dial owns the body
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL's query can hold a token
	}
	if err != nil {
		return nil, fmt.Errorf("WebSocket handshake: %w", err)
	}
	return websocket.NetConn(context.Background(), upgraded, websocket.MessageBinary), nil
}
