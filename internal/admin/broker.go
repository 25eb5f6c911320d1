package admin

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"holdfast/internal/broker"
	"holdfast/router"
)

const (
	defaultBrokerRows = 100
	maxBrokerRows     = 10_000
	previewBytes      = 256
)

// Broker lists what the local broker holds.
type Broker interface {
	Clients(limit int) (clients []broker.Client, total int)
	Retained(filter string, limit int) (messages []router.Message, total int)
}

// ClientList is the body of GET /api/v1/clients. The longest queues come first.
type ClientList struct {
	Total   int           `json:"total"`
	Clients []ClientEntry `json:"clients"`
}

// ClientEntry is one session of the local broker.
type ClientEntry struct {
	ID            string    `json:"id"`
	Username      string    `json:"username"`
	Connected     bool      `json:"connected"`
	Persistent    bool      `json:"persistent"`
	Address       string    `json:"address"`
	Protocol      string    `json:"protocol"`
	Subscriptions int       `json:"subscriptions"`
	Queued        int       `json:"queued"`
	QueuedBytes   int64     `json:"queued_bytes"`
	InFlight      int       `json:"in_flight"`
	LeftAt        time.Time `json:"left_at,omitzero"`
	ExpiresAt     time.Time `json:"expires_at,omitzero"`
}

// RetainedList is the body of GET /api/v1/retained, in the order of the topics.
type RetainedList struct {
	Total    int             `json:"total"`
	Messages []RetainedEntry `json:"messages"`
}

// RetainedEntry is one retained message. Preview is the start of its payload, and empty if that is Binary.
type RetainedEntry struct {
	Topic     string    `json:"topic"`
	Preview   string    `json:"preview"`
	Binary    bool      `json:"binary"`
	SizeBytes int       `json:"size_bytes"`
	QoS       byte      `json:"qos"`
	ArrivedAt time.Time `json:"arrived_at"`
}

// HandleBroker serves /api/v1/clients and /api/v1/retained.
func (s *Server) HandleBroker(b Broker) {
	s.Handle("GET /api/v1/clients", JSON(func(r *http.Request) (ClientList, error) { return listClients(b, r) }))
	s.Handle("GET /api/v1/retained", JSON(func(r *http.Request) (RetainedList, error) { return listRetained(b, r) }))
}

func listClients(b Broker, r *http.Request) (ClientList, error) {
	limit, err := brokerRowLimit(r)
	if err != nil {
		return ClientList{}, err
	}
	clients, total := b.Clients(limit)
	list := ClientList{Total: total, Clients: make([]ClientEntry, len(clients))}
	for i, c := range clients {
		list.Clients[i] = ClientEntry{
			ID: c.ID, Username: c.Username, Connected: c.Connected, Persistent: c.Persistent, Address: c.Address, Protocol: c.Protocol,
			Subscriptions: c.Subscriptions, Queued: c.Queued, QueuedBytes: c.QueuedBytes, InFlight: c.InFlight,
			LeftAt: timeUnlessZero(c.LeftUnixMs), ExpiresAt: timeUnlessZero(c.ExpiresUnixMs),
		}
	}
	return list, nil
}

func listRetained(b Broker, r *http.Request) (RetainedList, error) {
	limit, err := brokerRowLimit(r)
	if err != nil {
		return RetainedList{}, err
	}
	filter := cmp.Or(r.URL.Query().Get("filter"), "#")
	if err := router.ValidateFilter(filter); err != nil {
		return RetainedList{}, Errorf(http.StatusBadRequest, "invalid filter %q: %v", filter, err)
	}
	_, filter = router.SplitShare(filter)
	messages, total := b.Retained(filter, limit)
	list := RetainedList{Total: total, Messages: make([]RetainedEntry, len(messages))}
	for i, m := range messages {
		entry := RetainedEntry{Topic: m.Topic, SizeBytes: len(m.Payload), QoS: m.QoS, ArrivedAt: timeUnlessZero(m.ArrivedUnixMs)}
		if entry.Binary = !utf8.Valid(m.Payload); !entry.Binary {
			entry.Preview = strings.ToValidUTF8(string(m.Payload[:min(len(m.Payload), previewBytes)]), "")
		}
		list.Messages[i] = entry
	}
	return list, nil
}

func brokerRowLimit(r *http.Request) (int, error) {
	text := r.URL.Query().Get("limit")
	if text == "" {
		return defaultBrokerRows, nil
	}
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > maxBrokerRows {
		return 0, Errorf(http.StatusBadRequest, "invalid limit %q: use 1 to %d", text, maxBrokerRows)
	}
	return limit, nil
}

func timeUnlessZero(unixMs int64) time.Time {
	if unixMs == 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMs).UTC()
}
