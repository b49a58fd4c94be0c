package plan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// externalDNSPrefixes are external-dns's present default and its earlier one. An
// instance reads only one, so a target under the other does not count.
var externalDNSPrefixes = []string{"external-dns.kubernetes.io/", "external-dns.alpha.kubernetes.io/"}

// warnOfExternalDNS warns when external-dns would publish the nodes' addresses for a
// Service. On the host network those are Envoy's, and so they are right.
func (req *request) warnOfExternalDNS(c *Config, o *corev1.Service) {
	if c.NodeName != "" {
		return
	}
	for _, prefix := range externalDNSPrefixes {
		if publishesNodes(o, prefix) {
			req.problems.Warn(model.DNSBypassesProxy, "%shostname makes external-dns publish the nodes' addresses, so clients of that name "+
				"bypass Portico and its source ranges; set %[1]starget to Portico's address", prefix).At(prefix + "hostname")
			return
		}
	}
}

func publishesNodes(o *corev1.Service, prefix string) bool {
	value := func(name string) string { return strings.TrimSpace(o.Annotations[prefix+name]) }
	controller, named := o.Annotations[prefix+"controller"]
	switch {
	case value("hostname") == "" || value("target") != "" || named && controller != "dns-controller":
		return false
	case o.Spec.ClusterIP == corev1.ClusterIPNone:
		return value("endpoints-type") == "NodeExternalIP" || value("endpoints-type") == "HostIP"
	}
	return o.Spec.Type == corev1.ServiceTypeNodePort
}
