package envoy

import (
	"fmt"
	"iter"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// resourceDiff makes the resources that differ.
type resourceDiff struct {
	builder
	emit func(Resource) // if nil, the first resources are kept instead
	kept []Resource
	made int
}

// maxKept is how many of one Service's protos exist at once.
const maxKept = 16

// allOrNothing emits what build makes, unless some of it is invalid. If that is too
// much to keep until the end, it is built twice: once to validate, and once to emit.
func (b *builder) allOrNothing(build func(*resourceDiff), emit func(Resource)) error {
	d := resourceDiff{builder: *b}
	switch build(&d); {
	case d.err != nil:
		return d.err
	case d.made > maxKept:
		build(&resourceDiff{builder: *b, emit: emit})
	default:
		for _, r := range d.kept {
			emit(r)
		}
	}
	return nil
}

func (d *resourceDiff) add(r Resource) {
	if d.made++; d.emit != nil {
		d.emit(r)
	} else if d.made <= maxKept {
		d.kept = append(d.kept, r)
	}
}

func (d *resourceDiff) put(typeURL, name string, m message) {
	d.validate(m)
	if d.err == nil {
		d.add(Resource{typeURL, name, m})
	}
}

func (d *resourceDiff) remove(typeURL, name string) {
	d.add(Resource{Type: typeURL, Name: name})
}

// service adds what differs between a Service's old and new Outcome.
func (d *resourceDiff) service(c model.Change) {
	old, now := c.Sides()
	for was, be := range pairs(old.Backends, now.Backends, func(be *model.Backend) string { return be.Name }) {
		if d.backend(c, was, be); d.err != nil {
			d.err = fmt.Errorf("cluster %s: %w", be.Name, d.err)
			return
		}
	}
	if slices.EqualFunc(old.Frontends, now.Frontends, sameFrontend) {
		return
	}
	for was, f := range pairs(old.Frontends, now.Frontends, func(f *model.Frontend) string { return f.Name }) {
		if d.frontend(c.Service, was, f); d.err != nil {
			d.err = fmt.Errorf("listener %s: %w", f.Name, d.err)
			return
		}
	}
}

// pairs yields the old and the new item of each name, with nil for one that does not
// exist. The names that are gone come last.
func pairs[T any](old, now []T, nameOf func(*T) string) iter.Seq2[*T, *T] {
	return func(yield func(was, is *T) bool) {
		unmatched := make(map[string]*T, len(old))
		for i := range old {
			unmatched[nameOf(&old[i])] = &old[i]
		}
		for i := range now {
			name := nameOf(&now[i])
			if !yield(unmatched[name], &now[i]) {
				return
			}
			delete(unmatched, name)
		}
		for i := range old {
			if unmatched[nameOf(&old[i])] != nil && !yield(&old[i], nil) {
				return
			}
		}
	}
}

// backend adds what differs in one cluster and its endpoints.
func (d *resourceDiff) backend(c model.Change, was, be *model.Backend) {
	var before, after clusterSettings // zero for a side that has no such cluster
	if was != nil {
		before = d.settingsOf(was, c.Old)
	}
	if be != nil {
		after = d.settingsOf(be, c.New)
	}
	switch {
	case be == nil:
		d.remove(clusterType, was.Name)
	case was != nil && before == after && slices.EqualFunc(was.Endpoints, be.Endpoints, d.sameEndpoint):
		return
	case before != after || !after.eds:
		d.put(clusterType, be.Name, d.cluster(after, be.Endpoints))
	}
	switch {
	case after.eds: // even the same endpoints: a changed cluster waits for them
		d.put(endpointsType, be.Name, d.clusterLoadAssignment(after, be.Endpoints))
	case before.eds:
		d.remove(endpointsType, was.Name)
	}
}

// frontend adds what differs in one listener, unless Services share it.
func (d *resourceDiff) frontend(service model.Name, was, f *model.Frontend) {
	switch {
	case f == nil:
		if !was.Mode.Shared() {
			d.remove(listenerType, was.Name)
		}
	case was != nil && sameFrontend(*was, *f):
	case f.Mode.Shared():
		d.validateShared(f)
	default:
		d.put(listenerType, f.Name, d.serviceListener(service, f))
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
