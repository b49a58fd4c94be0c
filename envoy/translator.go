package envoy

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	clusterType   = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	endpointsType = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
	listenerType  = "type.googleapis.com/envoy.config.listener.v3.Listener"
	routesType    = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
)

// Resource is one xDS resource, or its removal. The Message is the caller's to
// keep or change.
type Resource struct {
	Type    string // the xDS type URL
	Name    string
	Message proto.Message // nil removes the resource
}

// Translator turns changes of Services into changes of resources. It compares
// model values and keeps no protos, so a change costs only the resources that it
// alters. It is not safe for concurrent use.
type Translator struct {
	options Options
	static  bool
	started bool // the fixed resources have been handed out
	// applied has the Outcome behind each Service's present resources.
	applied      map[model.Name]*model.Outcome
	sni, tunnels sharedRoutes
}

// NewTranslator returns a Translator that knows of no Service.
func NewTranslator(o Options) *Translator {
	return &Translator{
		options: o.withDefaults(),
		applied: map[model.Name]*model.Outcome{},
		sni:     newSharedRoutes(model.SNI),
		tunnels: newSharedRoutes(model.Tunneling),
	}
}

// Apply returns what differs in these Services' own resources and in the
// tunnel's routes. The first call also yields the fixed resources, but for the
// SNI listener: see SNI. Of an Outcome it reads only the Frontends and Backends.
//
// Removals come first, so a later entry for a name wins. A Service whose
// resources fail validation keeps its previous ones and is named in faults. A
// fault that lies in the Options is under the zero Name.
func (t *Translator) Apply(changes []model.Change) (resources []Resource, faults map[model.Name]error) {
	var all delta
	// try keeps all that build yields, or nothing.
	try := func(service model.Name, build func(*delta)) bool {
		d := delta{builder: t.builder()}
		build(&d)
		if d.err != nil {
			if faults == nil {
				faults = map[model.Name]error{}
			}
			faults[service] = d.err
			return false
		}
		all.removed = append(all.removed, d.removed...)
		all.set = append(all.set, d.set...)
		return true
	}

	if !t.started {
		t.started = true
		try(model.Name{}, (*delta).fixed)
	}
	for _, c := range lastOfEach(changes) {
		c.Old = t.applied[c.Service] // which is not the planner's after a fault
		if !try(c.Service, func(d *delta) { d.service(c) }) {
			continue
		}
		t.sni.update(c.Service, c.Old, c.New)
		t.tunnels.update(c.Service, c.Old, c.New)
		if c.New == nil {
			delete(t.applied, c.Service)
		} else {
			t.applied[c.Service] = c.New
		}
	}
	if t.options.TunnelPort != 0 && t.tunnels.changed && !t.static {
		try(model.Name{}, func(d *delta) {
			d.put(routesType, model.TunnelingListener, d.tunnelRouteConfiguration(t.tunnels.take()))
		})
	}
	return append(all.removed, all.set...), faults
}

// SNIPending reports whether SNI has a listener to hand out.
func (t *Translator) SNIPending() bool { return t.options.SNIPort != 0 && t.sni.changed }

// SNI returns the SNI listener if it is on, and is new or has changed since the
// last call. It stands apart from Apply so that the caller can batch: each
// rewrite costs Envoy time and memory for all of the listener's names.
func (t *Translator) SNI() []Resource {
	if !t.SNIPending() {
		return nil
	}
	d := delta{builder: t.builder()}
	d.put(listenerType, model.SNIListener, d.sniListener(t.sni.take()))
	if d.err != nil {
		return nil // Apply checked every part, and has reported it
	}
	return d.set
}

func (t *Translator) builder() builder { return builder{Options: t.options, static: t.static} }

// lastOfEach drops the changes that a later one of the same Service overrides.
func lastOfEach(changes []model.Change) []model.Change {
	last := make(map[model.Name]int, len(changes))
	for i, c := range changes {
		last[c.Service] = i
	}
	kept := make([]model.Change, 0, len(last))
	for i, c := range changes {
		if last[c.Service] == i {
			kept = append(kept, c)
		}
	}
	return kept
}

// delta collects the resources that differ.
type delta struct {
	builder
	removed, set []Resource
}

func (d *delta) put(typeURL, name string, m message) {
	d.validate(m)
	if d.err != nil {
		return
	}
	d.set = append(d.set, Resource{typeURL, name, m})
}

func (d *delta) remove(typeURL, name string) {
	d.removed = append(d.removed, Resource{Type: typeURL, Name: name})
}

// fixed yields the resources that depend on the Options alone.
func (d *delta) fixed() {
	d.put(clusterType, model.StatsListener, d.adminCluster())
	d.put(listenerType, model.StatsListener, d.statsListener())
	if d.TunnelPort != 0 && !d.static {
		d.put(listenerType, model.TunnelingListener, d.tunnelListener(nil))
	}
	if d.SNIPort != 0 {
		d.validate(d.sniListener(nil))
	}
}

// service yields the step from one of a Service's Outcomes to another.
func (d *delta) service(c model.Change) {
	old, now := c.Sides()
	d.clusters(old, now)
	if !slices.EqualFunc(old.Frontends, now.Frontends, sameFrontend) {
		d.listeners(c.Service, old.Frontends, now.Frontends)
	}
}

func (d *delta) clusters(old, now *model.Outcome) {
	unmatched := make(map[string]*model.Backend, len(old.Backends))
	for i := range old.Backends {
		unmatched[old.Backends[i].Name] = &old.Backends[i]
	}
	for i := range now.Backends {
		be := &now.Backends[i]
		was := unmatched[be.Name]
		delete(unmatched, be.Name)

		settings := d.settingsOf(be, now)
		var before clusterSettings
		if was != nil {
			before = d.settingsOf(was, old)
		}
		changed := was == nil || settings != before
		if !changed && slices.EqualFunc(was.Endpoints, be.Endpoints, d.sameEndpoint) {
			continue
		}
		if changed || !settings.eds {
			d.put(clusterType, be.Name, d.cluster(settings, be.Endpoints))
		}
		switch {
		case settings.eds: // even the same endpoints: a changed cluster waits for them
			d.put(endpointsType, be.Name, d.clusterLoadAssignment(settings, be.Endpoints))
		case before.eds:
			d.remove(endpointsType, be.Name)
		}
		if d.err != nil {
			d.err = fmt.Errorf("cluster %s: %w", be.Name, d.err)
			return
		}
	}
	for i := range old.Backends {
		if be := &old.Backends[i]; unmatched[be.Name] != nil {
			d.remove(clusterType, be.Name)
			if d.settingsOf(be, old).eds {
				d.remove(endpointsType, be.Name)
			}
		}
	}
}

func (d *delta) listeners(service model.Name, old, now []model.Frontend) {
	unmatched := make(map[string]*model.Frontend, len(old))
	for i := range old {
		unmatched[old[i].Name] = &old[i]
	}
	for i := 0; i < len(now) && d.err == nil; i++ {
		f := &now[i]
		was := unmatched[f.Name]
		delete(unmatched, f.Name)
		if was != nil && sameFrontend(*was, *f) {
			continue
		}
		if f.Mode.Shared() {
			d.validateShared(f)
		} else {
			d.put(listenerType, f.Name, d.serviceListener(service, f))
		}
		if d.err != nil {
			d.err = fmt.Errorf("listener %s: %w", f.Name, d.err)
		}
	}
	for i := range old {
		if f := &old[i]; unmatched[f.Name] != nil && !f.Mode.Shared() {
			d.remove(listenerType, f.Name)
		}
	}
}

func sameFrontend(a, b model.Frontend) bool {
	return a.Name == b.Name && a.Mode.Shared() == b.Mode.Shared() && a.Port == b.Port &&
		a.Freebind == b.Freebind && a.AcceptProxy == b.AcceptProxy &&
		slices.Equal(a.Addresses, b.Addresses) && slices.EqualFunc(a.Routes, b.Routes, sameRoute)
}

func sameRoute(a, b model.Route) bool {
	return a.Host == b.Host && a.Backend == b.Backend && a.IdleTimeout == b.IdleTimeout &&
		(a.Sources == nil) == (b.Sources == nil) && slices.Equal(a.Sources, b.Sources)
}
