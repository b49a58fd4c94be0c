package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// maxListed is how many items a message names.
const maxListed = 10

// listOf joins items for a message.
func listOf[T any](items []T) string { return cmp.Or(model.List(items, maxListed), "none") }

// byCount picks the singular or the plural for a list.
func byCount[T any](items []T, one, several string) string {
	if len(items) == 1 {
		return one
	}
	return several
}

// notServed begins a message about some ports or names.
func notServed[T any](items []T) string {
	return listOf(items) + byCount(items, " is", " are") + " not served"
}

// addCondition makes one condition of the messages about each pool or cluster, if there are any.
// The reasons are ordered from the one that makes it true to the worst. The worst that occurs is used.
func addCondition(o *model.Outcome, t model.ConditionType, messages model.Problems, reasons ...model.Reason) {
	if len(messages) == 0 {
		return
	}
	messages = distinct(messages)
	slices.SortStableFunc(messages, func(x, y model.Problem) int {
		return cmp.Compare(slices.Index(reasons, y.Reason), slices.Index(reasons, x.Reason))
	})
	var sentences []string
	for _, entry := range messages[:min(len(messages), maxListed)] {
		sentences = append(sentences, entry.Message)
	}
	if more := len(messages) - len(sentences); more > 0 {
		sentences = append(sentences, fmt.Sprintf("and %d more", more))
	}
	o.Conditions = append(o.Conditions, model.Condition{
		Type: t, True: messages[0].Reason == reasons[0], Reason: messages[0].Reason, Message: strings.Join(sentences, "; "),
	})
}

// warnOfIgnoredSettings warns of settings that have no effect on how the Service is served.
func (c *Config) warnOfIgnoredSettings(s *service, o *model.Outcome) {
	if len(o.Backends) == 0 {
		return
	}
	req := s.request
	anyBackend := func(test func(model.Backend) bool) bool { return slices.ContainsFunc(o.Backends, test) }
	shared := slices.ContainsFunc(o.Frontends, func(f model.Frontend) bool { return f.Mode.Shared() })
	tcp := anyBackend(func(b model.Backend) bool { return b.Port.Port.Protocol == model.TCP })
	udp := anyBackend(func(b model.Backend) bool { return b.Port.Port.Protocol == model.UDP })
	onlyPodPorts := !anyBackend(func(b model.Backend) bool { return b.Pod == nil })
	namesUDP := slices.ContainsFunc(req.ProxyProtocol, func(r annotation.ProxyRule) bool {
		return r.Port != "" && !slices.ContainsFunc(s.ports, func(p *servicePort) bool { return isTCP(p) && p.is(r.Port) })
	})

	for _, rule := range []struct {
		key     annotation.Key
		ignored bool
		where   string
	}{
		{annotation.Hostnames, !req.Expose.SNI, "unless the Service is exposed with SNI"},
		{annotation.ProxyProtocol, req.ProxyProtocol != nil && !tcp || namesUDP, "on UDP"},
		{annotation.AcceptProxyProtocol, req.AcceptProxyProtocol && !tcp, "on UDP"},
		{annotation.AcceptProxyProtocol, req.AcceptProxyProtocol && !c.AcceptProxy && shared,
			"on the shared SNI and tunnel ports, which follow -accept-proxy-protocol"},
		{annotation.AcceptProxyProtocol, !req.AcceptProxyProtocol && c.AcceptProxy && tcp, "while -accept-proxy-protocol requires the header everywhere"},
		{annotation.IdleTimeout, udp && req.IdleTimeout != nil && *req.IdleTimeout == 0, "on UDP when it is 0, since sessions must end"},
		{annotation.ConnectTimeout, !tcp, "on UDP"},
		{annotation.Balance, req.elects(), "while one pod is active"},
		{annotation.Balance, !req.elects() && udp && req.Balance == model.LeastConnections,
			"on UDP with least-connections, because Envoy does not count sessions by pod; it uses round robin"},
		{annotation.HealthCheck, req.HealthCheck != nil && req.elects(), "with elect or exclusive, which go by readiness; use probe"},
		{annotation.HealthCheck, req.HealthCheck != nil && !req.elects() && anyBackend(func(b model.Backend) bool { return b.HealthCheck == nil && b.Active == req.Active }),
			"on UDP without a TCP port to check; name one as in tcp:8080"},
		{annotation.Active, onlyPodPorts && req.Companion == "", "on the ports of single pods"},
		{annotation.PoolAllow, onlyPodPorts, "on the ports of single pods"},
		{annotation.Clusters, onlyPodPorts && req.Companion == "", "on the ports of single pods"},
		{annotation.NodeSelector, !req.loadBalancer || c.NodeName == "", "unless Portico serves the Service as a LoadBalancer on nodes"},
		{annotation.PoolWeights, !req.Has(annotation.PoolAllow), "without " + annotation.PoolAllow.String()},
		{annotation.ActivePrefer, req.Active != model.Elect, "without " + annotation.Active.String() + ": elect"},
	} {
		if rule.ignored && req.Has(rule.key) && !req.Invalid(rule.key) && !req.Inherited(rule.key) {
			o.Problems.Warn(model.SettingIgnored, "%s has no effect %s", req.Settings[rule.key].From, rule.where).At(req.fieldOf(rule.key))
		}
	}
}

// warnOfBypassedRanges warns of the ways in which clients can bypass the source ranges.
func warnOfBypassedRanges(v *view, s *service, o *model.Outcome) {
	if s.request.SourceRanges == nil && s.request.DenyRanges == nil {
		return
	}
	if slices.ContainsFunc(s.ports, func(p *servicePort) bool { return p.nodePort != 0 }) {
		o.Problems.Warn(model.RangesBypassable,
			"kube-proxy serves this Service's nodePorts to anyone who can reach a node, whatever the source ranges; "+
				"use type ClusterIP with a chosen port, set allocateLoadBalancerNodePorts: false, or firewall the nodes").At(s.request.fieldOf(annotation.SourceRanges, annotation.DenyRanges))
	}
	warnOfHiddenClients(v, s, o)
}
