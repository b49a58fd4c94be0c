package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// AutoZone stands for the zone in the labels of the Node that Envoy runs on.
const AutoZone = "auto"

// Locality says where this process's Envoys run. It differs between replicas, so an
// Outcome depends only on whether Zone is set.
type Locality struct {
	// Zone is a zone's name or AutoZone. If it is empty, topology hints are not followed.
	Zone string
	// Node is empty if it is not known.
	Node string
}

// hints are an endpoint's topology hints: the nodes and zones that should use it.
type hints struct{ nodes, zones []string }

func (h hints) forNodes() []string { return h.nodes }
func (h hints) forZones() []string { return h.zones }

// parseHints returns nil for an endpoint that has none.
func parseHints(from *discoveryv1.EndpointHints) *hints {
	if from == nil || len(from.ForNodes)+len(from.ForZones) == 0 {
		return nil
	}
	h := &hints{}
	for _, node := range from.ForNodes {
		h.nodes = append(h.nodes, node.Name)
	}
	for _, zone := range from.ForZones {
		h.zones = append(h.zones, zone.Name)
	}
	return h
}

// kubernetesWritesHints reports whether a slice is the EndpointSlice controller's.
func kubernetesWritesHints(o *discoveryv1.EndpointSlice) bool {
	return o.Labels[discoveryv1.LabelManagedBy] == "endpointslice-controller.k8s.io"
}

// hintsRequestedBy names the annotation or field by which a Service asks for hints, if any.
func hintsRequestedBy(o *corev1.Service) string {
	for _, key := range []string{corev1.DeprecatedAnnotationTopologyAwareHints, corev1.AnnotationTopologyMode} {
		if strings.EqualFold(o.Annotations[key], "auto") {
			return key
		}
	}
	if o.Spec.TrafficDistribution != nil {
		return "spec.trafficDistribution"
	}
	return ""
}

// whyHintsAreIgnored returns what in the flags or the Service rules hints out, if anything.
func (c *Config) whyHintsAreIgnored(req *request) string {
	onlyLocal := func(tier []annotation.ClusterRef) bool {
		return len(tier) == 1 && tier[0].Name == annotation.LocalCluster
	}
	switch {
	case c.Locality.Zone == "":
		return "it does not know its Envoys' zone, so they use the pods of all zones; the operator must set -zone, and run a Portico for each Envoy or each zone"
	case req.Active != "":
		return annotation.Active.String() + " chooses the pod, whatever its zone"
	case req.Has(annotation.PoolAllow):
		return "a pool divides traffic among its members, whatever their zones"
	case req.Clusters != nil && !slices.ContainsFunc(req.Clusters, onlyLocal):
		return annotation.Clusters.String() + " divides traffic among clusters, whatever their zones; give the local cluster a tier of its own"
	}
	return ""
}

// warnOfIgnoredHints warns a Service that asks for nearby pods and cannot have them.
func warnOfIgnoredHints(src *endpointSources, o *model.Outcome) {
	req := src.service.request
	if req.hintsRequestedBy == "" {
		return
	}
	why := src.whyHintsAreIgnored(req)
	// The controller's own slices lack hints for a moment after each edit of the Service.
	if why == "" && slices.ContainsFunc(src.local, func(set subset) bool {
		return !set.kubernetesWritesHints && slices.ContainsFunc(set.addresses, func(a address) bool { return a.published == ready && a.hints == nil })
	}) {
		why = "a ready endpoint has no topology hints; Kubernetes writes them only into its own EndpointSlices, so let Portico read those, or add hints to yours"
	}
	if why != "" {
		o.Problems.Warn(model.SettingIgnored, "%s has no effect on Portico: %s", req.hintsRequestedBy, why).At(req.hintsRequestedBy)
	}
}

// preferNearby returns an Outcome in which the pods hinted for this Envoy's node, and
// then for its zone, have tiers ahead of the others. The others stay known to Envoy,
// which turns to them by itself when the nearer ones fail.
func preferNearby(v *view, s *service, o *model.Outcome) *model.Outcome {
	// As in kube-proxy, externalTrafficPolicy: Local goes before hints.
	if o == nil || !o.Exposing || v.whyHintsAreIgnored(s.request) != "" || o.Balancer != nil && o.Balancer.Local {
		return o
	}
	hinted := readHints(v, s)
	if len(hinted) == 0 && s.request.hintsRequestedBy == "" {
		return o
	}
	near, here := *o, v.Locality
	if here.Zone == AutoZone {
		here.Zone = ""
		if node := get[*Node](v, Key{nodeObject, "", here.Node}); node != nil {
			here.Zone = node.Labels[corev1.LabelTopologyZone]
		}
	}
	hasZones := func(h hints) bool { return h.zones != nil }
	if here.Zone == "" && (len(hinted) == 0 || slices.ContainsFunc(slices.Collect(maps.Values(hinted)), hasZones)) {
		// This differs between replicas, so it reaches the log and explain, and not the status.
		near.Problems = slices.Clip(o.Problems)
		near.Problems.Warn(model.SettingIgnored, "this replica's Envoy uses the pods of all zones, since -zone=auto finds no label %s on the Node %s; "+
			"label the Node and let Portico read it, or name the zone", corev1.LabelTopologyZone, here.Node)
	}
	near.Backends = slices.Clone(o.Backends)
	for i := range near.Backends {
		near.Backends[i].Endpoints = here.splitTier(o.Backends[i].Endpoints, hinted)
	}
	return &near
}

// readHints returns the hints of a Service's ready endpoints, unless they are ignored.
// Those of a terminating one are not kept up to date.
func readHints(v *view, s *service) map[netip.Addr]hints {
	if v.whyHintsAreIgnored(s.request) != "" {
		return nil
	}
	hinted := map[netip.Addr]hints{}
	for _, each := range read[*slice](v, s.id.as(slicesTopic)) {
		for _, a := range each.subset.addresses {
			if a.hints != nil && a.published == ready {
				hinted[a.ip] = *a.hints
			}
		}
	}
	return hinted
}

// splitTier splits the tier of the local cluster's pods by their distance from here.
func (here Locality) splitTier(endpoints []model.Endpoint, hinted map[netip.Addr]hints) []model.Endpoint {
	local := filter(endpoints, func(e model.Endpoint) bool { return e.Origin.Cluster == "" })
	var nearer []func(model.Endpoint) bool
	// kube-proxy's rule: a kind of hint counts if every pod has one, and one of them is for here.
	consider := func(name string, namesIn func(hints) []string) {
		unhinted := func(e model.Endpoint) bool { return len(namesIn(hinted[e.Address.Addr()])) == 0 }
		forHere := func(e model.Endpoint) bool { return slices.Contains(namesIn(hinted[e.Address.Addr()]), name) }
		if !slices.ContainsFunc(local, unhinted) && slices.ContainsFunc(local, forHere) {
			nearer = append(nearer, forHere)
		}
	}
	consider(here.Node, hints.forNodes)
	consider(here.Zone, hints.forZones)
	if len(nearer) == 0 {
		return endpoints
	}

	split := slices.Clone(endpoints)
	for i, e := range split {
		switch {
		case e.Origin.Cluster == "":
			for _, isNear := range nearer {
				if isNear(e) {
					break
				}
				split[i].Tier++
			}
		case e.Tier > local[0].Tier:
			split[i].Tier += uint16(len(nearer))
		}
	}
	slices.SortStableFunc(split, func(a, b model.Endpoint) int { return cmp.Compare(a.Tier, b.Tier) })
	return split
}
