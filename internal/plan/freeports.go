package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// freedPorts is read by the Services that found no free number, in place of the whole range.
var freedPorts = Key{kind: freedPortsTopic}

// assignsAlone reports whether numbers are used at once, and kept only in memory.
func (c *Config) assignsAlone() bool { return c.ElectAlone && !c.RecordedPortsOnly }

// planAssignments proposes a number for each Service port that lacks one, and the
// Leases that are lost. Nothing listens on a number until it comes back from its Lease.
func planAssignments(v *view, s *service, policy *policy, closed bool, o *model.Outcome) {
	auto := s.request.auto
	if auto == nil {
		return
	}
	o.Assignments = auto.assignments
	if !v.assignsAlone() {
		o.ProposedAssignments = auto.unrecorded
	}
	if closed || auto.missing == nil {
		return
	}
	allowed, overLimit := missingWithinMaxPorts(v, s, policy)
	var proposed []model.Assignment
	if !v.assignsAlone() { // Otherwise assignAlone has found all that there are.
		proposed = findNumbers(v, policy, allowed)
	}
	if most := policy.limits.MaxPorts; overLimit != nil {
		reportNoNumber(o, overLimit, model.NotAllowed,
			"%s is %s, which counts the ports of all the namespace's Services; give up another port, or ask the cluster's operator for more", most.From, model.Quote(most.Value))
	}
	if left := allowed[len(proposed):]; len(left) > 0 {
		reportRangeUsedUp(v, policy, left, o)
	}
	if proposed == nil {
		return
	}
	advice := "if this lasts, let Portico read and write Leases in its namespace"
	if v.RecordedPortsOnly {
		advice = "if `portico serve` has assigned one, set POD_NAMESPACE to its namespace, and use an account that may list the Leases there"
	}
	o.ProposedAssignments = slices.Concat(o.ProposedAssignments, proposed)
	o.Problems.Add(model.Pending, "the assigned port is not recorded yet; %s", advice)
}

// assignAlone gives the Services that are about to be planned their numbers at once,
// in a process that writes no Leases.
func (p *Planner) assignAlone() {
	if !p.config.assignsAlone() {
		return
	}
	for _, id := range slices.SortedFunc(maps.Keys(p.dirty), Key.compare) {
		auto := autoRequestOf(p.facts[id])
		if auto == nil || auto.missing == nil {
			continue
		}
		s, v := p.facts[id].(*service), p.view()
		if policy := readPolicy(v, s); !policy.closes(v, v.withDefaults(s, policy)) {
			allowed, _ := missingWithinMaxPorts(v, s, &policy)
			p.Set(id, p.withAssignments(auto.parsed, slices.Concat(auto.assignments, findNumbers(v, &policy, allowed))))
		}
	}
}

// reportRangeUsedUp also has the Service planned again when any number is freed.
func reportRangeUsedUp(v *view, policy *policy, left []model.Assignment, o *model.Outcome) {
	v.dependOn(freedPorts)
	const advice = "choose a port, or wait until one is free"
	switch ports := policy.limits.Ports; {
	case !ports.Exists():
		reportNoNumber(o, left, model.NoFreePort, "every port in -auto-ports %s is taken; %s", v.AutoPorts, advice)
	case v.candidateNumbers(policy).count > 0:
		reportNoNumber(o, left, model.NoFreePort, "every port in -auto-ports %s that %s allows is taken; %s", v.AutoPorts, ports.From, advice)
	default:
		reportNoNumber(o, left, model.NotAllowed, "%s is %s, which allows none of -auto-ports %s; choose an allowed port, or ask the cluster's operator for more",
			ports.From, model.Quote(ports.Value), v.AutoPorts)
	}
}

func reportNoNumber(o *model.Outcome, missing []model.Assignment, reason model.Reason, format string, args ...any) {
	var servicePorts []uint16
	for _, a := range missing {
		servicePorts = append(servicePorts, a.ServicePort)
	}
	subject := fmt.Sprintf(byCount(missing, "Service port %s gets", "Service ports %s get"), listOf(servicePorts))
	o.Problems.Add(reason, "%s no number: %s", subject, fmt.Sprintf(format, args...))
}

// missingWithinMaxPorts divides the ports that lack a number by the namespace's limit, so that
// a Service cannot use up the range with ports that it may not open. Older Services that
// also wait go first, and take only the room that they can use.
func missingWithinMaxPorts(v *view, s *service, policy *policy) (allowed, overLimit []model.Assignment) {
	if !policy.limits.MaxPorts.Exists() {
		return s.request.auto.missing, nil
	}
	counted := sets.New[claim]()
	var older []*service
	for _, other := range read[*service](v, portsTopicOf(s.name.Namespace)) {
		for _, c := range other.request.claims {
			if c.isPort() && policy.breachOfLists(c) == noBreach {
				counted.Insert(c.claim)
			}
		}
		if auto := other.request.auto; auto != nil && auto.missing != nil && other.compareAge(s) < 0 && !policy.closes(v, v.withDefaults(other, *policy)) {
			older = append(older, other)
		}
	}
	room := policy.limits.MaxPorts.Allowed - len(counted)
	takeRoom := func(s *service) (fit, rest []model.Assignment) {
		for _, a := range s.request.auto.missing {
			if len(a.Protocols) > room {
				rest = append(rest, a)
			} else {
				fit, room = append(fit, a), room-len(a.Protocols)
			}
		}
		return fit, rest
	}
	slices.SortFunc(older, (*service).compareAge)
	for _, other := range older {
		takeRoom(other)
	}
	return takeRoom(s)
}

// numberList is a list of numbers that need not be in memory.
type numberList struct {
	count int
	at    func(index int) uint16
}

// candidateNumbers returns those of the range that a namespace may have.
func (c *Config) candidateNumbers(policy *policy) numberList {
	all := numberList{c.AutoPorts.Size(), func(i int) uint16 { return c.AutoPorts.First + uint16(i) }}
	if !policy.limits.Ports.Exists() {
		return all
	}
	var listed []uint16
	for i := range all.count {
		if policy.limits.Ports.Admits(false, func(allowed annotation.AllowedPorts) bool { return allowed.Has(all.at(i)) }) {
			listed = append(listed, all.at(i))
		}
	}
	return numberList{len(listed), func(i int) uint16 { return listed[i] }}
}

// findNumbers gives each of a Service's ports in turn a free number, until none is left.
func findNumbers(v *view, policy *policy, missing []model.Assignment) (proposed []model.Assignment) {
	search := numberSearch{v, v.candidateNumbers(policy), sets.New[uint16]()}
	for _, a := range missing {
		if a.Number = search.find(a); a.Number == 0 {
			break
		}
		proposed = append(proposed, a)
	}
	return proposed
}

// numberSearch finds free numbers for the ports of one Service.
type numberSearch struct {
	*view
	candidates numberList
	proposed   sets.Set[uint16]
}

// find returns the first free number from the port's first choice on, or 0. A change
// to the hash would give other numbers to Services that are made again, and to those in files.
func (n *numberSearch) find(a model.Assignment) uint16 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s:%d", a.Service, a.ServicePort))
	start, count, readBefore := uint64(binary.BigEndian.Uint32(sum[:])), uint64(n.candidates.count), len(n.reads)
	for i := range count {
		if number := n.candidates.at(int((start + i) % count)); n.isFree(number) {
			n.proposed.Insert(number)
			return number
		}
	}
	n.reads = slices.Clone(n.reads[:readBefore]) // The plan reads freedPorts instead.
	return 0
}

// isFree requires a number to be free in both protocols, so that the Service can add the other.
func (n *numberSearch) isFree(number uint16) bool {
	if n.proposed.Has(number) || n.Reserved.contains(number) || n.isOwnPort(model.Port{Number: number, Protocol: model.TCP}) {
		return false
	}
	topics := claimTopicsOf(number)
	return len(read[*assignment](n.view, numberTopicOf(number))) == 0 && len(read[*service](n.view, topics[0])) == 0 && len(read[*service](n.view, topics[1])) == 0
}
