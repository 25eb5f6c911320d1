package mosquitto

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// target is the part of Holdfast's config that an import can set, as it is written.
type target struct {
	Undecided []string  `yaml:"undecided,omitempty"`
	Admin     admin     `yaml:"admin,omitempty"`
	Broker    broker    `yaml:"broker"`
	Sessions  []session `yaml:"sessions,omitempty"`
	Routes    []route   `yaml:"routes,omitempty"`
}

type admin struct {
	Listen string `yaml:"listen"`
}

type broker struct {
	Listeners           []listener `yaml:"listeners"`
	PasswordFile        string     `yaml:"password_file,omitempty"`
	ACLFile             string     `yaml:"acl_file,omitempty"`
	AllowAnonymous      bool       `yaml:"allow_anonymous"`
	ValidateProperties  bool       `yaml:"validate_properties"`
	MaxSessions         int64      `yaml:"max_sessions,omitempty"`
	MaxConnections      int64      `yaml:"max_connections,omitempty"`
	MaxPacketSize       int64      `yaml:"max_packet_size,omitempty"`
	MaxKeepalive        string     `yaml:"max_keepalive,omitempty"`
	MaxInflightMessages int64      `yaml:"max_inflight_messages,omitempty"`
	MaxQueuedMessages   int64      `yaml:"max_queued_messages,omitempty"`
	MaxOfflineMessages  int64      `yaml:"max_offline_messages,omitempty"`
	QueueOverflow       string     `yaml:"queue_overflow,omitempty"`
	SessionTTL          string     `yaml:"session_ttl,omitempty"`
	SysInterval         string     `yaml:"sys_interval,omitempty"`
}

type listener struct {
	Address               string   `yaml:"address"`
	WebSocket             bool     `yaml:"websocket,omitempty"`
	TLS                   tlsFiles `yaml:"tls,omitempty"`
	UseIdentityAsUsername bool     `yaml:"use_identity_as_username,omitempty"`
}

type tlsFiles struct {
	CAFile          string   `yaml:"ca_file,omitempty"`
	CertFile        string   `yaml:"cert_file,omitempty"`
	KeyFile         string   `yaml:"key_file,omitempty"`
	ClientCAFile    string   `yaml:"client_ca_file,omitempty"`
	CRLFile         string   `yaml:"crl_file,omitempty"`
	AllowCommonName bool     `yaml:"allow_common_name,omitempty"`
	MinVersion      string   `yaml:"min_version,omitempty"`
	CipherSuites    []string `yaml:"cipher_suites,omitempty"`
	ALPN            []string `yaml:"alpn,omitempty"`
}

type session struct {
	Name           string    `yaml:"name"`
	URL            string    `yaml:"url"`
	FallbackURLs   []string  `yaml:"fallback_urls,omitempty"`
	ClientID       string    `yaml:"client_id"`
	LocalClientID  string    `yaml:"mosquitto_local_clientid,omitempty"`
	Mode           string    `yaml:"mode"`
	Protocol       string    `yaml:"protocol"`
	TryPrivate     bool      `yaml:"try_private,omitempty"`
	SessionExpiry  string    `yaml:"session_expiry,omitempty"`
	ReceiveMaximum int64     `yaml:"receive_maximum,omitempty"`
	Username       string    `yaml:"username,omitempty"`
	Password       string    `yaml:"password,omitempty"`
	TLS            tlsFiles  `yaml:"tls,omitempty"`
	Keepalive      string    `yaml:"keepalive,omitempty"`
	MaxPacketSize  int64     `yaml:"max_packet_size,omitempty"`
	MaxInflight    int64     `yaml:"max_inflight,omitempty"`
	Retain         *bool     `yaml:"retain,omitempty"`
	StateTopic     string    `yaml:"state_topic,omitempty"`
	Reconnect      reconnect `yaml:"reconnect,omitempty,flow"`
}

type reconnect struct {
	MinDelay        string `yaml:"min_delay"`
	MaxDelay        string `yaml:"max_delay"`
	MaxRefusedDelay string `yaml:"max_refused_delay"`
}

type route struct {
	Name         string   `yaml:"name"`
	From         string   `yaml:"from"`
	Filter       string   `yaml:"filter"`
	Exclude      []string `yaml:"exclude,omitempty,flow"`
	To           string   `yaml:"to"`
	QoS          int      `yaml:"qos"`
	MinQoS       int      `yaml:"min_qos,omitempty"`
	StripPrefix  string   `yaml:"strip_prefix,omitempty"`
	AddPrefix    string   `yaml:"add_prefix,omitempty"`
	SyncRetained bool     `yaml:"sync_retained,omitempty"`
}

func (t target) encode() (string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(t); err != nil {
		return "", err
	}
	err := encoder.Close()
	return strings.ReplaceAll(text.String(), "${", "$${"), err // to Mosquitto these are plain characters
}
