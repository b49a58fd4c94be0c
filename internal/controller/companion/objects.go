package companion

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/portico-proxy/portico/internal/model"
)

// The most that the API takes in one EndpointSlice.
const (
	maxSliceEndpoints = 1000
	maxSlicePorts     = 100
)

// companionMeta leaves blockOwnerDeletion unset, which would take the right to
// update the source's finalizers.
func companionMeta(installation string, o *model.Outcome, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: o.Service.Namespace, Name: name,
		Labels: map[string]string{model.CompanionLabel: installation},
		OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "v1", Kind: "Service", Name: o.Service.Name, UID: types.UID(o.UID), Controller: new(true)},
		},
	}
}

func companionFamily(c *model.Companion) corev1.IPFamily {
	if c.IPv6 {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

func companionService(installation string, o *model.Outcome) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: companionMeta(installation, o, o.Companion.Name),
		Spec: corev1.ServiceSpec{
			Type:           corev1.ServiceTypeClusterIP,
			IPFamilies:     []corev1.IPFamily{companionFamily(o.Companion)},
			IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
		},
	}
	for _, p := range o.Companion.Ports {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{
			Name: p.Port.Name, Port: int32(p.Port.Port.Number), Protocol: corev1.Protocol(p.Port.Port.Protocol),
		})
	}
	return s
}

// companionSlices numbers the slices, so that a switch of the active pod is one
// update in place, with no moment in which both pods are listed, or neither.
func companionSlices(installation string, o *model.Outcome) []*discoveryv1.EndpointSlice {
	var all []*discoveryv1.EndpointSlice
	add := func(ports []discoveryv1.EndpointPort, endpoints []discoveryv1.Endpoint) {
		name := fmt.Sprintf("%s-%.4x-%d", o.Companion.Name, sha256.Sum256([]byte(o.UID)), len(all))
		s := &discoveryv1.EndpointSlice{
			ObjectMeta:  companionMeta(installation, o, name),
			AddressType: discoveryv1.AddressType(companionFamily(o.Companion)),
			Ports:       ports, Endpoints: endpoints,
		}
		s.Labels[discoveryv1.LabelServiceName], s.Labels[discoveryv1.LabelManagedBy] = o.Companion.Name, installation
		all = append(all, s)
	}
	for _, g := range portGroups(o.Companion) {
		for ports := range slices.Chunk(g.ports, maxSlicePorts) {
			for endpoints := range slices.Chunk(g.endpoints, maxSliceEndpoints) {
				add(ports, endpoints)
			}
		}
	}
	if all == nil {
		add(nil, nil)
	}
	return all
}

// portGroup is some endpoints that all serve the same ports on the same numbers.
type portGroup struct {
	ports     []discoveryv1.EndpointPort
	endpoints []discoveryv1.Endpoint
}

func portGroups(c *model.Companion) []*portGroup {
	var groups []*portGroup
	byAddresses := map[string]*portGroup{}
	for _, p := range c.Ports {
		byTarget := map[uint16][]discoveryv1.Endpoint{}
		for _, e := range p.Endpoints {
			byTarget[e.Address.Port()] = append(byTarget[e.Address.Port()], sliceEndpoint(e))
		}
		for _, target := range slices.Sorted(maps.Keys(byTarget)) {
			endpoints := byTarget[target]
			slices.SortFunc(endpoints, func(a, b discoveryv1.Endpoint) int { return cmp.Compare(a.Addresses[0], b.Addresses[0]) })
			var key strings.Builder
			for _, e := range endpoints {
				key.WriteString(e.Addresses[0] + " ")
			}
			// A slice cannot have two ports of one name.
			g := byAddresses[key.String()]
			if g == nil || *g.ports[len(g.ports)-1].Name == p.Port.Name {
				g = &portGroup{endpoints: endpoints}
				groups, byAddresses[key.String()] = append(groups, g), g
			}
			g.ports = append(g.ports, discoveryv1.EndpointPort{
				Name: new(p.Port.Name), Port: new(int32(target)), Protocol: new(corev1.Protocol(p.Port.Port.Protocol)),
			})
		}
	}
	return groups
}

func sliceEndpoint(e model.Endpoint) discoveryv1.Endpoint {
	endpoint := discoveryv1.Endpoint{
		Addresses:  []string{e.Address.Addr().String()},
		Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
	}
	if e.Origin.Cluster != "" {
		return endpoint // its pod and node mean nothing here
	}
	if e.Origin.Pod != "" {
		endpoint.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: e.Origin.Service.Namespace, Name: e.Origin.Pod}
	}
	if e.Origin.Node != "" {
		endpoint.NodeName = new(e.Origin.Node)
	}
	return endpoint
}
