package plan

import (
	"cmp"
	"slices"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// planService decides everything about one Service. It returns nil if Portico
// has nothing to serve, and no status to write or remove.
func planService(v *view, s *service) *model.Outcome {
	o := &model.Outcome{Service: s.name, UID: s.uid, Recorded: s.recorded, BlankVersion: s.blankVersion, Front: s.front}
	if s.request != nil {
		reportMembership(v, s, o)
		if s.request.managed {
			planRequest(v, s, o)
		}
	}
	if s.front != nil && !v.NodePortProxy {
		reportFront(s.front, o)
	}
	if !o.Exposing && o.Front == nil && o.Companion == nil && o.Election == nil &&
		len(o.Problems)+len(o.Conditions)+len(o.Recorded.Conditions) == 0 {
		return nil
	}
	return o
}

func planRequest(v *view, s *service, o *model.Outcome) {
	policy := policy{namespace: plainNamespace}
	if o.Exposing = s.request.exposing(); o.Exposing {
		policy = readPolicy(v, s)
		s = v.withDefaults(s, policy)
	}
	req := s.request
	reportInvalid(v, s, o)
	sources := readEndpointSources(v, s, o)
	// If one of these is invalid, it is not known which endpoints should get traffic.
	sources.disabled = isInvalid(v, s) || req.Invalid(annotation.Active) || req.Invalid(annotation.Clusters)
	// The record outlives a typo in the mode, so that fixing the typo keeps the active pod.
	if req.elects() || req.Invalid(annotation.Active) {
		sources.elect(v, o)
	}
	if o.Exposing {
		o.Problems = append(o.Problems, policy.namespace.unknown...)
		closed := policy.closes(v, s)
		podPortsClosed := closed && policy.closes(v, s.withoutPodChoice())
		planAssignments(v, s, &policy, closed, o)
		s, budget := fitBudget(v, s, &policy, o)
		won := resolveClaims(v, s, &policy, o)
		o.Frontends = v.frontends(s, won, closed, podPortsClosed)
		v.planTermination(s, o)
		o.HeldPorts = heldPorts(s, won, o.Frontends)
		planPodBackends(sources, o)
		planBackends(sources, budget, o)
		planCredentials(v, s, o)
		planBalancer(v, s, o)
		warnOfBypassedRanges(v, s, o)
		warnOfDeniedSources(s, o)
		v.reportInheritedRanges(s, &policy, o)
		warnOfIgnoredHints(sources, o)
		v.warnOfIgnoredSettings(s, o)
	}
	planCompanion(v, sources, o)
	slices.SortStableFunc(o.Problems, func(a, b model.Problem) int { return cmp.Compare(sortOrder(a), sortOrder(b)) })
}

// sortOrder puts errors first, then missing endpoints, then warnings.
func sortOrder(p model.Problem) int {
	switch {
	case p.Warning:
		return 2
	case p.Reason == model.NoReadyEndpoints:
		return 1
	}
	return 0
}

// isInvalid reports whether the whole object is, because of errors in its file or its size.
func isInvalid(v *view, s *service) bool {
	return get[*fileErrors](v, s.id.as(fileErrorsObject)) != nil || len(s.ports) > annotation.MaxServicePorts
}

// closes reports whether a mistake closes an exposed Service, which must have its defaults filled in.
func (p *policy) closes(v *view, s *service) bool {
	return isInvalid(v, s) || s.request.HasEffect(annotation.ClosesService) || p.namespace.unknown != nil
}

// reportInvalid reports what is wrong with the Service by itself.
func reportInvalid(v *view, s *service, o *model.Outcome) {
	req, problems := s.request, s.request.problems
	if f := get[*fileErrors](v, s.id.as(fileErrorsObject)); f != nil {
		// The invalid fields were dropped, which may be the only cause of these errors.
		problems = nil
		for _, message := range f.messages[:min(len(f.messages), maxListed)] {
			o.Problems = append(o.Problems, model.Problem{Reason: model.InvalidAnnotation, Message: message, Warning: !o.Exposing})
		}
	}
	if len(s.ports) > annotation.MaxServicePorts && (o.Exposing || req.elects() || req.Companion != "") {
		problem := o.Problems.Add(model.InvalidAnnotation, "the Service has %d ports, and the limit is %d; split it into several", len(s.ports), annotation.MaxServicePorts)
		problem.Warning = !o.Exposing
	}
	o.Problems = slices.Concat(o.Problems, req.Problems(o.Exposing), problems)
}

// planBackends adds a Backend for each Service port that a Route uses.
func planBackends(sources *endpointSources, budget *budget, o *model.Outcome) {
	s := sources.service
	routed := map[string]bool{}
	for _, f := range o.Frontends {
		for _, r := range f.Routes {
			routed[r.Backend] = true
		}
	}
	var empty, cut []*servicePort
	var skipped []model.Skipped
	for _, p := range filter(s.ports, (*servicePort).supported) {
		b := s.emptyBackend(p)
		if !routed[b.Name] {
			continue
		}
		delete(routed, b.Name)
		b.Endpoints, b.Skipped = sources.endpoints(p)
		if !b.HasReady() {
			empty = append(empty, p)
			skipped = append(skipped, b.Skipped...)
		}
		if budget.fitEndpoints(s, &b, sources.hinted) {
			cut = append(cut, p)
		}
		o.Backends = append(o.Backends, b)
	}
	slices.SortFunc(o.Backends, func(a, b model.Backend) int { return cmp.Compare(a.Name, b.Name) })
	if cut != nil {
		budget.reportCut(s, cut, o)
	}
	budget.fitChecks(s, o)
	if len(empty) > 0 {
		o.Problems.Add(model.NoReadyEndpoints, "no endpoint is ready for %s; %s", listOf(empty), sources.noEndpointsAdvice(skipped))
	}
}

func (src *endpointSources) noEndpointsAdvice(skipped []model.Skipped) string {
	s := src.service
	disallowed := slices.IndexFunc(skipped, func(e model.Skipped) bool {
		return e.Why == skipNotUnicast || e.Why == skipOutsideCIDRs || e.Why == skipOtherFamily
	})
	switch req := s.request; {
	case src.whyNoAddress != "":
		return src.whyNoAddress
	case disallowed >= 0:
		return "Envoy may not connect to its addresses: " + skipped[disallowed].Why
	case src.hasFQDN && len(skipped) == 0:
		return "an EndpointSlice of type FQDN gives none, so list IP addresses"
	case req.Active != "":
		return "the Active condition says why"
	case req.Has(annotation.PoolAllow):
		return "check that a member with a share has joined and has ready pods"
	case req.usesRemotes():
		return "check the Remotes condition, and that a listed cluster has ready pods"
	}
	return "check that the selector matches ready pods, and that they have the targetPort"
}
