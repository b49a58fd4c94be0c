package plan

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

func parseCompanion(w *wish, in input) error {
	switch name := strings.TrimSpace(in.value); {
	case len(validation.IsDNS1035Label(name)) > 0:
		return errors.New("it is not a valid name for a Service")
	case name == in.service.name.Name:
		return errors.New("it is this Service's own name")
	default:
		w.companion = name
		return nil
	}
}

// planCompanion points the companion at the endpoints that serve now. A Service
// that is broken keeps its companion, and so the companion's address.
func planCompanion(v *view, pods *membership, o *model.Outcome) {
	s := pods.owner
	name := model.Name{Namespace: s.name.Namespace, Name: s.wish.companion}
	if name.Name == "" {
		return
	}
	ports := s.portsWhere((*servicePort).carried)
	var obstacle string
	switch existing := get[*service](v, Key{serviceObject, "", name.String()}); {
	case s.wish.active == model.Probe:
		obstacle = "it cannot follow probe, where only Envoy knows the active pod; use elect or exclusive"
	case s.wish.has("pool-allow"):
		obstacle = "it cannot follow a pool; remove one of the two annotations"
	case len(ports) == 0:
		obstacle = "this Service has no TCP or UDP port; add one"
	case existing != nil && (existing.companionOf == "" || existing.companionOf != s.uid):
		obstacle = "a Service of that name exists and is never adopted; choose another name, or delete it"
	}
	if obstacle != "" {
		o.Problems = append(o.Problems, warning(model.CompanionRefused, "the companion %s is not made: %s", name, obstacle))
		return
	}
	o.Companion = &model.Companion{Name: name.Name, IPv6: s.families.ipv6First}
	for _, p := range ports {
		all, _ := pods.endpoints(p)
		all = slices.DeleteFunc(all, func(e model.Endpoint) bool { return e.State != model.Open || !s.families.primary(e.Address.Addr()) })
		if next := slices.IndexFunc(all, func(e model.Endpoint) bool { return e.Tier != all[0].Tier }); next >= 0 {
			all = all[:next]
		}
		o.Companion.Ports = append(o.Companion.Ports, model.CompanionPort{Port: p.ServicePort, Endpoints: all})
	}
}
