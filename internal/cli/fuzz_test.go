package cli

import (
	"strings"
	"testing"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/app"
)

// Flags that are accepted give budgets that can be worked out, and listeners that Envoy's own rules accept.
func FuzzFlags(f *testing.F) {
	for _, line := range []string{
		"-auto-ports=20000-29999 -reserved-ports=22,30000-32767 -front-service=a/b,a/c -zone=a -name=edge",
		"-envoy-memory=1Gi -envoy-workers=4 -default=idle-timeout=1h -default=max-ports=3 -namespace-policy",
		"-external-names -backend-cidrs=10.0.0.0/8,fd00::1 -cluster-domain=k8s.test -admission-address=:8004",
		"-envoy-sni-port=443 -envoy-tunneling-port=8088 -bind-address=::,10.0.0.1 -envoy-stats-address=10.0.0.1 -envoy-placeholder-port=1009",
		"-envoy-admin-socket=/a -listen-address=unix:/b -sni-listener-idle-timeout=1m -tunneling-stream-idle-timeout=1s -downstream-tcp-keepalive-time=9s",
	} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		o, flags := &app.Options{}, NewFlags()
		Declare(flags, o)
		if _, err := flags.ParseAll(strings.Fields(line)); err != nil || Complete(o, flags.Given()) != nil {
			return
		}
		if size := o.Plan.Envoy; size.Memory < 0 || size.Memory > 0 && (size.ServiceMemory() <= 0 || size.UDPMemory(1, 1) <= 0) {
			t.Errorf("Envoy's size is %+v", size)
		}
		if ports := o.Plan.AutoPorts; o.Plan.AssignsPorts() && (ports.First == 0 || ports.Size() < 1) {
			t.Errorf("the assigned ports are %v", ports)
		}
		if _, err := envoy.Static(o.Envoy, nil); err != nil {
			t.Error(err)
		}
	})
}
