package check

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// Flags are those of the installation, as far as they are known.
type Flags struct {
	Plan plan.Config
	// Given names those that are on the command line. Nothing is reported that depends on another.
	Given []string
}

func (f Flags) lack(name string) bool { return !slices.Contains(f.Given, name) }

// withEveryMode fills in the missing flags so that they refuse nothing.
func (f Flags) withEveryMode() plan.Config {
	c := f.Plan
	c.Keys, c.ElectAlone, c.NamespacesOptional = keyring.New(), false, true
	// No Service can have the placeholder's port anyway, so these take none away.
	if f.lack("envoy-sni-port") {
		c.SNIPort = model.PlaceholderPort
	}
	if f.lack("envoy-tunneling-port") {
		c.TunnelPort = model.PlaceholderPort
	}
	if f.lack("auto-ports") {
		c.AutoPorts = annotation.PortRange{First: 1, Last: math.MaxUint16}
	}
	if f.lack("reserved-ports") {
		c.Reserved = nil
	}
	c.ExternalNames = c.ExternalNames || f.lack("external-names")
	return c
}

// withEverySetting also fills in the missing flags without which a setting has no effect,
// and makes each LoadBalancer Service one of ours.
func (f Flags) withEverySetting(c plan.Config, edits []plan.Edit) (plan.Config, []plan.Edit) {
	const assumed = "assumed"
	if f.lack("node-name") && f.lack("front-service") { // On the host network there is no front.
		c.NodeName = assumed
	}
	if f.lack("zone") {
		c.Locality.Zone = assumed
	}
	c.AcceptProxy = c.AcceptProxy || f.lack("accept-proxy-protocol")
	if f.lack("load-balancer-class") && f.lack("default-load-balancer") {
		c.LoadBalancerClass, edits = assumed, slices.Clone(edits)
		for i, e := range edits {
			if e.New.Spec.Type == corev1.ServiceTypeLoadBalancer {
				edits[i].New = e.New.DeepCopy()
				edits[i].New.Spec.LoadBalancerClass = &c.LoadBalancerClass
			}
		}
	}
	return c, edits
}
