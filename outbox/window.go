package outbox

import (
	"cmp"
	"time"

	"holdfast/durability"
)

const (
	firstWindowBytes = 6 << 10
	minWindowBytes   = 1 << 10
	maxWindowBytes   = 1 << 28
	// fastStartBytes is more than a slow link's shaper lets through in one burst.
	fastStartBytes = 32 << 10
	// targetDelay is how long a message may wait behind those in flight.
	targetDelay = 400 * time.Millisecond
	// widenEvery is how often a window that cannot shrink further is doubled, to see if that costs time.
	widenEvery = 8
)

// byteWindow sizes what is in flight to the link: enough to fill it, and a short
// queue besides. It learns from how long a full window takes to be confirmed; what
// exceeds the link's bare round trip was spent in a queue. It does no I/O.
type byteWindow struct {
	bytes int
	// roundTrip is the time that a confirmation takes with no queue, or 0 while that is unknown.
	roundTrip time.Duration
	// bytesPerSecond is the last rate seen. It is the link's own only once queued is set.
	bytesPerSecond float64
	queued         bool
	// lateSamples counts the samples in a row that were above the target, from firstLate on.
	lateSamples int
	firstLate   windowSample
	// spentBytes were sent since the last rest, which lasts until restUntil.
	spentBytes int
	restUntil  time.Time
}

// windowSample is what was in flight at one moment, and how long it took until the last of it was confirmed.
type windowSample struct {
	messages, bytes int
	took            time.Duration
}

func (w *byteWindow) observe(sample windowSample) {
	sample.took = max(sample.took, time.Microsecond)
	if w.lateSamples > 0 && sample.tookAsLongAs(w.firstLate) {
		w.roundTrip, w.queued = sample.took, false
	} else if w.roundTrip == 0 || sample.took < w.roundTrip {
		w.roundTrip = sample.took
	}
	target, delay := max(targetDelay, w.roundTrip/2), sample.took-w.roundTrip
	w.bytesPerSecond = float64(sample.bytes) / sample.took.Seconds()
	w.queued = w.queued || delay > target/4
	fits := int(min(w.bytesPerSecond*(w.roundTrip+target).Seconds(), maxWindowBytes))
	if delay > target {
		w.shrink(sample, fits)
		return
	}
	w.lateSamples = 0
	wanted := 2 * min(sample.bytes, maxWindowBytes)
	switch {
	case w.queued:
		wanted = min(wanted, fits)
	case sample.bytes >= fastStartBytes:
		wanted *= 2
	}
	w.bytes = min(max(w.bytes, wanted), maxWindowBytes)
}

func (w *byteWindow) shrink(sample windowSample, fits int) {
	if w.lateSamples++; w.lateSamples == 1 {
		w.firstLate = sample
	}
	if w.lateSamples%widenEvery == 0 && (sample.messages == 1 || w.bytes == minWindowBytes) {
		w.bytes, w.firstLate = min(2*sample.bytes, maxWindowBytes), sample
		return
	}
	w.bytes = max(min(w.bytes, fits), w.bytes/2, minWindowBytes)
}

// spend spreads a window over the round trip, in quarters. Sent in one piece it would be
// confirmed in one piece, and the link would be idle while that confirmation travels.
func (w *byteWindow) spend(bytes int, now time.Time) {
	if !w.queued {
		return
	}
	if w.spentBytes += bytes; w.spentBytes >= w.bytes/4 {
		share := min(float64(w.spentBytes)/float64(w.bytes), 0.5)
		w.spentBytes, w.restUntil = 0, now.Add(time.Duration(share*float64(w.roundTrip)))
	}
}

// tookAsLongAs reports that the size made no difference. The delay is then not our queue, but the
// broker's own or other traffic's, and a smaller window would not cure it.
func (s windowSample) tookAsLongAs(other windowSample) bool {
	return min(s.bytes, other.bytes) <= max(s.bytes, other.bytes)/5*3 && (s.took-other.took).Abs() < s.took/8
}

// transferTime is how long a message may take to cross, with room to spare.
func (w *byteWindow) transferTime(bytes int) time.Duration {
	slowest := float64(4 << 10)
	if w.queued {
		slowest = 256
	}
	return time.Duration(float64(bytes) / min(max(w.bytesPerSecond/2, slowest), slowBytesPerSecond) * float64(time.Second))
}

// pendingSample is a windowSample whose last flight is unconfirmed.
type pendingSample struct {
	windowSample
	token   uint64
	flushed time.Time
}

// beginSample is called when a full window has been flushed.
func (s *sender) beginSample(now time.Time) {
	if last := s.nextToken() - 1; !s.isAnswered(last) {
		s.samples = append(s.samples, pendingSample{windowSample{messages: s.unconfirmed, bytes: s.unconfirmedBytes}, last, now})
	}
}

// awaitLog is Log.Wait, during which confirmations lie unread.
func (s *sender) awaitLog(position durability.Position, level durability.Level) error {
	began := time.Now()
	err := s.options.Log.Wait(position, level)
	s.heldUp += time.Since(began)
	return err
}

// endSamples leaves out our own wait for the log, which a smaller window would only repeat more often.
func (s *sender) endSamples() {
	for len(s.samples) > 0 && s.isAnswered(s.samples[0].token) {
		sample := s.samples[0]
		elapsed := time.Since(sample.flushed)
		s.samples, sample.took = s.samples[1:], min(elapsed, max(elapsed-s.heldUp, cmp.Or(s.window.roundTrip, elapsed)))
		s.window.observe(sample.windowSample)
	}
}

// byteRoom says how much a lane with this many unsent messages may send. One that is
// nearly caught up, such as a route of alarms, may exceed the window, and so never waits for it.
func (s *sender) byteRoom(lane *Lane, unsent uint64) (messages, bytes int, caughtUp bool) {
	cost := int(lane.Bytes()/int64(max(lane.Len(), 1))) + s.overheadBytes
	inFlight, extra := s.unconfirmedBytes+s.stagedBytes, s.window.bytes/2
	bytes = s.window.bytes - inFlight
	switch {
	case s.beyondWindow:
		s.beyondWindow = false
		return 1, cost, true
	case unsent == 1 && lane.sending.inFlight == 0 && cost <= minWindowBytes:
		return 1, cost, true
	case unsent <= uint64(max(extra/cost, 1)):
		bytes, caughtUp = bytes+extra, true
	case bytes < min(s.window.bytes/4, turnBytes): // each write has its price, so room is let grow
		bytes = 0
	case s.window.queued && time.Now().Before(s.window.restUntil):
		s.wakeBy(s.window.restUntil)
		bytes = 0
	case s.window.queued:
		bytes = s.window.bytes/4 + cost
	}
	if bytes <= 0 {
		return 0, 0, caughtUp
	}
	return bytes/cost + 1, bytes, caughtUp
}

const (
	// Without a Receive Maximum these are our guesses. Mosquitto holds 20 QoS 2 messages by
	// default, and on 3.1.1 it acknowledges and drops whatever arrives while it holds that many.
	unannouncedWindow     = 1024
	unannouncedQoS2Window = 16

	firstLimitLifetime = time.Minute
	maxLimitLifetime   = 24 * time.Hour
)

// countLimit is the window found for a broker that silently drops what exceeds a limit of its own. It
// lapses, since the broker may only have had a bad moment, and lasts longer each time that it is needed.
type countLimit struct {
	messages int
	until    time.Time
	lifetime time.Duration
}

func (c *countLimit) at(now time.Time) (messages int, ok bool) {
	return c.messages, now.Before(c.until)
}

// narrow takes note that the broker dropped a message that had this many before it in flight.
func (c *countLimit) narrow(behind int, now time.Time) {
	narrower := behind - behind/10
	if messages, ok := c.at(now); ok {
		narrower = min(narrower, messages/2)
	} else {
		c.lifetime = min(max(8*c.lifetime, firstLimitLifetime), maxLimitLifetime)
	}
	c.messages, c.until = max(narrower, 1), now.Add(c.lifetime)
}

// room is how many messages may be sent now.
type room struct {
	// resend is for messages whose packet ID the broker may hold, and fresh for all others.
	resend, fresh int
	// qos2 is how many more packet IDs it may be given.
	qos2 int
	// paced is set if MaxPublishRate allows none.
	paced bool
}

func (s *sender) room(now time.Time) room {
	settings := s.settings.Load()
	window, qos2Window := s.link.Window(), qos2PacketIDs
	if settings.MaxInFlight > 0 {
		window = min(window, settings.MaxInFlight)
	} else {
		if s.mqtt != nil && !s.mqtt.AnnouncesWindow() {
			window, qos2Window = min(window, unannouncedWindow), unannouncedQoS2Window
		}
		if found, ok := s.foundLimit.at(now); ok {
			window = min(window, found)
		}
	}
	allowed, retryAt := s.pacer.allowance(now, settings.MaxPublishRate)
	if allowed == 0 && s.hasWork() {
		s.wakeBy(retryAt)
	}
	busy := s.unconfirmed - s.sweep.unconfirmed + len(s.staged) + len(s.releases)
	r := room{resend: min(window-busy, maxFlights-len(s.flights), allowed), qos2: maxFlights, paced: allowed == 0}
	if s.probeWindow > 0 {
		r.resend = min(r.resend, s.probeWindow-busy)
	}
	r.fresh = min(r.resend, window-busy-s.ids.idle+len(s.releases))
	if s.useQoS2 {
		// The broker's count outlives a connection, so one place stays free for the next one's first publish.
		r.qos2 = min(qos2Window, max(window-1, 1)) - s.ids.held
		if !s.peer.Swept {
			r.qos2 = 0
		}
	}
	return r
}
