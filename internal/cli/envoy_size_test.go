package cli

import (
	"strings"
	"testing"
)

func TestServeInheritsTheDescriptorLimitOnlyBesideEnvoy(t *testing.T) {
	var own uint32
	DeclareDescriptors(NewFlags(), &own, "")
	for line, want := range map[string]uint32{
		"-envoy-memory=1Gi":                                             own,
		"-envoy-memory=1Gi -listen-address=unix:x":                      own,
		"-envoy-memory=1Gi -listen-address=:8001":                       0,
		"-envoy-memory=1Gi -listen-address=:8001 -envoy-descriptors=99": 99,
		"":                      0,
		"-envoy-descriptors=99": 0,
	} {
		f := NewFlags()
		o := DeclareServe(f)
		if _, err := f.ParseAll(strings.Fields(line)); err != nil {
			t.Fatal(err)
		}
		if err := CompleteServe(o, f.Given()); err != nil || o.Envoy.Descriptors != want {
			t.Errorf("%q: the limit is %d, want %d; error %v", line, o.Envoy.Descriptors, want, err)
		}
	}
}
