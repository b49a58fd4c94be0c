package rig

import "testing"

// For returns the same namespace for a subtest, which its helpers then fail.
func (e *Env) For(t testing.TB) *Env {
	view := *e
	view.t = t
	return &view
}

// For returns a view for a subtest, which may ask and wait but not stop or start.
func (p *Process) For(t testing.TB) *Process {
	view := *p
	view.t = t
	return &view
}

// For returns a view for a subtest, as [Process.For] does.
func (e *Envoy) For(t testing.TB) *Envoy {
	view := *e
	view.Process = e.Process.For(t)
	return &view
}
