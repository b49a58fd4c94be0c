package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// assignment is the Fact of an assigned port's Lease.
type assignment struct {
	model.Assignment
	resourceVersion string
}

func (a *assignment) topics() []Key {
	return []Key{{assignmentsTopic, "", a.Service}, numberTopicOf(a.Number)}
}

func numberTopicOf(number uint16) Key { return Key{numberTopic, "", strconv.Itoa(int(number))} }

// compareAge puts first the Lease that was made first, which every replica has seen first.
func (a *assignment) compareAge(other *assignment) int {
	return cmp.Or(cmp.Compare(len(a.resourceVersion), len(other.resourceVersion)), cmp.Compare(a.resourceVersion, other.resourceVersion))
}

// ReadAssignment returns what a Lease records, if it is an assigned port's and is intact.
func ReadAssignment(installation string, l *coordinationv1.Lease) (a model.Assignment, ok bool) {
	if l.Labels[model.AssignmentLabel] != installation || json.Unmarshal([]byte(l.Annotations[model.RecordAnnotation]), &a) != nil {
		return a, false
	}
	_, named := model.ParseName(a.Service)
	return a, named && a.Number != 0 && a.LeaseName(installation) == l.Name
}

// autoRequest is the part of a request that is about assigned ports.
//
// The planner stores such a Service with its numbers filled in, as listeners and claims.
// Conflicts, limits and fronts then treat them as they treat any other port.
type autoRequest struct {
	// keepsAll is set while a mistake hides which Service ports are meant.
	keepsAll bool
	// inStatus is set if the Claims condition has a number of the range that the Service has not chosen.
	inStatus bool

	// parsed is the Service before its numbers were filled in. It and the rest are set by withAssignments.
	parsed *service
	// assignments are those that the Service has. Those without a Lease are in unrecorded too.
	assignments, unrecorded []model.Assignment
	// missing has an Assignment without a Number for each Service port that needs one.
	missing []model.Assignment
}

// autoPorts returns the listeners of the assigned ports, each with the number 0.
func (req *request) autoPorts(c *Config, s *service) (wanted []listener) {
	if !c.AssignsPorts() {
		if req.Expose.Auto != nil {
			req.problems.Add(model.ModeDisabled, "assigned ports are off in this installation; ask the operator to set -auto-ports, or choose a port")
		}
		return nil
	}
	isMeant := func(p *servicePort, ref annotation.PortRef) bool { return ref == "" || p.is(ref) }
	var unsupported []*servicePort
	for _, p := range s.ports {
		switch {
		case !slices.ContainsFunc(req.Expose.Auto, func(ref annotation.PortRef) bool { return isMeant(p, ref) }):
		case p.supported():
			wanted = append(wanted, listener{model.AssignedPort, model.Port{Protocol: p.Port.Protocol}, p})
		default:
			unsupported = append(unsupported, p)
		}
	}
	if unsupported != nil {
		req.problems.Add(model.UnsupportedProtocol, "%s, since Envoy carries only TCP and UDP; use another Service for that protocol", notServed(unsupported))
	}
	if len(wanted) > annotation.MaxChosenPorts {
		req.Reject(annotation.Expose, fmt.Errorf("it asks for %d ports, and the limit is %d", len(wanted), annotation.MaxChosenPorts))
	}
	unmatched := filter(req.Expose.Auto, func(ref annotation.PortRef) bool {
		return !slices.ContainsFunc(s.ports, func(p *servicePort) bool { return isMeant(p, ref) })
	})
	if unmatched != nil {
		req.reportUnmatched(s, annotation.Expose, model.Quote("auto:"+string(unmatched[0])), "auto")
	}
	if m := req.misspelling; m != nil {
		req.problems.Add(model.InvalidAnnotation, "%s is a wrong key; rename it to %s. Until then the Service keeps its assigned numbers, and they are closed",
			model.Quote(m.key), m.meant).At(m.key)
	}
	if keepsAll := unmatched != nil || req.Invalid(annotation.Expose) || req.misspelling != nil; keepsAll || req.Expose.Auto != nil {
		req.auto = &autoRequest{keepsAll: keepsAll}
	}
	return wanted
}

// autoRequestOf returns nil for any Fact but that of a Service that may have assigned ports.
func autoRequestOf(fact Fact) *autoRequest {
	if s, ok := fact.(*service); ok && s.request != nil {
		return s.request.auto
	}
	return nil
}

// withAssignments fills in a Service's numbers: those of its Leases, and else those that
// it had before. A lost Lease thus changes no number, and with files there is only that memory.
// Any other Fact is returned as it is.
func (p *Planner) withAssignments(fact Fact, remembered []model.Assignment) Fact {
	if asked := autoRequestOf(fact); asked == nil || asked.parsed != nil {
		return fact
	}
	parsed := fact.(*service)
	s, req := parsed.editable()
	auto := &autoRequest{keepsAll: req.auto.keepsAll, parsed: parsed}
	req.auto = auto
	req.claims, req.problems, req.countsPorts = slices.Clone(req.claims), slices.Clone(req.problems), p.config.mayLimitPorts()

	known := p.knownAssignments(s.id, remembered)
	protocols := map[uint16][]model.Protocol{} // of each Service port that asks
	var numbered, others []listener
	for _, l := range req.listeners {
		if l.mode != model.AssignedPort {
			others = append(others, l)
			continue
		}
		servicePort := l.target.Port.Number
		protocols[servicePort] = append(protocols[servicePort], l.port.Protocol)
		if l.port.Number = known[servicePort].Number; l.port.Number != 0 {
			numbered = append(numbered, l)
		}
	}
	for _, servicePort := range slices.Sorted(maps.Keys(protocols)) {
		if _, has := known[servicePort]; !has {
			auto.missing = append(auto.missing, model.Assignment{Service: s.id.name, ServicePort: servicePort, Protocols: sortedSet(protocols[servicePort])})
		}
	}
	req.listeners = nil
	req.addListeners(&p.config, append(numbered, others...))

	listed := sets.New(s.listedClaims()...)
	for _, servicePort := range slices.Sorted(maps.Keys(known)) {
		a, asked := known[servicePort], protocols[servicePort]
		if asked == nil && !auto.keepsAll {
			continue
		}
		auto.assignments = append(auto.assignments, a)
		if len(p.byTopic[numberTopicOf(a.Number)]) == 0 {
			auto.unrecorded = append(auto.unrecorded, a)
		}
		req.claimAssigned(a, asked, listed)
	}
	return s
}

// knownAssignments returns a Service's Assignments by Service port. If two replicas have
// each recorded one for the same port, the earlier counts.
func (p *Planner) knownAssignments(service Key, remembered []model.Assignment) map[uint16]model.Assignment {
	known := map[uint16]model.Assignment{}
	for _, a := range remembered {
		if len(p.byTopic[numberTopicOf(a.Number)]) == 0 {
			known[a.ServicePort] = a
		}
	}
	leases := read[*assignment](p.view(), service.as(assignmentsTopic))
	slices.SortFunc(leases, (*assignment).compareAge)
	for _, l := range slices.Backward(leases) {
		known[l.ServicePort] = l.Assignment
	}
	return known
}

// claimAssigned claims a number in the protocols that the Service asks for. If a mistake
// hides those, it claims what the Service had.
func (req *request) claimAssigned(a model.Assignment, asked []model.Protocol, listed sets.Set[string]) {
	for _, protocol := range []model.Protocol{model.TCP, model.UDP} {
		port := model.Port{Number: a.Number, Protocol: protocol}
		// A protocol that was added later has no precedence until it is held: another Service may be using it.
		c := rankedClaim{portClaim(port), wanted, listed.Has(port.String())}
		if slices.Contains(a.Protocols, protocol) || c.held {
			c.rank = assigned
		}
		if (slices.Contains(asked, protocol) || asked == nil && c.rank != wanted) && !slices.Contains(req.reserved, port) {
			req.claims.set(c)
		}
	}
}

// assignmentsOf returns those of a Service's Fact, and nil for any other.
func assignmentsOf(fact Fact) []model.Assignment {
	if auto := autoRequestOf(fact); auto != nil {
		return auto.assignments
	}
	return nil
}

// followAssignment fills in again the numbers of the Services that a Lease may concern: the one
// that it names, and any that remembers its number. It does nothing for any other Fact.
func (p *Planner) followAssignment(fact Fact) {
	a, ok := fact.(*assignment)
	if !ok {
		return
	}
	topics := claimTopicsOf(a.Number)
	for _, id := range slices.Concat([]Key{{serviceObject, "", a.Service}}, p.byTopic[topics[0]], p.byTopic[topics[1]]) {
		if auto := autoRequestOf(p.facts[id]); auto != nil {
			p.Set(id, auto.parsed)
		}
	}
}

func claimTopicsOf(number uint16) [2]Key {
	return [2]Key{
		portClaim(model.Port{Number: number, Protocol: model.TCP}).topic(),
		portClaim(model.Port{Number: number, Protocol: model.UDP}).topic(),
	}
}
