package dispatch

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"holdfast/durability"
	"holdfast/internal/api/memory"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

// A dead letter of a retained message is a state, and is redriven only while it is the latest.
// The retained store says so for local topics. For an upstream's topics that go past the store,
// to a session or into a dead letter, the source keeps a digest of the latest value.
const (
	// latestPrefix comes before the hash of a topic. A deletion removes the attribute.
	latestPrefix = "latest/"
	// maxAttributes bounds a source's digests.
	maxAttributes = 100_000
)

var errSuperseded = errors.New("a newer retained value or a deletion has replaced it: delete it, or send it as a plain message with --superseded")

// digest stands for a retained value.
type digest struct {
	payloadHash   uint64
	arrivedUnixMs int64
}

func latestKey(topic string) string {
	return latestPrefix + strconv.FormatUint(xxhash.Sum64String(topic), 16)
}

func (s *Source) latest(topic string) (latest digest, known bool) {
	_, err := fmt.Sscanf(s.attributes[latestKey(topic)], "%x %d", &latest.payloadHash, &latest.arrivedUnixMs)
	return latest, err == nil
}

// hasDigestRoom reports whether another topic would get a digest. If not, a topic with none is not known to be deleted.
func (s *Source) hasDigestRoom() bool {
	const digestBytes = 256
	return len(s.attributes) < maxAttributes && s.dispatcher.log.Memory().Admits(digestBytes, memory.NewPercent)
}

// noteLatest records a retained message if a dead letter of its topic exists or could come to.
func (s *Source) noteLatest(tx *durability.Tx, m *router.Message, mayBeParked bool) {
	key := latestKey(m.Topic)
	_, known := s.attributes[key]
	switch {
	case len(m.Payload) == 0:
		s.delete(tx, key)
	case known || mayBeParked && s.hasDigestRoom():
		s.put(tx, key, strconv.FormatUint(xxhash.Sum64(m.Payload), 16)+" "+strconv.FormatInt(m.ArrivedUnixMs, 10))
	}
}

func (p *plan) mayBeParked() bool {
	return len(p.letters) > 0 || slices.ContainsFunc(p.hops, func(h hop) bool { return h.route.To != router.Local })
}

// isSuperseded reports whether a redrive would take anyone back to an older state.
func (d *Dispatcher) isSuperseded(b *broker.Batch, letter *outbox.Letter, routes []*route) bool {
	m := &letter.Message
	retained := m.Retain || letter.WasRetained
	// An older Holdfast kept no digests, and did not say whether such a letter had been retained.
	older := m.ArrivedUnixMs < d.sinceUnixMs
	if !retained && (!older || letter.Reason != outbox.ReasonNoSubscriber) {
		return false
	}
	var latest digest
	if letter.Route.From == router.Local {
		stored, found := storedValue(b, m.Topic)
		if (found || d.table.retainedLasts) && !bytes.Equal(stored.Payload, m.Payload) {
			return true
		}
	} else {
		source := d.source(b.Tx(), letter.Route.From)
		var known bool
		if latest, known = source.latest(m.Topic); known && latest.payloadHash != xxhash.Sum64(m.Payload) && (!older || latest.arrivedUnixMs >= m.ArrivedUnixMs) {
			return true
		} else if !known && !older && len(m.Payload) > 0 && source.hasDigestRoom() {
			return true
		}
	}
	// A local client, or another route, may have set the destination's value since.
	return slices.ContainsFunc(routes, func(r *route) bool {
		if r.To != router.Local {
			return false
		}
		stored, found := storedValue(b, r.Rewrite(m.Topic))
		if xxhash.Sum64(stored.Payload) == latest.payloadHash {
			stored.ArrivedUnixMs = latest.arrivedUnixMs // a redrive has made it look newer than it is
		}
		return found && stored.ArrivedUnixMs >= m.ArrivedUnixMs && !bytes.Equal(stored.Payload, m.Payload)
	})
}

func storedValue(b *broker.Batch, topic string) (stored router.Message, found bool) {
	if router.ValidateTopic(topic) == nil {
		b.Retained(topic, func(m *router.Message) { stored, found = *m, true })
	}
	return stored, found
}
