package model

import (
	"cmp"
	"slices"
)

// Outcome is all that the planner decided for one Service, for the whole
// cluster. A Service that has nothing to do with Portico has none.
type Outcome struct {
	Service Name
	UID     string
	// Exposing is set when the Service asks to be served. Only then does it
	// have the Exposed condition.
	Exposing bool

	// Frontends are sorted by port, and Backends by name.
	Frontends []Frontend
	Backends  []Backend
	// Problems are sorted: those that block the Service, then a lack of
	// endpoints, then warnings.
	Problems Problems
	// Denied are the ports, such as "53/udp", and the hostnames that the Service
	// asks for and that are reserved or another's.
	Denied []string
	// HeldPorts are those that the Service keeps while a mistake closes them, sorted.
	HeldPorts []Port
	// Assignments are the Service's assigned ports. ProposedAssignments have no Lease yet.
	Assignments, ProposedAssignments []Assignment
	// Conditions are those that the plan settles by itself: all but Exposed,
	// and Active in probe mode, which depend on what the Envoys say.
	Conditions Conditions
	// Recorded is what the Service's status says now.
	Recorded Status
	// BlankVersion is the Service's resourceVersion while its status is empty, so that
	// the first write needs no read.
	BlankVersion string

	Balancer  *Balancer  // for a LoadBalancer Service of our class
	Election  *Election  // for the elect and exclusive modes
	Companion *Companion // for a Service that asks for one and may have it
	Front     *Front     // for a front Service
}

// Backend returns the Backend of that name, or nil.
func (o *Outcome) Backend(name string) *Backend {
	i, found := slices.BinarySearchFunc(o.Backends, name, func(b Backend, name string) int { return cmp.Compare(b.Name, name) })
	if !found {
		return nil
	}
	return &o.Backends[i]
}

// HasActiveMode reports whether a Backend chooses its pod in one of these ways.
func (o *Outcome) HasActiveMode(modes ...ActiveMode) bool {
	return slices.ContainsFunc(o.Backends, func(b Backend) bool { return slices.Contains(modes, b.Active) })
}

// ReadyPods names, sorted, the pods that have an open endpoint for which keep holds.
// It leaves out the Backends of single pods, which take no part in the choice of an active pod.
func (o *Outcome) ReadyPods(keep func(*Backend, Endpoint) bool) []string {
	var pods []string
	for i := range o.Backends {
		for _, e := range o.Backends[i].Endpoints {
			if e.State == Open && o.Backends[i].Pod == nil && keep(&o.Backends[i], e) {
				pods = append(pods, e.PodName())
			}
		}
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// Change is a Service's step from one Outcome to another. Either may be nil.
type Change struct {
	Service  Name
	Old, New *Outcome
}

// Sides returns the two Outcomes, with an empty one for nil. They are read-only.
func (c Change) Sides() (before, after *Outcome) {
	return cmp.Or(c.Old, &noOutcome), cmp.Or(c.New, &noOutcome)
}

var noOutcome Outcome

// Balancer holds what decides the addresses of a LoadBalancer Service.
type Balancer struct {
	IPv4, IPv6 bool
	// Selector is a valid label selector for nodes. Empty selects all.
	Selector string
	// Local is set by externalTrafficPolicy: Local. PodNodes then lists, sorted,
	// the nodes that have a ready pod.
	Local    bool
	PodNodes []string
}

// CompanionLabel is on a companion and its slices; its value is the
// installation's name. The source Service is their controlling owner.
const CompanionLabel = "portico/companion-by"

// Companion is an in-cluster Service that points at the chosen backends.
type Companion struct {
	Name string
	// IPv6 gives its one family: that of the addresses that Portico chose.
	IPv6  bool
	Ports []CompanionPort
}

// CompanionPort is a port of a Companion, with the endpoints that serve it now.
type CompanionPort struct {
	Port      ServicePort
	Endpoints []Endpoint
}

// Explanation is an Outcome with the settings that led to it.
type Explanation struct {
	Outcome *Outcome
	// Modes are those that the Service asks for, whether or not it got them.
	Modes    []Mode
	Settings []Setting
	// NotExposed is set for a Service that does not ask to be exposed, and Hint says how it could.
	NotExposed, Hint string
}

// Setting is the effective value of one setting.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	From  string `json:"from"` // an annotation, a field, a flag, or "default"
}
