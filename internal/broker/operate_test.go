package broker

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/mqtt"
)

func (r *rig) describe(id string) api.ClientDetail {
	r.Helper()
	detail, err := r.start().Client(api.ClientName{ID: id})
	r.must(err)
	return detail
}

func (r *rig) purge(id string, before uint64) api.ClientResult {
	r.Helper()
	result, err := r.start().ActOnClient(api.ClientPurge, api.ClientRequest{ClientName: api.ClientName{ID: id}, Before: before})
	r.must(err)
	return result
}

func TestOperator(t *testing.T) {
	check(t, []rule{
		{"operator", "a purge spares what came after the look", func(r *rig) {
			r.connect("sub", persistent).subscribe("t", 1).disconnect()
			publisher := r.connect("pub").publish(message("t", "old", 1), message("t", "old", 1))
			end := r.describe("sub").QueueEnd
			publisher.publish(message("t", "new", 1))
			equal(r, "result", r.purge("sub", end), api.ClientResult{ID: "sub", Discarded: 2, Queued: 1})
			r.expectLost(droppedByOperator, 2)
			r.connect("sub", persistent).expectOnly("new")
		}},
		{"operator", "a purge lets a begun QoS 2 delivery end", func(r *rig) {
			subscriber := r.connect("sub", persistent, receiveMax(2)).subscribe("t", 2)
			publisher := r.connect("pub").publish(message("t", "twice", 2), message("t", "once", 1), message("t", "waits", 2))
			atQoS2, atQoS1 := subscriber.peek("twice"), subscriber.peek("once")
			equal(r, "result", r.purge("sub", 0), api.ClientResult{ID: "sub", Discarded: 2, Queued: 1})
			subscriber.finish(atQoS2)
			subscriber.finish(atQoS1)
			publisher.publish(message("t", "next", 1))
			subscriber.expectOnly("next")
		}},
		{"operator", "a flood is counted in full, and hides nothing else", func(r *rig) {
			c := r.connect("pub")
			equal(r, "reason", c.try(message("$SYS/x", "", 1)), mqtt.NotAuthorized)
			for range 100 {
				c.try(message("same", "", 1))
			}
			equal(r, "repeats", r.describe("pub").Events[0].Count, 100)
			for i := range 2 * maxEventsPerClient {
				r.start().history.add("pub", api.ClientEvent{Event: api.EventUnrouted, Reason: "no_route", Topic: fmt.Sprint(i), Count: 1})
			}
			events := r.describe("pub").Events
			equal(r, "entries", len(events), maxEventsPerClient)
			equal(r, "the oldest", events[len(events)-1].Event, api.EventDenied)
		}},
		{"operator", "retained values come in pages, and a delete spares newer ones", func(r *rig) {
			c := r.connect("pub")
			for i := range 25 {
				c.publish(retained(fmt.Sprintf("T/%02d", 24-i), "v", 1))
			}
			var topics []string
			var page api.RetainedList
			for more := true; more; more = page.Next != "" {
				var err error
				page, err = r.start().ListRetained(api.RetainedQuery{Search: " t/", After: page.Next, Limit: 4})
				r.must(err)
				for _, m := range page.Messages {
					equal(r, "topic", m.Topic, fmt.Sprintf("T/%02d", len(topics)))
					topics = append(topics, m.Topic)
				}
			}
			equal(r, "listed", len(topics), 25)
			r.wait(2 * time.Millisecond)
			c.publish(retained("T/00", "newer", 1))
			result, err := r.start().DeleteRetained(r.Context(), api.RetainedDeletion{Filter: "#", AsOf: page.AsOf})
			r.must(err)
			equal(r, "result", result, api.RetainedDeleted{Deleted: 24, Spared: 1})
		}},
	})
}

func TestTheHistoryIsBounded(t *testing.T) {
	var h history
	for i := range 20_000 {
		h.add(fmt.Sprint(i), api.ClientEvent{Topic: strings.Repeat("t", 1000)})
	}
	if h.bytes > maxHistoryBytes || len(h.of("0")) != 0 || len(h.of("19999")) != 1 || len(h.byID) != h.order.Len() {
		t.Errorf("%d clients in %d bytes", len(h.byID), h.bytes)
	}
}
