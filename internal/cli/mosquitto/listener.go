package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/config"
)

// convertListeners returns the lines of each listener that it has added to the result.
func (im *importer) convertListeners() (kept []block) {
	out := &im.out.Broker
	out.Listeners = []listener{}
	if im.isLocalOnly() {
		im.keepLocalOnly()
		return im.listeners
	}
	blocks := im.listeners[1:]
	if im.hasDefaultListener() {
		blocks = im.listeners
	}
	for _, b := range blocks {
		if l, ok := im.convertListener(b); ok {
			out.Listeners, kept = append(out.Listeners, l), append(kept, b)
		}
	}
	if len(kept) == 0 {
		im.note("No listener could be carried over, so no local client can connect. Add one under broker.listeners.")
	}
	kept = im.joinAddressFamilies(kept)
	im.moveAdminPort()
	return kept
}

// isLocalOnly is Mosquitto 2's mode for a file that names no port.
func (im *importer) isLocalOnly() bool {
	return len(im.listeners) == 1 && !im.listeners[0].has("port", "bind_address")
}

func (im *importer) keepLocalOnly() {
	im.out.Broker.Listeners = []listener{{Address: "127.0.0.1:1883"}}
	im.note("The file names no listener, so Holdfast serves only this host, as Mosquitto 2 does. Mosquitto 1.6 served every interface.")
	im.ignoreDefaultListener("with no listener or port line, Mosquitto 2 ignores it")
}

// hasDefaultListener follows Mosquitto 2.0, where a listener's option that stands before any
// listener line opens port 1883, unless it only repeats a default. Mosquitto 2.1 opens it more often.
func (im *importer) hasDefaultListener() bool {
	b := im.listeners[0]
	named := b.has("port", "bind_address")
	implied := b.has("bind_interface", "socket_domain", "mount_point", "cafile", "capath", "certfile", "keyfile", "crlfile", "ciphers", "ciphers_tls1.3",
		"dhparamfile", "psk_hint", "tls_engine") || !b.says("protocol", "", "mqtt") || !b.says("max_connections", "", "-1") || !b.says("max_qos", "", "2") ||
		slices.ContainsFunc([]string{"require_certificate", "use_identity_as_username", "use_subject_as_username", "use_username_as_clientid"}, b.isOn) ||
		im.global.isOn("per_listener_settings") && b.has("password_file", "psk_file", "plugin", "auth_plugin")
	port, _ := listenPort(b)
	taken := slices.ContainsFunc(im.listeners[1:], func(other block) bool {
		otherPort, _ := listenPort(other)
		return otherPort == port && (listenHost(b) == "" || listenHost(other) == "" || listenHost(b) == listenHost(other))
	})
	switch {
	case !named && !implied:
		im.ignoreDefaultListener("it stands before any listener line of its file, and so applies to none")
	case taken:
		im.ignoreDefaultListener("it belongs to the default listener, whose port a listener line has too; Mosquitto cannot open both")
	case !named:
		im.note("Options before the first listener line of their file make Mosquitto open port 1883 as well, so Holdfast does too. Remove that listener if it is not meant.")
	}
	return (named || implied) && !taken
}

// ignoreDefaultListener lists its lines. One that was meant to keep clients out needs a decision.
func (im *importer) ignoreDefaultListener(reason string) {
	b, perListener := im.listeners[0], im.global.isOn("per_listener_settings")
	for _, d := range b {
		switch {
		case slices.Contains(accessKeys, d.key) && (!perListener || im.isLocalOnly()):
		case d.key == "protocol" && b.says(d.key, "mqtt"), d.key == "max_connections" && b.says(d.key, "-1"):
			d.carried = true
		case d.key == "require_certificate" && b.isOn(d.key),
			slices.Contains([]string{"certfile", "psk_hint", "mount_point", "bind_address", "bind_interface", "password_file", "acl_file", "plugin", "auth_plugin"}, d.key):
			d.leaveUndecided("%s", reason)
		default:
			d.skip("%s", reason)
		}
	}
}

// convertListener leaves a listener out rather than open it with less protection than it had.
func (im *importer) convertListener(b block) (listener, bool) {
	address, err := listenAddress(b)
	switch {
	case err != nil:
	case !b.says("protocol", "", "mqtt", "websockets"):
		err = fmt.Errorf("protocol %s is not MQTT; Holdfast's console and API are on admin.listen", b.find("protocol").word())
	case b.has("psk_hint"):
		err = errors.New("TLS with pre-shared keys is not supported, so use certificates")
	case b.isOn("require_certificate") && !b.has("cafile"):
		err = errors.New("join its authorities into one file, name that as cafile, and import again")
	}
	if err != nil {
		for _, d := range b {
			if !slices.Contains(accessKeys, d.key) || im.global.isOn("per_listener_settings") {
				d.skip("the listener is left out: %v", err)
			}
		}
		return listener{}, false
	}
	l := listener{Address: address, WebSocket: strings.EqualFold(b.take("protocol").word(), "websockets")}
	im.convertListenerTLS(b, &l)
	b.agrees("max_qos", "2")
	b.agrees("maximum_qos", "2")
	markLostRestrictions(b)
	return l, true
}

func markLostRestrictions(b block) {
	if b.flag("use_username_as_clientid", false) {
		b.find("use_username_as_clientid").leaveUndecided("clients now choose their own IDs, so they can disconnect each other, and %%c in the ACL proves nothing; use %%u there")
	}
	for _, d := range b {
		switch d.key {
		case "mount_point":
			d.leaveUndecided("this listener's clients now see every topic, and without the prefix; confine them with the ACL file")
		case "websockets_origin":
			d.leaveUndecided("pages of any origin can now connect; check the origin in a proxy, or demand passwords")
		case "enable_proxy_protocol":
			d.leaveUndecided("clients could now bypass the proxy and what it checks; list its network under the listener's proxy_protocol")
		case "accept_protocol_versions":
			if d.carried = strings.Contains(d.value, "3") && strings.Contains(d.value, "4") && strings.Contains(d.value, "5"); !d.carried {
				d.leaveUndecided("a listener accepts every MQTT version")
			}
		}
	}
}

func listenPort(b block) (int64, error) {
	word := cmp.Or(b.find("listener", "port").word(), "1883")
	if port, _ := leadingNumber(word); port > 0 && port <= math.MaxUint16 && (b.find("listener") == nil || b.find("listener").value != "") {
		return port, nil
	}
	return 0, errors.New("it names no TCP port, and Unix sockets are not supported")
}

func listenHost(b block) string {
	host := b.find("bind_address").word()
	if d := b.find("listener"); d != nil {
		host = append(strings.Fields(d.value), "", "")[1]
	}
	if strings.HasPrefix(host, "#") {
		return ""
	}
	return strings.Trim(host, "[]")
}

func listenAddress(b block) (string, error) {
	b.take("listener", "port")
	b.take("bind_address")
	port, err := listenPort(b)
	host := listenHost(b)
	ip, _ := netip.ParseAddr(host)
	switch domain := strings.ToLower(b.take("socket_domain").word()); {
	case host != "" && !ip.IsUnspecified():
	case b.has("bind_interface"):
		host = "127.0.0.1"
	case domain == "ipv4":
		host = "0.0.0.0"
	case domain == "ipv6", ip.Is6():
		host = "::"
	}
	return net.JoinHostPort(host, strconv.FormatInt(port, 10)), err
}

// joinAddressFamilies deals with [::], which is only IPv6 to Mosquitto and both families here.
func (im *importer) joinAddressFamilies(kept []block) []block {
	out := &im.out.Broker
	for i := len(kept) - 1; i >= 0; i-- {
		port, isIPv6 := strings.CutPrefix(out.Listeners[i].Address, "[::]")
		if !isIPv6 {
			continue
		}
		at := slices.IndexFunc(out.Listeners, func(l listener) bool { return l.Address == "0.0.0.0"+port })
		if at >= 0 && slices.Equal(im.ownOptions(kept[at]), im.ownOptions(kept[i])) {
			out.Listeners[at].Address = port
			kept[at] = slices.Concat(kept[at], kept[i])
			out.Listeners, kept = slices.Delete(out.Listeners, i, i+1), slices.Delete(kept, i, i+1)
		} else {
			kept[i].find("listener", "port", "bind_address", "socket_domain").
				leaveUndecided("Mosquitto served only IPv6 here, while [::] serves IPv4 too; to avoid that, name one of the host's addresses")
		}
	}
	return kept
}

// ownOptions lists what a listener's lines say of it, apart from its address.
func (im *importer) ownOptions(b block) (options []string) {
	perListener := im.global.isOn("per_listener_settings")
	for _, d := range b {
		if d.key != "socket_domain" && slices.Contains(listenerKeys, d.key) || perListener && slices.Contains(accessKeys, d.key) {
			options = append(options, d.key+" "+d.value)
		}
	}
	slices.Sort(options)
	return options
}

func (im *importer) moveAdminPort() {
	usual := netip.MustParseAddrPort(config.Default().Admin.Listen)
	port := usual.Port()
	for slices.ContainsFunc(im.out.Broker.Listeners, func(l listener) bool { return strings.HasSuffix(l.Address, fmt.Sprint(":", port)) }) {
		port++
	}
	if port != usual.Port() {
		im.out.Admin.Listen = netip.AddrPortFrom(usual.Addr(), port).String()
	}
}
