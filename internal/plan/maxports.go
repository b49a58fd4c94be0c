package plan

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// portQuotas keeps track of the ports that are past each namespace's max-ports. That
// depends on all of the namespace's Services, so it is worked out once before they are
// planned, and only those whose ports cross the limit are planned again.
type portQuotas struct {
	excess map[string]sets.Set[claim] // by namespace; no entry is empty
	stale  []string                   // the namespaces to count again
}

// mayLimitPorts reports whether any namespace can have a max-ports.
func (c *Config) mayLimitPorts() bool { return c.NamespacePolicy || c.Defaults.MaxPorts.Exists() }

func portsTopicOf(namespace string) Key { return Key{portsTopic, "", namespace} }

// noteChange notes that an object's Fact has changed.
func (q *portQuotas) noteChange(id Key) {
	if id.cluster == "" && (id.kind == serviceObject || id.kind == namespaceObject) {
		namespace, _, _ := strings.Cut(id.name, "/")
		q.stale = append(q.stale, namespace)
	}
}

// recountPorts brings the quotas up to date, and marks the Services that are affected.
func (p *Planner) recountPorts() {
	q := &p.quotas
	slices.Sort(q.stale)
	for _, name := range slices.Compact(q.stale) {
		excess := p.excessPorts(name)
		for c := range excess.SymmetricDifference(q.excess[name]) {
			p.markReaders(c.topic())
		}
		if q.excess[name] = excess; len(excess) == 0 {
			delete(q.excess, name)
		}
	}
	q.stale = nil
}

// excessPorts returns the ports that a namespace asks for past its max-ports. Ports that
// are held come first, so that no edit displaces them; then those of the oldest Service.
//
// A port counts even while it waits for a Service of another namespace. Otherwise each
// namespace's count would depend on the others'.
func (p *Planner) excessPorts(name string) sets.Set[claim] {
	n, _ := p.facts[namespaceKey(name)].(*namespace)
	policy := p.config.policyOf(n)
	limit := policy.limits.MaxPorts
	if !limit.Exists() {
		return nil
	}
	type entry struct {
		service *service
		port    claim
	}
	var held, others []entry
	for _, id := range p.byTopic[portsTopicOf(name)] {
		s := p.facts[id].(*service)
		for _, c := range s.request.claims {
			switch {
			case !c.isPort() || policy.breachOfLists(c) != noBreach:
			case c.held:
				held = append(held, entry{s, c.claim})
			default:
				others = append(others, entry{s, c.claim})
			}
		}
	}
	if len(held)+len(others) <= limit.Allowed {
		return nil
	}
	within, excess := sets.New[claim](), sets.New[claim]()
	for _, entries := range [][]entry{held, others} {
		slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(a.service.compareAge(b.service), a.port.compare(b.port)) })
		for _, e := range entries {
			if len(within) < limit.Allowed || within.Has(e.port) {
				within.Insert(e.port)
			} else {
				excess.Insert(e.port)
			}
		}
	}
	return excess
}
