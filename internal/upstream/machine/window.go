package machine

import (
	"strconv"
	"time"
)

const maxMarkerInterval = 2 * time.Second

// Traffic is a sample of what the driver sees. The counts only grow.
type Traffic struct {
	// Routed counts deliveries for a route or a recorded filter, and Unmatched the others.
	Routed, Unmatched uint64
	// StalledAt is the last time at which we held the broker up, by having no
	// room or by being slow to acknowledge. Silence then proves nothing.
	StalledAt time.Time
	// Queued is the number of messages in the outbox.
	Queued int
}

// window is a wait for silence on one connection, which the return of its
// barrier marker can end early.
type window struct {
	opened, quietSince time.Time
	// probedAt is when the last answered probe began.
	probedAt time.Time
	filters  []string
	nonce    string
	markerAt time.Time
	proven   bool
}

type barrier struct {
	nonces uint64
	// sending counts the connections that ended on a marker.
	sending failedRequest
}

// Observe reports the traffic. The driver calls it before Next.
func (m *Machine) Observe(now time.Time, traffic Traffic) {
	for _, w := range m.windows() {
		if traffic.StalledAt.After(w.quietSince) {
			w.quietSince = traffic.StalledAt
		}
	}
	if m.task != nil {
		m.task.observe(now, m.traffic, traffic)
	}
	m.traffic = traffic
}

func (m *Machine) windows() (open []*window) {
	if m.migration.window != nil {
		open = append(open, m.migration.window)
	}
	if m.task != nil && m.task.window != nil {
		open = append(open, m.task.window)
	}
	return open
}

func (m *Machine) openWindow(now time.Time) *window {
	m.barrier.nonces++
	m.cache.dirty = true // the barrier's filter may need recording
	return &window{opened: now, quietSince: now, nonce: m.options.NoncePrefix + "-" + strconv.FormatUint(m.barrier.nonces, 10)}
}

func (m *Machine) end(w *window) time.Time { return w.quietSince.Add(m.settings.Grace) }

func (m *Machine) passed(w *window, now time.Time) bool {
	m.due(now.Add(sampleInterval), now)
	return w.proven || m.due(m.end(w), now) && !w.probedAt.Before(m.end(w))
}

// probe asks for a sign of life at the end of a window. A dead link is silent
// too, and so is any link to a process that was frozen.
func (m *Machine) probe(now time.Time) Action {
	for _, w := range m.windows() {
		if m.live() && !w.proven && m.due(m.end(w), now) && w.probedAt.Before(m.end(w)) {
			return Probe{At: now}
		}
	}
	return nil
}

// Probed reports that Probe was answered, and all that came before the answer
// is handled. Without an answer the driver ends the connection instead.
func (m *Machine) Probed(probe Probe) {
	for _, w := range m.windows() {
		w.probedAt = probe.At
	}
}

// barrierInUse is the barrier topic while a window is open. It is subscribed to
// only for that long, so that it never counts as a live filter.
func (m *Machine) barrierInUse() string {
	if m.migration.window == nil && (m.task == nil || m.task.window == nil) {
		return ""
	}
	return m.settings.BarrierTopic
}

// sendMarker repeats the marker, because a full queue swallows it silently.
func (m *Machine) sendMarker(now time.Time) Action {
	topic := m.barrierInUse()
	// A marker that comes at QoS 0 can overtake the backlog.
	if topic == "" || !m.live() || m.conn.granted[topic].QoS == 0 || !m.mayRetry(&m.barrier.sending, now) {
		return nil
	}
	for _, w := range m.windows() {
		if !w.proven && m.due(w.markerAt, now) {
			w.markerAt = now.Add(min(m.settings.Grace/3+sampleInterval, maxMarkerInterval))
			return SendMarker{Topic: topic, Nonce: w.nonce}
		}
	}
	return nil
}

// MarkerSent reports the result of SendMarker, by whether the connection survived it.
func (m *Machine) MarkerSent(connected bool) {
	if m.barrier.sending.unanswered++; connected {
		m.barrier.sending.unanswered = 0
	}
}

// MarkerReturned reports a marker at QoS 1 or 2, once all that came before it is handled.
func (m *Machine) MarkerReturned(nonce string) {
	for _, w := range m.windows() {
		w.proven = w.proven || w.nonce == nonce
	}
}
