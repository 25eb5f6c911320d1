package broker

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/router"
)

const previewBytes = 256

// retainedNow returns the values that match a filter and have not expired, to be read without the lock.
// They are in no order, and one Message serves for them all. The broker's own are included if withSystem.
func (b *Broker) retainedNow(filter string, withSystem bool) (values iter.Seq[*router.Message], nowUnixMs int64) {
	batch := b.Begin()
	defer batch.Commit()
	snapshot, limits, nowUnixMs := batch.tx.RetainedSnapshot(), b.settings, batch.nowUnixMs
	var system []*router.Message
	if withSystem {
		b.retained.system.Match(filter, func(m *router.Message) bool {
			system = append(system, m)
			return true
		})
	}
	return func(yield func(*router.Message) bool) {
		for m := range snapshot.All(filter) {
			if limits.retainedUntilUnixMs(m) > nowUnixMs && !yield(m) {
				return
			}
		}
		slices.Values(system)(yield)
	}, nowUnixMs
}

func parseFilter(filter string) (string, error) {
	if err := router.ValidateFilter(filter); err != nil {
		return "", api.Errorf(api.Invalid, "invalid filter %q: %v", filter, err)
	}
	_, filter = router.SplitShare(filter)
	return filter, nil
}

// ListRetained returns one page of the retained messages, by topic.
func (b *Broker) ListRetained(query api.RetainedQuery) (api.RetainedList, error) {
	list := api.RetainedList{Messages: []api.RetainedEntry{}}
	filter, err := parseFilter(cmp.Or(query.Filter, "#"))
	if err != nil {
		return list, err
	}
	var first []router.Message // at least the first Limit of those seen, and one more
	var lastWanted string
	keepFirst := func() {
		slices.SortFunc(first, func(x, y router.Message) int { return strings.Compare(x.Topic, y.Topic) })
		first = first[:min(query.Limit+1, len(first))]
	}
	values, nowUnixMs := b.retainedNow(filter, true)
	search := strings.ToLower(strings.TrimSpace(query.Search))
	for m := range values {
		if !containsFolded(m.Topic, search) {
			continue
		}
		if list.Total++; m.Topic <= query.After || lastWanted != "" && m.Topic > lastWanted {
			continue
		}
		if first = append(first, *m); len(first) > 2*query.Limit+1 {
			keepFirst()
			lastWanted = first[query.Limit].Topic
		}
	}
	if keepFirst(); len(first) > query.Limit {
		first = first[:query.Limit]
		list.Next = first[query.Limit-1].Topic
	}
	for _, m := range first {
		entry := api.RetainedEntry{Topic: m.Topic, SizeBytes: len(m.Payload), QoS: m.QoS, ArrivedAt: wallTime(m.ArrivedUnixMs)}
		if entry.Binary = !utf8.Valid(m.Payload); !entry.Binary {
			entry.Preview = strings.ToValidUTF8(string(m.Payload[:min(len(m.Payload), previewBytes)]), "")
		}
		list.Messages = append(list.Messages, entry)
	}
	list.AsOf = nowUnixMs
	return list, nil
}

// GetRetained returns a topic's retained message.
func (b *Broker) GetRetained(topic string) (api.Message, error) {
	if err := router.ValidateTopic(topic); err != nil {
		return api.Message{}, api.Errorf(api.Invalid, "invalid topic %q: %v; `holdfast retained list` takes a filter", topic, err)
	}
	var m router.Message
	batch := b.Begin()
	b.retained.each(batch, topic, func(value *router.Message) { m = *value })
	batch.Commit()
	if m.Topic == "" {
		return api.Message{}, api.Errorf(api.NotFound, "no message is retained on %q; `holdfast retained list` shows the topics", topic)
	}
	shown := api.Message{
		Topic: m.Topic, QoS: m.QoS, Retain: true, ArrivedAt: wallTime(m.ArrivedUnixMs), ExpiresAt: wallTime(m.ExpiresUnixMs),
		ContentType: m.Properties.ContentType(), ResponseTopic: m.Properties.ResponseTopic(), CorrelationData: m.Properties.CorrelationData(),
	}
	shown.SetPayload(m.Payload)
	for key, value := range m.Properties.Users() {
		shown.UserProperties = append(shown.UserProperties, [2]string{key, value})
	}
	return shown, nil
}

// DeleteRetained clears the values that match a filter, and returns once that is synced.
// It stops at the first whose clearing finds no room in a route or a queue.
func (b *Broker) DeleteRetained(ctx context.Context, request api.RetainedDeletion) (result api.RetainedDeleted, err error) {
	filter, err := parseFilter(request.Filter)
	if err != nil {
		return result, err
	}
	values, nowUnixMs := b.retainedNow(filter, false)
	asOf := cmp.Or(request.AsOf, nowUnixMs)
	for m := range values {
		if err = cmp.Or(ctx.Err(), b.clearRetained(m.Topic, asOf, request.LocalOnly, &result)); err != nil {
			err = api.Errorf(api.Unavailable, "deleted %d, and stopped at %q: %v; try again, or add --local-only", result.Deleted, m.Topic, err)
			break
		}
	}
	if result.Deleted > 0 {
		b.logger.Warn("an operator deleted retained messages", "filter", hclog.Quote(clip(filter)), "messages", result.Deleted, "local_only", request.LocalOnly)
	}
	return result, cmp.Or(err, b.log.Wait(b.log.End(), durability.Synced))
}

// clearRetained takes the lock, for one value.
func (b *Broker) clearRetained(topic string, asOfUnixMs int64, localOnly bool, result *api.RetainedDeleted) error {
	batch := b.Begin()
	defer batch.Commit()
	var present router.Message
	batch.tx.Retained(topic, func(m *router.Message) bool {
		present = *m
		return false
	})
	switch {
	case present.Topic == "":
		return nil
	case timeSpan{asOfUnixMs, batch.nowUnixMs}.has(present.ArrivedUnixMs):
		result.Spared++
		return nil
	}
	// At QoS 1 the clearing waits out an outage, as the value may have.
	clearing := router.Message{Topic: topic, Retain: true, QoS: 1, ArrivedUnixMs: batch.nowUnixMs}
	if b.tracer.On() {
		b.tracer.Emit(api.TraceEvent{Event: api.EventDropped, Reason: losses[droppedRetainedDeleted].label, Detail: "an operator deletes the retained value"}, &clearing)
	}
	if !localOnly {
		if _, err := batch.enter(Publisher{}, clearing); err != nil {
			return err
		}
	}
	batch.tx.ClearRetained(topic)
	b.counters.lost[droppedRetainedDeleted]++
	result.Deleted++
	return nil
}
