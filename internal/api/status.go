package api

import (
	"encoding/json"
	"fmt"
	"slices"
)

// Level says how ready a process is. Each level includes those below it.
type Level string

// The readiness levels, lowest first.
const (
	LevelLive       Level = "live"
	LevelRunning    Level = "running"
	LevelConnected  Level = "connected"
	LevelSubscribed Level = "subscribed"
	LevelFull       Level = "full"
)

var levels = []Level{LevelLive, LevelRunning, LevelConnected, LevelSubscribed, LevelFull}

// ParseLevel returns the level with the given name.
func ParseLevel(name string) (Level, error) {
	if !slices.Contains(levels, Level(name)) {
		return "", fmt.Errorf("unknown level %q: use live, running, connected, subscribed or full", name)
	}
	return Level(name), nil
}

// Rank counts from 0 for live to 4 for full.
func (l Level) Rank() int { return slices.Index(levels, l) }

// Phase says where a process is in its life.
type Phase string

// The phases, in order.
const (
	PhaseStarting Phase = "starting"
	PhaseServing  Phase = "serving"
	PhaseStopping Phase = "stopping"
)

// Status is the body of GET /api/v1/status.
type Status struct {
	ProcessStatus
	// ServiceStatus is unknown at LevelLive, and complete at any other.
	ServiceStatus
}

// MarshalJSON leaves out what is not known, lest "no sessions" be taken for a fact.
func (s Status) MarshalJSON() ([]byte, error) {
	if s.Level == LevelLive {
		return json.Marshal(s.ProcessStatus)
	}
	type fields Status
	return json.Marshal(fields(s))
}

// ProcessStatus is what a process always knows of itself.
type ProcessStatus struct {
	NodeID        string       `json:"node_id"`
	Version       string       `json:"version"`
	Level         Level        `json:"level"`
	Phase         Phase        `json:"phase"`
	UptimeSeconds int64        `json:"uptime_seconds"`
	Config        ConfigStatus `json:"config"`
	// Cluster is nil on a single node.
	Cluster *ClusterStatus `json:"cluster,omitempty"`
}

// ServiceStatus describes all that runs on the log.
type ServiceStatus struct {
	DeadLetters int             `json:"dead_letters"`
	Broker      BrokerStatus    `json:"broker"`
	Memory      MemoryStatus    `json:"memory"`
	Durability  LogStatus       `json:"durability"`
	Archive     ArchiveStatus   `json:"archive"`
	Sessions    []SessionStatus `json:"sessions"`
	Routes      []RouteStatus   `json:"routes"`
	// Warnings name stored state that no config mentions, and delivery that is weaker than the config asks.
	Warnings []string `json:"warnings"`
}

// ConfigStatus says which config runs, and why the last reload failed, if it did.
type ConfigStatus struct {
	Path       string `json:"path"`
	Generation uint64 `json:"generation"`
	LastError  string `json:"last_error"`
}

// BrokerStatus describes the local broker. Received and Sent count messages since start.
type BrokerStatus struct {
	Listeners     []string `json:"listeners"`
	Clients       int      `json:"clients"`
	Sessions      int      `json:"sessions"`
	Subscriptions int      `json:"subscriptions"`
	Retained      int      `json:"retained"`
	Queued        int      `json:"queued"`
	Received      uint64   `json:"received"`
	Sent          uint64   `json:"sent"`
	Dropped       uint64   `json:"dropped"`
}

// LogStatus describes the write-ahead log.
type LogStatus struct {
	Enabled     bool   `json:"enabled"`
	FsyncPolicy string `json:"fsync_policy"`
	SizeBytes   int64  `json:"size_bytes"`
	Full        bool   `json:"full"`
}

// ArchiveStatus describes the message archive.
type ArchiveStatus struct {
	Enabled     bool    `json:"enabled"`
	LagMessages int     `json:"lag_messages"`
	LagSeconds  float64 `json:"lag_seconds"`
	LastError   string  `json:"last_error"`
}

// RouteStatus describes one route and its outbox queue. Messages and Dropped count since start.
type RouteStatus struct {
	Name             string  `json:"name"`
	From             string  `json:"from"`
	To               string  `json:"to"`
	Filter           string  `json:"filter"`
	Messages         uint64  `json:"messages"`
	Dropped          uint64  `json:"dropped"`
	Queued           int     `json:"queued"`
	QueuedBytes      int64   `json:"queued_bytes"`
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	// Delivered, Parked, Refused and DroppedBy, which is by reason, count since start. A refused message is not among Messages.
	Delivered uint64            `json:"delivered"`
	Parked    uint64            `json:"parked"`
	Refused   uint64            `json:"refused"`
	DroppedBy map[string]uint64 `json:"dropped_by"`
	// Refusing is set while the queue is full and turns messages away. Dropping has the reasons for which it is losing them.
	Refusing bool     `json:"refusing"`
	Dropping []string `json:"dropping"`
	// These limit the queue of a route to a session.
	MaxQueuedBytes    int64   `json:"max_queued_bytes,omitempty"`
	Overflow          string  `json:"overflow,omitempty"`
	MessageTTLSeconds float64 `json:"message_ttl_seconds,omitempty"`
	// Excluded counts the messages that exclude left out, since start.
	Excluded uint64 `json:"excluded"`
	// RetainedPending is the number of topics whose latest retained value the destination has yet to confirm.
	RetainedPending int `json:"retained_pending"`
	// InDoubt counts the messages of an exactly_once route that may have been delivered twice.
	InDoubt uint64 `json:"in_doubt"`
	// Removed marks a route that the config no longer has, but whose queue still drains.
	Removed bool `json:"removed,omitempty"`
}
