package trace

import (
	"fmt"
	"slices"
	"testing"

	"holdfast/internal/api"
	"holdfast/router"
)

func watch(t *testing.T, tracer *Tracer, selection api.TraceSelection) *Watcher {
	w, err := tracer.Watch(selection)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Stop)
	return w
}

func TestAReaderThatIsSlowIsToldWhatItSkipped(t *testing.T) {
	const emitted = 50_000
	tracer := New()
	w := watch(t, tracer, api.TraceSelection{})
	for range emitted {
		tracer.Emit(api.TraceEvent{Event: api.EventPublish}, &router.Message{Topic: "t"})
	}
	events := w.take()
	last := events[len(events)-1]
	if last.Event != api.EventSkipped || len(events)-1+int(last.Count) != emitted || len(events) > maxPendingBytes/eventBytes+1 {
		t.Fatalf("%d events, and the last is %+v", len(events), last)
	}
	tracer.Emit(api.TraceEvent{Event: api.EventConnect}, nil)
	if events := w.take(); len(events) != 1 {
		t.Fatalf("after catching up: %+v", events)
	}
}

func TestItIsOnOnlyWhileWatched(t *testing.T) {
	tracer := New()
	var watchers []*Watcher
	for range maxObservers {
		watchers = append(watchers, watch(t, tracer, api.TraceSelection{}))
	}
	if _, err := tracer.Tally(""); err == nil || !tracer.On() {
		t.Error("one observer too many was let in, or the tracer is off")
	}
	for _, w := range watchers {
		w.Stop()
	}
	if tracer.On() || (*Tracer)(nil).On() {
		t.Error("it is on with nobody watching")
	}
}

func TestASelectionFollowsItsMessages(t *testing.T) {
	mine, others := &router.Message{Topic: "a/1", ArrivedUnixMs: 1}, &router.Message{Topic: "a/1", ArrivedUnixMs: 2}
	for selection, want := range map[api.TraceSelection][]string{
		{Client: "press"}:                {"connects", "publishes", "is routed", "is confirmed", "overflows"},
		{Filter: "far/#"}:                {"is routed", "is confirmed", "overflows"},
		{Client: "oven", Filter: "a/#"}:  {"subscribes", "another publishes", "another is confirmed"},
		{Client: "press", Filter: "b/#"}: {"connects"},
	} {
		tracer := New()
		w := watch(t, tracer, selection)
		tracer.Emit(api.TraceEvent{Detail: "connects", Event: api.EventConnect, ClientID: "press"}, nil)
		tracer.Emit(api.TraceEvent{Detail: "subscribes", Event: api.EventSubscribe, ClientID: "oven", Filter: "$share/g/a/+"}, nil)
		tracer.Emit(api.TraceEvent{Detail: "publishes", Event: api.EventPublish, ClientID: "press"}, mine)
		tracer.Emit(api.TraceEvent{Detail: "is routed", Event: api.EventRouted, ClientID: "press", Route: "up", DestinationTopic: "far/1"}, mine)
		tracer.Emit(api.TraceEvent{Detail: "another publishes", Event: api.EventPublish, ClientID: "oven"}, others)
		tracer.Emit(api.TraceEvent{Detail: "is confirmed", Event: api.EventAcknowledged, Route: "up"}, mine)
		tracer.Emit(api.TraceEvent{Detail: "another is confirmed", Event: api.EventAcknowledged, Route: "up"}, others)
		tracer.Emit(api.TraceEvent{Detail: "overflows", Event: api.EventDropped, Route: "up", Count: 1}, nil)
		tracer.Emit(api.TraceEvent{Detail: "another route overflows", Event: api.EventDropped, Route: "side", Count: 1}, nil)
		var got []string
		for _, e := range w.take() {
			got = append(got, e.Detail)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v: %q, want %q", selection, got, want)
		}
	}
}

func TestATallyIsBounded(t *testing.T) {
	tracer := New()
	tally, _ := tracer.Tally("")
	payload := make([]byte, 100<<10)
	for i := range maxTallyTopics + 5 {
		tracer.Emit(api.TraceEvent{Event: api.EventPublish}, &router.Message{Topic: fmt.Sprint(i), Payload: payload})
	}
	held := 0
	for _, topic := range tally.topics {
		held += cap(topic.PayloadBase64)
	}
	if len(tally.topics) != maxTallyTopics || tally.unlisted != 5 || held > maxTallyBytes || len(tally.topics["0"].PayloadBase64) != len(payload) {
		t.Errorf("%d topics with %d bytes, and %d unlisted", len(tally.topics), held, tally.unlisted)
	}
}
