package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

func parseActive(w *wish, in input) (err error) {
	w.active, err = parseKeyword(in.value, model.Elect, model.Exclusive, model.Probe)
	return err
}

func parsePrefer(w *wish, in input) error {
	name := strings.TrimSpace(in.value)
	if len(validation.IsDNS1123Subdomain(name)) > 0 && !parseIP(name).IsValid() {
		return errors.New("it is not a pod's name")
	}
	w.prefer = name
	return nil
}

// elects reports whether the active pod is recorded in a Lease.
func (w *wish) elects() bool { return w.active == model.Elect || w.active == model.Exclusive }

// checkActive refuses what cannot go together with one active pod.
func (w *wish) checkActive() {
	if !w.has("active") {
		return
	}
	for _, other := range []string{"pool-allow", "join", "clusters"} {
		if w.has(other) {
			w.reject("active", fmt.Errorf("it cannot go together with %s%s; remove one", prefix, other))
		}
	}
	if w.has("join") {
		w.reject("join", fmt.Errorf("it cannot go together with %sactive; remove one", prefix))
		w.joins = nil
	}
	if w.active == model.Probe && !w.has("health-check") {
		w.reject("active", fmt.Errorf(`probe needs a check; add %shealth-check: "http:8008/primary"`, prefix))
	}
}

// probe adjusts a candidate for probe mode. A pod that is not ready stays known
// to Envoy, which can close its connections only by failing its check.
func (c *candidate) probe(checked bool) {
	switch {
	case !checked:
		c.why = whyUnchecked
	case c.why == whyUnready || c.why == whyLeaving:
		c.why, c.State = "", model.Held
	}
}

// seats is an election as traffic follows it: by the record, never the proposal.
type seats struct {
	record model.Record
	// open is set while the recorded pod may take new connections.
	open bool
	// pods are the Service's candidates, by the name of the port.
	pods map[string][]candidate
}

func (s *seats) endpoints(c *Config, owner *service, p *servicePort) ([]model.Endpoint, []model.Skipped) {
	var all []candidate
	seated := map[netip.AddrPort]bool{}
	addTarget := func(seat model.Seat, target netip.AddrPort, state model.EndpointState) {
		if seated[target] {
			return
		}
		seated[target] = true
		each := candidate{weight: podWeight, why: c.barred(target.Addr())}
		each.Endpoint = model.Endpoint{Address: target, State: state, Origin: model.Origin{Service: owner.name, Pod: seat.Pod}}
		for _, pod := range s.pods[p.Name] {
			if pod.Address == target {
				each.Origin.Node = pod.Origin.Node
			}
		}
		all = append(all, each)
	}
	add := func(seat model.Seat, state model.EndpointState) {
		if target, ok := seat.Targets[p.Name]; ok {
			addTarget(seat, target, state)
			return
		}
		// The port may have been renamed, and have connections from before.
		for name, target := range seat.Targets {
			if !slices.ContainsFunc(owner.ports, func(q *servicePort) bool { return q.Name == name }) {
				addTarget(seat, target, max(state, model.Held))
			}
		}
	}
	// A pod that has failed stays listed: if Envoy forgot it, it could not close
	// its connections when another is elected.
	state := model.Held
	if s.open {
		state = model.Open
	}
	add(s.record.Active, state)
	for _, seat := range s.record.Deposed {
		add(seat, model.CutOff)
	}
	for _, pod := range (member{candidates: s.pods[p.Name]}).weigh(ready) {
		if pod.why == "" || pod.why == whyLeaving {
			pod.why = whyStandby
		}
		if !seated[pod.Address] {
			all = append(all, pod)
		}
	}
	return toEndpoints(all)
}
