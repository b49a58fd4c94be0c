package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	maxWeight   = 10000
	maxPriority = 7
)

// join is one entry of a member's join annotation.
type join struct {
	pool               model.Name
	port, poolPort     string
	capacity, priority uint32
}

func parsePoolAllow(w *wish, in input) (err error) {
	w.poolAllow, err = parseList(in.value, maxEntries, func(item string) (string, error) {
		if item == "*" || isLabel(item) {
			return item, nil
		}
		name, err := parseServiceName(item, "")
		return name.String(), err
	})
	return err
}

func parsePoolWeights(w *wish, in input) error {
	weights := map[model.Name]float64{}
	_, err := parseList(in.value, maxEntries, func(item string) (model.Name, error) {
		ref, value, _ := cut(item, "=")
		name, err := parseServiceName(ref, in.service.name.Namespace)
		if err != nil {
			return name, err
		}
		if _, twice := weights[name]; twice {
			return name, fmt.Errorf("%s is given twice", name)
		}
		share, err := parseNumber(value, 0, maxWeight)
		weights[name] = float64(share)
		return name, err
	})
	if err == nil {
		w.poolWeights = weights
	}
	return err
}

func parseJoins(w *wish, in input) (err error) {
	w.joins, err = parseList(in.value, maxEntries, func(item string) (j join, err error) {
		pool, options, _ := cut(item, ";")
		if j.pool, err = parseServiceName(pool, in.service.name.Namespace); err != nil {
			return j, err
		}
		if j.pool == in.service.name {
			return j, fmt.Errorf("%s is this Service, whose pods are in its own pool already", j.pool)
		}
		j.capacity = podWeight
		err = parseOptions(options, map[string]func(string) error{
			"port":      func(s string) (err error) { j.port, err = parsePortRef(s); return },
			"pool-port": func(s string) (err error) { j.poolPort, err = parsePortRef(s); return },
			"capacity":  func(s string) (err error) { j.capacity, err = parseNumber(s, 0, maxWeight); return },
			"priority":  func(s string) (err error) { j.priority, err = parseNumber(s, 0, maxPriority); return },
		})
		return j, err
	})
	return err
}

// parsePortRef reads a Service port's name or number.
func parsePortRef(s string) (string, error) {
	if ref := strings.ToLower(s); isLabel(ref) {
		return ref, nil
	}
	return "", fmt.Errorf("%s is not a port's name or number", model.Quote(s))
}

func isLabel(s string) bool { return len(validation.IsDNS1123Label(s)) == 0 }

// parseServiceName reads "[NAMESPACE/]NAME".
func parseServiceName(s, namespace string) (model.Name, error) {
	name := model.Name{Namespace: namespace, Name: s}
	if before, after, qualified := cut(s, "/"); qualified {
		name = model.Name{Namespace: before, Name: after}
	}
	if !isLabel(name.Namespace) || !isLabel(name.Name) {
		return name, fmt.Errorf("%s is not a valid name", model.Quote(s))
	}
	return name, nil
}

// allows reports whether a Service is a pool that lets a member in.
func (s *service) allows(member model.Name) bool {
	return s != nil && s.wish != nil && slices.ContainsFunc(s.wish.poolAllow, func(item string) bool {
		return item == "*" || item == member.Namespace || item == member.String()
	})
}

// portFor returns the member's port that serves one of the owner's, or nil.
func (j join) portFor(owner, member *service, p *servicePort) *servicePort {
	if j.poolPort != "" && !p.is(j.poolPort) {
		return nil
	}
	offered := member.portsWhere(func(q *servicePort) bool {
		return q.Port.Protocol == p.Port.Protocol && (j.port == "" || q.is(j.port))
	})
	if i := slices.IndexFunc(offered, func(q *servicePort) bool { return q.Name == p.Name }); i >= 0 {
		return offered[i]
	}
	if len(offered) == 1 && (j.poolPort != "" || len(owner.ports) == 1) {
		return offered[0]
	}
	return nil
}

// guest is a Service that both sides agree is in the pool.
type guest struct {
	*service
	groups []group
}

// readGuests returns the members of a pool, besides the owner.
func readGuests(v *view, owner *service, o *model.Outcome) []guest {
	if owner.wish.poolAllow == nil {
		return nil
	}
	var guests []guest
	strangers := maps.Clone(owner.wish.poolWeights)
	delete(strangers, owner.name)
	for _, s := range read[*service](v, owner.id.as(poolTopic)) {
		if owner.allows(s.name) && get[*fault](v, s.id.as(faultObject)) == nil {
			guests = append(guests, guest{s, groupsOf(v, s)})
			delete(strangers, s.name)
		}
	}
	if len(strangers) > 0 && o.Exposing {
		o.Problems = append(o.Problems, warning(model.SettingIgnored, "%spool-weights gives a share to %s, which is not a member; the others divide it",
			prefix, listOf(slices.SortedFunc(maps.Keys(strangers), model.Name.Compare))))
	}
	return guests
}

// pool returns the owner's own member together with its guests, for one port.
func (m *membership) pool(p *servicePort, own member) member {
	w := m.owner.wish
	if w.poolAllow == nil {
		return own
	}
	fixed := w.poolWeights != nil
	pool := member{parts: []member{{parts: []member{own}, fixed: fixed, share: w.poolWeights[m.owner.name]}}}
	for _, g := range m.guests {
		for _, j := range g.wish.joins {
			port := j.portFor(m.owner, g.service, p)
			if j.pool != m.owner.name || port == nil {
				continue
			}
			pods := m.podCandidates(g.service, g.groups, port)
			for i := range pods {
				pods[i].weight = float64(j.capacity)
			}
			pool.parts = append(pool.parts, member{candidates: pods, tier: uint16(j.priority), fixed: fixed, share: w.poolWeights[g.name]})
			break
		}
	}
	return pool
}

// reportMembership tells a Service what became of its join annotation.
func reportMembership(v *view, s *service, o *model.Outcome) {
	var report findings
	if g := s.wish.find("join"); g != nil && g.fault != "" && s.wish.addressed {
		report.add(model.InvalidAnnotation, "%s", g.fault)
	}
	for _, j := range s.wish.joins {
		owner := get[*service](v, Key{serviceObject, "", j.pool.String()})
		switch allowed := owner.allows(s.name); {
		case !s.wish.addressed && (!allowed || !owner.wish.addressed):
			// Another installation's business.
		case !allowed:
			// The same words for a missing pool, so that names cannot be probed.
			report.add(model.NotAllowed, "there is no pool %s that allows this Service; check the name, and ask its owner to list %s in %spool-allow",
				j.pool, s.name, prefix)
		case !slices.ContainsFunc(owner.ports, func(p *servicePort) bool { return j.portFor(owner, s, p) != nil }):
			report.add(model.PortMismatch, "no port of this Service matches one of the pool %s, which has %s; add ;port=NAME;pool-port=NAME to %sjoin",
				j.pool, listOf(owner.ports), prefix)
		case owner.wish.poolWeights != nil && owner.wish.poolWeights[s.name] == 0:
			report.add(model.Joined, "in the pool %s, whose %spool-weights gives it no share", j.pool, prefix)
		default:
			report.add(model.Joined, "in the pool %s", j.pool)
		}
	}
	report.conclude(o, model.PoolMember, model.Joined, model.PortMismatch, model.NotAllowed, model.InvalidAnnotation)
}
