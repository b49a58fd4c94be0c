package controller

import (
	"maps"
	"slices"
	"sync"
)

// Memory holds a value for each key, from one reconcile to the next. It is
// safe for concurrent use.
type Memory[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

// Get returns the zero value if nothing is set.
func (m *Memory[K, V]) Get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key]
}

// Set replaces a key's value.
func (m *Memory[K, V]) Set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[K]V{}
	}
	m.values[key] = value
}

// SetIf is Set if keep holds, and Delete otherwise.
func (m *Memory[K, V]) SetIf(keep bool, key K, value V) {
	if keep {
		m.Set(key, value)
	} else {
		m.Delete(key)
	}
}

// Delete forgets a key.
func (m *Memory[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.values, key)
}

// Keys lists the keys that have a value.
func (m *Memory[K, V]) Keys() []K {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.values))
}
