package plan

import (
	"maps"
	"slices"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// allows reports whether a Service is a pool that allows a member to join.
func (s *service) allows(member model.Name) bool {
	return s != nil && s.request != nil && slices.ContainsFunc(s.request.PoolAllow, func(item string) bool {
		return item == "*" || item == member.Namespace || item == member.String()
	})
}

// memberPort returns the member's port that serves one of the owner's, or nil.
func memberPort(j annotation.PoolRef, owner, member *service, p *servicePort) *servicePort {
	if j.PoolPort != "" && !p.is(j.PoolPort) {
		return nil
	}
	offered := filter(member.ports, func(q *servicePort) bool {
		return q.Port.Protocol == p.Port.Protocol && (j.Port == "" || q.is(j.Port))
	})
	if len(offered) == 1 && (j.PoolPort != "" || len(owner.ports) == 1) {
		return offered[0]
	}
	return first(offered, func(q *servicePort) bool { return q.Name == p.Name })
}

// poolMember is a Service that has joined a pool, and that the pool allows.
type poolMember struct {
	*service
	subsets []subset
}

// readPoolMembers returns the members of a pool, besides the owner.
func readPoolMembers(v *view, owner *service, o *model.Outcome) []poolMember {
	if owner.request.PoolAllow == nil {
		return nil
	}
	var members []poolMember
	absent := maps.Clone(owner.request.PoolWeights)
	delete(absent, owner.name)
	for _, s := range read[*service](v, owner.id.as(poolTopic)) {
		if owner.allows(s.name) && get[*fileErrors](v, s.id.as(fileErrorsObject)) == nil {
			members = append(members, poolMember{s, subsetsOf(v, s)})
			delete(absent, s.name)
		}
	}
	if len(absent) > 0 && o.Exposing {
		o.Problems.Warn(model.SettingIgnored, "%s gives a share to %s, which is not a member; the others divide it",
			annotation.PoolWeights, listOf(slices.SortedFunc(maps.Keys(absent), model.Name.Compare))).At(annotation.PoolWeights.String())
	}
	return members
}

// pool returns the pool owner's own endpoints together with those of its members, for one port.
func (src *endpointSources) pool(p *servicePort, own endpointSet) endpointSet {
	req := src.service.request
	if req.PoolAllow == nil {
		return own
	}
	hasShare := req.PoolWeights != nil
	pool := endpointSet{children: []endpointSet{{children: []endpointSet{own}, hasShare: hasShare, share: req.PoolWeights[src.service.name]}}}
	for _, member := range src.members {
		for _, j := range member.request.Join {
			port := memberPort(j, src.service, member.service, p)
			if j.Pool != src.service.name || port == nil {
				continue
			}
			pods := src.podCandidates(member.service, member.subsets, port)
			for i := range pods {
				pods[i].weight = float64(j.Capacity)
			}
			pool.children = append(pool.children, endpointSet{candidates: pods, tier: uint16(j.Priority), hasShare: hasShare, share: req.PoolWeights[member.name]})
			break
		}
	}
	return pool
}

// reportMembership sets the PoolMember condition of a Service that has a join annotation.
func reportMembership(v *view, s *service, o *model.Outcome) {
	var condition model.Problems
	if s.request.Invalid(annotation.Join) && s.request.managed {
		condition.Add(model.InvalidAnnotation, "%s", s.request.Settings[annotation.Join].Error)
	}
	for _, j := range s.request.Join {
		owner := get[*service](v, Key{serviceObject, "", j.Pool.String()})
		switch allowed := owner.allows(s.name); {
		case !s.request.managed && (!allowed || !owner.request.managed):
			// Another installation reports on this one.
		case !allowed:
			// A missing pool gets the same message, so that it reveals no names in other namespaces.
			condition.Add(model.NotAllowed, "there is no pool %s that allows this Service; check the name, and ask its owner to list %s in %s",
				j.Pool, s.name, annotation.PoolAllow)
		case !slices.ContainsFunc(owner.ports, func(p *servicePort) bool { return memberPort(j, owner, s, p) != nil }):
			condition.Add(model.PortMismatch, "no port of this Service matches one of the pool %s, which has %s; add ;port=NAME;pool-port=NAME to %s",
				j.Pool, listOf(owner.ports), annotation.Join)
		case owner.request.PoolWeights != nil && owner.request.PoolWeights[s.name] == 0:
			condition.Add(model.Joined, "in the pool %s, whose %s gives it no share", j.Pool, annotation.PoolWeights)
		default:
			condition.Add(model.Joined, "in the pool %s", j.Pool)
		}
	}
	addCondition(o, model.PoolMember, condition, model.Joined, model.PortMismatch, model.NotAllowed, model.InvalidAnnotation)
}
