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

// Mosquitto's defaults and bounds for a bridge.
const (
	defaultInflight         = 20
	defaultKeepaliveSeconds = 60
	minKeepaliveSeconds     = 5
)

func (im *importer) convertBridge(b block) {
	connection := b.take("connection").word()
	addresses, err := bridgeAddresses(b)
	if err != nil {
		b.skip("the bridge is left out: " + err.Error())
		return
	}
	s := session{
		Name: im.sessionName(connection), Mode: string(config.Persistent),
		ClientID: b.text("remote_clientid", "clientid"), LocalClientID: b.text("local_clientid"),
		Username: b.text("remote_username", "username"), Password: b.text("remote_password", "password"),
	}
	scheme := "mqtt://"
	if im.convertBridgeTLS(b, &s.TLS) {
		scheme = "mqtts://"
	}
	s.URL = scheme + addresses[0]
	for _, address := range addresses[1:] {
		s.FallbackURLs = append(s.FallbackURLs, scheme+address)
	}
	if s.ClientID == "" {
		s.ClientID = im.hostname + "." + connection
		im.note("Session %s has the client ID %s, which Mosquitto derives from the host's name. Correct it if the bridge ran on another host.", s.Name, s.ClientID)
	}
	if b.flag("cleansession", false) {
		s.Mode = string(config.Ephemeral)
	}
	if !b.flag("bridge_outgoing_retain", true) {
		s.Retain = new(false)
	}
	im.convertProtocol(b, &s)
	im.convertBridgeLimits(b, &s)
	im.convertNotifications(b, &s)
	s.Reconnect = reconnectDelays(b.take("restart_timeout"))
	b.agrees("start_type", "automatic")
	b.agrees("round_robin", "false", "0")
	b.agrees("local_cleansession", "false", "0")
	im.out.Sessions, im.out.Routes = append(im.out.Sessions, s), append(im.out.Routes, im.convertTopics(b, &s)...)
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

func bridgeAddresses(b block) (addresses []string, err error) {
	for word := range strings.FieldsSeq(b.text("address", "addresses")) {
		if word[0] == '#' {
			break
		}
		host, port := word, int64(1883)
		if colon := strings.LastIndexByte(word, ':'); colon >= 0 { // Mosquitto writes IPv6 without brackets
			host = strings.Trim(word[:colon], "[]")
			port, _ = leadingNumber(word[colon+1:])
		}
		if port < 1 || port > math.MaxUint16 || !hostName.MatchString(host) {
			return nil, errors.New("its address is not host:port")
		}
		if address := net.JoinHostPort(host, strconv.FormatInt(port, 10)); !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	if addresses == nil {
		return nil, errors.New("it has no address")
	}
	return addresses, nil
}

func (im *importer) convertProtocol(b block, s *session) {
	s.Protocol, s.TryPrivate = config.Protocol311, b.flag("try_private", true)
	switch d := b.take("bridge_protocol_version"); strings.ToLower(d.word()) {
	case "", "mqttv311":
		return
	case "mqttv50":
		s.Protocol, s.TryPrivate = config.Protocol5, false // its subscription options do the same
	default:
		d.skip("the session uses MQTT 3.1.1, the oldest version supported upstream")
		return
	}
	if limit := b.number("bridge_receive_maximum", 1, math.MaxUint16); limit != nil {
		s.ReceiveMaximum = *limit
	}
	if s.Mode == string(config.Ephemeral) {
		return
	}
	if expiry := b.number("bridge_session_expiry_interval", 0, math.MaxUint32); expiry != nil && *expiry > 0 {
		s.SessionExpiry = seconds(expiry)
		return
	}
	s.SessionExpiry = "unlimited"
	im.note("Mosquitto's MQTT 5 bridge asks for no session expiry, so the upstream keeps nothing for %s once Mosquitto stops. "+
		"Pause the upstream's publishers until Holdfast is running.", s.Name)
}

func (im *importer) convertBridgeLimits(b block, s *session) {
	keepalive := cmp.Or(b.limit("keepalive_interval", math.MaxUint16), new(int64(defaultKeepaliveSeconds)))
	s.Keepalive = seconds(new(max(*keepalive, minKeepaliveSeconds)))
	s.MaxInflight = *cmp.Or(im.global.limit("max_inflight_messages", math.MaxUint16), new(int64(defaultInflight))) % math.MaxUint16 // 0 is auto
	if limit := b.limit("bridge_max_packet_size", math.MaxUint32); limit != nil && *limit > 0 {
		s.MaxPacketSize = packetLimit(*limit)
	}
}

func (im *importer) convertNotifications(b block, s *session) {
	if !b.flag("notifications", true) {
		return
	}
	topic := cmp.Or(b.text("notification_topic"), "$SYS/broker/connection/"+s.ClientID+"/state")
	if !b.flag("notifications_local_only", false) {
		s.StateTopic = topic
	}
	im.note("Local clients now find the link's state on $SYS/holdfast/sessions/%s/state, and no longer on %s.", s.Name, topic)
}

// reconnectDelays reads `restart_timeout base [cap [stable]]`, where no cap means a constant delay.
func reconnectDelays(d *directive) reconnect {
	if d == nil {
		return reconnect{}
	}
	const longestBase, longestCap = 3600, 7200
	words := append(strings.Fields(d.value), "", "")
	base, _ := leadingNumber(words[0])
	limit, _ := leadingNumber(words[1])
	base = min(max(base, 1), longestBase)
	limit = min(max(limit, base), longestCap)
	return reconnect{MinDelay: seconds(&base), MaxDelay: seconds(&limit), MaxRefusedDelay: seconds(&limit)}
}
