package envoy

import (
	"fmt"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// resourceDiff emits the resources that differ.
type resourceDiff struct {
	builder
	emit func(Resource)
}

// maxKept is how many of one Service's protos exist at once.
const maxKept = 16

// allOrNothing emits what build makes, unless some of it is invalid. If that is too
// much to keep until the end, it is built twice: once to validate, and once to emit.
func (b *builder) allOrNothing(build func(*resourceDiff), emit func(Resource)) error {
	var kept []Resource
	made := 0
	d := resourceDiff{*b, func(r Resource) {
		if made++; made <= maxKept {
			kept = append(kept, r)
		}
	}}
	switch build(&d); {
	case d.err != nil:
		return d.err
	case made > maxKept:
		build(&resourceDiff{*b, emit})
	default:
		for _, r := range kept {
			emit(r)
		}
	}
	return nil
}

func (d *resourceDiff) put(typeURL, name string, m message) {
	d.validate(m)
	if d.err == nil {
		d.emit(Resource{typeURL, name, m})
	}
}

func (d *resourceDiff) remove(typeURL, name string) {
	d.emit(Resource{Type: typeURL, Name: name})
}

// fixed adds the resources that depend on the Options alone.
func (d *resourceDiff) fixed() {
	d.put(clusterType, model.StatsListener, d.adminCluster())
	d.put(listenerType, model.StatsListener, d.statsListener())
	// A static configuration leaves it out, since Envoy would exit if it could not bind it.
	if d.PlaceholderPort != 0 && !d.static {
		d.put(listenerType, model.PlaceholderListener, d.placeholderListener())
	}
	if d.Handover {
		d.put(listenerType, model.HandoverListener, d.handoverListener())
	}
	if d.TunnelPort != 0 && !d.static {
		d.put(listenerType, model.TunnelingListener, d.tunnelListener(nil))
	}
	if d.SNIPort != 0 {
		d.validate(d.sniListener())
	}
}

// service adds what differs between a Service's old and new Outcome.
func (d *resourceDiff) service(c model.Change) {
	old, now := c.Sides()
	d.clusters(old, now)
	if !slices.EqualFunc(old.Frontends, now.Frontends, sameFrontend) {
		d.listeners(c.Service, old.Frontends, now.Frontends)
	}
}

func (d *resourceDiff) clusters(old, now *model.Outcome) {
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

func (d *resourceDiff) listeners(service model.Name, old, now []model.Frontend) {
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
	return a.Host == b.Host && a.Backend == b.Backend && a.IdleTimeout == b.IdleTimeout && a.TLS == b.TLS &&
		(a.Sources == nil) == (b.Sources == nil) && slices.Equal(a.Sources, b.Sources) && slices.Equal(a.Denied, b.Denied)
}
