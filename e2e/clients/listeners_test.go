// Package clients runs real MQTT clients against every kind of listener.
package clients

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// endpoint is one listener, and what a client needs to use it.
type endpoint struct {
	name, address             string
	secure, mutual, webSocket bool

	authority *testenv.Authority
	identity  testenv.Identity
}

// eachListener starts a node with every kind of listener, and runs the test on each.
func eachListener(t *testing.T, test func(*testing.T, endpoint)) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	server, device := authority.Issue("holdfast"), authority.Issue("device")
	endpoints := []endpoint{
		{name: "TCP"}, {name: "TLS", secure: true}, {name: "mutual TLS", secure: true, mutual: true},
		{name: "WebSocket", webSocket: true}, {name: "WebSocket over TLS", webSocket: true, secure: true},
		{name: "WebSocket over mutual TLS", webSocket: true, secure: true, mutual: true},
		{name: "IPv6"}, {name: "IPv6 TLS", secure: true}, {name: "IPv6 WebSocket", webSocket: true},
	}
	config := "broker:\n  listeners:\n"
	for i := range endpoints {
		e := &endpoints[i]
		e.address, e.authority, e.identity = testenv.FreeAddress(t), authority, device
		if strings.HasPrefix(e.name, "IPv6") {
			if e.address = ipv6(e.address); e.address == "" {
				continue
			}
		}
		config += e.config(server)
	}
	rig.Start(t, config)
	for _, e := range endpoints {
		t.Run(e.name, func(t *testing.T) {
			if e.address == "" {
				t.Skip("this machine has no IPv6 loopback")
			}
			t.Parallel()
			test(t, e)
		})
	}
}

func ipv6(address string) string {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		return ""
	}
	_ = probe.Close()
	return "[::1]:" + testenv.Port(address)
}

func (e endpoint) config(server testenv.Identity) string {
	text := fmt.Sprintf("    - address: %q\n      websocket: %t\n", e.address, e.webSocket)
	if e.secure {
		text += fmt.Sprintf("      tls:\n        cert_file: %s\n        key_file: %s\n", server.CertFile, server.KeyFile)
	}
	if e.mutual {
		text += "        client_ca_file: " + e.authority.File + "\n"
	}
	return text
}

func (e endpoint) url() string {
	scheme := "mqtt"
	if e.webSocket {
		scheme = "ws"
	}
	if e.secure {
		scheme += "s"
	}
	return scheme + "://" + e.address + "/mqtt"
}

func (e endpoint) tls() *tls.Config {
	if e.mutual {
		return e.authority.ClientTLS(e.identity)
	}
	return e.authority.ClientTLS()
}

// topic is private to the test, which shares the node with others.
func topic(t *testing.T, level string) string { return t.Name() + "/" + level }

// large spans many reads, TLS records and WebSocket frames.
var large = strings.Repeat("0123456789", 30000)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
