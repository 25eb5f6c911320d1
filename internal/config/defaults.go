package config

import (
	"path/filepath"
	"time"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// Default returns the configuration of an empty file in the working folder,
// without the environment's overrides.
func Default() *Config { return DefaultIn("data") }

// DefaultIn is Default with all state kept under dataDir.
func DefaultIn(dataDir string) *Config {
	c := defaults()
	c.DataDir = dataDir
	if abs, err := filepath.Abs(dataDir); err == nil {
		c.DataDir = abs
	}
	c.deriveDefaults()
	return c
}

// defaults leaves out what depends on other keys; deriveDefaults adds that.
func defaults() *Config {
	return &Config{
		MaxHops:   8,
		MaxMemory: AutoMemory,
		Log:       Log{Level: "info", Format: "text"},
		Admin:     Admin{Listen: "127.0.0.1:9883"},
		Broker: Broker{
			Listeners:           []Listener{{Address: "127.0.0.1:1883"}},
			ConnectTimeout:      10 * time.Second,
			MaxClientIDLength:   65535,
			MaxPacketSize:       16 * mib,
			MaxQueuedMessages:   1_000_000,
			MaxOfflineMessages:  1_000_000,
			QueueOverflow:       DropOldest,
			UTF8Validation:      true,
			MaxConnections:      100_000,
			MaxSessions:         1_000_000,
			MaxSubscriptions:    250_000,
			MaxTopicDepth:       200,
			MaxRetainedBytes:    256 * mib,
			MaxQueuedMemory:     32 * mib,
			MaxInflightMessages: 1024,
			SysInterval:         10 * time.Second,
		},
		Durability: Durability{
			Enabled:                true,
			FsyncPolicy:            FsyncInterval,
			FsyncIntervalMs:        50,
			Codec:                  CodecBinary,
			MaxSegmentBytes:        8 * mib,
			CheckpointEveryAppends: 4096,
			OnCorruption:           CorruptionRefuse,
			Persist:                Persist{Retained: PersistFile, Sessions: PersistFile, Queues: PersistFile},
		},
		DeadLetters: DeadLetters{MaxBytes: gib, MaxUnmatchedBytes: 64 * mib},
		Stores:      Stores{ManagedSubscriptions: Store{Type: StoreBolt}},
		Archive:     Archive{BatchSize: 100, FlushInterval: 50 * time.Millisecond},
	}
}

func (c *Config) deriveDefaults() {
	inDataDir := func(path *string, name string) {
		if *path == "" {
			*path = filepath.Join(c.DataDir, name)
		}
	}
	inDataDir(&c.Admin.TokenFile, "admin.token")
	inDataDir(&c.Durability.DataDir, "mqttwal")
	inDataDir(&c.Archive.Path, "archive.db")
	store := &c.Stores.ManagedSubscriptions
	if store.Type == StoreBolt {
		inDataDir(&store.Path, "ledger.db")
	} else if store.Prefix == "" {
		store.Prefix = "/holdfast/"
	}
}

// DefaultSession returns a session with only its defaults set.
func DefaultSession() Session {
	return Session{
		Mode:             Persistent,
		Protocol:         Protocol5,
		SessionExpiry:    168 * time.Hour,
		ReceiveMaximum:   4096,
		AckAfter:         AckAfterFsync,
		UnmatchedGrace:   30 * time.Second,
		ReconcileTimeout: 5 * time.Minute,
		OnPinnedReplay:   ReplayFailClosed,
		LeaseTTL:         15 * time.Second,
		Keepalive:        30 * time.Second,
		Reconnect:        Reconnect{MinDelay: 100 * time.Millisecond, MaxDelay: 5 * time.Second, MaxRefusedDelay: 5 * time.Minute},
		MaxQoS:           2,
		Retain:           true,
		SendULID:         true,
		LoopMark:         true,
		PublishTimeout:   30 * time.Second,
		AMQP:             AMQP{Exchange: "amq.topic", QueueType: "classic", BindingKey: "#"},
	}
}

// DefaultRoute returns a route with only its defaults set.
func DefaultRoute() Route {
	return Route{QoS: 1, OnNoSubscriber: NoSubscriberDrop, Overflow: Reject, Order: OrderFIFO}
}
