package manifest

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// setDefaults fills in what an API server would, of the fields that bear on
// traffic. It allocates nothing: no clusterIP, no nodePort and no UID.
func setDefaults(value apiObject) {
	switch v := value.(type) {
	case *corev1.Service:
		defaultService(&v.Spec)
	case *discoveryv1.EndpointSlice:
		for i := range v.Ports {
			p := &v.Ports[i]
			p.Name, p.Protocol = cmp.Or(p.Name, new("")), cmp.Or(p.Protocol, new(corev1.ProtocolTCP))
		}
	case *endpoints:
		for _, subset := range v.Subsets {
			for i := range subset.Ports {
				fill(&subset.Ports[i].Protocol, corev1.ProtocolTCP)
			}
		}
	case *corev1.Pod:
		defaultPod(v)
	}
}

func fill[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

func defaultService(s *corev1.ServiceSpec) {
	fill(&s.Type, corev1.ServiceTypeClusterIP)
	fill(&s.SessionAffinity, corev1.ServiceAffinityNone)
	if s.SessionAffinity == corev1.ServiceAffinityClientIP {
		fill(&s.SessionAffinityConfig, &corev1.SessionAffinityConfig{})
		fill(&s.SessionAffinityConfig.ClientIP, &corev1.ClientIPConfig{})
		fill(&s.SessionAffinityConfig.ClientIP.TimeoutSeconds, new(corev1.DefaultClientIPServiceAffinitySeconds))
	} else {
		s.SessionAffinityConfig = nil
	}
	for i := range s.Ports {
		p := &s.Ports[i]
		fill(&p.Protocol, corev1.ProtocolTCP)
		if p.TargetPort.IntVal == 0 && p.TargetPort.StrVal == "" {
			p.TargetPort = intstr.FromInt32(p.Port)
		}
	}
	if s.Type == corev1.ServiceTypeExternalName {
		return
	}
	fill(&s.InternalTrafficPolicy, new(corev1.ServiceInternalTrafficPolicyCluster))
	if s.Type != corev1.ServiceTypeClusterIP || len(s.ExternalIPs) > 0 {
		fill(&s.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if s.Type == corev1.ServiceTypeLoadBalancer {
		fill(&s.AllocateLoadBalancerNodePorts, new(true))
	}
	if len(s.ClusterIPs) > 0 {
		fill(&s.ClusterIP, s.ClusterIPs[0])
	} else if s.ClusterIP != "" {
		s.ClusterIPs = []string{s.ClusterIP}
	}
	defaultFamilies(s)
}

// defaultFamilies acts as a dual-stack cluster does whose first family is IPv4.
func defaultFamilies(s *corev1.ServiceSpec) {
	headless := s.ClusterIP == corev1.ClusterIPNone
	for i, ip := range s.ClusterIPs {
		if !headless && i == len(s.IPFamilies) {
			family := corev1.IPv4Protocol
			if strings.Contains(ip, ":") {
				family = corev1.IPv6Protocol
			}
			s.IPFamilies = append(s.IPFamilies, family)
		}
	}
	if len(s.IPFamilies) > 1 || headless && len(s.Selector) == 0 {
		fill(&s.IPFamilyPolicy, new(corev1.IPFamilyPolicyRequireDualStack))
	}
	fill(&s.IPFamilyPolicy, new(corev1.IPFamilyPolicySingleStack))

	want := 2
	// A Service that has one address was stored by a cluster that could give no second.
	stored := !headless && len(s.ClusterIPs) == 1 && *s.IPFamilyPolicy == corev1.IPFamilyPolicyPreferDualStack
	if stored || *s.IPFamilyPolicy == corev1.IPFamilyPolicySingleStack {
		want = 1
	}
	for _, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		if len(s.IPFamilies) < want && !slices.Contains(s.IPFamilies, family) {
			s.IPFamilies = append(s.IPFamilies, family)
		}
	}
}

func defaultPod(p *corev1.Pod) {
	for _, containers := range [][]corev1.Container{p.Spec.Containers, p.Spec.InitContainers} {
		for i := range containers {
			for j := range containers[i].Ports {
				fill(&containers[i].Ports[j].Protocol, corev1.ProtocolTCP)
			}
		}
	}
	// Where the two disagree, the API server believes podIP.
	switch status := &p.Status; {
	case status.PodIP == "" && len(status.PodIPs) > 0:
		status.PodIP = status.PodIPs[0].IP
	case status.PodIP != "" && (len(status.PodIPs) == 0 || status.PodIPs[0].IP != status.PodIP):
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}
}
