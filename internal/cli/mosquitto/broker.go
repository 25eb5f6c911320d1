package mosquitto

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/config"
)

const maxPacketBytes = 268435460

func (im *importer) convertBroker() {
	blocks := im.listeners[1:]
	if im.listeners[0].has("port", "bind_address", "certfile", "protocol") {
		blocks = im.listeners
	}
	var kept []block
	for _, b := range blocks {
		if l, ok := im.convertListener(b); ok {
			im.out.Broker.Listeners, kept = append(im.out.Broker.Listeners, l), append(kept, b)
		}
	}
	localOnly := len(blocks) == 0
	if len(kept) == 0 {
		im.out.Broker.Listeners, kept = []listener{{Address: "127.0.0.1:1883"}}, im.listeners[:1]
	}
	im.convertSecurity(kept, localOnly)
	im.convertConnectionLimit(kept)
	im.convertLimits()
}

// convertListener leaves a listener out rather than open it with less protection than it had.
func (im *importer) convertListener(b block) (listener, bool) {
	address, err := listenAddress(b)
	l := listener{Address: address, TLS: tlsFiles{CertFile: im.path(b.text("certfile")), KeyFile: im.path(b.text("keyfile"))}}
	l.WebSocket = strings.EqualFold(withoutComment(b.text("protocol")), "websockets")
	demandsCertificate := b.flag("require_certificate", false)
	if demandsCertificate {
		l.TLS.ClientCAFile = im.path(b.text("cafile"))
		l.UseIdentityAsUsername = b.flag("use_identity_as_username", false)
	}
	b.agrees("tls_version", "tlsv1.2")
	b.agrees("max_qos", "2")
	switch {
	case err != nil:
		b.skip("the listener is left out: " + err.Error())
	case b.has("psk_hint"):
		b.skip("the listener is left out: TLS with pre-shared keys is not supported, so use certificates")
	case demandsCertificate && l.TLS.ClientCAFile == "":
		b.skip("the listener is left out: join its authorities into one file, name that as cafile, and import again")
	default:
		return l, true
	}
	return l, false
}

func listenAddress(b block) (string, error) {
	words := strings.Fields(b.text("listener"))
	if !b.has("listener") {
		words = []string{cmp.Or(withoutComment(b.text("port")), "1883"), withoutComment(b.text("bind_address"))}
	}
	words = append(words, "", "")
	port, host := words[0], strings.Trim(words[1], "[]")
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", fmt.Errorf("%q is not a TCP port, and Unix sockets are not supported", port)
	}
	switch domain := b.text("socket_domain"); {
	case host != "" && host[0] != '#':
	case b.has("bind_interface"):
		host = "127.0.0.1"
	case domain == "ipv4":
		host = "0.0.0.0"
	case domain == "ipv6":
		host = "::"
	default:
		host = ""
	}
	return net.JoinHostPort(host, port), nil
}

// convertSecurity takes the strictest choice where Mosquitto's listeners differ,
// since Holdfast has one password file and one ACL file for all of them.
func (im *importer) convertSecurity(listeners []block, localOnly bool) {
	scopes := listeners
	if !im.global.flag("per_listener_settings", false) {
		scopes = []block{slices.Concat(im.listeners...)}
	}
	out := &im.out.Broker
	out.PasswordFile, out.ACLFile = im.sharedFile(scopes, "password_file"), im.sharedFile(scopes, "acl_file")
	out.AllowAnonymous = true
	for i, own := range listeners {
		inherited := scopes[min(i, len(scopes)-1)].flag("allow_anonymous", localOnly) // its own scope, or the only one
		out.AllowAnonymous = own.flag("listener_allow_anonymous", inherited) && out.AllowAnonymous
	}
	if !out.AllowAnonymous {
		skipAllowances(scopes, "allow_anonymous")
		skipAllowances(listeners, "listener_allow_anonymous")
	}
}

func skipAllowances(blocks []block, key string) {
	for _, b := range blocks {
		if b.flag(key, false) {
			b.take(key).skip("the setting holds for all listeners here, and another listener refuses anonymous clients")
		}
	}
}

func (im *importer) sharedFile(scopes []block, key string) string {
	var chosen string
	for _, b := range scopes {
		switch d := b.take(key); {
		case d == nil:
		case chosen == "":
			chosen = d.value
		case d.value != chosen:
			d.skip("all listeners share one file here; merge this one into %s", chosen)
		}
	}
	if chosen != "" && slices.ContainsFunc(scopes, func(b block) bool { return !b.has(key) }) {
		im.note("%s %s now applies to every listener.", key, chosen)
	}
	return im.path(chosen)
}

// convertConnectionLimit adds up the listeners' limits, since Holdfast has one for all.
func (im *importer) convertConnectionLimit(listeners []block) {
	var total int64
	var limited []*directive
	for _, b := range listeners {
		if limit := b.number("max_connections", -1, math.MaxInt32); limit != nil && *limit > 0 {
			total, limited = total+*limit, append(limited, b.take("max_connections"))
		}
	}
	if len(limited) < len(listeners) {
		block(limited).skip("broker.max_connections covers all listeners together, and another listener has no limit")
		total = 0
	}
	if limit := im.global.number("global_max_connections", -1, math.MaxInt32); limit != nil && *limit > 0 {
		total = *limit
	}
	im.out.Broker.MaxConnections = min(total, math.MaxInt32)
}

func (im *importer) convertLimits() {
	b, out := im.global, &im.out.Broker
	// To Mosquitto, a limit of 0 is no limit.
	if limit := b.number("max_queued_messages", 0, math.MaxInt32); limit != nil {
		out.MaxQueuedMessages = cmp.Or(*limit, math.MaxInt32)
		out.MaxOfflineMessages, out.QueueOverflow = out.MaxQueuedMessages, string(config.DropNewest)
	}
	if limit := b.number("max_inflight_messages", 0, math.MaxUint16); limit != nil {
		out.MaxInflightMessages = cmp.Or(*limit, math.MaxUint16)
	}
	if limit := b.number("max_packet_size", 0, math.MaxUint32); limit != nil {
		out.MaxPacketSize = packetLimit(*limit)
	}
	if limit := b.number("message_size_limit", 0, maxPacketBytes); limit != nil && *limit > 0 && (out.MaxPacketSize == 0 || *limit < out.MaxPacketSize) {
		out.MaxPacketSize = packetLimit(*limit)
		im.note("message_size_limit became max_packet_size, which counts the topic and properties too. Raise it if payloads come close.")
	} else if limit != nil && out.MaxPacketSize == 0 {
		out.MaxPacketSize = maxPacketBytes
	}
	out.MaxKeepalive = seconds(b.number("max_keepalive", 0, math.MaxUint16))
	out.SysInterval = seconds(b.number("sys_interval", 0, math.MaxUint16))
	out.RetryInterval = seconds(b.number("retry_interval", 0, math.MaxUint16))
	out.SessionTTL = sessionTTL(b.take("persistent_client_expiration"))
	for _, key := range []string{"persistence", "set_tcp_nodelay", "retain_available", "allow_zero_length_clientid"} {
		b.agrees(key, "true")
	}
	for _, key := range []string{"queue_qos0_messages", "upgrade_outgoing_qos", "allow_duplicate_messages", "use_username_as_clientid"} {
		b.agrees(key, "false")
	}
}

func packetLimit(bytes int64) int64 {
	return min(max(cmp.Or(bytes, maxPacketBytes), 16), maxPacketBytes)
}

func seconds(count *int64) string {
	if count == nil {
		return ""
	}
	return fmt.Sprintf("%ds", *count)
}

// sessionTTL converts Mosquitto's units, in which m is a month.
func sessionTTL(d *directive) string {
	if d == nil {
		return ""
	}
	value := strings.ToLower(withoutComment(d.value))
	digits := strings.TrimRight(value, "hdwmy")
	count, err := strconv.ParseUint(digits, 10, 16)
	hours := count * map[string]uint64{"h": 1, "d": 24, "w": 7 * 24, "m": 30 * 24, "y": 365 * 24}[value[len(digits):]]
	if err != nil || hours == 0 || hours > math.MaxInt32/3600 {
		d.skip("the value is not a period such as 14d, of at most 68 years")
		return ""
	}
	return fmt.Sprintf("%dh", hours)
}
