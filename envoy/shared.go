package envoy

import (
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
func (s *sharedRoutes) update(c model.Change) {
	old, now := c.Sides()
	kept := map[string]bool{}
	for _, r := range s.routesOf(now) {
		kept[r.Host] = true
		if held, ok := s.byHost[r.Host]; !ok || !sameRoute(*held.route, *r) {
			s.changed = true
		}
		s.byHost[r.Host] = ownedRoute{c.Service, r}
	}
	for _, r := range s.routesOf(old) {
		if !kept[r.Host] && s.byHost[r.Host].owner == c.Service {
			delete(s.byHost, r.Host)
			s.changed = true
		}
	}
}

func (s *sharedRoutes) routesOf(o *model.Outcome) (routes []*model.Route) {
	for _, f := range o.Frontends {
		if f.Mode != s.mode {
			continue
		}
		for i := range f.Routes {
			routes = append(routes, &f.Routes[i])
		}
	}
	return routes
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
