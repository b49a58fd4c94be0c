package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// podTarget narrows a Service port to the pod with one ordinal.
type podTarget struct {
	port    *servicePort
	ordinal int
}

// podPorts returns the listeners of portico/expose-pods. It adds to unmatched the
// ports of a range that no Service port matches.
func (req *request) podPorts(c *Config, s *service, unmatched map[claim]bool) (wanted []listener) {
	setting := req.Settings[annotation.ExposePods]
	if c.NodePortProxy && req.ExposePods != nil {
		req.problems.Add(model.ModeDisabled, "%s needs `portico serve`, and this is envoy-manager", setting.From).At(setting.From)
		return nil
	}
	narrowed := map[podTarget]*servicePort{}
	var unknown []annotation.PortRange
	for _, r := range req.ExposePods {
		// No Service port has the number 0, so a range that names none gets the only one.
		ports := s.targetsOf(annotation.ChosenPort{Port: r.Port}, 0)
		if ports == nil {
			unknown = append(unknown, r.Listen)
		}
		for ordinal := range r.Listen.Size() {
			number := r.Listen.First + uint16(ordinal)
			if ports == nil {
				unmatched[portClaim(model.Port{Number: number, Protocol: model.TCP})] = true
				unmatched[portClaim(model.Port{Number: number, Protocol: model.UDP})] = true
			}
			for _, p := range ports {
				target := podTarget{p, ordinal}
				if narrowed[target] == nil {
					narrowed[target] = new(*p)
					narrowed[target].pod = &target
				}
				wanted = append(wanted, listener{model.PodPort, model.Port{Number: number, Protocol: p.Port.Protocol}, narrowed[target]})
			}
		}
	}
	if unknown != nil {
		req.reportUnmatched(s, annotation.ExposePods, listOf(unknown), "FIRST-LAST")
	}
	return wanted
}

// splitPodName returns the StatefulSet and the ordinal in the name of one of its pods.
func splitPodName(pod string) (statefulSet string, ordinal int, ok bool) {
	dash := strings.LastIndexByte(pod, '-')
	ordinal, err := strconv.Atoi(pod[dash+1:])
	return pod[:max(dash, 0)], ordinal, dash > 0 && err == nil && strconv.Itoa(ordinal) == pod[dash+1:]
}

// podsByOrdinal is a Service's own endpoints, divided among its pods.
type podsByOrdinal struct {
	names   map[int][]string // sorted
	subsets map[int][]subset
	// unnumbered are the pods whose names have no ordinal, and the addresses that are no pod's.
	unnumbered []string
	// statefulSets are those with a pod that has a port, sorted. More than one is a mistake.
	statefulSets []string
	// lowest and highest are their ordinals. A StatefulSet may start above 0.
	lowest, highest int
}

// groupByOrdinal is given the number of ordinals that have a port.
func groupByOrdinal(subsets []subset, ports int) podsByOrdinal {
	pods := podsByOrdinal{names: map[int][]string{}, subsets: map[int][]subset{}, highest: -1}
	ordinalsOf := map[string][]int{}
	for _, set := range subsets {
		for i, a := range set.addresses {
			statefulSet, ordinal, ok := splitPodName(a.pod)
			if !ok {
				pods.unnumbered = append(pods.unnumbered, cmp.Or(a.pod, a.ip.String()))
				continue
			}
			one := set
			one.addresses = set.addresses[i : i+1]
			pods.subsets[ordinal], pods.names[ordinal] = append(pods.subsets[ordinal], one), append(pods.names[ordinal], a.pod)
			ordinalsOf[statefulSet] = append(ordinalsOf[statefulSet], ordinal)
		}
	}
	for ordinal, names := range pods.names {
		pods.names[ordinal] = sortedSet(names)
	}
	for _, name := range slices.Sorted(maps.Keys(ordinalsOf)) {
		if ordinals := ordinalsOf[name]; slices.Min(ordinals) < ports {
			pods.statefulSets, pods.lowest, pods.highest = append(pods.statefulSets, name), slices.Min(ordinals), slices.Max(ordinals)
		}
	}
	return pods
}

func compareSize(a, b annotation.PodRange) int { return cmp.Compare(a.Listen.Size(), b.Listen.Size()) }

// withoutPodChoice returns the Service without the settings that choose among pods or add
// others, since a pod's port leads to that pod whatever its role. Under portico/active
// that includes the health check, which only the active pod may pass.
func (s *service) withoutPodChoice() *service {
	plain, req := s.editable()
	if req.Active != "" || req.Invalid(annotation.Active) {
		req.HealthCheck = nil
	}
	for _, key := range annotation.PodChoiceKeys {
		req.Settings[key] = nil
	}
	req.Active, req.Clusters, req.PoolAllow = "", nil, nil
	return plain
}

// planPodBackends points the Route of each pod's port at a Backend of its own. An ordinal
// without a pod has one too, so that scaling changes endpoints and nothing else.
func planPodBackends(sources *endpointSources, o *model.Outcome) {
	if sources.service.request.ExposePods == nil {
		return
	}
	s := sources.service.withoutPodChoice()
	pods := groupByOrdinal(sources.local, slices.MaxFunc(s.request.ExposePods, compareSize).Listen.Size())
	targets := map[model.Port]*podTarget{}
	for _, l := range s.request.listeners {
		targets[l.port] = l.target.pod
	}
	planned := map[*podTarget]bool{}
	var waiting []model.Port
	var skipped []model.Skipped
	for _, f := range o.Frontends {
		if f.Mode != model.PodPort {
			continue
		}
		target := targets[f.Port]
		b := s.emptyBackend(target.port)
		b.Name, b.Pod = model.OfPod(b.Name, target.ordinal), &model.Pod{Ordinal: target.ordinal}
		f.Routes[0].Backend = b.Name
		// Nothing says which of several StatefulSets is meant, and while a pod of one
		// restarts, the other's would be alone with its ordinal.
		if names := pods.names[target.ordinal]; names != nil && len(pods.statefulSets) == 1 {
			one := &endpointSources{Config: sources.Config, service: s, local: pods.subsets[target.ordinal]}
			b.Pod.Name = names[0]
			b.Endpoints, b.Skipped = one.endpoints(target.port)
		}
		if !b.HasReady() && (pods.highest < 0 || pods.lowest <= target.ordinal && target.ordinal <= pods.highest) {
			waiting, skipped = append(waiting, f.Port), append(skipped, b.Skipped...)
		}
		if !planned[target] {
			o.Backends, planned[target] = append(o.Backends, b), true
		}
	}
	switch {
	case len(planned) == 0:
		return
	case len(pods.statefulSets) > 1:
		o.Problems.Add(model.NoReadyEndpoints,
			"the selector matches pods of several StatefulSets (%s), so no port leads to a pod; make it match only one", listOf(pods.statefulSets))
	case waiting != nil:
		own := &endpointSources{service: s, hasFQDN: sources.hasFQDN}
		o.Problems.Add(model.NoReadyEndpoints, "no pod is ready for %s; %s", listOf(waiting), own.noEndpointsAdvice(skipped))
	}
	pods.warnOfPodsWithoutPort(s.request, o)
}

func (pods podsByOrdinal) warnOfPodsWithoutPort(req *request, o *model.Outcome) {
	key := req.Settings[annotation.ExposePods].From
	shortest := slices.MinFunc(req.ExposePods, compareSize).Listen
	var beyond []string
	for _, ordinal := range slices.Sorted(maps.Keys(pods.names)) {
		if ordinal >= shortest.Size() {
			beyond = append(beyond, pods.names[ordinal]...)
		}
	}
	if beyond != nil {
		o.Problems.Warn(model.PodWithoutPort, "%s has no port for %s, since %s ends at ordinal %d; widen the range", key, listOf(beyond), shortest, shortest.Size()-1)
	}
	if pods.unnumbered != nil {
		o.Problems.Warn(model.PodWithoutPort, "%s has no port for %s: a pod's name must end in an ordinal, as in a StatefulSet", key, listOf(sortedSet(pods.unnumbered)))
	}
}

func (t *podTarget) String() string { return fmt.Sprintf("%s of pod %d", t.port, t.ordinal) }
