package rig

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"strconv"
	"testing"

	"holdfast/internal/testenv"
)

// TunnelHost is the only target of StartTunnel's proxies, which must be asked for by name.
const TunnelHost = "localhost"

// StartTunnel starts an http, https or socks5 proxy that demands a login, and returns
// its address. It leads only to TunnelHost. The authority signs an https proxy's certificate.
func StartTunnel(t testing.TB, scheme, user, password string, authority *testenv.Authority) string {
	var secure *tls.Config
	if scheme == "https" {
		secure = &tls.Config{Certificates: []tls.Certificate{authority.Issue("proxy").TLS}}
	}
	negotiate := negotiateHTTP
	if scheme == "socks5" {
		negotiate = negotiateSOCKS
	}
	return Relay(t, secure, func(conn net.Conn) string {
		if host, port, _ := net.SplitHostPort(negotiate(conn, user+":"+password)); host == TunnelHost {
			return "127.0.0.1:" + port
		}
		return ""
	})
}

func negotiateHTTP(conn net.Conn, login string) (target string) {
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil || request.Method != http.MethodConnect || request.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(login)) {
		_, _ = io.WriteString(conn, "HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
		return ""
	}
	_, _ = io.WriteString(conn, "HTTP/1.0 200 Connection established\r\n\r\n")
	return request.Host
}

// negotiateSOCKS follows RFC 1928 and RFC 1929, for a target given by name.
func negotiateSOCKS(conn net.Conn, login string) (target string) {
	read := func(count int) []byte {
		b := make([]byte, count)
		_, _ = io.ReadFull(conn, b)
		return b
	}
	counted := func() string { return string(read(int(read(1)[0]))) }
	read(1)
	counted()
	_, _ = conn.Write([]byte{5, 2})
	if read(1); counted()+":"+counted() != login {
		_, _ = conn.Write([]byte{1, 1})
		return ""
	}
	_, _ = conn.Write([]byte{1, 0})
	read(4)
	host, port := counted(), read(2)
	target = net.JoinHostPort(host, strconv.Itoa(int(port[0])<<8|int(port[1])))
	_, _ = conn.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	return target
}

// Relay passes on each connection to the address that choose returns, or closes it if that is empty.
func Relay(t testing.TB, secure *tls.Config, choose func(net.Conn) string) (address string) {
	listener, err := net.Listen("tcp", testenv.FreeAddress(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go func() {
				defer near.Close()
				target := choose(near)
				if target == "" {
					return
				}
				far, err := net.Dial("tcp", target)
				if err != nil {
					return
				}
				go func() {
					_, _ = io.Copy(far, near)
					_ = far.Close()
				}()
				_, _ = io.Copy(near, far)
			}()
		}
	}()
	return listener.Addr().String()
}
