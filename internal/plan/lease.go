package plan

import (
	"encoding/json"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// lease is the Fact of an election's Lease.
type lease struct {
	revision string
	record   model.Record
	// spare marks the copy that stands in for a Lease that is lost.
	spare bool
}

func (l *lease) topics() []Key { return []Key{{electionTopic, "", l.record.Service}} }

func parseLease(o *coordinationv1.Lease) Fact {
	l := &lease{revision: o.ResourceVersion}
	if json.Unmarshal([]byte(o.Annotations[model.RecordAnnotation]), &l.record) != nil {
		return nil
	}
	return l
}

// FlushAndElect is Flush for where no Lease can be written. It takes each
// proposal as recorded, and remembers it for as long as the Service elects.
func (p *Planner) FlushAndElect() (changes, onNode []model.Change) {
	return p.flush(func(id Key) result {
		// No Lease has such a name, and it sorts before theirs, so it overrides one.
		memory := Key{leaseObject, "", "!" + id.name}
		r := p.replan(id)
		if r.outcome == nil || r.outcome.Election == nil {
			p.Set(memory, nil)
		} else if proposal := r.outcome.Election.Proposal; proposal != nil {
			p.Set(memory, &lease{record: *proposal})
			r = p.replan(id)
		}
		return r
	})
}

// FlushAndRemember is Flush for where Leases are written. It keeps a spare of
// each, from which one that is deleted or spoilt is written again. To start afresh
// could elect a second pod, with no record of the first to cut it off by.
func (p *Planner) FlushAndRemember() (changes, onNode []model.Change) {
	return p.flush(func(id Key) result {
		// No Lease has such a name, and it sorts after theirs, so one overrides it.
		spare := Key{leaseObject, "", "~" + id.name}
		r := p.replan(id)
		if r.outcome == nil || r.outcome.Election == nil {
			p.Set(spare, nil)
		} else if leases := p.about[id.as(electionTopic)]; len(leases) > 0 {
			p.Set(spare, &lease{record: p.facts[leases[0]].(*lease).record, spare: true})
		}
		return r
	})
}
