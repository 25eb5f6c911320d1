package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/proxy"
)

const maxProxyAnswerBytes = 64 << 10

// tunnel asks the proxy at the end of conn for a stream to the address. The proxy resolves the name.
func (d Dialer) tunnel(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	switch d.Proxy.Scheme {
	case "socks5":
		return conn, d.connectSOCKS(conn, address)
	case "https":
		config := d.ProxyTLS.Clone()
		if config == nil {
			config = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		config.ServerName = d.Proxy.Hostname()
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		conn = secure
	}
	return conn, d.connectHTTP(conn, address)
}

func (d Dialer) connectHTTP(conn net.Conn, address string) error {
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{"User-Agent": {"holdfast"}},
	}
	if user := d.Proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// The buffer takes nothing of the upstream's, because in every protocol here the client speaks first.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyAnswerBytes)), request) //nolint:bodyclose // the body is the tunnel
	switch {
	case err != nil:
		return fmt.Errorf("no HTTP answer to CONNECT (check the proxy's scheme and port): %.200s", err.Error())
	case response.StatusCode == http.StatusProxyAuthRequired, response.StatusCode == http.StatusUnauthorized:
		return RefusedLogin(fmt.Errorf("it refused the login with HTTP %d; check the credentials in the proxy's URL", response.StatusCode))
	case response.StatusCode/100 != 2:
		return fmt.Errorf("it answered CONNECT %s with HTTP %d %s; check that it allows that host and port, and can reach them",
			address, response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// opened is a dialer whose connection is already made.
type opened struct{ conn net.Conn }

func (o opened) Dial(string, string) (net.Conn, error) { return o.conn, nil }

func (d Dialer) connectSOCKS(conn net.Conn, address string) error {
	socks, err := proxy.FromURL(d.Proxy, opened{conn})
	if err == nil {
		_, err = socks.Dial("tcp", address)
	}
	if err != nil && strings.Contains(err.Error(), "authentication") { // the library has no type for it
		return RefusedLogin(fmt.Errorf("%w; check the credentials in the proxy's URL", err))
	}
	return err
}

func (d Dialer) blameProxy(err error) error {
	if d.Proxy == nil {
		return err
	}
	return fmt.Errorf("proxy %s: %w", d.Proxy.Host, err)
}
