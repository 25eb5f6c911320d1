package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t *testing.T, o Options) *Listener {
	t.Helper()
	if o.Address == "" {
		o.Address = "127.0.0.1:0"
	}
	l, err := Listen(o)
	if err != nil && strings.HasPrefix(o.Address, "[") {
		t.Skipf("no IPv6 here: %v", err)
	}
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serverTLS(server testenv.Identity, clients *testenv.Authority) *tls.Config {
	config := &tls.Config{Certificates: []tls.Certificate{server.TLS}}
	if clients != nil {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, clients.ClientTLS().RootCAs
	}
	return config
}

// pair connects without any handshake.
func pair(t *testing.T, l *Listener) (server, client net.Conn) {
	t.Helper()
	client, err := net.Dial("tcp", l.Addr().String())
	must(t, err)
	server, err = l.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = server.Close(), client.Close() })
	must(t, errors.Join(server.SetDeadline(time.Now().Add(testenv.Patience)), client.SetDeadline(time.Now().Add(testenv.Patience))))
	return server, client
}

func upgrade(conn net.Conn) (*websocket.Conn, error) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	socket, _, err := websocket.Dial(context.Background(), "ws://localhost/any/path", &websocket.DialOptions{ //nolint:bodyclose // Dial owns it
		HTTPClient: &http.Client{Transport: transport}, Subprotocols: []string{"mqtt"},
		HTTPHeader: http.Header{"Origin": {"https://dashboard.example"}},
	})
	return socket, err
}

// greet sends more than an upgrade request may hold, in two writes, and returns the server's view.
func greet(t *testing.T, l *Listener, clientTLS *tls.Config) (server, client net.Conn, err error) {
	t.Helper()
	server, client = pair(t, l)
	half := make([]byte, maxUpgradeBytes)
	received := make(chan error, 1)
	go func() {
		_, err := io.ReadFull(server, make([]byte, 2*len(half)))
		if err != nil {
			Abort(server)
		}
		received <- err
	}()
	if clientTLS != nil {
		client = tls.Client(client, clientTLS)
	}
	if l.webSocket {
		socket, err := upgrade(client)
		if err != nil {
			return server, client, <-received
		}
		if socket.Subprotocol() != "mqtt" {
			t.Errorf("subprotocol %q [MQTT-6.0.0-4]", socket.Subprotocol())
		}
		client = websocket.NetConn(context.Background(), socket, websocket.MessageBinary)
	}
	_, _ = client.Write(half)
	_, _ = client.Write(half)
	return server, client, <-received
}

func TestEveryKind(t *testing.T) {
	authority := testenv.NewAuthority(t)
	identity := authority.Issue("broker")
	for name, c := range map[string]struct {
		server, client *tls.Config
		peer           string
	}{
		"plain":      {},
		"TLS":        {serverTLS(identity, nil), authority.ClientTLS(), ""},
		"mutual TLS": {serverTLS(identity, authority), authority.ClientTLS(authority.Issue("pump-7")), "pump-7"},
	} {
		for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
			for framing, webSocket := range map[string]bool{"stream": false, "WebSocket": true} {
				t.Run(name+" "+framing+" "+address, func(t *testing.T) {
					server, client, err := greet(t, listen(t, Options{Address: address, TLS: c.server, WebSocket: webSocket}), c.client)
					must(t, err)
					if PeerName(server) != c.peer {
						t.Errorf("the peer is %q", PeerName(server))
					}
					// As at a keep-alive timeout, which is answered with a DISCONNECT.
					must(t, server.SetReadDeadline(time.Now()))
					if _, err := server.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
						t.Fatalf("read past the deadline: %v", err)
					}
					_, err = server.Write([]byte("bye"))
					must(t, errors.Join(err, server.Close()))
					if last, err := io.ReadAll(client); string(last) != "bye" || err != nil {
						t.Errorf("the client got %q, %v", last, err)
					}
				})
			}
		}
	}
}

func TestCertificatesAreReplacedUnderLiveConnections(t *testing.T) {
	old, next := testenv.NewAuthority(t), testenv.NewAuthority(t)
	l := listen(t, Options{TLS: serverTLS(old.Issue("broker"), old)})
	if _, _, err := greet(t, l, old.ClientTLS()); err == nil {
		t.Error("admitted a client without a certificate")
	}
	server, client, err := greet(t, l, old.ClientTLS(old.Issue("device")))
	must(t, err)

	l.SetTLS(serverTLS(next.Issue("broker"), old))
	_, _, err = greet(t, l, next.ClientTLS(old.Issue("device")))
	must(t, err)
	_, _ = client.Write([]byte{1})
	if _, err := server.Read(make([]byte, 1)); err != nil || !l.StillTrusts(server) {
		t.Errorf("the earlier connection: %v, trusted %v", err, l.StillTrusts(server))
	}

	l.SetTLS(serverTLS(next.Issue("broker"), next))
	if _, _, err := greet(t, l, next.ClientTLS(old.Issue("device"))); err == nil || l.StillTrusts(server) {
		t.Error("still trusts the removed authority")
	}
}

func TestSilentClientMeetsTheDeadline(t *testing.T) {
	secure := serverTLS(testenv.NewAuthority(t).Issue("broker"), nil)
	for _, o := range []Options{{TLS: secure}, {WebSocket: true}, {TLS: secure, WebSocket: true}} {
		server, _ := pair(t, listen(t, o))
		must(t, server.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		if _, err := server.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	}
}

func TestWebSocketListenerRefusesOtherTraffic(t *testing.T) {
	l := listen(t, Options{WebSocket: true})
	for sent, want := range map[string]string{
		"\x10\x0c\x00\x04MQTT":                                         "needs WebSocket",
		"GET / HTTP/1.1\r\nHost: x\r\n\r\n":                            "not a WebSocket upgrade",
		"GET /?token=secret\r\n\r\n":                                   "not an HTTP request",
		"GET / HTTP/1.1\r\nX: " + strings.Repeat("x", maxUpgradeBytes): "not an HTTP request",
	} {
		server, client := pair(t, l)
		_, _ = client.Write([]byte(sent))
		if _, err := server.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.30q: got %v, want %q", sent, err, want)
		}
	}
}

func TestTextFrameEndsTheConnection(t *testing.T) { // [MQTT-6.0.0-1]
	server, client := pair(t, listen(t, Options{WebSocket: true}))
	go func() {
		if socket, err := upgrade(client); err == nil {
			_ = socket.Write(t.Context(), websocket.MessageText, []byte("hello"))
			_, _, _ = socket.Read(t.Context())
		}
	}()
	if count, err := server.Read(make([]byte, 5)); err == nil {
		t.Errorf("read %d bytes", count)
	}
}

// upgraded returns both ends, with the client below WebSocket so that it can send part of a frame.
func upgraded(t *testing.T) (server, client net.Conn) {
	server, client = pair(t, listen(t, Options{WebSocket: true}))
	written := make(chan error, 1)
	go func() {
		_, err := server.Write(nil)
		written <- err
	}()
	socket, err := upgrade(client)
	must(t, errors.Join(err, <-written))
	t.Cleanup(func() { _ = socket.CloseNow() })
	return server, client
}

// frameHeader starts a binary frame of 100 bytes, whose mask turns "A" into "a".
const frameHeader = "\x82\xe4\x20\x20\x20\x20"

func TestWebSocketFrameResumesAfterATimeout(t *testing.T) {
	server, client := upgraded(t)
	got := make([]byte, 100)
	_, _ = client.Write([]byte(frameHeader + strings.Repeat("A", 50)))
	_, err := io.ReadFull(server, got[:50])
	must(t, errors.Join(err, server.SetReadDeadline(time.Now().Add(20*time.Millisecond))))
	_, _ = client.Write([]byte(strings.Repeat("A", 20)))
	count, err := io.ReadFull(server, got[50:])
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	must(t, server.SetReadDeadline(time.Now().Add(testenv.Patience)))
	_, _ = client.Write([]byte(strings.Repeat("A", 30)))
	if _, err := io.ReadFull(server, got[50+count:]); err != nil || string(got) != strings.Repeat("a", 100) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCutWebSocketFrameYieldsNoMaskedBytes(t *testing.T) {
	server, client := upgraded(t)
	_, _ = client.Write([]byte(frameHeader + strings.Repeat("A", 50)))
	must(t, client.(*net.TCPConn).CloseWrite())
	if got, _ := io.ReadAll(server); strings.Contains(string(got), "A") {
		t.Errorf("got %q", got)
	}
}

func TestTakenPortSaysWhatToDo(t *testing.T) {
	_, err := Listen(Options{Address: listen(t, Options{}).Addr().String()})
	if err == nil || !strings.Contains(err.Error(), "broker.listeners") {
		t.Errorf("got %v", err)
	}
}
