package controller

import (
	"sync"

	"github.com/portico-proxy/portico/internal/model"
)

// Memory holds a value for each Service, from one reconcile to the next. It is
// safe for concurrent use.
type Memory[V any] struct{ values sync.Map }

// Get returns the zero value if nothing is set.
func (m *Memory[V]) Get(name model.Name) V {
	stored, _ := m.values.Load(name)
	value, _ := stored.(V)
	return value
}

// Set replaces a Service's value.
func (m *Memory[V]) Set(name model.Name, value V) { m.values.Store(name, value) }

// Delete forgets a Service.
func (m *Memory[V]) Delete(name model.Name) { m.values.Delete(name) }

// Names yields the Services that have a value.
func (m *Memory[V]) Names(yield func(model.Name) bool) {
	for name := range m.values.Range {
		if !yield(name.(model.Name)) {
			return
		}
	}
}
