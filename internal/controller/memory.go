package controller

import (
	"maps"
	"slices"
	"sync"

	"github.com/portico-proxy/portico/internal/model"
)

// Memory holds a value for each Service, from one reconcile to the next. It is
// safe for concurrent use.
type Memory[V any] struct {
	mu     sync.Mutex
	values map[model.Name]V
}

// Get returns the zero value if nothing is set.
func (m *Memory[V]) Get(name model.Name) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[name]
}

// Set replaces a Service's value.
func (m *Memory[V]) Set(name model.Name, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[model.Name]V{}
	}
	m.values[name] = value
}

// SetIf is Set if keep holds, and Delete otherwise.
func (m *Memory[V]) SetIf(keep bool, name model.Name, value V) {
	if keep {
		m.Set(name, value)
	} else {
		m.Delete(name)
	}
}

// Delete forgets a Service.
func (m *Memory[V]) Delete(name model.Name) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.values, name)
}

// Names lists the Services that have a value.
func (m *Memory[V]) Names() []model.Name {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.values))
}
