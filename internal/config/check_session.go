package config

import (
	"cmp"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"holdfast/router"
)

var defaultPorts = map[string]string{"mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443", "amqp": "5672", "amqps": "5671"}

// otherSchemes are what other MQTT tools write.
var otherSchemes = map[string]string{"tcp": "mqtt", "ssl": "mqtts", "tls": "mqtts", "mqtt+ssl": "mqtts", "http": "ws", "https": "wss"}

func (l *loader) checkSession(c *Config, index int) {
	s, key := &c.Sessions[index], itemKey("sessions", index)
	taken := map[string]bool{}
	for _, earlier := range c.Sessions[:index] {
		taken[strings.ToLower(earlier.Name)] = true
	}
	if strings.EqualFold(s.Name, router.Local) {
		l.fail(key+".name", "local is the name of the local broker; choose another")
	}
	l.checkName(key+".name", s.Name, taken)
	l.checkLink(key, s)
	if s.IsAMQP() {
		l.checkAMQP(key, s)
		return
	}
	l.checkMQTT(key, s)
	l.warnOfIdleKeys(key, s)
	for _, earlier := range c.Sessions[:index] {
		if s.ClientID != "" && s.ClientID == earlier.ClientID && s.URL != "" && endpointOf(s.URL) == endpointOf(earlier.URL) {
			l.fail(key+".client_id", "session %q has the same URL and client ID, so each would disconnect the other; change one", earlier.Name)
		}
	}
}

func endpointOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return address
	}
	hostPort := net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
	return u.Scheme + "://" + hostPort + strings.TrimSuffix(u.Path, "/")
}

// parseURL returns nil for what is no URL at all. It never quotes the URL, which may hold credentials.
func (l *loader) parseURL(key, address string) *url.URL {
	if !l.require(key, address, "write one such as mqtts://broker.example:8883") {
		return nil
	}
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Hostname() == "" || strings.Contains(u.EscapedPath()+u.Fragment, "@") {
		l.fail(key, "is not a URL such as mqtts://broker.example:8883; give credentials as username and password")
		return nil
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16)
	switch {
	case otherSchemes[u.Scheme] != "":
		l.fail(key, "unknown scheme %q; did you mean %q?", u.Scheme, otherSchemes[u.Scheme])
	case defaultPorts[u.Scheme] == "":
		l.fail(key, "unknown scheme %q; %s", u.Scheme, suggest(u.Scheme, slices.Sorted(maps.Keys(defaultPorts))))
	case err != nil || port == 0:
		l.fail(key, "the port is out of range; use one from 1 to 65535")
	case strings.HasPrefix(u.Scheme, "mqtt") && (len(u.Path) > 1 || u.RawQuery != "" || u.Fragment != ""):
		l.fail(key, "an %s URL ends after the port; topics go in routes, and a path needs ws or wss", u.Scheme)
	}
	return u
}

// checkURL moves credentials out of the URL.
func (l *loader) checkURL(session string, s *Session) bool {
	key := session + ".url"
	u := l.parseURL(key, s.URL)
	if u == nil {
		return false
	}
	if u.User != nil {
		password, hasPassword := u.User.Password()
		if s.Username != "" || hasPassword && (s.Password.IsSet() || s.PasswordFile != "") {
			l.fail(key, "holds credentials that other keys give too; remove them from the URL")
		}
		if s.Username = u.User.Username(); hasPassword {
			s.Password = NewSecret(password)
		}
		u.User = nil
	}
	s.URL = u.String()
	return !l.failed[key]
}

func (l *loader) checkSessionTLS(key string, s *Session) {
	if scheme := s.Scheme(); !slices.ContainsFunc(s.URLs(), isEncrypted) && !isEncrypted(s.Proxy.Reveal()) {
		if s.TLS != nil {
			l.fail(key+".tls", "%s:// is not encrypted; write %ss:// in the URL, or remove tls", scheme, scheme)
		}
		return
	}
	if s.TLS == nil {
		s.TLS = &TLS{}
	}
	l.checkClientTLS(key+".tls", s.TLS)
}

func (l *loader) checkAMQP(key string, s *Session) {
	l.refuse(key, "applies only to an MQTT session",
		"client_id", "protocol", "session_expiry", "receive_maximum", "ack_after", "unmatched_grace",
		"reconcile_timeout", "on_pinned_replay", "lease_ttl", "barrier_topic", "state_topic", "loop_mark",
		"max_qos", "retain", "try_private", "compression", "linger")
	if s.Mode != Ephemeral {
		l.refuse(key, "an AMQP destination has no broker session to hold", "mode")
	}
	s.Mode = Ephemeral
	if s.AMQP.Queue == "" {
		l.refuse(key+".amqp", "applies only where amqp.queue names a queue to declare", "queue_type", "binding_key")
	}
	for name, value := range map[string]string{"exchange": s.AMQP.Exchange, "queue": s.AMQP.Queue, "binding_key": s.AMQP.BindingKey} {
		if len(value) > 255 {
			l.fail(key+".amqp."+name, "is too long; AMQP allows 255 bytes")
		}
	}
}

func (l *loader) checkMQTT(key string, s *Session) {
	if !l.failed[key+".url"] {
		l.refuse(key, "applies only with an amqp:// or amqps:// URL", "amqp")
	}
	if s.Mode != Ephemeral && !l.failed[key+".mode"] {
		l.require(key+".client_id", s.ClientID, "the upstream keeps the session under it, so choose one that will not change")
	}
	for name, value := range map[string]string{"client_id": s.ClientID, "username": s.Username} {
		if len(value) > maxStringBytes || !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
			l.fail(key+"."+name, "is not an MQTT string; use up to 65,535 bytes of UTF-8")
		}
	}
	if len(s.Password.Reveal()) > maxStringBytes {
		l.fail(key+".password", "is too long; MQTT allows 65,535 bytes")
	}
	if s.Protocol == Protocol311 && (s.Password.IsSet() || s.PasswordFile != "") {
		l.require(key+".username", s.Username, "MQTT 3.1.1 sends no password without one")
	}
	if s.Mode != Ephemeral && s.SessionExpiry == 0 {
		l.fail(key+".session_expiry", "0 ends the session at every disconnect; use a duration such as 168h, or mode: ephemeral")
	}
	l.checkWindow(key, s)
	for name, topic := range map[string]string{"barrier_topic": s.BarrierTopic, "state_topic": s.StateTopic} {
		if err := router.ValidateTopic(topic); topic != "" && err != nil {
			l.fail(key+"."+name, "%q is not a valid topic: %v", topic, err)
		}
	}
	if s.StateTopic != "" && s.StateTopic == s.BarrierTopic {
		l.fail(key+".state_topic", "is also the barrier_topic; give each its own")
	}
}

func (l *loader) checkWindow(session string, s *Session) {
	key := session + ".reconcile_timeout"
	if s.ReconcileTimeout >= s.UnmatchedGrace || l.failed[session+".unmatched_grace"] || l.failed[key] {
		return
	}
	if !l.isWritten(key) {
		key = session + ".unmatched_grace"
	}
	l.fail(key, "reconcile_timeout (%v) is shorter than unmatched_grace (%v), so no filter could ever retire; raise the timeout",
		s.ReconcileTimeout, s.UnmatchedGrace)
}

// warnOfIdleKeys names the settings that the mode or the protocol switches off. They are
// no error, so that one file can serve hosts whose mode comes from the environment.
func (l *loader) warnOfIdleKeys(key string, s *Session) {
	usual := DefaultSession()
	ephemeral, old := s.Mode == Ephemeral, s.Protocol == Protocol311
	const noLedger = "an ephemeral session has no filters to retire"
	for _, idle := range []struct {
		name, reason string
		applies      bool
	}{
		{"lease_ttl", "only mode: exclusive takes a lease", s.Mode != Exclusive && s.LeaseTTL != usual.LeaseTTL},
		{"session_expiry", "an ephemeral session ends with its connection", ephemeral && s.SessionExpiry != usual.SessionExpiry},
		{"session_expiry", "on MQTT 3.1.1 the upstream alone sets it", !ephemeral && old && s.SessionExpiry != usual.SessionExpiry},
		{"reconcile_timeout", noLedger, ephemeral && s.ReconcileTimeout != usual.ReconcileTimeout},
		{"unmatched_grace", noLedger, ephemeral && s.UnmatchedGrace != usual.UnmatchedGrace},
		{"on_pinned_replay", noLedger, ephemeral && s.OnPinnedReplay != usual.OnPinnedReplay},
		{"receive_maximum", "MQTT 3.1.1 cannot tell the upstream", old && s.ReceiveMaximum != usual.ReceiveMaximum},
		{"try_private", "MQTT 5 keeps the retain flag and sends nothing back without it", !old && s.TryPrivate},
		{"loop_mark", "MQTT 3.1.1 has no user properties", old && s.LoopMark && l.isWritten(key+".loop_mark")},
	} {
		if idle.applies {
			l.warn(key+"."+idle.name, "has no effect, because %s; remove it", idle.reason)
		}
	}
}
