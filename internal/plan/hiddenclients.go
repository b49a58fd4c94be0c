package plan

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// This file finds the ports on which a front hides the addresses of clients from Envoy.

// hiddenClientTopics has a topic for each such port of a front.
func hiddenClientTopics(s *service, o *corev1.Service) []Key {
	var topics []Key
	for _, p := range s.ports {
		if balancerProxies(s, o, p.Port) {
			topics = append(topics, Key{proxiedPortTopic, "", p.Port.String()})
		} else if !s.localTraffic && s.kind != corev1.ServiceTypeClusterIP {
			topics = append(topics, Key{snatPortTopic, "", p.Port.String()})
		}
	}
	return topics
}

// balancerProxies reports whether a front's load balancer connects to a port from an address of
// its own. Only ipMode says so in a standard way. AWS does not set it, and Hetzner sets it
// only with the PROXY protocol.
func balancerProxies(s *service, o *corev1.Service, port model.Port) bool {
	for key := range o.Annotations {
		if strings.HasPrefix(key, "load-balancer.hetzner.cloud/") {
			return true
		}
	}
	for _, in := range s.recorded.Ingress {
		// An NLB is NAME.elb.REGION.amazonaws.com, and a classic ELB NAME.REGION.elb.amazonaws.com.
		if strings.Contains(in.Hostname, ".elb.") && !strings.Contains(in.Hostname, ".elb.amazonaws.") {
			return !nlbPreservesClientIP(o, port)
		}
		if in.Proxy || !in.IP.IsValid() && in.Hostname != "" {
			return true
		}
	}
	return false
}

// nlbPreservesClientIP reads a front's settings as the AWS Load Balancer Controller does.
func nlbPreservesClientIP(o *corev1.Service, port model.Port) bool {
	const aws = "service.beta.kubernetes.io/aws-load-balancer-"
	if o.Annotations[aws+"ip-address-type"] == "dualstack" {
		return false // The targets have one family, and clients of the other get the NLB's address.
	}
	if port.Protocol == model.UDP {
		return true
	}
	const attributes = aws + "target-group-attributes"
	for _, key := range []string{attributes + "." + strconv.Itoa(int(port.Number)), attributes} {
		for _, attribute := range annotation.SplitList(o.Annotations[key]) {
			if value, ok := strings.CutPrefix(attribute, "preserve_client_ip.enabled="); ok {
				preserves, _ := strconv.ParseBool(value) // The controller refuses a value that does not parse.
				return preserves
			}
		}
	}
	// The controller's default may be ip targets too. Without nodePorts it can use no others.
	noNodePorts := o.Spec.AllocateLoadBalancerNodePorts != nil && !*o.Spec.AllocateLoadBalancerNodePorts
	ipTargets := o.Annotations[aws+"nlb-target-type"] == "ip" || o.Annotations[aws+"type"] == "nlb-ip" || noNodePorts
	return !ipTargets
}

// warnOfHiddenClients warns of each front on which a Service's source ranges see
// another address than the client's.
func warnOfHiddenClients(v *view, s *service, o *model.Outcome) {
	for _, cause := range []struct {
		topic kind
		text  string
	}{
		{proxiedPortTopic, "the load balancer of the front Service %s is a proxy, so source ranges see its address and not the client's, " +
			"and a range that covers it admits everyone; ask the operator for the PROXY protocol, or for a load balancer that keeps clients' addresses"},
		{snatPortTopic, "the front Service %s has externalTrafficPolicy: Cluster, so source ranges see a node's address and not the client's; " +
			"ask for Local there, or for PROXY protocol"},
	} {
		var fronts []model.Name
		for _, f := range o.Frontends {
			if f.AcceptProxy || f.Mode.Shared() && v.AcceptProxy {
				continue
			}
			for _, front := range read[*service](v, Key{cause.topic, "", f.Port.String()}) {
				fronts = append(fronts, front.name)
			}
		}
		for _, front := range distinct(fronts) {
			o.Problems.Warn(model.RangesBypassable, cause.text, front).At(s.request.fieldOf(annotation.SourceRanges, annotation.DenyRanges))
		}
	}
}
