package config

import (
	"net"
	"net/netip"
	"strings"
)

// InProcess is the address of the listener through which an embedding program connects. No config can name it.
const InProcess = "in-process"

// IsLoopback reports whether only this host can reach the listener.
func (l Listener) IsLoopback() bool { return IsLoopback(l.Address) }

// IsLoopback reports whether a host:port address is on the loopback interface.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// AdmitsAnonymous reports whether a client without a user name may connect to l.
func (b Broker) AdmitsAnonymous(l Listener) bool {
	if b.AllowAnonymous != nil {
		return *b.AllowAnonymous
	}
	return l.IsLoopback() && b.PasswordFile == ""
}

// Proxies returns the networks whose PROXY header the listener trusts.
func (l Listener) Proxies() (networks []netip.Prefix) {
	for _, text := range l.ProxyProtocol {
		if network, ok := parseNetwork(text); ok {
			networks = append(networks, network)
		}
	}
	return networks
}

// parseNetwork also takes a single address.
func parseNetwork(text string) (netip.Prefix, bool) {
	text = strings.TrimSpace(text)
	if address, err := netip.ParseAddr(text); err == nil {
		address = address.Unmap()
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	network, err := netip.ParsePrefix(text)
	return network, err == nil
}
