package trace

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"holdfast/internal/api"
	"holdfast/router"
)

const (
	tallyInterval = time.Second
	// A report has room for this many topics, and this many bytes of their names and payloads.
	maxTallyTopics = 1000
	maxTallyBytes  = 4 << 20
	// A payload is kept whole up to maxTallyPayloadBytes while there is room, and its start in any case.
	maxTallyPayloadBytes = 256 << 10
	tallyPreviewBytes    = 256
)

// Tally counts the messages that come in, by topic. Its cost and size do not grow with their rate.
type Tally struct {
	tracer *Tracer
	filter string
	since  time.Time // only Next uses it

	// The tracer's lock guards the rest.
	topics   map[string]*api.TopicActivity
	bytes    int
	unlisted uint64
}

// Tally starts counting the topics that a filter matches, or all if it is empty. Stop must follow.
func (t *Tracer) Tally(filter string) (*Tally, error) {
	tally := &Tally{tracer: t, filter: filter, since: time.Now(), topics: map[string]*api.TopicActivity{}}
	return tally, attach(t, &t.tallies, tally)
}

// Stop ends the counting.
func (t *Tally) Stop() { detach(t.tracer, &t.tracer.tallies, t) }

// Next waits a second, and returns the one report of all that came since the last.
func (t *Tally) Next(ctx context.Context) ([]api.TopicReport, error) {
	select {
	case <-time.After(tallyInterval):
	case <-t.tracer.closed:
		return nil, errClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	t.tracer.mu.Lock()
	topics, unlisted := t.topics, t.unlisted
	t.topics, t.bytes, t.unlisted = map[string]*api.TopicActivity{}, 0, 0
	t.tracer.mu.Unlock()

	now := time.Now()
	report := api.TopicReport{Time: now.UTC(), Seconds: now.Sub(t.since).Seconds(), Topics: []api.TopicActivity{}, Unlisted: unlisted}
	t.since = now
	for _, activity := range topics {
		report.Topics = append(report.Topics, *activity)
	}
	slices.SortFunc(report.Topics, func(a, b api.TopicActivity) int { return strings.Compare(a.Topic, b.Topic) })
	return []api.TopicReport{report}, nil
}

func (t *Tally) see(e *api.TraceEvent, m *router.Message) {
	switch {
	case m == nil:
	case isArrival(e):
		if t.filter == "" || router.Match(t.filter, m.Topic) {
			t.count(e, m)
		}
	case e.Event == api.EventRefused, e.Event == api.EventDenied && e.Filter == "": // with a filter it is a subscriber's
		if activity := t.topics[m.Topic]; activity != nil {
			activity.Refused++
		}
	}
}

func (t *Tally) count(e *api.TraceEvent, m *router.Message) {
	activity := t.topics[m.Topic]
	if activity == nil {
		if len(t.topics) >= maxTallyTopics || t.bytes+len(m.Topic) > maxTallyBytes {
			t.unlisted++
			return
		}
		activity = &api.TopicActivity{Topic: strings.Clone(m.Topic), PayloadBase64: []byte{}}
		t.topics[activity.Topic] = activity
		t.bytes += len(m.Topic)
	}
	activity.Messages++
	activity.Bytes += uint64(len(m.Payload))
	activity.From, activity.QoS, activity.Retain, activity.PayloadBytes = cmp.Or(e.ClientID, e.Session), m.QoS, m.Retain, len(m.Payload)

	payload, held := m.Payload, cap(activity.PayloadBase64)
	if len(payload) > max(held, tallyPreviewBytes) && (len(payload) > maxTallyPayloadBytes || t.bytes+len(payload) > maxTallyBytes/2) {
		payload = payload[:tallyPreviewBytes]
	}
	activity.PayloadBase64 = append(activity.PayloadBase64[:0], payload...)
	t.bytes += cap(activity.PayloadBase64) - held
}
