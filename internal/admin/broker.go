package admin

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"holdfast/internal/api"
	"holdfast/internal/api/clock"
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

// HandleBroker serves /api/v1/clients and /api/v1/retained.
func (routes *Routes) HandleBroker(b Broker) {
	routes.Handle("GET /api/v1/clients", JSON(func(r *http.Request) (api.ClientList, error) { return listClients(b, r) }))
	routes.Handle("GET /api/v1/retained", JSON(func(r *http.Request) (api.RetainedList, error) { return listRetained(b, r) }))
}

func listClients(b Broker, r *http.Request) (api.ClientList, error) {
	limit, err := brokerRowLimit(r)
	if err != nil {
		return api.ClientList{}, err
	}
	clients, total := b.Clients(limit)
	list := api.ClientList{Total: total, Clients: make([]api.ClientEntry, len(clients))}
	for i, c := range clients {
		list.Clients[i] = api.ClientEntry{
			ID: c.ID, Username: c.Username, Connected: c.Connected, Persistent: c.Persistent, Address: c.Address, Protocol: c.Protocol,
			Subscriptions: c.Subscriptions, Queued: c.Queued, QueuedBytes: c.QueuedBytes, InFlight: c.InFlight,
			LeftAt: timeUnlessZero(c.LeftUnixMs), ExpiresAt: timeUnlessZero(c.ExpiresUnixMs),
		}
	}
	return list, nil
}

func listRetained(b Broker, r *http.Request) (api.RetainedList, error) {
	limit, err := brokerRowLimit(r)
	if err != nil {
		return api.RetainedList{}, err
	}
	filter := cmp.Or(r.URL.Query().Get("filter"), "#")
	if err := router.ValidateFilter(filter); err != nil {
		return api.RetainedList{}, api.Errorf(api.Invalid, "invalid filter %q: %v", filter, err)
	}
	_, filter = router.SplitShare(filter)
	messages, total := b.Retained(filter, limit)
	list := api.RetainedList{Total: total, Messages: make([]api.RetainedEntry, len(messages))}
	for i, m := range messages {
		entry := api.RetainedEntry{Topic: m.Topic, SizeBytes: len(m.Payload), QoS: m.QoS, ArrivedAt: timeUnlessZero(m.ArrivedUnixMs)}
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
		return 0, api.Errorf(api.Invalid, "invalid limit %q: use 1 to %d", text, maxBrokerRows)
	}
	return limit, nil
}

func timeUnlessZero(unixMs int64) time.Time {
	if unixMs == 0 {
		return time.Time{}
	}
	return clock.Wall(unixMs).UTC()
}
