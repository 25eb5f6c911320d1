package config

import (
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"holdfast/router"
)

const (
	storeKey       = "stores.managed_subscriptions"
	maxStringBytes = 65535
)

func itemKey(list string, index int) string { return list + "." + strconv.Itoa(index) }

// check applies the rules that span keys, and settles the values that depend on others.
func (l *loader) check(c *Config) {
	if strings.ContainsFunc(c.NodeID, unicode.IsControl) || len(c.NodeID) > 255 {
		l.fail("node_id", "use at most 255 bytes, with no control characters")
	}
	for i, lost := range c.Undecided {
		l.fail(itemKey("undecided", i), "%s. Replace this protection or accept its loss, and then delete this entry", lost)
	}
	l.checkListeners(c)
	if persist := c.Durability.Persist; persist.Sessions == PersistMemory && persist.Queues == PersistFile {
		l.fail("durability.persist.sessions",
			"queues on file cannot be recovered without their sessions; set queues: memory too, or sessions: file")
	}
	l.checkStore(&c.Stores.ManagedSubscriptions)
	for i := range c.Sessions {
		l.checkSession(c, i)
	}
	routeNames := map[string]bool{}
	for i := range c.Routes {
		l.checkName(itemKey("routes", i)+".name", c.Routes[i].Name, routeNames)
		l.checkRoute(c, itemKey("routes", i), &c.Routes[i])
	}
	l.checkArchive(c)
	l.checkCluster(c)
}

// require reports a key that is missing or empty.
func (l *loader) require(key, value, advice string) bool {
	if value == "" {
		l.fail(key, "is required; %s", advice)
	}
	return value != ""
}

// refuse reports each of the named keys that was given under parent, where it does not apply.
func (l *loader) refuse(parent, reason string, names ...string) {
	for _, name := range names {
		if key := joinKey(parent, name); l.isWritten(key) && !l.isBlank(key) {
			l.fail(key, "%s; remove it", reason)
		}
	}
}

// isBlank is true for "" and [], which say the same as leaving a key out.
func (l *loader) isBlank(key string) bool {
	switch value := l.settings.Get(key).(type) {
	case string:
		return value == ""
	case []string:
		return len(value) == 0
	}
	return false
}

// checkName keeps names fit for topics, URLs and metric labels, and unique in any case.
func (l *loader) checkName(key, name string, taken map[string]bool) {
	unfit := func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("/+#", r) }
	switch {
	case !l.require(key, name, "give it a short name, such as cloud or commands"):
	case strings.ContainsFunc(name, unfit), len(name) > 128, strings.Trim(name, ".") == "", strings.TrimSpace(name) != name:
		l.fail(key, "%q cannot be a name; use up to 128 letters, digits, - and _", name)
	case taken[strings.ToLower(name)]:
		l.fail(key, "the name %q is used twice; rename one", name)
	}
	taken[strings.ToLower(name)] = true
}

func (l *loader) checkListeners(c *Config) {
	for i, listener := range c.Broker.Listeners {
		key := itemKey("broker.listeners", i)
		l.require(key+".address", listener.Address, "write one such as 127.0.0.1:1883")
		if slices.ContainsFunc(c.Broker.Listeners[:i], func(other Listener) bool { return clash(other.Address, listener.Address) }) {
			l.fail(key+".address", "an earlier listener already has %s; use another port", listener.Address)
		}
		if clash(c.Admin.Listen, listener.Address) {
			l.fail(key+".address", "admin.listen already has %s; use another port", listener.Address)
		}
		if listener.Compression && !listener.WebSocket {
			l.fail(key+".compression", "MQTT can be compressed only inside a WebSocket; set websocket: true, or remove it")
		}
		if listener.UseIdentityAsUsername && (listener.TLS == nil || listener.TLS.ClientCAFile == "") {
			l.fail(key+".use_identity_as_username", "needs client certificates; set tls.client_ca_file")
		}
		for _, text := range listener.ProxyProtocol {
			if _, ok := parseNetwork(text); !ok {
				l.fail(key+".proxy_protocol", "%q is not a network; list the load balancers' addresses, such as [10.0.0.0/24, 192.0.2.7]", text)
			}
		}
		if listener.TLS != nil {
			l.require(key+".tls.cert_file", listener.TLS.CertFile, "name the listener's PEM certificate")
			l.require(key+".tls.key_file", listener.TLS.KeyFile, "name the certificate's PEM key")
			l.refuse(key+".tls", "a listener checks its clients against client_ca_file, not this", "ca_file")
			l.refuse(key+".tls", "applies only to connections that Holdfast makes", "server_name")
		}
	}
}

// clash reports whether two addresses are the same. Port 0 means any free one.
func clash(a, b string) bool {
	_, port, err := net.SplitHostPort(a)
	return err == nil && port != "0" && strings.EqualFold(a, b)
}

func (l *loader) checkClientTLS(key string, t *TLS) {
	l.refuse(key, "applies only to a listener, while ca_file names the server's authority", "client_ca_file")
	if t.CertFile != "" || t.KeyFile != "" {
		l.require(key+".cert_file", t.CertFile, "key_file needs its certificate")
		l.require(key+".key_file", t.KeyFile, "cert_file needs its key")
	}
}

func (l *loader) checkStore(s *Store) {
	if l.failed[storeKey+".type"] {
		return
	}
	if s.Type == StoreBolt {
		l.refuse(storeKey, "applies only with type: etcd, while the type is bbolt", "endpoints", "prefix", "tls", "username", "password", "password_file")
		return
	}
	l.refuse(storeKey, "applies only with type: bbolt", "path")
	if len(s.Endpoints) == 0 {
		l.fail(storeKey+".endpoints", "is required; list the etcd members, as in [https://etcd-1:2379]")
	}
	for i, endpoint := range s.Endpoints {
		l.checkEndpoint(itemKey(storeKey+".endpoints", i), endpoint, s.TLS != nil)
	}
	if s.TLS != nil {
		l.checkClientTLS(storeKey+".tls", s.TLS)
	}
	if hasPassword := s.Password.IsSet() || s.PasswordFile != ""; hasPassword {
		l.require(storeKey+".username", s.Username, "etcd needs it with a password")
	} else if s.Username != "" {
		l.fail(storeKey+".password", "is required; etcd needs password or password_file with a user name")
	}
}

func (l *loader) checkEndpoint(key, endpoint string, hasTLS bool) {
	if !strings.Contains(endpoint, "://") {
		endpoint = "//" + endpoint
	}
	switch u, err := url.Parse(endpoint); {
	case err != nil, u.Hostname() == "", !slices.Contains([]string{"", "http", "https"}, u.Scheme):
		l.fail(key, "is not an etcd endpoint; write one such as https://etcd-1:2379")
	case u.User != nil:
		l.fail(key, "cannot hold credentials; use the keys username and password")
	case u.Scheme == "http" && hasTLS:
		l.fail(key, "http:// would not use the tls settings; write https://")
	}
}

func (l *loader) checkArchive(c *Config) {
	for i, filter := range c.Archive.ExcludeTopics {
		key := itemKey("archive.exclude_topics", i)
		if err := router.ValidateFilter(filter); err != nil {
			l.fail(key, "%q is not a valid filter: %v", filter, err)
		} else if group, inner := router.SplitShare(filter); group != "" {
			l.fail(key, "a shared filter has no meaning here; write %q", inner)
		}
	}
	if c.Archive.Enabled && c.Archive.Path == c.Stores.ManagedSubscriptions.Path {
		l.fail("archive.path", "is also the ledger's file; give each its own")
	}
}
