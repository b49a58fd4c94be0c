package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/model"
)

// The first front has room for the untouched Services' TCP ports and a few more.
const firstFrontSize = 24

// newFronts makes two fronts for TCP and one for UDP, each with an address.
func newFronts(env *rig.Env) (fronts []*rig.Service) {
	for i, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP} {
		front := env.AtHome().Service(fmt.Sprint("front-", i), rig.LoadBalancer("example.com/cloud"), rig.Selectorless,
			rig.Ports(corev1.ServicePort{Name: "placeholder", Port: model.PlaceholderPort, Protocol: protocol}),
			rig.Annotate("portico/front-protocols", string(protocol)))
		env.UpdateStatus(front.Service, func() {
			front.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: fmt.Sprint("192.0.2.", i+1)}}
		})
		fronts = append(fronts, front)
	}
	fronts[0].Edit(rig.Annotate("portico/front-max-ports", fmt.Sprint(firstFrontSize)))
	return fronts
}

// frontAddress returns that of the front that has a port, which is zero if none has.
func (w *world) frontAddress(number uint16, protocol corev1.Protocol) netip.Addr {
	for _, front := range w.fronts {
		for _, p := range front.Refresh().Spec.Ports {
			if p.Port == int32(number) && p.Protocol == protocol {
				return netip.MustParseAddr(front.Status.LoadBalancer.Ingress[0].IP)
			}
		}
	}
	return netip.Addr{}
}

// frontsMatchListeners returns an error unless each of Envoy's ports is on exactly one front
// that may have it, and the fronts have no other port but those of closed Services.
func (w *world) frontsMatchListeners() error {
	missing, held := map[string]bool{}, map[string]bool{}
	for _, raw := range w.envoy.Listeners() {
		at := decode[socket](w.t, raw).Address.SocketAddress
		if at.Port != int(w.portico.StatsPort) && at.Port != model.PlaceholderPort {
			missing[fmt.Sprint(at.Port, "/", cmp.Or(at.Protocol, "TCP"))] = true
		}
	}
	for _, c := range w.churned {
		if c.shape != nil && (c.shape.mistaken || c.shape.kind == overBudget) {
			service := w.read(c)
			held[fmt.Sprint(service.Spec.Ports[0].NodePort, "/TCP")] = c.shape.kind == nodePort
			for claim := range strings.SplitSeq(message(service, claims), ", ") {
				held[strings.ToUpper(claim)] = true
			}
		}
	}
	for i, front := range w.fronts {
		ports := front.Refresh().Spec.Ports
		if i == 0 && len(ports) > firstFrontSize {
			return fmt.Errorf("%s has %d ports, and its limit is %d", front, len(ports), firstFrontSize)
		}
		for _, p := range ports[1:] {
			port := fmt.Sprint(p.Port, "/", p.Protocol)
			if !missing[port] && !held[port] || string(p.Protocol) != front.Annotations["portico/front-protocols"] {
				return fmt.Errorf("%s has %s (%s), which nothing listens on or which belongs on another front", front, port, p.Name)
			}
			delete(missing, port)
			delete(held, port)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("no front has %v", missing)
	}
	return nil
}

// assignedPorts returns the Service in each number's Lease.
func assignedPorts(t *testing.T, env *rig.Env) map[uint16]string {
	t.Helper()
	var leases coordinationv1.LeaseList
	rig.Must(t, env.Client.List(t.Context(), &leases, client.InNamespace(env.Home), client.HasLabels{model.AssignmentLabel}))
	owners := map[uint16]string{}
	for _, lease := range leases.Items {
		a := decode[model.Assignment](t, []byte(lease.Annotations[model.RecordAnnotation]))
		owners[a.Number] = a.Service
	}
	return owners
}

// leasesMatchAssignedPorts returns an error unless each Service that asks for a number has one Lease, and there is no other.
func (w *world) leasesMatchAssignedPorts() error {
	want := map[uint16]string{w.untouchedNumber: w.Namespace + "/assigned"}
	for _, c := range w.churned {
		if c.shape != nil && c.shape.kind == assignedPort {
			want[heldNumber(w.read(c))] = w.team.Namespace + "/" + c.name
		}
	}
	delete(want, 0) // A Service that has been closed since it asked has no number yet.
	if got := assignedPorts(w.t, w.Env); !maps.Equal(got, want) {
		return fmt.Errorf("the Leases have %v, and the conditions %v", got, want)
	}
	return nil
}

// records are the choices that Portico has stored.
type records struct {
	AssignedPorts map[uint16]string
	Entries       map[string][]corev1.ServicePort // by front
}

func (w *world) records() records {
	r := records{assignedPorts(w.t, w.Env), map[string][]corev1.ServicePort{}}
	for _, front := range w.fronts {
		r.Entries[front.Name] = front.Refresh().Spec.Ports
	}
	return r
}
