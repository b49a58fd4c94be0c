package rig

import "testing"

// Parallel runs a parallel subtest in the same namespace.
func (e *Env) Parallel(t *testing.T, name string, test func(*testing.T, *Env)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, e.For(t))
	})
}
