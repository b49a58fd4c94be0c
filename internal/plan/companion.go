package plan

import (
	"slices"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

func (s *service) companionKey() Key {
	return Key{serviceObject, "", s.name.Namespace + "/" + s.request.Companion}
}

// planCompanion points the companion at the endpoints that serve now. An invalid
// Service keeps its companion, so that the companion keeps its cluster IP.
func planCompanion(v *view, sources *endpointSources, o *model.Outcome) {
	s := sources.service
	name := model.Name{Namespace: s.name.Namespace, Name: s.request.Companion}
	if name.Name == "" {
		return
	}
	ports := filter(s.ports, (*servicePort).supported)
	var cause string
	switch existing := get[*service](v, s.companionKey()); {
	case s.request.Active == model.Probe:
		cause = "it cannot follow probe, where only Envoy knows the active pod; use elect or exclusive"
	case s.request.Has(annotation.PoolAllow):
		cause = "it cannot follow a pool; remove one of the two annotations"
	case len(ports) == 0:
		cause = "this Service has no TCP or UDP port; add one"
	case existing != nil && (existing.companionOf == "" || existing.companionOf != s.uid):
		cause = "a Service with that name already exists; choose another name, or delete it"
	}
	if cause != "" {
		o.Problems.Warn(model.CompanionRefused, "cannot create the companion %s: %s", name, cause).At(annotation.Companion.String())
		return
	}
	o.Companion = &model.Companion{Name: name.Name, IPv6: s.families.ipv6First}
	for _, p := range ports {
		all, _ := sources.endpoints(p)
		all = slices.DeleteFunc(all, func(e model.Endpoint) bool { return e.State != model.Open || !s.families.primary(e.Address.Addr()) })
		if next := slices.IndexFunc(all, func(e model.Endpoint) bool { return e.Tier != all[0].Tier }); next >= 0 {
			all = all[:next]
		}
		o.Companion.Ports = append(o.Companion.Ports, model.CompanionPort{Port: p.ServicePort, Endpoints: all})
	}
}
