package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// lease is the Fact of an election's Lease.
type lease struct {
	resourceVersion string
	record          model.Record
}

func (l *lease) topics() []Key { return []Key{{electionTopic, "", l.record.Service}} }

func parseLease(o *coordinationv1.Lease) Fact {
	l := &lease{resourceVersion: o.ResourceVersion}
	if o.Labels[model.AssignmentLabel] != "" || json.Unmarshal([]byte(o.Annotations[model.RecordAnnotation]), &l.record) != nil {
		return nil
	}
	return l
}

// lastKnownRecord is the planner's own copy of a record, and the only Fact that it
// creates. A deleted or corrupt Lease is written again from it. A new election could
// choose a second pod and leave the connections to the first one open.
type lastKnownRecord struct{ record model.Record }

func (*lastKnownRecord) topics() []Key { return nil }

// recordOf returns a Service's record, and an Election that restores its Lease if that is lost.
func recordOf(v *view, s *service) (record model.Record, e *model.Election) {
	e = &model.Election{}
	switch leases, last := read[*lease](v, s.id.as(electionTopic)), get[*lastKnownRecord](v, s.id.as(lastRecordObject)); {
	case last != nil && v.ElectAlone:
		record = last.record
	case len(leases) > 0:
		record, e.Revision = leases[0].record, leases[0].resourceVersion
	case last != nil:
		record, e.Proposal = last.record, &last.record
	}
	if record.UID != s.uid { // It belongs to a deleted Service of the same name.
		return model.Record{}, &model.Election{Revision: e.Revision}
	}
	e.Active = record.Active.Pod
	return record, e
}

// rememberRecord updates a Service's lastKnownRecord, and reports whether the
// Service must be planned again as a result.
func (p *Planner) rememberRecord(id Key, o *model.Outcome) (outdated bool) {
	switch key, leases := id.as(lastRecordObject), p.byTopic[id.as(electionTopic)]; {
	case o == nil || o.Election == nil:
		p.Set(key, nil)
	case p.config.ElectAlone && o.Election.Proposal != nil:
		p.Set(key, &lastKnownRecord{*o.Election.Proposal})
		return true
	case !p.config.ElectAlone && len(leases) > 0:
		p.Set(key, &lastKnownRecord{p.facts[leases[0]].(*lease).record})
	}
	return false
}

// maxDeposed is how many formerly active pods a record lists, to close their connections.
const maxDeposed = 4

// electionPod is a pod that may be elected, with all its ports.
type electionPod struct {
	model.PodTargets
	state readiness
	// addresses has those of both families.
	addresses map[netip.Addr]bool
}

// elect reads the record that traffic follows, and proposes a new one if it should change.
func (src *endpointSources) elect(v *view, o *model.Outcome) {
	s := src.service
	src.election = &election{pods: map[string][]candidate{}}
	src.election.record, o.Election = recordOf(v, s)
	if src.disabled {
		return // The record is kept for when the Service is fixed.
	}
	for _, p := range filter(s.ports, (*servicePort).supported) {
		src.election.pods[p.Name] = src.podCandidates(s, src.local, p)
	}
	record, mode := src.election.record, s.request.Active
	pods := electionPods(src.election.pods)
	eligible := filter(pods, func(c *electionPod) bool { return c.state == ready })
	current := first(pods, func(c *electionPod) bool { return c.matches(record.Active) })
	ambiguous := mode == model.Exclusive && len(eligible) > 1
	src.election.serving = current != nil && !ambiguous && (current.state == ready || current.state == terminating && len(eligible) == 0)

	if !ambiguous && len(eligible) > 0 {
		preferred := first(eligible, func(c *electionPod) bool { return mode == model.Elect && c.Pod == s.request.ActivePrefer })
		choice := cmp.Or(preferred, first(eligible, func(c *electionPod) bool { return c == current }), eligible[0])
		if next := nextRecord(s, record, choice); !reflect.DeepEqual(next, record) {
			o.Election.Proposal = &next
			o.Election.ActiveMissing = mode == model.Elect && record.Active.Pod != "" && current == nil && preferred == nil
		}
	}
	o.Conditions = append(o.Conditions, src.election.condition(s.request, eligible, ambiguous))
}

// electionPods joins the ports' candidates into pods, sorted by name. An
// endpoint without a pod is named by its address.
func electionPods(byPort map[string][]candidate) []*electionPod {
	pods := map[string]*electionPod{}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		for _, c := range byPort[port] {
			if c.skip != "" && c.skip != skipSecondaryFamily {
				continue
			}
			name := c.PodName()
			if pods[name] == nil {
				pods[name] = &electionPod{model.PodTargets{Pod: name, Targets: map[string]netip.AddrPort{}}, unready, map[netip.Addr]bool{}}
			}
			pods[name].add(port, c)
		}
	}
	return slices.SortedFunc(maps.Values(pods), func(a, b *electionPod) int { return cmp.Compare(a.Pod, b.Pod) })
}

// add records one address of a pod. A recreated pod may briefly be listed at
// two addresses, and then only the one in the better state counts.
func (c *electionPod) add(port string, a candidate) {
	if a.skip == "" && a.state < c.state {
		c.state = a.state
		clear(c.Targets)
		maps.DeleteFunc(c.addresses, func(ip netip.Addr, _ bool) bool { return ip.Is4() == a.Address.Addr().Is4() })
	}
	if a.skip == "" && a.state > c.state {
		return
	}
	c.addresses[a.Address.Addr()] = true
	if _, known := c.Targets[port]; a.skip == "" && !known {
		c.Targets[port] = a.Address
	}
}

// matches reports whether this is the recorded pod, and still has its address.
func (c *electionPod) matches(recorded model.PodTargets) bool {
	return c.Pod == recorded.Pod && slices.ContainsFunc(slices.Collect(maps.Values(recorded.Targets)), func(t netip.AddrPort) bool {
		return c.addresses[t.Addr()]
	})
}

// nextRecord returns the record in which choice is active.
func nextRecord(s *service, record model.Record, choice *electionPod) model.Record {
	next := model.Record{Service: s.id.name, UID: s.uid, Active: choice.PodTargets}
	deposed := record.Former
	if choice.matches(record.Active) {
		next.Active.Targets = updatedTargets(s, record.Active, choice)
	} else if record.Active.Pod != "" {
		deposed = slices.Concat([]model.PodTargets{record.Active}, deposed)
	}
	deposed = filter(deposed, func(recorded model.PodTargets) bool { return !overlap(recorded, next.Active) })
	next.Former = deposed[:min(len(deposed), maxDeposed)]
	return next
}

// updatedTargets returns the active pod's current ports, on the address that its
// connections already use. A port that is briefly missing is kept.
func updatedTargets(s *service, recorded model.PodTargets, pod *electionPod) map[string]netip.AddrPort {
	targets := map[string]netip.AddrPort{}
	for _, p := range s.ports {
		old, had := recorded.Targets[p.Name]
		switch now, has := pod.Targets[p.Name]; {
		case had && has && pod.addresses[old.Addr()]:
			targets[p.Name] = netip.AddrPortFrom(old.Addr(), now.Port())
		case has:
			targets[p.Name] = now
		case had:
			targets[p.Name] = old
		}
	}
	return targets
}

func overlap(a, b model.PodTargets) bool {
	for port, target := range a.Targets {
		if b.Targets[port] == target {
			return true
		}
	}
	return false
}

func (c *electionPod) String() string { return c.Pod }

// election is what traffic follows: the record, and never a proposal.
type election struct {
	record model.Record
	// serving is set while the recorded pod may take new connections.
	serving bool
	// pods are the Service's candidates, by the name of the port.
	pods map[string][]candidate
}

// endpoints returns the active pod and the formerly active ones, and skips the standbys.
func (e *election) endpoints(c *Config, s *service, p *servicePort) ([]model.Endpoint, []model.Skipped) {
	var all []candidate
	listed := map[netip.AddrPort]bool{}
	addTarget := func(recorded model.PodTargets, target netip.AddrPort, state model.EndpointState) {
		if listed[target] {
			return
		}
		listed[target] = true
		each := candidate{weight: annotation.DefaultWeight, skip: c.disallowedReason(target.Addr())}
		each.Endpoint = model.Endpoint{Address: target, State: state, Origin: model.Origin{Service: s.name, Pod: recorded.Pod}}
		for _, pod := range e.pods[p.Name] {
			if pod.Address == target {
				each.Origin.Node = pod.Origin.Node
			}
		}
		all = append(all, each)
	}
	add := func(recorded model.PodTargets, state model.EndpointState) {
		if target, ok := recorded.Targets[p.Name]; ok {
			addTarget(recorded, target, state)
			return
		}
		// The port may have been renamed, and still have connections under its old name.
		for name, target := range recorded.Targets {
			if !slices.ContainsFunc(s.ports, func(q *servicePort) bool { return q.Name == name }) {
				addTarget(recorded, target, max(state, model.Held))
			}
		}
	}
	// A pod that has failed stays listed: if Envoy forgot it, it could not close
	// its connections when another is elected.
	state := model.Held
	if e.serving {
		state = model.Open
	}
	add(e.record.Active, state)
	for _, recorded := range e.record.Former {
		add(recorded, model.Disconnected)
	}
	for _, pod := range (endpointSet{candidates: e.pods[p.Name]}).weigh(ready) {
		if pod.skip == "" || pod.skip == skipTerminating {
			pod.skip = skipStandby
		}
		if !listed[pod.Address] {
			all = append(all, pod)
		}
	}
	return toEndpoints(all)
}

func (e *election) condition(req *request, eligible []*electionPod, ambiguous bool) model.Condition {
	c := model.Condition{Type: model.Active, Reason: model.NoEligiblePod}
	switch active := e.record.Active.Pod; {
	case ambiguous:
		c.Reason = model.Ambiguous
		c.Message = fmt.Sprintf("%s are ready at once, so none gets new connections; make the selector match only one", listOf(eligible))
	case e.serving:
		standbys := len(filter(eligible, func(c *electionPod) bool { return c.Pod != active }))
		c.True, c.Reason, c.Message = true, model.Elected, model.ActiveMessage(active, standbys)
		if req.Active == model.Elect && req.ActivePrefer != "" && first(eligible, func(c *electionPod) bool { return c.Pod == req.ActivePrefer }) == nil {
			c.Message += "; the preferred pod " + req.ActivePrefer + " is not ready"
		}
	case len(eligible) > 0:
		c.Message = "a pod is ready, but its election is not recorded yet; if this lasts, let Portico read and write Leases in its namespace"
	default:
		c.Message = "no pod is ready; check the selector and the pods"
	}
	return c
}
