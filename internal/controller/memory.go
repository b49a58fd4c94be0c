package controller

import "sync"

// Memory holds a value for each key, from one reconcile to the next. It is
// safe for concurrent use.
type Memory[K comparable, V any] struct{ values sync.Map }

// Get returns the zero value if nothing is set.
func (m *Memory[K, V]) Get(key K) V {
	stored, _ := m.values.Load(key)
	value, _ := stored.(V)
	return value
}

// Set replaces a key's value.
func (m *Memory[K, V]) Set(key K, value V) { m.values.Store(key, value) }

// SetIf is Set if keep holds, and Delete otherwise.
func (m *Memory[K, V]) SetIf(keep bool, key K, value V) {
	if keep {
		m.Set(key, value)
	} else {
		m.Delete(key)
	}
}

// Delete forgets a key.
func (m *Memory[K, V]) Delete(key K) { m.values.Delete(key) }

// Keys lists the keys that have a value.
func (m *Memory[K, V]) Keys() (keys []K) {
	for key := range m.values.Range {
		keys = append(keys, key.(K))
	}
	return keys
}
