package broker

import (
	"container/list"
	"slices"
	"strings"
	"sync"
	"time"

	"holdfast/internal/api"
)

const (
	maxHistoryBytes     = 4 << 20
	maxEventsPerClient  = 16
	historyEventBytes   = 256 // besides its strings
	maxHistoryTextBytes = 256
)

// history keeps each client's latest refusals, drops and disconnects, so that a
// missing message can be explained afterwards. It outlives sessions, since a client
// that is refused has none. The clients that it has not heard of for longest give way.
type history struct {
	// mu guards the rest. It is taken under the broker's lock or the log's, and nothing is taken under it.
	mu    sync.Mutex
	byID  map[string]*list.Element
	order list.List // of *clientHistory, the latest at the back
	bytes int       // the sum of their size
}

type clientHistory struct {
	id     string
	events []api.ClientEvent // the latest last
	size   int
}

// add merges a repeat into the event that it repeats, so that a flood does not push out the rest.
// It keeps none of e's strings that may be borrowed.
func (h *history) add(clientID string, e api.ClientEvent) {
	e.Time = time.Now().UTC()
	e.FirstAt, e.Topic, e.Username, e.Detail = e.Time, clip(e.Topic), clip(e.Username), clip(e.Detail)
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.touch(clientID)
	repeated := slices.IndexFunc(c.events, func(earlier api.ClientEvent) bool {
		return earlier.Event == e.Event && earlier.Reason == e.Reason &&
			(e.Event == api.EventDropped || earlier.Topic == e.Topic && earlier.Detail == e.Detail)
	})
	if repeated >= 0 {
		e.FirstAt, e.Count = c.events[repeated].FirstAt, e.Count+c.events[repeated].Count
		c.events = slices.Delete(c.events, repeated, repeated+1)
	} else if len(c.events) >= maxEventsPerClient {
		spare := c.mostCommon()
		c.events = slices.Delete(c.events, spare, spare+1)
	}
	e.Topic, e.Username, e.Detail = strings.Clone(e.Topic), strings.Clone(e.Username), strings.Clone(e.Detail)
	c.events = append(c.events, e)
	h.resize(c)
}

// mostCommon returns the oldest event of the reason that has most, so that a client
// with many topics does not lose the only trace of something else.
func (c *clientHistory) mostCommon() (oldest int) {
	most := 0
	for i := range c.events {
		same := 0
		for j := range c.events {
			if c.events[j].Reason == c.events[i].Reason {
				same++
			}
		}
		if same > most {
			oldest, most = i, same
		}
	}
	return oldest
}

// addRepeats counts more of a client's latest event of a reason.
func (h *history) addRepeats(clientID, reason string, count uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if element := h.byID[clientID]; element != nil {
		events := element.Value.(*clientHistory).events
		for i := range slices.Backward(events) {
			if events[i].Reason == reason {
				events[i].Count += count
				return
			}
		}
	}
}

func (h *history) touch(clientID string) *clientHistory {
	element := h.byID[clientID]
	if element == nil {
		if h.byID == nil {
			h.byID = map[string]*list.Element{}
		}
		c := &clientHistory{id: strings.Clone(clientID)}
		element = h.order.PushBack(c)
		h.byID[c.id] = element
	}
	h.order.MoveToBack(element)
	return element.Value.(*clientHistory)
}

func (h *history) resize(c *clientHistory) {
	size := len(c.id) + (1+cap(c.events))*historyEventBytes
	for i := range c.events {
		size += len(c.events[i].Topic) + len(c.events[i].Username) + len(c.events[i].Detail)
	}
	h.bytes, c.size = h.bytes+size-c.size, size
	for h.bytes > maxHistoryBytes {
		h.remove(h.order.Front())
	}
}

func (h *history) forget(clientID string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if element := h.byID[clientID]; element != nil {
		h.remove(element)
	}
}

func (h *history) remove(element *list.Element) {
	c := h.order.Remove(element).(*clientHistory)
	delete(h.byID, c.id)
	h.bytes -= c.size
}

// of returns a client's events, the latest first.
func (h *history) of(clientID string) []api.ClientEvent {
	h.mu.Lock()
	defer h.mu.Unlock()
	events := []api.ClientEvent{}
	if element := h.byID[clientID]; element != nil {
		events = append(events, element.Value.(*clientHistory).events...)
	}
	slices.Reverse(events)
	return events
}

// clip shortens a client's text for the history or the process's log.
func clip(text string) string {
	if len(text) <= maxHistoryTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxHistoryTextBytes], "") + "…"
}

// maxNotesPerSecond is how many events in a row, of one reason, a session adds to the history in a second.
const maxNotesPerSecond = 8

// repeats counts the rest of such a run, which spares a flood the history's lock. The broker's lock guards it.
type repeats struct {
	reason  string
	second  uint32
	noted   uint32
	unnoted uint64
}

// isRepeat counts events that the caller then need not add to the history. It needs the lock.
func (b *Broker) isRepeat(s *session, reason string, count uint64) bool {
	r, second := &s.repeats, uint32(b.batch.nowUnixMs/1000)
	if r.second != second || r.reason != reason {
		b.flushRepeats(s)
		*r = repeats{reason: reason, second: second}
	}
	if r.noted >= maxNotesPerSecond {
		r.unnoted += count
		return true
	}
	r.noted++
	return false
}

func (b *Broker) flushRepeats(s *session) {
	if r := &s.repeats; r.unnoted > 0 {
		b.history.addRepeats(s.clientID, r.reason, r.unnoted)
		r.unnoted = 0
	}
}
