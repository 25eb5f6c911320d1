// Package trace tells operators what happens to clients and messages, as it happens.
//
// The broker, the dispatcher and the outboxes ask On before they build an event, so
// with nobody watching a trace costs one load. They emit under their own locks, so
// nothing here waits: a watcher that is not read in time counts what it skips.
package trace

import (
	"slices"
	"sync"
	"sync/atomic"

	"holdfast/internal/api"
	"holdfast/router"
)

// maxObservers bounds the work that each event causes.
const maxObservers = 16

// Tracer hands events to those who watch. A nil Tracer is never on.
type Tracer struct {
	on     atomic.Bool // whether there is an observer
	closed chan struct{}

	// mu guards the rest, and the state of each observer. No other lock is taken under it.
	mu       sync.Mutex
	watchers []*Watcher
	tallies  []*Tally
}

// New returns a Tracer that nobody watches.
func New() *Tracer { return &Tracer{closed: make(chan struct{})} }

// On reports whether anyone watches.
func (t *Tracer) On() bool { return t != nil && t.on.Load() }

// Emit reports an event, about m unless that is nil. It keeps neither's bytes. Ask On first.
func (t *Tracer) Emit(e api.TraceEvent, m *router.Message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.watchers {
		w.see(&e, m)
	}
	for _, tally := range t.tallies {
		tally.see(&e, m)
	}
}

// Close ends every watch. Call it once.
func (t *Tracer) Close() { close(t.closed) }

var errClosed = api.Errorf(api.Unavailable, "Holdfast has stopped serving")

func attach[Observer comparable](t *Tracer, list *[]Observer, o Observer) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.watchers)+len(t.tallies) >= maxObservers {
		return api.Errorf(api.Unavailable, "%d traces and live views are open already; close one", maxObservers)
	}
	*list = append(*list, o)
	t.on.Store(true)
	return nil
}

func detach[Observer comparable](t *Tracer, list *[]Observer, o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*list = slices.DeleteFunc(*list, func(other Observer) bool { return other == o })
	t.on.Store(len(t.watchers)+len(t.tallies) > 0)
}

func isArrival(e *api.TraceEvent) bool {
	return e.Event == api.EventPublish || e.Event == api.EventReceived || e.Event == api.EventRedrive
}

// Identify returns the part of a message that a later event needs, such as its acknowledgement.
func Identify(m *router.Message) router.Message {
	known := router.Message{Topic: m.Topic, ArrivedUnixMs: m.ArrivedUnixMs}
	return known.Clone()
}
