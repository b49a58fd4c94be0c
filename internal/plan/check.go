package plan

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/model"
)

// Edit is a Service as somebody wants to store it.
type Edit struct {
	// Old is nil for a new Service. New may lack the nodePorts that the API server allocates.
	Old, New *corev1.Service
	// Invalid is set if the API server would reject New, whose invalid fields were dropped.
	Invalid bool
}

// Result is what a Check finds out about one Edit.
type Result struct {
	// Before is about the old Service, and After about the new one.
	Before, After Review
	// Closing warns of the connections that the Edit closes.
	Closing []model.Problem
}

// Check plans edits that are not stored yet, as if they were made together. It works on a copy
// of the few Facts that they depend on, so it costs a running Planner only that copy.
// It reads no endpoints and no Secrets.
type Check struct {
	config Config
	edits  []Edit
	// parsed has the Services of the edits, old and new.
	parsed []*service
	edited sets.Set[Key]

	facts  map[Key]Fact
	excess map[string]sets.Set[claim]
	// WithoutCluster says that other Services may exist besides those that were read.
	WithoutCluster bool
}

// NewCheck may be called from any goroutine.
func (c *Config) NewCheck(edits ...Edit) *Check {
	k := &Check{config: *c, edits: edits, edited: sets.New[Key](), facts: map[Key]Fact{}, excess: map[string]sets.Set[claim]{}}
	// A port that waits for its number is checked with one that is made up.
	k.config.ElectAlone, k.config.RecordedPortsOnly = true, false
	for _, e := range edits {
		k.edited.Insert(keyOf(serviceObject, "", e.New))
		for _, o := range []*corev1.Service{e.Old, e.New} {
			if o != nil {
				k.parsed = append(k.parsed, k.parse(o))
			}
		}
	}
	return k
}

func (k *Check) parse(o *corev1.Service) *service { return k.config.parseService("", o).(*service) }

// Concerns reports whether a Service is a front, or asks anything of Portico.
func (c *Config) Concerns(o *corev1.Service) bool {
	s := c.parseService("", o).(*service)
	return s.request != nil || s.front != nil
}

// Read copies what the edits depend on from a Planner that has been flushed: their rivals,
// their pools, their assigned ports and their namespaces' limits. It runs on the Planner's goroutine.
func (k *Check) Read(p *Planner) {
	for _, s := range k.parsed {
		if s.request == nil {
			continue
		}
		k.copy(p, namespaceKey(s.name.Namespace), s.companionKey())
		k.copy(p, p.byTopic[s.companionKey().as(companionTopic)]...)
		k.copy(p, p.byTopic[s.id.as(poolTopic)]...)
		for _, join := range s.request.Join {
			k.copy(p, Key{serviceObject, "", join.Pool.String()})
		}
		for _, c := range s.request.claims {
			k.copy(p, p.byTopic[c.topic()]...)
		}
		for _, id := range p.byTopic[s.id.as(assignmentsTopic)] {
			k.copy(p, id)
			for _, topic := range claimTopicsOf(p.facts[id].(*assignment).Number) {
				k.copy(p, p.byTopic[topic]...)
			}
		}
		n, _ := p.facts[namespaceKey(s.name.Namespace)].(*namespace)
		if policy := k.config.policyOf(n); policy.limits.MaxPorts.Exists() {
			k.copy(p, p.byTopic[portsTopicOf(s.name.Namespace)]...)
		}
	}
}

func (k *Check) copy(p *Planner, ids ...Key) {
	for _, id := range ids {
		fact := p.facts[id]
		if fact == nil || k.facts[id] != nil || k.edited.Has(id) {
			continue
		}
		k.facts[id] = fact
		// A rival holds nothing that its own namespace does not allow.
		if s, ok := fact.(*service); ok {
			k.copy(p, namespaceKey(s.name.Namespace))
			k.excess[s.name.Namespace] = p.quotas.excess[s.name.Namespace]
		}
	}
}

// newPlanner returns a Planner that has the copied Facts, and plans only the Services that are Set.
func (k *Check) newPlanner() *Planner {
	p := New(k.config)
	p.facts, p.quotas.excess = maps.Clone(k.facts), maps.Clone(k.excess)
	for id, fact := range k.facts {
		for _, topic := range fact.topics() {
			p.byTopic.add(topic, id)
		}
	}
	return p
}

// addedByEdit is the rank of a claim that a Service did not have before. However old the
// Service is, and even if nobody writes status, an edit must not take another Service's port.
const addedByEdit = wanted + 1

// Run returns a Result for each Edit. Of two new Services that want one port, the first gets it.
func (k *Check) Run() []Result {
	before, after := k.newPlanner(), k.newPlanner()
	nodePorts := k.newNodePortSupply()
	for i, e := range k.edits {
		var old *service
		if e.Old != nil {
			old = k.parse(e.Old)
			before.Set(old.id, old)
		}
		s := k.parse(nodePorts.fill(e.New))
		if old == nil {
			s.created = math.MaxInt64 - int64(len(k.edits)-i)
		}
		s.rankAddedClaimsLast(old)
		after.Set(s.id, s)
		if e.Invalid {
			after.Set(Fault(s.name, nil))
		}
	}
	before.Flush()
	after.Flush()

	results := make([]Result, len(k.edits))
	for i, e := range k.edits {
		r, id := &results[i], keyOf(serviceObject, "", e.New)
		r.After = k.review(after, e.New, madeUpPorts(after, id, e.New))
		if e.Old != nil {
			names := madeUpPorts(before, id, e.Old)
			r.Before = k.review(before, e.Old, names)
			r.Closing = closingWarnings(model.Change{Old: before.plans[id].outcome, New: after.plans[id].outcome}, names)
		}
	}
	return results
}

func (s *service) rankAddedClaimsLast(old *service) {
	if s.request == nil {
		return
	}
	var had claimList
	if old != nil && old.request != nil {
		had = old.request.claims
	}
	for i, c := range s.request.claims {
		if _, kept := had.find(c.claim); !kept && c.rank == wanted {
			s.request.claims[i].rank = addedByEdit
		}
	}
}

// nodePortSupply makes up the nodePorts that the API server will allocate. They collide with nothing.
type nodePortSupply struct {
	config *Config
	taken  sets.Set[uint16]
	last   uint16
}

func (k *Check) newNodePortSupply() *nodePortSupply {
	n := &nodePortSupply{config: &k.config, taken: sets.New[uint16](), last: math.MaxUint16}
	services := slices.Clone(k.parsed)
	for _, fact := range k.facts {
		if s, ok := fact.(*service); ok {
			services = append(services, s)
		}
	}
	for _, s := range services {
		if s.request != nil {
			for _, c := range s.request.claims {
				n.taken.Insert(c.port().Number)
			}
		}
	}
	return n
}

// fill returns a Service that has all its nodePorts.
func (n *nodePortSupply) fill(o *corev1.Service) *corev1.Service {
	if !AllocatesNodePorts(o) {
		return o
	}
	o = o.DeepCopy()
	for i := range o.Spec.Ports {
		for p := &o.Spec.Ports[i]; p.NodePort == 0 && n.last > 1; {
			if n.last--; !n.taken.Has(n.last) && !n.config.isOwnPort(model.Port{Number: n.last, Protocol: model.TCP}) {
				p.NodePort = int32(n.last)
			}
		}
	}
	return o
}

// AllocatesNodePorts reports whether the API server gives each of a Service's ports a nodePort.
func AllocatesNodePorts(o *corev1.Service) bool {
	allocate := o.Spec.AllocateLoadBalancerNodePorts
	return o.Spec.Type == corev1.ServiceTypeNodePort || o.Spec.Type == corev1.ServiceTypeLoadBalancer && (allocate == nil || *allocate)
}
