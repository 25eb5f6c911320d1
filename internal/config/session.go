package config

import (
	"net/url"
	"strings"
	"time"

	"holdfast/router"
)

// Session is one connection identity on an upstream broker, or an AMQP destination.
// Two sessions are reflect.DeepEqual only if their secrets and certificates are too.
type Session struct {
	Name string `key:"name"`
	// URL holds no credentials: those written in it are moved to Username and Password.
	URL string `key:"url"`
	// FallbackURLs are other addresses of the same broker, without credentials.
	FallbackURLs []string `key:"fallback_urls"`
	// Proxy is a URL, which may hold credentials. Use ProxyURL.
	Proxy     Secret    `key:"proxy"`
	Reconnect Reconnect `key:"reconnect"`
	ClientID  string    `key:"client_id"`
	// Mode is Ephemeral for an AMQP destination, which has no ledger.
	Mode     Mode   `key:"mode" oneof:"persistent exclusive ephemeral"`
	Protocol string `key:"protocol,protocol" oneof:"5 3.1.1"`
	// SessionExpiry is at most NeverExpires, which is what "unlimited" gives.
	SessionExpiry    time.Duration `key:"session_expiry,expiry"`
	ReceiveMaximum   int           `key:"receive_maximum" min:"1" max:"65535"`
	AckAfter         AckAfter      `key:"ack_after" oneof:"fsync write destination"`
	UnmatchedGrace   time.Duration `key:"unmatched_grace" min:"1ms"`
	ReconcileTimeout time.Duration `key:"reconcile_timeout" min:"1ms"`
	OnPinnedReplay   ReplayPolicy  `key:"on_pinned_replay" oneof:"fail_closed drain dead_letter"`
	LeaseTTL         time.Duration `key:"lease_ttl" min:"2s"`
	BarrierTopic     string        `key:"barrier_topic"`
	Username         string        `key:"username"`
	Password         Secret        `key:"password"`
	PasswordFile     string        `key:"password_file,file"`
	// TLS is non-nil exactly when one of the URLs, or the proxy, is encrypted.
	TLS       *TLS          `key:"tls"`
	Keepalive time.Duration `key:"keepalive,whole_seconds" max:"65535s"`
	// MaxInflight is 0 for auto.
	MaxInflight int `key:"max_inflight,auto_count" min:"1" max:"65535"`
	// MaxPublishRate is in messages a second; 0 is unlimited.
	MaxPublishRate float64 `key:"max_publish_rate"`
	// MaxPacketSize is 0 when only the upstream's own limit applies.
	MaxPacketSize int `key:"max_packet_size,byte_limit" min:"16" max:"268435460"`
	// MaxQoS and Retain are the limits of a broker that cannot announce them.
	MaxQoS         byte          `key:"max_qos" max:"2"`
	Retain         bool          `key:"retain"`
	TryPrivate     bool          `key:"try_private"`
	Compression    bool          `key:"compression"`
	Linger         time.Duration `key:"linger" max:"1m"`
	SendULID       bool          `key:"send_ulid"`
	LoopMark       bool          `key:"loop_mark"`
	StateTopic     string        `key:"state_topic"`
	PublishTimeout time.Duration `key:"publish_timeout" min:"1ms"`
	AMQP           AMQP          `key:"amqp"`
	// MosquittoLocalClientID names the queue in a mosquitto.db that is this session's backlog.
	MosquittoLocalClientID string `key:"mosquitto_local_clientid"`
}

// Reconnect bounds the waits between connections. MinDelay is the least of the three.
type Reconnect struct {
	MinDelay        time.Duration `key:"min_delay" min:"1ms" max:"24h"`
	MaxDelay        time.Duration `key:"max_delay" min:"1ms" max:"24h"`
	MaxRefusedDelay time.Duration `key:"max_refused_delay" min:"1ms" max:"24h"`
}

// AMQP says where an AMQP session publishes, and what it declares.
type AMQP struct {
	Exchange string `key:"exchange"`
	// Queue is empty when nothing is to be declared.
	Queue      string `key:"queue"`
	QueueType  string `key:"queue_type" oneof:"classic quorum"`
	BindingKey string `key:"binding_key"`
}

// Mode says how an upstream session is held.
type Mode string

// The session modes.
const (
	Persistent Mode = "persistent"
	Exclusive  Mode = "exclusive"
	Ephemeral  Mode = "ephemeral"
)

// AckAfter says when an upstream's message is acknowledged.
type AckAfter string

// The acknowledgement points.
const (
	AckAfterFsync       AckAfter = "fsync"
	AckAfterWrite       AckAfter = "write"
	AckAfterDestination AckAfter = "destination"
)

// ReplayPolicy says what happens to a delivery for a removed filter.
type ReplayPolicy string

// The replay policies.
const (
	ReplayFailClosed ReplayPolicy = "fail_closed"
	ReplayDrain      ReplayPolicy = "drain"
	ReplayDeadLetter ReplayPolicy = "dead_letter"
)

// The values of Session.Protocol.
const (
	Protocol5   = "5"
	Protocol311 = "3.1.1"
)

// NeverExpires is the session expiry that MQTT 5 reads as "never".
const NeverExpires = 0xFFFFFFFF * time.Second

// Scheme returns the URL's scheme in lower case.
func (s Session) Scheme() string {
	u, err := url.Parse(s.URL)
	if err != nil {
		return ""
	}
	return u.Scheme
}

// URLs lists the broker's addresses in the order in which they are tried.
func (s Session) URLs() []string { return append([]string{s.URL}, s.FallbackURLs...) }

// OmittedProperties names the user properties that stay off the link.
func (s Session) OmittedProperties() []string {
	if s.SendULID {
		return nil
	}
	return []string{"ulid", "origin_ulid"}
}

// IsAMQP reports whether the session is an AMQP destination.
func (s Session) IsAMQP() bool { return strings.HasPrefix(s.Scheme(), "amqp") }

// Route moves the messages that match a filter from one place to another.
type Route struct {
	Name        string   `key:"name"`
	From        string   `key:"from"`
	Filter      string   `key:"filter"`
	To          string   `key:"to"`
	QoS         byte     `key:"qos" max:"2"`
	MinQoS      byte     `key:"min_qos" max:"1"`
	ExactlyOnce bool     `key:"exactly_once"`
	Exclude     []string `key:"exclude"`
	StripPrefix string   `key:"strip_prefix"`
	AddPrefix   string   `key:"add_prefix"`
	// Topic is a template, which takes the place of both prefixes.
	Topic string `key:"topic"`

	SyncRetained bool `key:"sync_retained"`

	// OnNoSubscriber applies to a route to local.
	OnNoSubscriber string `key:"on_no_subscriber" oneof:"drop dead_letter"`

	// These apply to a route to a session.
	MaxQueuedBytes int64         `key:"max_queued_bytes,byte_limit"`
	Overflow       Overflow      `key:"overflow" oneof:"reject drop_oldest drop_newest"`
	MessageTTL     time.Duration `key:"message_ttl,ttl"`
	Order          string        `key:"order" oneof:"fifo live_first"`
}

// The values of Route.Order.
const (
	OrderFIFO      = "fifo"
	OrderLiveFirst = "live_first"
)

// The values of Route.OnNoSubscriber.
const (
	NoSubscriberDrop       = "drop"
	NoSubscriberDeadLetter = "dead_letter"
)

// Router returns the part of the route that decides matching and rewriting.
func (r Route) Router() router.Route {
	return router.Route{
		Name: r.Name, From: r.From, Filter: r.Filter, To: r.To, QoS: r.QoS,
		StripPrefix: r.StripPrefix, AddPrefix: r.AddPrefix, Topic: r.Topic,
		MinQoS: r.MinQoS, ExactlyOnce: r.ExactlyOnce, Exclude: router.NewFilterList(r.Exclude...),
		ParkUnheard: r.OnNoSubscriber == NoSubscriberDeadLetter,
	}
}

// Session returns the session with the given name.
func (c *Config) Session(name string) (Session, bool) {
	for _, s := range c.Sessions {
		if s.Name == name {
			return s, true
		}
	}
	return Session{}, false
}

// RoutesFrom returns the routes whose source is the named session, or router.Local.
func (c *Config) RoutesFrom(source string) []router.Route {
	var routes []router.Route
	for _, r := range c.Routes {
		if r.From == source {
			routes = append(routes, r.Router())
		}
	}
	return routes
}
