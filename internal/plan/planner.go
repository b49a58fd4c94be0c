// Package plan decides what is served for each Service, and why not.
//
// Objects come in as small Facts, and Outcomes go out. A Service's plan records
// the topics that it read, so a change replans only its readers. The package
// does no I/O, reads no clock, and sees no client and no proto.
package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/model"
)

// Planner keeps every Service's plan up to date. It is not safe for concurrent use.
type Planner struct {
	config Config

	facts   map[Key]Fact
	byTopic index // topic to objects
	readers index // topic or object to the Services that read it, besides its ownService
	dirty   sets.Set[Key]
	plans   map[Key]result
	quotas  portQuotas
	udp     udpBudget
}

// result is one Service's plan.
type result struct {
	outcome *model.Outcome
	onNode  *model.Outcome // the same pointer unless the node's filter applies
	reads   []Key
}

// New returns a Planner that knows no facts.
func New(config Config) *Planner {
	return &Planner{
		config:  config,
		facts:   map[Key]Fact{},
		byTopic: index{},
		readers: index{},
		dirty:   sets.New[Key](),
		plans:   map[Key]result{},
		quotas:  portQuotas{excess: map[string]sets.Set[claim]{}},
		udp:     udpBudget{waiting: sets.New[Key]()},
	}
}

// Set records the latest Fact of an object; nil says that it is gone. A Fact
// equal to the known one does nothing.
func (p *Planner) Set(id Key, fact Fact) {
	old := p.facts[id]
	fact = p.withAssignments(fact, assignmentsOf(old))
	if reflect.DeepEqual(old, fact) {
		return
	}
	left := sets.New[Key]()
	if old != nil {
		delete(p.facts, id)
		left.Insert(old.topics()...)
	}
	if fact != nil {
		p.facts[id] = fact
		for _, topic := range fact.topics() {
			p.byTopic.add(topic, id)
			if !left.Has(topic) || !topic.kind.readsNamesOnly() {
				p.markReaders(topic)
			}
			left.Delete(topic)
		}
	}
	for topic := range left {
		p.byTopic.remove(topic, id)
		p.markReaders(topic)
		if topic.kind == claimTopic || topic.kind == numberTopic {
			p.markReaders(freedPorts)
		}
	}
	p.countUDPLoad(old, -1)
	p.countUDPLoad(fact, 1)
	p.markReaders(id)
	p.quotas.noteChange(id)
	if id.kind == serviceObject && id.cluster == "" {
		p.dirty.Insert(id)
	}
	p.followAssignment(old)
	p.followAssignment(fact)
}

// markReaders has the Services that depend on a key planned again.
func (p *Planner) markReaders(key Key) {
	p.dirty.Insert(p.readers[key]...)
	if s, ok := p.facts[key.ownService()].(*service); ok && s.request != nil {
		p.dirty.Insert(s.id)
	}
}

// Flush replans the Services whose inputs changed, and returns those whose plan
// did, sorted. onNode has the same Services as this node's Envoy gets them.
func (p *Planner) Flush() (changes, onNode []model.Change) {
	p.assignAlone()
	p.recountPorts()
	p.shareUDPBudget()
	dirty := slices.SortedFunc(maps.Keys(p.dirty), Key.compare)
	for _, id := range dirty {
		old := p.plans[id]
		next := p.replan(id)
		if p.rememberRecord(id, next.outcome) {
			next = p.replan(id)
		}
		p.subscribe(id, old.reads, next.reads)
		if reflect.DeepEqual(old.outcome, next.outcome) && reflect.DeepEqual(old.onNode, next.onNode) {
			next.outcome, next.onNode = old.outcome, old.onNode
		} else {
			name := cmp.Or(next.outcome, old.outcome).Service
			changes = append(changes, model.Change{Service: name, Old: old.outcome, New: next.outcome})
			onNode = append(onNode, model.Change{Service: name, Old: old.onNode, New: next.onNode})
		}
		if next.outcome == nil && len(next.reads) == 0 {
			delete(p.plans, id)
		} else {
			p.plans[id] = next
		}
	}
	// A new map, since iterating over a cleared one takes as long as at its largest size.
	p.dirty = sets.New[Key]()
	return changes, onNode
}

func (p *Planner) replan(id Key) result {
	s, ok := p.facts[id].(*service)
	if !ok {
		return result{}
	}
	v := p.view()
	v.service = id
	outcome := planService(v, s)
	onNode := preferNearby(v, s, filterForNode(v, s, outcome))
	return result{outcome: outcome, onNode: onNode, reads: v.reads}
}

func (p *Planner) subscribe(reader Key, old, next []Key) {
	if slices.Equal(old, next) {
		return
	}
	for _, key := range old {
		p.readers.remove(key, reader)
	}
	for _, key := range next {
		p.readers.add(key, reader)
	}
}

// Outcomes returns every Service's Outcome as of the last Flush, sorted.
func (p *Planner) Outcomes() []*model.Outcome {
	return p.collect(func(r result) *model.Outcome { return r.outcome })
}

// OnNode returns the Outcomes as this node's Envoy gets them.
func (p *Planner) OnNode() []*model.Outcome {
	return p.collect(func(r result) *model.Outcome { return r.onNode })
}

func (p *Planner) collect(pick func(result) *model.Outcome) []*model.Outcome {
	var all []*model.Outcome
	for _, r := range p.plans {
		if r.outcome != nil {
			all = append(all, pick(r))
		}
	}
	slices.SortFunc(all, func(a, b *model.Outcome) int { return a.Service.Compare(b.Service) })
	return all
}

// view records what one Service's plan reads. It gives Facts and never another
// Outcome, so one pass over the Services is enough.
type view struct {
	*Config
	planner *Planner
	service Key // whose plan it is
	reads   []Key
}

func (p *Planner) view() *view { return &view{Config: &p.config, planner: p} }

// dependOn makes the plan follow a key.
func (v *view) dependOn(key Key) {
	if key.ownService() != v.service {
		v.reads = append(v.reads, key)
	}
}

// get returns an object's Fact, or nil, and makes the plan depend on it.
func get[F Fact](v *view, id Key) F {
	v.dependOn(id)
	fact, _ := v.planner.facts[id].(F)
	return fact
}

// read returns the Facts on a topic, sorted by object, and makes the plan depend
// on the topic, even if it is empty.
func read[F Fact](v *view, topic Key) []F {
	v.dependOn(topic)
	ids := v.planner.byTopic[topic]
	facts := make([]F, len(ids))
	for i, id := range ids {
		facts[i] = v.planner.facts[id].(F)
	}
	return facts
}
