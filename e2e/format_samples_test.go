package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// sampleUID is that of the Service shop/db in the samples.
const sampleUID = "fd2beecf-f82e-4c0e-bd42-c5c4db5f090b"

// samples reads testdata/format-v1, with a test's own names in place of those
// that the files have.
type samples struct {
	t            *testing.T
	env          *rig.Env
	replacements []string // old, new, old, new
}

func newSamples(t *testing.T, env *rig.Env) samples {
	return samples{t, env, []string{"shop", env.Namespace}}
}

// with adds replacements, which go before the earlier ones.
func (s samples) with(replacements ...string) samples {
	s.replacements = slices.Concat(replacements, s.replacements)
	return s
}

func sample[T any](s samples, name string) *T {
	s.t.Helper()
	text, err := os.ReadFile("testdata/format-v1/" + name + ".json")
	rig.Must(s.t, err)
	value := new(T)
	rig.Must(s.t, json.Unmarshal([]byte(strings.NewReplacer(s.replacements...).Replace(string(text))), value))
	return value
}

func (s samples) lease(name string) *coordinationv1.Lease {
	s.t.Helper()
	return sample[coordinationv1.Lease](s, name)
}

// keepRenewed plays an old replica: it creates a Lease, and renews it until
// somebody else writes it. A Lease sent to the channel replaces what it says.
func (s samples) keepRenewed(lease *coordinationv1.Lease) chan<- *coordinationv1.Lease {
	s.t.Helper()
	s.env.Create(lease)
	next := make(chan *coordinationv1.Lease, 1)
	go func() {
		// Its clock stays in the samples' time, which must not matter.
		for clock := lease.Spec.RenewTime.Time; ; clock = clock.Add(time.Second) {
			lease.Spec.RenewTime = &metav1.MicroTime{Time: clock}
			if s.env.Client.Update(s.t.Context(), lease) != nil {
				return
			}
			select {
			case l := <-next:
				lease.Annotations, lease.Spec = l.Annotations, l.Spec
			case <-time.After(time.Second):
			}
		}
	}()
	return next
}

// waitLease waits for a Lease whose report holds the text.
func waitLease(t *testing.T, env *rig.Env, name, text string) *coordinationv1.Lease {
	t.Helper()
	var lease coordinationv1.Lease
	rig.Eventually(t, func() error {
		err := env.Client.Get(t.Context(), client.ObjectKey{Namespace: env.Home, Name: name}, &lease)
		if report := lease.Annotations["portico/report"]; err == nil && !strings.Contains(report, text) {
			err = fmt.Errorf("the report lacks %s: %.500s", text, report)
		}
		return err
	})
	return &lease
}

// waitWritten waits for a Lease that says all that a sample does. It may say more.
func (s samples) waitWritten(name string) {
	s.t.Helper()
	want := s.lease(name)
	wanted := leaseFields(s.t, want)
	rig.Eventually(s.t, func() error {
		got := leaseFields(s.t, waitLease(s.t, s.env, want.Name, ""))
		for _, path := range slices.Sorted(maps.Keys(wanted)) {
			if got[path] != wanted[path] {
				return fmt.Errorf("%s of the Lease %s is %q, and %q in %s.json", path, want.Name, got[path], wanted[path], name)
			}
		}
		return nil
	})
}

// leaseFields flattens what other replicas read of a Lease, with the JSON in its annotations.
func leaseFields(t *testing.T, l *coordinationv1.Lease) map[string]string {
	fields := map[string]string{}
	var flatten func(path string, raw json.RawMessage)
	flatten = func(path string, raw json.RawMessage) {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		switch key := path[strings.LastIndexByte(path, '.')+1:]; {
		case key == "age": // It is only there while an Envoy lags.
		case key == "why" || key == "leaseDurationSeconds" || strings.HasSuffix(key, "Time"): // Any value will do.
			fields[path] = "present"
		case json.Unmarshal(raw, &object) == nil:
			for key, value := range object {
				flatten(path+"."+key, value)
			}
		case json.Unmarshal(raw, &list) == nil:
			for i, value := range list {
				flatten(fmt.Sprintf("%s[%d]", path, i), value)
			}
		default:
			fields[path] = string(raw)
		}
	}
	for key, value := range l.Labels {
		fields["label "+key] = value
	}
	for key, value := range l.Annotations {
		flatten(key, json.RawMessage(value))
	}
	spec, err := json.Marshal(l.Spec)
	rig.Must(t, err)
	flatten("spec", spec)
	return fields
}
