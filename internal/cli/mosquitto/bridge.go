package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/config"
	"holdfast/router"
)

func (im *importer) convertBridge(b block) {
	connection := withoutComment(b.text("connection"))
	address, err := im.bridgeAddress(b)
	if err != nil {
		b.skip("the bridge is left out: " + err.Error())
		return
	}
	s := session{
		Name: im.sessionName(connection), URL: "mqtt://" + address, Mode: string(config.Persistent),
		ClientID: b.text("remote_clientid", "clientid"),
		Username: b.text("remote_username", "username"), Password: b.text("remote_password", "password"),
		Keepalive: seconds(b.number("keepalive_interval", 0, math.MaxUint16)),
	}
	if s.ClientID == "" {
		s.ClientID = im.hostname + "." + connection
		im.note("Session %s has the client ID %s, which Mosquitto derives from the host's name. Correct it if the bridge ran on another host.", s.Name, s.ClientID)
	}
	if b.flag("cleansession", false) {
		s.Mode = string(config.Ephemeral)
	}
	if limit := b.number("bridge_max_packet_size", 0, math.MaxUint32); limit != nil && *limit > 0 {
		s.MaxPacketSize = packetLimit(*limit)
	}
	if limit := b.number("bridge_receive_maximum", 1, math.MaxUint16); limit != nil {
		s.ReceiveMaximum = *limit
	}
	im.convertBridgeTLS(b, &s)
	routes := convertTopics(b, s.Name)
	im.convertProtocol(b, &s, routes)
	b.agrees("start_type", "automatic")
	b.agrees("notifications", "false")
	b.agrees("round_robin", "false")
	b.agrees("bridge_outgoing_retain", "true")
	im.out.Sessions, im.out.Routes = append(im.out.Sessions, s), append(im.out.Routes, routes...)
}

var (
	unfitInName = regexp.MustCompile(`[^\pL\pN_.-]+`)
	hostName    = regexp.MustCompile(`^[\pL\pN_.:-]+$`)
)

func (im *importer) sessionName(connection string) string {
	base := cmp.Or(strings.Trim(unfitInName.ReplaceAllString(connection, "-"), "."), "bridge")
	name := base
	for n := 2; strings.EqualFold(name, router.Local) ||
		slices.ContainsFunc(im.out.Sessions, func(s session) bool { return strings.EqualFold(s.Name, name) }); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

func (im *importer) bridgeAddress(b block) (string, error) {
	d := b.take("address", "addresses")
	if d == nil || d.value == "" {
		return "", errors.New("it has no address")
	}
	addresses := strings.Fields(d.value)
	host, port := addresses[0], "1883"
	if colon := strings.LastIndexByte(host, ':'); colon >= 0 { // Mosquitto writes IPv6 without brackets
		host, port = strings.Trim(host[:colon], "[]"), host[colon+1:]
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !hostName.MatchString(host) {
		return "", errors.New("its address is not host:port")
	}
	if len(addresses) > 1 && addresses[1][0] != '#' {
		d.skip("only the first address is used, because a session belongs to one broker")
	}
	return net.JoinHostPort(host, port), nil
}

func (im *importer) convertBridgeTLS(b block, s *session) {
	b.agrees("bridge_insecure", "false")
	b.agrees("bridge_tls_version", "tlsv1.2", "tlsv1.3")
	if !b.flag("bridge_tls_use_os_certs", false) && !b.has("bridge_cafile", "bridge_capath", "bridge_psk") {
		return
	}
	b.agrees("bridge_capath", "/etc/ssl/certs", "/etc/ssl/certs/")
	s.URL = strings.Replace(s.URL, "mqtt:", "mqtts:", 1)
	s.TLS = tlsFiles{
		CAFile: im.path(b.text("bridge_cafile")), CertFile: im.path(b.text("bridge_certfile")),
		KeyFile: im.path(b.text("bridge_keyfile")), ALPN: strings.Fields(b.text("bridge_alpn")),
	}
}

func (im *importer) convertProtocol(b block, s *session, routes []route) {
	s.Protocol = config.Protocol311
	private := b.flag("try_private", true)
	switch d := b.take("bridge_protocol_version"); {
	case d == nil && private && echoes(routes):
		s.Protocol = config.Protocol5
		im.note("Session %s uses MQTT 5, because its topics go both ways and No Local takes the place of try_private. "+
			`If the upstream has no MQTT 5, set protocol: "3.1.1" and keep the directions on separate topics.`, s.Name)
	case d == nil, strings.EqualFold(withoutComment(d.value), "mqttv311"):
	case strings.EqualFold(withoutComment(d.value), "mqttv50"):
		s.Protocol = config.Protocol5
		if s.Mode != string(config.Ephemeral) && !b.has("bridge_session_expiry_interval") {
			im.note("Mosquitto's MQTT 5 bridge asks for no session expiry, so the upstream keeps nothing for %s once Mosquitto stops. "+
				"Pause the upstream's publishers until Holdfast is running.", s.Name)
		}
	default:
		d.skip("the session uses MQTT 3.1.1, the oldest version supported upstream")
	}
	if d := b.take("try_private"); d != nil && private && s.Protocol == config.Protocol311 {
		d.skip(`against echoes, set protocol: "5" if the upstream has it`)
	}
	if s.Protocol == config.Protocol5 && s.Mode != string(config.Ephemeral) {
		s.SessionExpiry = cmp.Or(seconds(b.number("bridge_session_expiry_interval", 1, math.MaxUint32)), "unlimited")
	}
}

// echoes reports whether a bridge subscribes to some of what it publishes.
func echoes(routes []route) bool {
	for _, out := range routes {
		published := router.Route{StripPrefix: out.StripPrefix, AddPrefix: out.AddPrefix}.Rewrite(out.Filter)
		if out.From == router.Local && slices.ContainsFunc(routes, func(in route) bool {
			return in.To == router.Local && router.Overlap(in.Filter, published)
		}) {
			return true
		}
	}
	return false
}
