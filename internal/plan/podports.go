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
		req.addProblem(model.ModeDisabled, "%s needs `portico serve`, and this is envoy-manager", setting.From)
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
		req.addProblem(model.InvalidAnnotation, `%s: %s: no Service port fits %s; the Service has %s; name one as in "FIRST-LAST:SERVICE_PORT"`,
			setting.From, model.Quote(setting.Value), listOf(unknown), listOf(s.ports))
	}
	return wanted
}

// ordinalOf returns the number at the end of the name of a StatefulSet's pod.
func ordinalOf(pod string) (ordinal int, ok bool) {
	dash := strings.LastIndexByte(pod, '-')
	ordinal, err := strconv.Atoi(pod[dash+1:])
	return ordinal, dash > 0 && err == nil && strconv.Itoa(ordinal) == pod[dash+1:]
}

// podsByOrdinal is a Service's own endpoints, divided among its pods.
type podsByOrdinal struct {
	names   map[int][]string // sorted; more than one is a mistake
	subsets map[int][]subset
	// unnumbered are the pods whose names have no ordinal, and the addresses that are no pod's.
	unnumbered []string
	// lowest and highest are the ordinals in use. A StatefulSet may start above 0.
	lowest, highest int
}

func groupByOrdinal(subsets []subset) podsByOrdinal {
	pods := podsByOrdinal{names: map[int][]string{}, subsets: map[int][]subset{}, highest: -1}
	for _, set := range subsets {
		for i, a := range set.addresses {
			ordinal, ok := ordinalOf(a.pod)
			if !ok {
				pods.unnumbered = append(pods.unnumbered, cmp.Or(a.pod, a.ip.String()))
				continue
			}
			one := set
			one.addresses = set.addresses[i : i+1]
			pods.subsets[ordinal], pods.names[ordinal] = append(pods.subsets[ordinal], one), append(pods.names[ordinal], a.pod)
		}
	}
	for ordinal, names := range pods.names {
		pods.names[ordinal] = sortedSet(names)
	}
	if ordinals := slices.Sorted(maps.Keys(pods.names)); ordinals != nil {
		pods.lowest, pods.highest = ordinals[0], ordinals[len(ordinals)-1]
	}
	return pods
}

func sortedSet[T cmp.Ordered](items []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}

// withoutPodChoice returns the Service without the settings that choose among pods or add
// others, since a pod's port leads to that pod whatever its role. Under portico/active
// that includes the health check, which only the active pod may pass.
func (s *service) withoutPodChoice() *service {
	plain, req := *s, *s.request
	plain.request = &req
	if req.Active != "" {
		req.HealthCheck = nil
	}
	req.Active, req.Clusters, req.PoolAllow = "", nil, nil
	return &plain
}

// planPodBackends points the Route of each pod's port at a Backend of its own. An ordinal
// without a pod has one too, so that scaling changes endpoints and nothing else.
func planPodBackends(sources *endpointSources, o *model.Outcome) {
	if sources.service.request.ExposePods == nil {
		return
	}
	s, pods := sources.service.withoutPodChoice(), groupByOrdinal(sources.local)
	targets := map[model.Port]*podTarget{}
	for _, l := range s.request.listeners {
		targets[l.port] = l.target.pod
	}
	planned := map[*podTarget]bool{}
	var shared []string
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
		names := pods.names[target.ordinal]
		if len(names) == 1 {
			one := &endpointSources{Config: sources.Config, service: s, local: pods.subsets[target.ordinal], disabled: sources.disabled}
			b.Pod.Name = names[0]
			b.Endpoints, b.Skipped = one.endpoints(target.port)
		}
		switch {
		case len(names) > 1:
			shared = append(shared, names...)
		case !b.HasReady() && (pods.highest < 0 || pods.lowest <= target.ordinal && target.ordinal <= pods.highest):
			waiting, skipped = append(waiting, f.Port), append(skipped, b.Skipped...)
		}
		if !planned[target] {
			o.Backends, planned[target] = append(o.Backends, b), true
		}
	}
	if shared != nil {
		o.Problems = append(o.Problems, problemf(model.NoReadyEndpoints,
			"a port leads to no pod while several have its ordinal, as %s do; make the selector match one StatefulSet", listOf(sortedSet(shared))))
	}
	if waiting != nil {
		own := &endpointSources{service: s, hasFQDN: sources.hasFQDN}
		o.Problems = append(o.Problems, problemf(model.NoReadyEndpoints, "the pod of %s is not ready; %s", listOf(waiting), own.noEndpointsAdvice(skipped)))
	}
	if len(planned) > 0 {
		pods.warnOfPodsWithoutPort(s.request, o)
	}
}

func (pods podsByOrdinal) warnOfPodsWithoutPort(req *request, o *model.Outcome) {
	key := req.Settings[annotation.ExposePods].From
	shortest := slices.MinFunc(req.ExposePods, func(a, b annotation.PodRange) int { return cmp.Compare(a.Listen.Size(), b.Listen.Size()) }).Listen
	var beyond []string
	for _, ordinal := range slices.Sorted(maps.Keys(pods.names)) {
		if ordinal >= shortest.Size() {
			beyond = append(beyond, pods.names[ordinal]...)
		}
	}
	if beyond != nil {
		warnf(o, model.PodWithoutPort, "%s has no port for %s, since %s ends at ordinal %d; widen the range", key, listOf(beyond), shortest, shortest.Size()-1)
	}
	if pods.unnumbered != nil {
		warnf(o, model.PodWithoutPort, "%s has no port for %s: a pod's name must end in an ordinal, as in a StatefulSet", key, listOf(sortedSet(pods.unnumbered)))
	}
}

func (t *podTarget) String() string { return fmt.Sprintf("%s of pod %d", t.port, t.ordinal) }
