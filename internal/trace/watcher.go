package trace

import (
	"context"
	"hash/maphash"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/router"
)

const (
	// maxPendingBytes bounds the events that wait for a watcher's reader.
	maxPendingBytes = 2 << 20
	eventBytes      = 320 // besides its strings
	// maxFollowed is how many messages a watcher is sure to recognize later on.
	maxFollowed = 1 << 15
)

// Watcher collects the events of one trace.
type Watcher struct {
	tracer *Tracer
	api.TraceSelection
	ready chan struct{} // holds a value once an event is pending

	// The tracer's lock guards the rest.
	pending      []api.TraceEvent
	pendingBytes int
	skipped      uint64 // all came after the last of pending
	// followed has the messages that were chosen, and the queues that they entered. A stored message
	// names neither its publisher nor the topic it came with, so only this ties its fate to the selection.
	followed recentSet
}

// Watch starts a trace, which Stop must end.
func (t *Tracer) Watch(selection api.TraceSelection) (*Watcher, error) {
	w := &Watcher{tracer: t, TraceSelection: selection, ready: make(chan struct{}, 1)}
	return w, attach(t, &t.watchers, w)
}

// Stop ends the trace.
func (w *Watcher) Stop() { detach(w.tracer, &w.tracer.watchers, w) }

// Next waits for events, and returns all that there are. The last says how many were skipped, if any were.
func (w *Watcher) Next(ctx context.Context) ([]api.TraceEvent, error) {
	for {
		if events := w.take(); len(events) > 0 {
			return events, nil
		}
		select {
		case <-w.ready:
		case <-w.tracer.closed:
			return w.take(), errClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *Watcher) take() []api.TraceEvent {
	w.tracer.mu.Lock()
	defer w.tracer.mu.Unlock()
	events := w.pending
	if w.skipped > 0 {
		events = append(events, api.TraceEvent{
			Time: time.Now().UTC(), Event: api.EventSkipped, Count: w.skipped,
			Detail: "the trace was read too slowly; narrow it to a client or a topic",
		})
	}
	w.pending, w.pendingBytes, w.skipped = nil, 0, 0
	return events
}

func (w *Watcher) see(e *api.TraceEvent, m *router.Message) {
	if !w.chooses(e, m) {
		return
	}
	if w.pendingBytes >= maxPendingBytes {
		w.skipped++
		return
	}
	kept := *e
	kept.Time = time.Now().UTC()
	kept.Filter, kept.DestinationTopic = strings.Clone(e.Filter), strings.Clone(e.DestinationTopic)
	if m != nil {
		if kept.Topic = strings.Clone(m.Topic); isArrival(e) {
			kept.QoS, kept.Retain, kept.PayloadBytes = new(m.QoS), m.Retain, new(len(m.Payload))
		}
	}
	w.pending = append(w.pending, kept)
	w.pendingBytes += eventBytes + len(kept.Topic) + len(kept.DestinationTopic) + len(kept.Filter) + len(kept.Detail) + len(kept.ClientID)
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

func (w *Watcher) chooses(e *api.TraceEvent, m *router.Message) bool {
	if w.Client == "" && w.Filter == "" {
		return true
	}
	byClient := w.Client == "" || e.ClientID == w.Client || e.Session == w.Client
	switch {
	case m != nil:
		return w.choosesMessage(e, m, byClient)
	case e.Filter != "":
		_, filter := router.SplitShare(e.Filter)
		return byClient && (w.Filter == "" || router.Overlap(w.Filter, filter))
	case e.Event == api.EventDropped && w.followed.has(queueKey(e)):
		return true // what was dropped may be a message that is followed
	}
	return byClient && w.Client != ""
}

func (w *Watcher) choosesMessage(e *api.TraceEvent, m *router.Message, byClient bool) bool {
	byTopic := w.Filter == "" || router.Match(w.Filter, m.Topic) || e.DestinationTopic != "" && router.Match(w.Filter, e.DestinationTopic)
	if !(byClient && byTopic) && (isArrival(e) || !w.followed.has(messageKey(m.Topic, m))) { //nolint:staticcheck // reads best so
		return false
	}
	switch {
	case isArrival(e) && w.Client != "":
		w.followed.add(messageKey(m.Topic, m))
	case e.Event == api.EventRouted && e.DestinationTopic != m.Topic:
		w.followed.add(messageKey(m.Topic, m))
		w.followed.add(messageKey(e.DestinationTopic, m))
	}
	if e.Event == api.EventRouted || e.Event == api.EventQueued {
		w.followed.add(queueKey(e))
	}
	return true
}

var seed = maphash.MakeSeed()

// messageKey is the same for two messages on one topic in one millisecond, which costs at worst a few events too many.
func messageKey(topic string, m *router.Message) uint64 {
	return maphash.String(seed, topic) ^ uint64(m.ArrivedUnixMs)
}

func queueKey(e *api.TraceEvent) uint64 {
	if e.Route != "" {
		return maphash.String(seed, e.Route)
	}
	return ^maphash.String(seed, e.ClientID)
}

// recentSet holds the last maxFollowed keys that were added, and up to as many before them.
type recentSet struct{ newer, older map[uint64]struct{} }

func (s *recentSet) add(key uint64) {
	if s.newer == nil || len(s.newer) >= maxFollowed {
		s.newer, s.older = map[uint64]struct{}{}, s.newer
	}
	s.newer[key] = struct{}{}
}

func (s *recentSet) has(key uint64) bool {
	_, isNewer := s.newer[key]
	_, isOlder := s.older[key]
	return isNewer || isOlder
}
