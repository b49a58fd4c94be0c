package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/app"
)

func TestWhatFollowsFromTheFlags(t *testing.T) {
	type derived struct {
		Reserved            string
		OwnPorts            []uint16
		Exclusive, Loopback bool
		SNIIdle             time.Duration
	}
	own := []uint16{8001, 8003, 8002, 9001}
	for line, want := range map[string]derived{
		"":                                   {Reserved: "30000-32767", OwnPorts: own},
		"-node-name=n":                       {Reserved: "22,2379-2380,6443,10249-10259,30000-32767", OwnPorts: own, Exclusive: true},
		"-node-name=n -reserved-ports=":      {OwnPorts: own, Exclusive: true},
		"-f=x -sni-listener-idle-timeout=1m": {Reserved: "30000-32767", OwnPorts: own, Loopback: true, SNIIdle: time.Minute},
		"-listen-address=unix:x -admin-address= -envoy-admin-socket=y -reserved-ports=1": {Reserved: "1", OwnPorts: []uint16{8002}},
	} {
		o, f := &app.Options{}, NewFlags()
		Declare(f, o)
		if _, err := f.ParseAll(strings.Fields(line)); err != nil {
			t.Fatal(err)
		}
		if err := Complete(o, f.Given()); err != nil {
			t.Fatal(err)
		}
		got := derived{o.Plan.Reserved.String(), o.Plan.OwnPorts, o.Envoy.ExclusivePorts, o.Plan.AllowLoopback, o.Plan.SNIIdleTimeout}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: -want +got:\n%s", line, diff)
		}
	}
}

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
