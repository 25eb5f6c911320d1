package listener

import (
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
)

func TestProxyHeader(t *testing.T) {
	const (
		v1      = "PROXY TCP4 192.0.2.7 192.0.2.1 5000 1883\r\n"
		v2Start = "\r\n\r\n\x00\r\nQUIT\n"
		v2      = v2Start + "\x21\x11\x00\x0c\xc0\x00\x02\x07\xc0\x00\x02\x01\x13\x88\x07\x5b"
	)
	for name, c := range map[string]struct{ trusted, header, address, refusal string }{
		"version 1":        {"127.0.0.0/8", v1, "192.0.2.7:5000", ""},
		"version 2":        {"127.0.0.0/8", v2, "192.0.2.7:5000", ""},
		"IPv6":             {"127.0.0.0/8", "PROXY TCP6 2001:db8::7 2001:db8::1 5000 1883\r\n", "[2001:db8::7]:5000", ""},
		"a health check":   {"127.0.0.0/8", v2Start + "\x20\x00\x00\x00", "127.0.0.1:", ""},
		"no header":        {"127.0.0.0/8", "", "127.0.0.1:", ""},
		"a direct client":  {"10.0.0.0/8", "", "127.0.0.1:", ""},
		"from elsewhere":   {"10.0.0.0/8", v1, "127.0.0.1:", "proxy_protocol"},
		"a spoiled header": {"127.0.0.0/8", "PROXY TCP4 nowhere\r\n", "127.0.0.1:", "proxyproto"},
	} {
		t.Run(name, func(t *testing.T) {
			l := listen(t, Options{Proxies: []netip.Prefix{netip.MustParsePrefix(c.trusted)}})
			client, err := net.Dial("tcp", l.Addr().String())
			must(t, err)
			defer client.Close()
			conn, err := l.Accept()
			must(t, err)
			defer conn.Close()
			if got := conn.RemoteAddr().String(); got != client.LocalAddr().String() {
				t.Errorf("before the header the address is %s", got)
			}
			_, err = io.WriteString(client, c.header+"\x10hello")
			must(t, err)
			must(t, CloseWrite(client))
			var rest []byte
			if err = Handshake(conn); err == nil {
				rest, err = io.ReadAll(conn)
			}
			if c.refusal == "" && (err != nil || string(rest) != "\x10hello") || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
				t.Errorf("read %q, %v", rest, err)
			}
			if got := conn.RemoteAddr().String(); !strings.HasPrefix(got, c.address) {
				t.Errorf("the address is %s, want %s", got, c.address)
			}
		})
	}
}
