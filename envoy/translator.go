package envoy

import (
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
	builder builder // each use takes a copy, which keeps its own error
	started bool    // the fixed resources have been handed out
	// applied has the Outcome behind each Service's present resources.
	applied      map[model.Name]*model.Outcome
	sni, tunnels sharedRoutes
}

// NewTranslator returns a Translator that knows of no Service.
func NewTranslator(o Options) *Translator {
	t := &Translator{
		builder: builder{Options: o.withDefaults()},
		applied: map[model.Name]*model.Outcome{},
		sni:     sharedRoutes{mode: model.SNI, changed: true},
		tunnels: sharedRoutes{mode: model.Tunneling, changed: true, served: o.TunnelPort != 0},
	}
	if o.SNIPort != 0 {
		trial := t.builder
		trial.validate(trial.sniListener())
		t.sni.served = trial.err == nil // Apply reports the error
	}
	return t
}

// Apply returns what differs in these Services' own resources, and the first call
// also the fixed ones. What Services share comes from Shared. Of an Outcome
// it reads only the Frontends and Backends.
//
// Removals come first, so a later entry for a name wins. A Service whose
// resources fail validation keeps its previous ones and is named in errs. An
// error in the Options is under the zero Name.
func (t *Translator) Apply(changes []model.Change) (resources []Resource, errs map[model.Name]error) {
	var set []Resource
	errs = t.ApplyEach(changes, func(r Resource) {
		if r.Message == nil {
			resources = append(resources, r)
		} else {
			set = append(set, r)
		}
	})
	return append(resources, set...), errs
}

// ApplyEach is Apply that hands over each resource as it is made. A proto is many
// times the size of its bytes, so a caller that keeps none needs far less memory.
func (t *Translator) ApplyEach(changes []model.Change, emit func(Resource)) map[model.Name]error {
	errs := map[model.Name]error{}
	if !t.started {
		t.started = true
		if err := t.builder.allOrNothing((*resourceDiff).fixed, emit); err != nil {
			errs[model.Name{}] = err
		}
	}
	last := make(map[model.Name]int, len(changes))
	for i, c := range changes {
		last[c.Service] = i
	}
	for i, c := range changes {
		if last[c.Service] != i {
			continue // a later change of the same Service overrides it
		}
		c.Old = t.applied[c.Service] // after an error, this differs from the planner's
		if err := t.builder.allOrNothing(func(d *resourceDiff) { d.service(c) }, emit); err != nil {
			errs[c.Service] = err
			continue
		}
		t.sni.update(c)
		t.tunnels.update(c)
		if c.New == nil {
			delete(t.applied, c.Service)
		} else {
			t.applied[c.Service] = c.New
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return errs
}

// Shared returns the routes of the tunnel port and the SNI listener: each if it is
// on, and is new or has changed since it was last handed out. It builds only the
// routes that have changed, and is for after a run of calls to Apply.
func (t *Translator) Shared() []SharedResource { return append(t.takeTunnels(), t.takeSNI()...) }

// Tunnels is Shared for the routes of the tunnel port alone, as a proto. That costs
// as much as there are routes.
func (t *Translator) Tunnels() []Resource { return decoded(t.takeTunnels()) }

// SNIPending reports whether SNI has a listener to hand out.
func (t *Translator) SNIPending() bool { return t.sni.pending() }

// SNI is Tunnels for the SNI listener. Each rewrite costs Envoy time and memory for
// all of the listener's names, so the caller should batch.
func (t *Translator) SNI() []Resource { return decoded(t.takeSNI()) }
