package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// warnOfIgnoredFields warns of what an exposed Service's spec asks for and Portico does
// not do. A value that the API server fills in by default never gets a warning.
func (req *request) warnOfIgnoredFields(c *Config, spec *corev1.ServiceSpec) {
	// The fields of another controller's LoadBalancer are meant for that controller.
	otherBalancer := spec.Type == corev1.ServiceTypeLoadBalancer && !req.loadBalancer
	affinity := spec.SessionAffinity == corev1.ServiceAffinityClientIP
	annotated := func(key annotation.Key) bool { return req.Has(key) && req.Settings[key].From == key.String() }

	for _, rule := range []struct {
		field   string
		ignored bool
		why     string
	}{
		{"loadBalancerIP", spec.LoadBalancerIP != "" && !otherBalancer,
			"Portico assigns no addresses, and serves every Service on its Envoys' addresses; remove the field"},
		{"externalIPs", len(spec.ExternalIPs) > 0,
			"kube-proxy serves those addresses, without Envoy and its source ranges; remove the field unless you want that"},
		{"externalName", spec.ExternalName != "" && spec.Type != corev1.ServiceTypeExternalName,
			"it is only for a Service of type ExternalName; remove the field"},
		{"externalTrafficPolicy", spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && !otherBalancer && (!req.loadBalancer || c.NodeName == ""),
			"Local applies only to a LoadBalancer that Portico serves on nodes, so Envoy uses the pods of every node"},
		{"loadBalancerSourceRanges", len(spec.LoadBalancerSourceRanges) > 0 && !otherBalancer && annotated(annotation.SourceRanges),
			annotation.SourceRanges.String() + " replaces it; keep only one of the two"},
		{"sessionAffinity", affinity && annotated(annotation.Balance) && req.Balance != model.SourceIP,
			annotation.Balance.String() + " replaces it; keep only one of the two"},
		{"sessionAffinityConfig", affinity && hasOwnAffinityTimeout(spec.SessionAffinityConfig),
			"Envoy hashes the client's address, so affinity has no timeout"},
	} {
		if rule.ignored {
			req.problems.Warn(model.SettingIgnored, "spec.%s has no effect on Portico: %s", rule.field, rule.why).At("spec." + rule.field)
		}
	}
	// A valid value that adds no mode is "false".
	if req.Has(annotation.Expose) && !req.Invalid(annotation.Expose) && slices.Equal(req.modes(), []model.Mode{model.LoadBalancer}) {
		req.problems.Warn(model.SettingIgnored, `%s: "false" has no effect on a LoadBalancer Service that Portico serves; to close its ports, change its type`,
			req.Settings[annotation.Expose].From)
	}
}

func hasOwnAffinityTimeout(config *corev1.SessionAffinityConfig) bool {
	return config != nil && config.ClientIP != nil && config.ClientIP.TimeoutSeconds != nil &&
		*config.ClientIP.TimeoutSeconds != corev1.DefaultClientIPServiceAffinitySeconds
}

// warnOfFQDNSlices warns of a Service's EndpointSlices of type FQDN, and reports whether
// it has any. The Service may be in a remote cluster.
func warnOfFQDNSlices(v *view, s *service, o *model.Outcome) bool {
	var names []string
	for _, each := range read[*slice](v, s.id.as(slicesTopic)) {
		if each.fqdnSliceName != "" {
			names = append(names, each.fqdnSliceName)
		}
	}
	if len(names) == 0 {
		return false
	}
	where := ""
	if s.id.cluster != "" {
		where = " in " + s.id.cluster
	}
	o.Problems.Warn(model.SettingIgnored, "the EndpointSlice %s%s is ignored: its addressType is FQDN; list IP addresses instead, or use an ExternalName Service",
		listOf(names), where)
	return true
}

// warnOfHiddenReadiness warns an active/passive Service whose pods' readiness cannot be
// known. Under publishNotReadyAddresses, the Endpoints controller lists every pod as ready.
func warnOfHiddenReadiness(s *service, subsets []subset, o *model.Outcome) {
	if s.usesPodReadiness() && s.hasSelector && slices.ContainsFunc(subsets, func(set subset) bool { return set.fromEndpoints }) {
		o.Problems.Warn(model.SettingIgnored,
			"%s cannot see a pod turn unready: with spec.publishNotReadyAddresses, the Endpoints that Portico reads list every pod as ready; "+
				"remove that field, or let Portico read EndpointSlices or Pods", annotation.Active)
	}
}
