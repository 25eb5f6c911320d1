package store

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Memory is a Store for tests of what is built on one. The zero value is empty and ready.
type Memory struct {
	mu       sync.Mutex
	entries  map[string]entry
	revision int64
	err      error
}

// Fail makes every call return err, until it is called with nil.
func (m *Memory) Fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.err = err
}

func (m *Memory) failure(ctx context.Context) error {
	if m.err != nil {
		return m.err
	}
	return ctx.Err()
}

// Get implements Store.
func (m *Memory) Get(ctx context.Context, key string) ([]byte, int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.failure(ctx); err != nil {
		return nil, 0, err
	}
	return bytes.Clone(m.entries[key].value), m.entries[key].revision, nil
}

// Keys implements Store.
func (m *Memory) Keys(ctx context.Context, prefix string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.failure(ctx); err != nil {
		return nil, err
	}
	return keysWithPrefix(m.entries, prefix), nil
}

// Swap implements Store.
func (m *Memory) Swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.failure(ctx); err != nil || !revisionsMatch(m.entries, expect) {
		return 0, err
	}
	if m.entries == nil {
		m.entries = make(map[string]entry)
	}
	m.revision++
	for key, value := range write {
		if value == nil {
			delete(m.entries, key)
		} else {
			m.entries[key] = entry{bytes.Clone(value), m.revision}
		}
	}
	return m.revision, nil
}

type entry struct {
	value    []byte
	revision int64
}

func keysWithPrefix(entries map[string]entry, prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(entries)), func(key string) bool {
		return !strings.HasPrefix(key, prefix)
	})
}

func revisionsMatch(entries map[string]entry, expect map[string]int64) bool {
	for key, revision := range expect {
		if entries[key].revision != revision {
			return false
		}
	}
	return true
}
