package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// planService decides everything about one Service. It returns nil if Portico
// has nothing to serve, say or take back.
func planService(v *view, s *service) *model.Outcome {
	o := &model.Outcome{Service: s.name, UID: s.uid, Recorded: s.recorded, Front: s.front}
	if s.wish != nil {
		reportMembership(v, s, o)
		if s.wish.addressed {
			planWish(v, s, o)
		}
	}
	if !o.Exposing && o.Front == nil && o.Companion == nil && o.Election == nil &&
		len(o.Problems)+len(o.Conditions)+len(o.Recorded.Conditions) == 0 {
		return nil
	}
	return o
}

func planWish(v *view, s *service, o *model.Outcome) {
	w := s.wish
	o.Exposing = w.exposing()
	faulty := reportMistakes(v, s, o)
	pods := gatherMembers(v, s, o)
	// With these broken, nobody can tell where traffic should go.
	if faulty || w.broken("active") || w.broken("clusters") {
		pods.none = true
	}
	// A typo in the mode keeps the record, or mending it could change the active pod.
	if w.elects() || w.broken("active") {
		pods.elect(v, o)
	}
	if o.Exposing {
		o.Frontends = v.frontends(s, settleClaims(v, s, o), faulty || w.suffers(closesService))
		planBackends(pods, o)
		planBalancer(v, s, o)
		o.Problems = append(o.Problems, rangeWarnings(v, s, o.Frontends)...)
		o.Problems = append(o.Problems, v.pointlessSettings(s, o)...)
	}
	planCompanion(v, pods, o)
	slices.SortStableFunc(o.Problems, func(a, b model.Problem) int { return cmp.Compare(weight(a), weight(b)) })
}

func weight(p model.Problem) int {
	switch {
	case p.Warning:
		return 2
	case p.Reason == model.NoReadyEndpoints:
		return 1
	}
	return 0
}

// reportMistakes reports what is wrong with the Service by itself, and returns
// whether the object as a whole is at fault: for its files, or for its size.
func reportMistakes(v *view, s *service, o *model.Outcome) (faulty bool) {
	w, problems := s.wish, s.wish.problems
	if f := get[*fault](v, s.id.as(faultObject)); f != nil {
		faulty = true
		// A field at fault was left out, so other refusals may only be for want of it.
		problems = slices.DeleteFunc(slices.Clone(problems), func(p model.Problem) bool { return !p.Warning })
		for _, message := range f.messages[:min(len(f.messages), maxListed)] {
			o.Problems = append(o.Problems, model.Problem{Reason: model.InvalidAnnotation, Message: message, Warning: !o.Exposing})
		}
	}
	if len(s.ports) > maxServicePorts && (o.Exposing || w.elects() || w.companion != "") {
		faulty = true
		problem := refusal(model.InvalidAnnotation, "the Service has %d ports, and the limit is %d; split it into several", len(s.ports), maxServicePorts)
		problem.Warning = !o.Exposing
		o.Problems = append(o.Problems, problem)
	}
	// Without exposure most settings mean nothing, and may be left from earlier.
	standalone := []string{"join", "export", "clusters", "active", "active-prefer", "companion"}
	for _, g := range w.given {
		if g.fault != "" && (o.Exposing || slices.Contains(standalone, g.name)) {
			closes := o.Exposing && (g.effect == closesService || g.effect == closesSNI && w.exposure.sni)
			o.Problems = append(o.Problems, model.Problem{Reason: model.InvalidAnnotation, Message: g.fault, Warning: !closes})
		}
	}
	o.Problems = append(o.Problems, problems...)
	return faulty
}

// planBackends adds a Backend for each Service port that a route leads to.
func planBackends(pods *membership, o *model.Outcome) {
	s := pods.owner
	routed := map[string]bool{}
	for _, f := range o.Frontends {
		for _, r := range f.Routes {
			routed[r.Backend] = true
		}
	}
	var empty []*servicePort
	var barred string
	for _, p := range s.portsWhere((*servicePort).carried) {
		b := s.emptyBackend(p)
		if !routed[b.Name] {
			continue
		}
		delete(routed, b.Name)
		b.Endpoints, b.Skipped = pods.endpoints(p)
		o.Backends = append(o.Backends, b)
		if !b.HasReady() {
			empty = append(empty, p)
			barred = cmp.Or(barred, firstBarred(b.Skipped))
		}
	}
	slices.SortFunc(o.Backends, func(a, b model.Backend) int { return cmp.Compare(a.Name, b.Name) })
	if len(empty) > 0 {
		o.Problems = append(o.Problems, refusal(model.NoReadyEndpoints, "no endpoint is ready for %s; %s", listOf(empty), s.adviceForEmpty(barred)))
	}
}

func (s *service) adviceForEmpty(barred string) string {
	switch w := s.wish; {
	case s.kind == corev1.ServiceTypeExternalName:
		return "an ExternalName Service has none, so use a Service with an EndpointSlice"
	case barred != "":
		return "Envoy may not be sent to its addresses: " + barred
	case w.active != "":
		return "the Active condition says why"
	case w.has("pool-allow"):
		return "check that a member with a share has joined and has ready pods"
	case w.usesRemotes():
		return "check the Remotes condition, and that a listed cluster has ready pods"
	}
	return "check that the selector matches ready pods, and that they have the targetPort"
}
