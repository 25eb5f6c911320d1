package ledger

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Identity names one session on one broker. Make it with NewIdentity.
type Identity struct {
	// Broker is the canonical URL: no credentials, a lower-case host and an explicit port.
	Broker   string `json:"broker"`
	ClientID string `json:"client_id"`
}

var schemes = map[string]struct {
	canonical string
	port      uint64
}{
	"mqtt": {"mqtt", 1883}, "tcp": {"mqtt", 1883},
	"mqtts": {"mqtts", 8883}, "ssl": {"mqtts", 8883}, "tls": {"mqtts", 8883},
	"ws": {"ws", 80}, "wss": {"wss", 443},
}

// NewIdentity gives every spelling of one broker's URL the same identity.
// Its errors never quote the URL, which may hold a password.
func NewIdentity(brokerURL, clientID string) (Identity, error) {
	if clientID == "" || !utf8.ValidString(clientID) {
		return Identity{}, errors.New("a session with a ledger needs a client ID in UTF-8")
	}
	parsed, err := url.Parse(brokerURL)
	if err != nil || canonicalHost(parsed.Hostname()) == "" {
		return Identity{}, errors.New("a broker URL looks like mqtts://broker.example:8883")
	}
	scheme, known := schemes[parsed.Scheme]
	if !known {
		return Identity{}, errors.New("a broker URL starts with mqtt://, mqtts://, ws:// or wss://")
	}
	port := scheme.port
	if parsed.Port() != "" {
		if port, err = strconv.ParseUint(parsed.Port(), 10, 16); err != nil || port == 0 {
			return Identity{}, errors.New("the port of a broker URL is from 1 to 65535")
		}
	}
	canonical := url.URL{
		Scheme: scheme.canonical,
		Host:   net.JoinHostPort(canonicalHost(parsed.Hostname()), strconv.FormatUint(port, 10)),
	}
	// A WebSocket path can select a broker behind a proxy. The query is left
	// out because that is where signed credentials go.
	if strings.HasPrefix(scheme.canonical, "ws") {
		canonical.Path = strings.TrimRight(parsed.Path, "/")
	}
	return Identity{Broker: canonical.String(), ClientID: clientID}, nil
}

func canonicalHost(host string) string {
	host = strings.TrimRight(host, ".")
	if address, err := netip.ParseAddr(host); err == nil {
		return address.String()
	}
	if strings.ContainsAny(host, ":[]") {
		return ""
	}
	return strings.ToLower(host)
}

// Key is the identity as one printable string. It is also the name of the session's lease.
func (id Identity) Key() string {
	return id.Broker + "?client_id=" + url.QueryEscape(id.ClientID)
}

func (id Identity) String() string {
	return fmt.Sprintf("client %q at %s", id.ClientID, id.Broker)
}
