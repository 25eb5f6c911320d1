package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	watchInterval = 200 * time.Millisecond
	watchTimeout  = 5 * time.Second
)

// versioned is a backend that can tell cheaply that nothing has changed.
type versioned interface {
	// version differs after every write.
	version(ctx context.Context) (string, error)
}

// watcher polls the store once for all who wait for a change.
type watcher struct {
	mu      sync.Mutex // guards waiting and stop
	waiting map[string]chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	// What the last poll found. revisions is nil if that failed.
	version   string
	revisions map[string]int64
}

// Changed returns a channel that is closed soon after any process has changed a key
// with the prefix, or the store has failed. Ask for it before reading the key.
func (s *Store) Changed(prefix string) <-chan struct{} {
	w := &s.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stop == nil {
		var ctx context.Context
		ctx, w.stop = context.WithCancel(context.Background())
		w.running.Go(func() { s.watch(ctx) })
	}
	if w.waiting == nil {
		w.waiting = map[string]chan struct{}{}
	}
	if w.waiting[prefix] == nil {
		w.waiting[prefix] = make(chan struct{})
	}
	return w.waiting[prefix]
}

func (w *watcher) close() {
	w.mu.Lock()
	if w.stop == nil {
		w.stop = func() {}
	}
	w.stop()
	w.mu.Unlock()
	w.running.Wait()
}

func (s *Store) watch(ctx context.Context) {
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			s.poll(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// poll counts no failure. Those whom it wakes find that out for themselves.
func (s *Store) poll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	w, before := &s.watcher, s.watcher.revisions
	var version string
	var err error
	if backend, ok := s.backend.(versioned); ok {
		if version, err = backend.version(ctx); err == nil && before != nil && version == w.version {
			return
		}
	}
	var entries map[string]entry
	if err == nil {
		entries, err = s.backend.list(ctx, "")
	}
	if w.version, w.revisions = version, nil; err == nil || errors.Is(err, errAbsent) && !s.markers.present() {
		w.revisions = make(map[string]int64, len(entries))
	}
	var changed []string
	for key, e := range entries {
		if w.revisions[key] = e.revision; before[key] != e.revision {
			changed = append(changed, key)
		}
	}
	for key := range before {
		if w.revisions[key] == 0 {
			changed = append(changed, key)
		}
	}
	w.wake(changed, before == nil || w.revisions == nil)
}

func (w *watcher) wake(changed []string, all bool) {
	slices.Sort(changed)
	w.mu.Lock()
	defer w.mu.Unlock()
	for prefix, waiters := range w.waiting {
		if at, _ := slices.BinarySearch(changed, prefix); all || at < len(changed) && strings.HasPrefix(changed[at], prefix) {
			close(waiters)
			delete(w.waiting, prefix)
		}
	}
}
