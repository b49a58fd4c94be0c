package envoy

import (
	"iter"
	"maps"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// sharedRoutes are all Services' routes on one shared listener. They are kept by
// host, because Envoy rejects the whole listener if a host appears twice.
type sharedRoutes struct {
	mode    model.Mode
	byHost  map[string]ownedRoute
	changed bool // since the last take
}

type ownedRoute struct {
	owner model.Name
	route *model.Route
}

func newSharedRoutes(mode model.Mode) sharedRoutes {
	return sharedRoutes{mode: mode, byHost: map[string]ownedRoute{}, changed: true}
}

// update replaces a Service's routes. A host may pass from one Service to
// another in either order.
func (s *sharedRoutes) update(service model.Name, old, now *model.Outcome) {
	kept := map[string]bool{}
	for r := range s.routesOf(now) {
		kept[r.Host] = true
		if held, ok := s.byHost[r.Host]; !ok || !sameRoute(*held.route, *r) {
			s.changed = true
		}
		s.byHost[r.Host] = ownedRoute{service, r}
	}
	for r := range s.routesOf(old) {
		if !kept[r.Host] && s.byHost[r.Host].owner == service {
			delete(s.byHost, r.Host)
			s.changed = true
		}
	}
}

func (s *sharedRoutes) routesOf(o *model.Outcome) iter.Seq[*model.Route] {
	return func(yield func(*model.Route) bool) {
		if o == nil {
			return
		}
		for i := range o.Frontends {
			f := &o.Frontends[i]
			for j := 0; f.Mode == s.mode && j < len(f.Routes); j++ {
				if !yield(&f.Routes[j]) {
					return
				}
			}
		}
	}
}

// take returns the routes in the order of their hosts.
func (s *sharedRoutes) take() []*model.Route {
	s.changed = false
	routes := make([]*model.Route, 0, len(s.byHost))
	for _, host := range slices.Sorted(maps.Keys(s.byHost)) {
		routes = append(routes, s.byHost[host].route)
	}
	return routes
}

// validateShared builds one Service's part of a shared listener by itself, so
// that an error affects only that Service.
func (b *builder) validateShared(f *model.Frontend) {
	for i := range f.Routes {
		if f.Mode == model.Tunneling {
			b.validate(b.tunnelVirtualHost(&f.Routes[i]))
			continue
		}
		for _, chain := range b.sniFilterChains(&f.Routes[i]) {
			b.validate(chain)
		}
	}
}
