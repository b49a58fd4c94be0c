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
}

func (l *lease) topics() []Key { return []Key{{electionTopic, "", l.record.Service}} }

func parseLease(o *coordinationv1.Lease) Fact {
	l := &lease{revision: o.ResourceVersion}
	if json.Unmarshal([]byte(o.Annotations[model.RecordAnnotation]), &l.record) != nil {
		return nil
	}
	return l
}

// spare is the planner's own copy of a record, and the only Fact that it makes.
// A Lease that is deleted or spoilt is written again from it: to start afresh
// could elect a second pod, with no record of the first to cut it off by.
type spare struct{ record model.Record }

func (*spare) topics() []Key { return nil }

// recordOf returns a Service's record, and its Election as far as that goes.
func recordOf(v *view, s *service) (record model.Record, e *model.Election) {
	e = &model.Election{}
	switch leases, kept := read[*lease](v, s.id.as(electionTopic)), get[*spare](v, s.id.as(spareObject)); {
	case kept != nil && v.ElectAlone:
		record = kept.record
	case len(leases) > 0:
		record, e.Revision = leases[0].record, leases[0].revision
	case kept != nil:
		record, e.Proposal = kept.record, &kept.record
	}
	if record.UID != s.uid { // It is that of an earlier Service of this name.
		return model.Record{}, &model.Election{Revision: e.Revision}
	}
	return record, e
}

// keepSpare holds a Service's record for as long as it elects, and reports
// whether its Outcome is out of date by that.
func (p *Planner) keepSpare(id Key, o *model.Outcome) (outdated bool) {
	switch key, leases := id.as(spareObject), p.about[id.as(electionTopic)]; {
	case o == nil || o.Election == nil:
		p.Set(key, nil)
	case p.config.ElectAlone && o.Election.Proposal != nil:
		p.Set(key, &spare{*o.Election.Proposal})
		return true
	case !p.config.ElectAlone && len(leases) > 0:
		p.Set(key, &spare{p.facts[leases[0]].(*lease).record})
	}
	return false
}
