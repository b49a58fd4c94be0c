package envoy

import (
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/portico-proxy/portico/internal/model"
)

// SharedResource is the SNI listener or the routes of the tunnel port, already encoded.
type SharedResource struct {
	// The Message of the Resource lacks the Services' routes.
	Resource
	// Parts, one after another, are the encoding of the whole resource. Later
	// results share their bytes, which must not be changed.
	Parts [][]byte
}

// decoded returns each whole resource as a proto.
func decoded(shared []SharedResource) (resources []Resource) {
	for _, s := range shared {
		whole := s.Message.ProtoReflect().New().Interface()
		_ = proto.Unmarshal(slices.Concat(s.Parts...), whole) // what was encoded can be decoded
		resources = append(resources, Resource{s.Type, s.Name, whole})
	}
	return resources
}

// sharedRoutes are all Services' routes on one shared listener. Each is encoded once:
// protobuf reads concatenated messages as one, so a change builds no other route again.
type sharedRoutes struct {
	mode   model.Mode
	served bool // the port is on, and the Options give a valid resource for it
	// Envoy rejects the whole listener if a host appears twice.
	blocks  routeBlocks
	changed bool // since the last take
}

func (s *sharedRoutes) pending() bool { return s.served && s.changed }

// update replaces a Service's routes. A host may pass from one Service to
// another in either order.
func (s *sharedRoutes) update(c model.Change) {
	old, now := c.Sides()
	kept := map[string]bool{}
	for _, r := range s.routesOf(now) {
		kept[r.Host] = true
		if s.blocks.put(c.Service, r) {
			s.changed = true
		}
	}
	for _, r := range s.routesOf(old) {
		if !kept[r.Host] && s.blocks.remove(c.Service, r.Host) {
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

// take returns the encoded routes between a head and a tail. It reports no error:
// Apply has validated every route, and reported that.
func (s *sharedRoutes) take(b builder, head, tail []byte) [][]byte {
	s.changed = false
	encodeRoute := func(r *model.Route) []byte { return b.encode(b.sharedPart(s.mode, r)) }
	parts := append(make([][]byte, 0, len(s.blocks)+2), head)
	for i := range s.blocks {
		parts = append(parts, s.blocks[i].encode(encodeRoute))
	}
	return append(parts, tail)
}

// sharedPart is a shared resource that holds nothing but one route.
func (b *builder) sharedPart(mode model.Mode, r *model.Route) message {
	if mode == model.Tunneling {
		return &routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{b.tunnelVirtualHost(r)}}
	}
	return &listenerv3.Listener{FilterChains: b.sniFilterChains(r)}
}

// validateShared builds one Service's part of a shared listener by itself, so
// that an error affects only that Service.
func (b *builder) validateShared(f *model.Frontend) {
	for i := range f.Routes {
		b.validate(b.sharedPart(f.Mode, &f.Routes[i]))
	}
}

// takeTunnels and takeSNI return their resource if it is pending.
func (t *Translator) takeTunnels() []SharedResource {
	if !t.tunnels.pending() {
		return nil
	}
	b, config := t.builder, &routev3.RouteConfiguration{Name: model.TunnelingListener}
	return []SharedResource{{Resource{routesType, config.Name, config}, t.tunnels.take(b, b.encode(config), nil)}}
}

func (t *Translator) takeSNI() []SharedResource {
	if !t.sni.pending() {
		return nil
	}
	b := t.builder
	l := b.sniListener()
	// The names' chains go where an encoding of the whole listener has them, after
	// its first three fields. The listener's version is a hash of these bytes.
	encoded, head := b.encode(l), proto.Size(&listenerv3.Listener{Name: l.Name, Address: l.Address, FilterChains: l.FilterChains})
	return []SharedResource{{Resource{listenerType, l.Name, l}, t.sni.take(b, encoded[:head], encoded[head:])}}
}
