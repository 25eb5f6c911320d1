// Package config reads, checks and watches Holdfast's configuration.
//
// Load returns plain structs with defaults filled in, paths made absolute and
// secrets read from their files. In every time-to-live and byte limit that
// accepts "unlimited", the zero value means unlimited.
//
// The struct tags are the schema. "key" is the name in the file, followed by
// the kind of value where the Go type does not say it. "min", "max" and "oneof"
// bound the value, and "reload" marks what only a restart can change.
package config

import "time"

// Config is a whole configuration.
type Config struct {
	// Path is the absolute name of the file that was loaded, or empty.
	Path string
	// Warnings names the keys that are valid but have no effect.
	Warnings []Problem
	sources  sources

	// NodeID is empty when the runtime is to generate one.
	NodeID  string `key:"node_id" reload:"restart"`
	DataDir string `key:"data_dir,path" reload:"restart"`
	MaxHops int    `key:"max_hops" min:"1" max:"255"`
	// MaxMemory may be AutoMemory. Use MemoryLimit.
	MaxMemory   int64       `key:"max_memory,memory" min:"1MiB"`
	Log         Log         `key:"log"`
	Admin       Admin       `key:"admin"`
	Broker      Broker      `key:"broker"`
	Durability  Durability  `key:"durability" reload:"restart"`
	DeadLetters DeadLetters `key:"dead_letters"`
	Stores      Stores      `key:"stores" reload:"restart"`
	Sessions    []Session   `key:"sessions"`
	Routes      []Route     `key:"routes"`
	Archive     Archive     `key:"archive"`
	// Cluster is nil for a single node.
	Cluster *Cluster `key:"cluster"`
	// Undecided has the protections that an import could not carry over. It is empty in a config that loads.
	Undecided []string `key:"undecided"`
}

// Log configures the process's own log.
type Log struct {
	Level  string `key:"level" oneof:"trace debug info warn error"`
	Format string `key:"format" oneof:"text json" reload:"restart"`
}

// Admin configures the HTTP server.
type Admin struct {
	Listen string `key:"listen,address" reload:"restart"`
	// TokenFile defaults to <data_dir>/admin.token. It may not exist yet.
	TokenFile string `key:"token_file,path" reload:"restart"`
	// ReadTokenFile is empty if there is no read token. It may not exist yet.
	ReadTokenFile string   `key:"read_token_file,path" reload:"restart"`
	TLS           AdminTLS `key:"tls"`
}

// Broker configures the local broker.
type Broker struct {
	Listeners    []Listener `key:"listeners"`
	PasswordFile string     `key:"password_file,file"`
	ACLFile      string     `key:"acl_file,file"`
	// AllowAnonymous is nil when unset. Use AdmitsAnonymous.
	AllowAnonymous *bool `key:"allow_anonymous"`

	ConnectTimeout    time.Duration `key:"connect_timeout" min:"1ms"`
	MaxClientIDLength int           `key:"max_client_id_length" min:"1" max:"65535"`
	MaxPacketSize     int           `key:"max_packet_size,bytes" min:"16" max:"268435460"`
	// MaxKeepalive is 0 for no cap.
	MaxKeepalive      time.Duration `key:"max_keepalive,whole_seconds" max:"65535s"`
	MaxQueuedMessages int           `key:"max_queued_messages" min:"1"`
	// MaxOfflineMessages is 0 when nothing is queued for absent clients.
	MaxOfflineMessages int      `key:"max_offline_messages"`
	QueueOverflow      Overflow `key:"queue_overflow" oneof:"drop_oldest drop_newest reject"`
	// RetryInterval is 0 for no resend on a live connection.
	RetryInterval  time.Duration `key:"retry_interval"`
	UTF8Validation bool          `key:"utf8_validation"`
	// ValidateProperties holds the texts among a message's properties to the rule for topics.
	ValidateProperties bool `key:"validate_properties"`
	// SessionTTL is Immediately when the file says 0.
	SessionTTL  time.Duration `key:"session_ttl,session_ttl"`
	MessageTTL  time.Duration `key:"message_ttl,ttl"`
	RetainedTTL time.Duration `key:"retained_ttl,ttl"`

	MaxConnections      int   `key:"max_connections" min:"1"`
	MaxSessions         int   `key:"max_sessions" min:"1"`
	MaxSubscriptions    int   `key:"max_subscriptions" min:"1"`
	MaxTopicDepth       int   `key:"max_topic_depth" min:"1" max:"65536"`
	MaxRetainedBytes    int64 `key:"max_retained_bytes,byte_limit"`
	MaxQueuedMemory     int64 `key:"max_queued_memory,bytes" min:"1"`
	MaxInflightMessages int   `key:"max_inflight_messages" min:"1" max:"65535"`
	// SysInterval is 0 when no $SYS/broker statistics are published.
	SysInterval time.Duration `key:"sys_interval"`
}

// Immediately is the shortest time to live, since zero means unlimited.
const Immediately = time.Nanosecond

// Listener is one address that the local broker serves.
type Listener struct {
	Address string `key:"address,address"`
	// TLS is nil for a plain listener.
	TLS                   *TLS `key:"tls"`
	WebSocket             bool `key:"websocket"`
	Compression           bool `key:"compression"`
	UseIdentityAsUsername bool `key:"use_identity_as_username"`
	// ProxyProtocol lists networks. Use Proxies.
	ProxyProtocol []string `key:"proxy_protocol"`
}

// Overflow says what a full queue does with one more message.
type Overflow string

// The overflow policies.
const (
	DropOldest Overflow = "drop_oldest"
	DropNewest Overflow = "drop_newest"
	Reject     Overflow = "reject"
)

// Durability configures the write-ahead log.
type Durability struct {
	Enabled                bool    `key:"enabled"`
	FsyncPolicy            string  `key:"fsync_policy" oneof:"interval always"`
	FsyncIntervalMs        int     `key:"fsync_interval_ms,milliseconds" min:"1" max:"3600000"`
	Codec                  string  `key:"codec" oneof:"binary json"`
	DataDir                string  `key:"data_dir,path"`
	MaxSegmentBytes        int64   `key:"max_segment_bytes,bytes" min:"1024" max:"1073741824"`
	CheckpointEveryAppends int     `key:"checkpoint_every_appends" min:"1"`
	MaxDiskBytes           int64   `key:"max_disk_bytes,byte_limit"`
	OnCorruption           string  `key:"on_corruption" oneof:"refuse salvage"`
	Persist                Persist `key:"persist"`
}

// Values of the keys under durability.
const (
	FsyncInterval     = "interval"
	FsyncAlways       = "always"
	CodecBinary       = "binary"
	CodecJSON         = "json"
	CorruptionRefuse  = "refuse"
	CorruptionSalvage = "salvage"
	PersistFile       = "file"
	PersistMemory     = "memory"
)

// Persist says where each kind of broker state is kept: PersistFile or PersistMemory.
// Queues covers the queues of local clients.
type Persist struct {
	Retained string `key:"retained" oneof:"file memory"`
	Sessions string `key:"sessions" oneof:"file memory"`
	Queues   string `key:"queues" oneof:"file memory"`
}

// DeadLetters bounds the parked messages.
type DeadLetters struct {
	MaxBytes          int64 `key:"max_bytes,byte_limit"`
	MaxUnmatchedBytes int64 `key:"max_unmatched_bytes,byte_limit"`
}

// Stores names where shared state is kept.
type Stores struct {
	ManagedSubscriptions Store `key:"managed_subscriptions"`
}

// Store holds the ledger and the leases.
type Store struct {
	Type string `key:"type" oneof:"bbolt etcd"`
	// Path is set for bbolt; the rest for etcd.
	Path         string   `key:"path,path"`
	Endpoints    []string `key:"endpoints"`
	Prefix       string   `key:"prefix"`
	TLS          *TLS     `key:"tls"`
	Username     string   `key:"username"`
	Password     Secret   `key:"password"`
	PasswordFile string   `key:"password_file,file"`
}

// The store types.
const (
	StoreBolt = "bbolt"
	StoreEtcd = "etcd"
)

// Archive configures the SQLite archive.
type Archive struct {
	Enabled        bool          `key:"enabled" reload:"restart"`
	Path           string        `key:"path,path" reload:"restart"`
	BatchSize      int           `key:"batch_size" min:"1" max:"1000000"`
	FlushInterval  time.Duration `key:"flush_interval" min:"1ms"`
	RetentionDays  int           `key:"retention_days" max:"100000"`
	ExcludeTopics  []string      `key:"exclude_topics"`
	ExcludeHeaders []string      `key:"exclude_headers"`
}
