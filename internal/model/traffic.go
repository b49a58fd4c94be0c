package model

import (
	"maps"
	"slices"
	"strings"
)

// Traffic is what a replica has learned from its Envoys' counters and health
// checks. It is part of the Report, and its maps are by namespace/name of a Service.
type Traffic struct {
	// Passing has the pods that pass their health check, for a Service in probe
	// mode. A Service is absent if that is not known.
	Passing map[string][]string `json:"passing,omitempty"`
	// PassingCount stands in for Passing with remote Envoys, which name no pods.
	PassingCount map[string]int `json:"passingCount,omitempty"`

	// Counting is set while the replica can read its Envoys' counters. Only then
	// does the absence of a Failure mean anything.
	Counting bool `json:"counting,omitempty"`
	// Failures are sorted by port, and then by kind.
	Failures map[string][]Failure `json:"failures,omitempty"`
	// Overloaded is set while an Envoy rejects new clients of every TCP port.
	Overloaded bool `json:"overloaded,omitempty"`
}

// SameTraffic reports whether two values say the same.
func (t Traffic) SameTraffic(other Traffic) bool {
	return t.Counting == other.Counting && t.Overloaded == other.Overloaded && maps.Equal(t.PassingCount, other.PassingCount) &&
		maps.EqualFunc(t.Passing, other.Passing, slices.Equal) && maps.EqualFunc(t.Failures, other.Failures, SameFailures)
}

// Failure is one way in which the clients of a Service port have failed lately.
type Failure struct {
	Kind FailureKind
	Port Port // the Service's own, as in spec.ports
	// Pods are some of those that did not accept, where Envoy can tell.
	Pods []string
}

// MarshalText gives a form that is short, since a Lease may have to hold thousands:
// "refused,80/tcp,db-0 at 10.0.0.1:80".
func (f Failure) MarshalText() ([]byte, error) {
	return []byte(strings.Join(append([]string{string(f.Kind), f.Port.String()}, f.Pods...), ",")), nil
}

// UnmarshalText reads that form.
func (f *Failure) UnmarshalText(text []byte) error {
	kind, rest, _ := strings.Cut(string(text), ",")
	port, pods, hasPods := strings.Cut(rest, ",")
	if *f = (Failure{Kind: FailureKind(kind)}); hasPods {
		f.Pods = strings.Split(pods, ",")
	}
	return f.Port.UnmarshalText([]byte(port))
}

// SameFailures reports whether two lists say the same.
func SameFailures(a, b []Failure) bool {
	return slices.EqualFunc(a, b, func(a, b Failure) bool { return a.Kind == b.Kind && a.Port == b.Port && slices.Equal(a.Pods, b.Pods) })
}

// FailureKind says what went wrong. A reader ignores a kind that it does not know.
type FailureKind string

// The kinds of Failure.
const (
	Refused  FailureKind = "refused"  // the pods refuse connections or datagrams
	TimedOut FailureKind = "timeout"  // connects to the pods get no answer
	NoPod    FailureKind = "noPod"    // one Envoy had no healthy pod to send a client to
	Overflow FailureKind = "overflow" // portico/max-connections is reached
	Dropped  FailureKind = "dropped"  // Envoy lost datagrams
	// Unhealthy needs no client: none of the replica's Envoys has a pod that passes
	// its health check.
	Unhealthy FailureKind = "unhealthy"
)
