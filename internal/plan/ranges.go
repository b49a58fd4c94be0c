package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

const olderRangesKey = corev1.AnnotationLoadBalancerSourceRangesKey

func loadBalancerRanges(o *corev1.Service) (from, value string, ok bool) {
	if len(o.Spec.LoadBalancerSourceRanges) > 0 {
		return "spec.loadBalancerSourceRanges", strings.Join(o.Spec.LoadBalancerSourceRanges, ","), true
	}
	value, ok = o.Annotations[olderRangesKey]
	return olderRangesKey, value, ok
}

func parseSources(w *wish, in input) error {
	sources, err := parseList(in.value, maxRanges, parseRange)
	// Envoy refuses a listener with two equal ranges. One inside another stays,
	// since dropping it would close its connections.
	slices.SortFunc(sources, netip.Prefix.Compare)
	w.sources = slices.Compact(sources)
	return err
}

func parseRange(s string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(s)
	if address, alone := netip.ParseAddr(s); alone == nil && address.Zone() == "" {
		prefix, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%s is not a CIDR or an address", model.Quote(s))
	}
	// Envoy sees an IPv4 client as IPv4, on any listener.
	const mappedBits = 96
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix, nil
}

// rangeWarnings names the ways around a Service's source ranges.
func rangeWarnings(v *view, s *service, frontends []model.Frontend) []model.Problem {
	if s.wish.sources == nil {
		return nil
	}
	var problems []model.Problem
	if slices.ContainsFunc(s.ports, func(p *servicePort) bool { return p.nodePort != 0 }) {
		problems = append(problems, warning(model.RangesBypassable,
			"kube-proxy serves this Service's nodePorts to anyone who can reach a node, whatever the source ranges; "+
				"use type ClusterIP with a chosen port, set allocateLoadBalancerNodePorts: false, or firewall the nodes"))
	}
	seesSocket := slices.ContainsFunc(frontends, func(f model.Frontend) bool {
		return !f.AcceptProxy && (!f.Mode.Shared() || !v.AcceptProxy)
	})
	if seesSocket && len(read[*service](v, Key{kind: maskingFrontTopic})) > 0 {
		problems = append(problems, warning(model.RangesBypassable,
			"the front Service %s has externalTrafficPolicy: Cluster, so source ranges see a node's address and not the client's; "+
				"ask for Local there, or for PROXY protocol", v.Front))
	}
	return problems
}
