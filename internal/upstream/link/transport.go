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

	"holdfast/internal/mqtt/wsdeflate"
	"holdfast/internal/upstream/transport"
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

// carrier is the stream that carries MQTT, and the socket under it.
type carrier struct {
	stream net.Conn
	socket *socket
	// compressor takes the writes in place of stream, if compression was agreed.
	compressor *wsdeflate.Writer
	// handshaken means that the peer has completed a TLS or WebSocket handshake.
	handshaken bool
}

func openTransport(ctx context.Context, o *Options) (t carrier, err error) {
	target, err := url.Parse(o.URL)
	if err != nil || schemes[target.Scheme].port == "" || target.Hostname() == "" {
		return t, errors.New("the URL must be mqtt://, mqtts://, ws:// or wss:// and name a host")
	}
	scheme := schemes[target.Scheme]
	address := net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), scheme.port))
	t.stream, err = o.Dialer.Dial(ctx, address, func(tcp *net.TCPConn) (_ net.Conn, err error) {
		t.socket, err = newSocket(tcp, o)
		return t.socket, err
	})
	if err != nil {
		return t, err
	}
	if scheme.tls {
		t.stream, err = startTLS(ctx, t.stream, o.TLS, target.Hostname())
	}
	if err == nil && scheme.webSocket {
		err = t.startWebSocket(ctx, *target, o.Compress)
	}
	if err != nil {
		_ = t.socket.Close()
	}
	t.handshaken = scheme.tls || scheme.webSocket
	return t, err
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

func (t *carrier) startWebSocket(ctx context.Context, target url.URL, compress bool) error {
	conn := t.stream
	target.User = nil
	reuse := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	client := &http.Client{
		Transport:     &http.Transport{DialContext: reuse, DialTLSContext: reuse},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	options := &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"mqtt"}} // [MQTT-6.0.0-3]
	if compress {
		options.CompressionMode = websocket.CompressionContextTakeover
	}
	upgraded, response, err := websocket.Dial(ctx, target.String(), options) //nolint:bodyclose // Dial owns the body
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL's query can hold a token
	}
	if err != nil && response != nil && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden) {
		err = transport.RefusedLogin(err)
	}
	if err != nil {
		return &HandshakeError{fmt.Errorf("WebSocket handshake: %w", err)}
	}
	t.stream = websocket.NetConn(context.Background(), upgraded, websocket.MessageBinary)
	t.compressor = wsdeflate.NewWriter(conn, wsdeflate.Client, response.Header)
	return nil
}
