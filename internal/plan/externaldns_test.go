package plan

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

func TestExternalDNSWarning(t *testing.T) {
	const alpha, current = "external-dns.alpha.kubernetes.io/", "external-dns.kubernetes.io/"
	const name, target = "hostname: db.example.com", "target: edge.example.com"
	nodePort := func(annotations ...string) api[*corev1.Service] {
		return svc("db", "pg=5432", append(annotations, "expose: 5432")...).with(func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeNodePort })
	}
	clusterIP := func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeClusterIP }
	headless := func(s *corev1.Service) { clusterIP(s); s.Spec.ClusterIP = corev1.ClusterIPNone }
	for _, row := range []struct {
		name    string
		service api[*corev1.Service]
		node    string
		warns   bool
	}{
		{"the earlier prefix", nodePort(alpha + name), "", true},
		{"the present prefix", nodePort(current + name), "", true},
		{"a target", nodePort(current+name, current+target), "", false},
		{"a target under the other prefix", nodePort(current+name, alpha+target), "", true},
		{"an empty target", nodePort(current+name, current+"target: "), "", true},
		{"for another controller", nodePort(current+name, current+"controller: other"), "", false},
		{"on the host network", nodePort(current + name), "a", false},
		{"ClusterIP", nodePort(current + name).with(clusterIP), "", false},
		{"LoadBalancer", nodePort(current + name).with(loadBalancer), "", false},
		{"headless", nodePort(current + name).with(headless), "", false},
		{"headless with the pods' nodes", nodePort(current+name, current+"endpoints-type: HostIP").with(headless), "", true},
		{"not exposed", nodePort(current + name).with(func(s *corev1.Service) { s.Annotations["portico/expose"] = "false" }), "", false},
	} {
		config := testConfig()
		config.NodeName = row.node
		p := New(config)
		p.Set(row.service.fact(&config))
		p.Flush()
		explanation, _ := p.Explain(model.Name{Namespace: "shop", Name: "db"})
		problems := explanation.Outcome.Problems
		if slices.ContainsFunc(problems, func(p model.Problem) bool { return p.Reason == model.DNSBypassesProxy && p.Warning }) != row.warns {
			t.Errorf("%s: want a warning: %v, got %v", row.name, row.warns, problems)
		}
	}
}
