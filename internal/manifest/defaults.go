package manifest

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// setDefaults fills in what an API server would, of the fields that Portico reads.
// It is called with a pointer to each part of an object, inner parts first. It
// allocates nothing: no clusterIP, no nodePort and no UID.
func setDefaults(part any) {
	switch v := part.(type) {
	case *corev1.Service:
		defaultService(&v.Spec)
	case *corev1.ServicePort:
		fill(&v.Protocol, corev1.ProtocolTCP)
		if v.TargetPort.IntVal == 0 && v.TargetPort.StrVal == "" {
			v.TargetPort = intstr.FromInt32(v.Port)
		}
	case *discoveryv1.EndpointPort:
		fill(&v.Name, new(""))
		fill(&v.Protocol, new(corev1.ProtocolTCP))
	case *corev1.EndpointPort:
		fill(&v.Protocol, corev1.ProtocolTCP)
	case *corev1.ContainerPort:
		fill(&v.Protocol, corev1.ProtocolTCP)
	case *corev1.PodStatus: // where the two disagree, the API server keeps podIP
		if v.PodIP != "" && (len(v.PodIPs) == 0 || v.PodIPs[0].IP != v.PodIP) {
			v.PodIPs = []corev1.PodIP{{IP: v.PodIP}}
		} else if len(v.PodIPs) > 0 {
			v.PodIP = v.PodIPs[0].IP
		}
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
	}
	if s.Type == corev1.ServiceTypeExternalName {
		return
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
