package config

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080"}

// checkLink covers how a session reaches its broker.
func (l *loader) checkLink(key string, s *Session) {
	l.checkProxy(key+".proxy", s)
	l.checkReconnect(key+".reconnect", &s.Reconnect)
	if s.Linger > s.PublishTimeout/2 && !s.IsAMQP() {
		l.fail(key+".linger", "a message would use most of publish_timeout (%v) before it is sent; raise that to %v, or lower linger", s.PublishTimeout, 2*s.Linger)
	}
	if l.checkURL(key, s) {
		l.checkFallbacks(key+".fallback_urls", s)
		l.checkSessionTLS(key, s)
		if s.Compression && !s.IsAMQP() && !slices.ContainsFunc(s.URLs(), func(u string) bool { return strings.HasPrefix(u, "ws") }) {
			l.fail(key+".compression", "MQTT can be compressed only inside a WebSocket; use the broker's ws:// or wss:// URL, or remove it")
		}
	}
}

func (l *loader) checkFallbacks(list string, s *Session) {
	for i, address := range s.FallbackURLs {
		key := itemKey(list, i)
		u := l.parseURL(key, address)
		if u == nil {
			continue
		}
		switch same := func(earlier string) bool { return endpointOf(earlier) == endpointOf(u.String()) }; {
		case u.User != nil:
			l.fail(key, "cannot hold credentials; every address uses the session's username and password")
		case strings.HasPrefix(u.Scheme, "amqp") != s.IsAMQP():
			l.fail(key, "speaks another protocol than url; list only other addresses of the same broker")
		case slices.ContainsFunc(s.URLs()[:1+i], same):
			l.warn(key, "has no effect, because the session already has this address; remove it")
		case isEncrypted(s.URL) && !isEncrypted(u.String()):
			l.warn(key, "is not encrypted as url is, so whoever blocks url can read the login and the messages; write %ss://", u.Scheme)
		}
		s.FallbackURLs[i] = u.String()
	}
}

func isEncrypted(address string) bool {
	scheme, _, _ := strings.Cut(address, "://")
	return slices.Contains([]string{"mqtts", "wss", "amqps", "https"}, scheme)
}

// checkProxy gives the URL its port. It never quotes it, since it may hold credentials.
func (l *loader) checkProxy(key string, s *Session) {
	if !s.Proxy.IsSet() {
		return
	}
	u, err := url.Parse(strings.TrimSpace(s.Proxy.Reveal()))
	if err != nil || u.Hostname() == "" || len(u.Path) > 1 || u.RawQuery != "" || u.Fragment != "" {
		l.fail(key, "is not a URL such as http://user:password@proxy.example:3128; in a password, write / ? # and %% as %%2F %%3F %%23 and %%25")
		return
	}
	if u.Scheme == "socks5h" { // curl's name for letting the proxy resolve names, as we always do
		u.Scheme = "socks5"
	}
	port := cmp.Or(u.Port(), proxyPorts[u.Scheme])
	password, _ := u.User.Password()
	switch number, err := strconv.ParseUint(port, 10, 16); {
	case proxyPorts[u.Scheme] == "":
		l.fail(key, "unknown scheme %q; use http, https or socks5", u.Scheme)
	case err != nil || number == 0:
		l.fail(key, "the port is out of range; use one from 1 to 65535")
	case u.Scheme == "socks5" && u.User != nil && (u.User.Username() == "" || max(len(u.User.Username()), len(password)) > 255):
		l.fail(key, "SOCKS5 needs a user name of 1 to 255 bytes, and a password of at most 255")
	}
	u.Host = net.JoinHostPort(u.Hostname(), port)
	s.Proxy = NewSecret(u.String())
}

// checkReconnect raises a default that is below the delay before it.
func (l *loader) checkReconnect(key string, r *Reconnect) {
	if r.MaxDelay < r.MinDelay && l.isWritten(key+".max_delay") {
		l.fail(key+".max_delay", "is shorter than min_delay (%v); raise it, or lower min_delay", r.MinDelay)
	}
	r.MaxDelay = max(r.MaxDelay, r.MinDelay)
	if r.MaxRefusedDelay < r.MinDelay && l.isWritten(key+".max_refused_delay") {
		l.fail(key+".max_refused_delay", "is shorter than min_delay (%v); raise it, or lower min_delay", r.MinDelay)
	} else if !l.isWritten(key + ".max_refused_delay") {
		r.MaxRefusedDelay = max(r.MaxRefusedDelay, r.MaxDelay)
	}
}
