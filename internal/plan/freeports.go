package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// freedPorts is read by the Services that found no free number, in place of the whole range.
var freedPorts = Key{kind: freedPortsTopic}

// planAssignments proposes a number for each Service port that lacks one, and the
// Leases that are lost. Nothing listens on a number until it comes back from its Lease.
func planAssignments(v *view, s *service, policy *policy, closed bool, o *model.Outcome) {
	auto := s.request.auto
	if auto == nil {
		return
	}
	o.Assignments = auto.assignments
	if !v.ElectAlone {
		o.ProposedAssignments = auto.unrecorded
	}
	if closed || auto.missing == nil {
		return
	}
	proposed, problems := proposeNumbers(v, s, policy)
	o.ProposedAssignments, o.Problems = slices.Concat(o.ProposedAssignments, proposed), append(o.Problems, problems...)
	if proposed != nil {
		o.Problems = append(o.Problems, problemf(model.Pending,
			"a free number is not recorded yet; if this lasts, let Portico read and write Leases in its namespace"))
	}
}

// assignAlone gives the Services that are about to be planned their numbers at once,
// in a process that writes no Leases.
func (p *Planner) assignAlone() {
	if !p.config.ElectAlone {
		return
	}
	for _, id := range slices.SortedFunc(maps.Keys(p.dirty), Key.compare) {
		auto := autoRequestOf(p.facts[id])
		if auto == nil || auto.missing == nil {
			continue
		}
		s, v := p.facts[id].(*service), &view{Config: &p.config, planner: p}
		if policy := readPolicy(v, s); policy.namespace.unknown == nil && !s.request.HasEffect(annotation.ClosesService) {
			proposed, _ := proposeNumbers(v, s, &policy)
			p.Set(id, p.withAssignments(auto.parsed, slices.Concat(auto.assignments, proposed)))
		}
	}
}

// proposeNumbers finds numbers within the namespace's limits, so that a Service cannot
// use up the range with ports that it may not open.
func proposeNumbers(v *view, s *service, policy *policy) (proposed []model.Assignment, problems []model.Problem) {
	ports, most := policy.limits.Ports, policy.limits.MaxPorts
	search := newNumberSearch(v, ports)
	room := roomUnderMaxPorts(v, s, policy)
	var overLimit, noNumber []uint16
	for _, a := range s.request.auto.missing {
		if room < len(a.Protocols) {
			overLimit = append(overLimit, a.ServicePort)
		} else if a.Number = search.find(a); a.Number == 0 {
			noNumber = append(noNumber, a.ServicePort)
		} else {
			proposed, room = append(proposed, a), room-len(a.Protocols)
		}
	}
	report := func(servicePorts []uint16, reason model.Reason, format string, args ...any) {
		problems = append(problems, problemf(reason, "Service port %s gets no number: %s", listOf(servicePorts), fmt.Sprintf(format, args...)))
	}
	if overLimit != nil {
		report(overLimit, model.NotAllowed, "%s is %s, which counts the ports of all the namespace's Services; give up another port, or ask the cluster's operator for more",
			most.From, model.Quote(most.Value))
	}
	switch {
	case noNumber == nil:
	case len(search.candidates) == 0:
		report(noNumber, model.NotAllowed, "%s is %s, which allows none of -auto-ports %s; choose an allowed port, or ask the cluster's operator for more",
			ports.From, model.Quote(ports.Value), v.AutoPorts)
	case ports.Exists():
		report(noNumber, model.NoFreePort, "none is free of those in -auto-ports %s that %s allows; choose a port, or wait: it gets the next that is freed", v.AutoPorts, ports.From)
	default:
		report(noNumber, model.NoFreePort, "none is free in -auto-ports %s; choose a port, or wait: it gets the next that is freed", v.AutoPorts)
	}
	return proposed, problems
}

// roomUnderMaxPorts returns how many more ports a Service may have. Older Services
// that also wait for numbers go first.
func roomUnderMaxPorts(v *view, s *service, policy *policy) int {
	limit := policy.limits.MaxPorts
	if !limit.Exists() {
		return math.MaxInt
	}
	counted, awaited := sets.New[claim](), 0
	for _, other := range read[*service](v, portsTopicOf(s.name.Namespace)) {
		for c := range other.request.claims {
			if c.isPort() && policy.breachOfLists(other, c) == noBreach {
				counted.Insert(c)
			}
		}
		if auto := other.request.auto; auto != nil && other.compareAge(s) < 0 && !other.request.HasEffect(annotation.ClosesService) {
			for _, a := range auto.missing {
				awaited += len(a.Protocols)
			}
		}
	}
	return limit.Allowed - len(counted) - awaited
}

// numberSearch finds free numbers for the ports of one Service.
type numberSearch struct {
	*view
	candidates []uint16 // those of the range that the namespace may have
	proposed   sets.Set[uint16]
	exhausted  bool
}

func newNumberSearch(v *view, limit annotation.Limit[annotation.AllowedPorts]) *numberSearch {
	n := &numberSearch{view: v, candidates: make([]uint16, 0, v.AutoPorts.Size()), proposed: sets.New[uint16]()}
	for i := range v.AutoPorts.Size() {
		number := v.AutoPorts.First + uint16(i)
		if limit.Admits(false, func(allowed annotation.AllowedPorts) bool { return allowed.Has(number) }) {
			n.candidates = append(n.candidates, number)
		}
	}
	return n
}

// find returns the first free number from the port's first choice on, or 0. A change
// to the hash would give other numbers to Services that are made again, and to those in files.
func (n *numberSearch) find(a model.Assignment) uint16 {
	if n.exhausted {
		return 0
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s:%d", a.Service, a.ServicePort))
	start, readBefore := uint64(binary.BigEndian.Uint32(sum[:])), len(n.reads)
	for i := range uint64(len(n.candidates)) {
		if number := n.candidates[(start+i)%uint64(len(n.candidates))]; n.isFree(number) {
			n.proposed.Insert(number)
			return number
		}
	}
	n.reads, n.exhausted = append(slices.Clone(n.reads[:readBefore]), freedPorts), true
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
