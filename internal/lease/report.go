package lease

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Report is what a replica says of its Envoys. Its JSON form is a stored format,
// which replicas of different versions read from each other.
type Report struct {
	Node   string `json:"node,omitempty"`
	Envoys int    `json:"envoys"`
	State  State  `json:"state"`
	// Age is how long before the renewal the configuration was current that the
	// Envoys have answered. It is set with InStep.
	Age time.Duration `json:"age,omitempty"`
	// Stopping is set from SIGTERM on.
	Stopping bool `json:"stopping,omitempty"`
	// Refused is by namespace/name of a Service, or by the name of a shared listener.
	Refused map[string]Refusal `json:"refused,omitempty"`
	// Partial is set when Refused was cut short.
	Partial bool `json:"partial,omitempty"`
	// Passing has the pods that pass their health check, by namespace/name of a
	// Service in probe mode. A Service is absent if that is not known.
	Passing map[string][]string `json:"passing,omitempty"`
}

// State says how far a replica's Envoys can be relied on.
type State string

// The states of a replica.
const (
	// InStep: there are Envoys, and all have answered a recent configuration.
	InStep State = "InStep"
	// Settling: not in step, but for no longer than a restart takes.
	Settling State = "Settling"
	// Behind: an Envoy is connected and has long been out of step.
	Behind State = "Behind"
	// NoEnvoy: none has been connected for long.
	NoEnvoy State = "NoEnvoy"
)

// Refusal is what Envoy would not take of one Service or shared listener.
type Refusal struct {
	Ports []string `json:"ports,omitempty"` // as in "53/udp"
	Why   string   `json:"why"`
}

// Same reports whether two reports say the same, whatever their Age.
func (r Report) Same(other Report) bool {
	return r.Node == other.Node && r.Envoys == other.Envoys && r.State == other.State &&
		r.Stopping == other.Stopping && r.Partial == other.Partial &&
		maps.EqualFunc(r.Passing, other.Passing, slices.Equal) &&
		maps.EqualFunc(r.Refused, other.Refused, func(a, b Refusal) bool {
			return a.Why == b.Why && slices.Equal(a.Ports, b.Ports)
		})
}

// mapBudget is the most bytes that each of a stored Report's two maps may take.
// The API allows 256 KiB, but the Lease is written every few seconds.
const mapBudget = 32 << 10

func (r Report) encode() string {
	var whole bool
	r.Refused, whole = bound(r.Refused)
	r.Partial = !whole
	r.Passing, _ = bound(r.Passing)
	text, _ := json.Marshal(r) // of strings and numbers, so it cannot fail
	return string(text)
}

// bound returns the first entries of m that fit the budget.
func bound[V Refusal | []string](m map[string]V) (kept map[string]V, whole bool) {
	kept, size := map[string]V{}, 0
	for _, key := range slices.Sorted(maps.Keys(m)) {
		value, _ := json.Marshal(m[key])
		if size += len(key) + len(value) + len(`"":,`); size > mapBudget {
			return kept, false
		}
		kept[key] = m[key]
	}
	return kept, true
}

// decode reads what it cannot understand as a replica that is alive and vouches
// for nothing.
func decode(text string) Report {
	var r Report
	if json.Unmarshal([]byte(text), &r) != nil {
		return Report{State: Behind}
	}
	return r
}

// Keep renews the replica's Lease until ctx ends: every Period, and at once when
// changed is signalled.
func (r *Replica) Keep(ctx context.Context, report func() Report, changed <-chan struct{}) {
	for ctx.Err() == nil {
		pause, early := Period, changed
		if err := r.Renew(ctx, report); refused(err) {
			early = nil
		} else if err != nil {
			pause, early = tick, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-early:
		}
	}
}

// Renew writes the replica's Lease once. It asks for the report at the last
// moment, so that of two renewals the later never says the older thing.
func (r *Replica) Renew(ctx context.Context, report func() Report) error {
	r.renewing.Lock()
	defer r.renewing.Unlock()
	l := r.own
	r.own = nil
	if l == nil {
		var err error
		if l, err = r.read(ctx, r.ownName()); err != nil {
			return err
		}
	}
	metav1.SetMetaDataLabel(&l.ObjectMeta, replicaLabel, r.Installation)
	metav1.SetMetaDataAnnotation(&l.ObjectMeta, reportAnnotation, report().encode())
	if err := r.write(ctx, l, r.Identity); err != nil {
		return err
	}
	r.own = l
	return nil
}
