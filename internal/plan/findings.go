package plan

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/disruption"
	"github.com/portico-proxy/portico/internal/model"
)

// Review is what a Check finds in one version of a Service.
type Review struct {
	// Findings have Warning set if they are no mistake, whether or not traffic flows: a misspelt key is one.
	Findings []model.Problem
	// Denied are the ports and hostnames that it asks for and cannot have.
	Denied []string
	// Exposing says that it asks to be exposed, and Open that some port or hostname leads to its pods.
	Exposing, Open bool
}

// review takes the Service as it was written. The Planner has it with the ports that were made up.
func (k *Check) review(p *Planner, o *corev1.Service, madeUp portNames) (r Review) {
	id := keyOf(serviceObject, "", o)
	s, outcome := p.facts[id].(*service), cmp.Or(p.plans[id].outcome, &model.Outcome{})
	policy := readPolicy(p.view(), s)
	ofNamespace := policyProblems(&policy.namespace.Policy)
	for _, problem := range slices.Concat(outcome.Problems, unreportedMistakes(s, o, outcome)) {
		if k.dependsOnCluster(s, problem) {
			continue
		}
		problem.Warning = !isMistake(p, s, problem)
		// Whoever writes the Service cannot correct its Namespace.
		if slices.ContainsFunc(ofNamespace, func(n model.Problem) bool { return n.Message == problem.Message }) {
			problem.Warning, problem.Field = true, ""
		}
		if problem.Field == "" && s.request != nil {
			problem.Field = cmp.Or(s.request.fieldOf(annotation.Expose, annotation.ExposePods), "spec.ports")
		}
		// A Service that is not stored cannot wait for a port.
		problem.Message, _, _ = strings.Cut(madeUp.replace(problem.Message), ", or wait until ")
		r.Findings = append(r.Findings, problem)
	}
	r.Findings = slices.Concat(distinct(r.Findings), k.poolFindings(s, outcome), companionFindings(p, s))
	r.Exposing, r.Open = outcome.Exposing, len(outcome.Backends) > 0
	for _, denied := range outcome.Denied {
		r.Denied = append(r.Denied, madeUp.replace(denied))
	}
	return r
}

// dependsOnCluster reports whether a Problem comes from what a Check does not read.
func (k *Check) dependsOnCluster(s *service, p model.Problem) bool {
	if p.Reason == model.SettingIgnored && p.Field == annotation.PoolWeights.String() {
		return k.WithoutCluster && s.request.Has(annotation.PoolAllow) // The members may be in other files.
	}
	return slices.Contains([]model.Reason{model.NoReadyEndpoints, model.Pending, model.InvalidSecret, model.NoFreePort, model.LookupFailed}, p.Reason)
}

func isMistake(p *Planner, s *service, problem model.Problem) bool {
	if problem.Reason == model.CompanionRefused {
		// A companion that its owner no longer wants is about to be deleted.
		existing, _ := p.facts[s.companionKey()].(*service)
		return existing == nil || existing.companionOf == "" ||
			slices.ContainsFunc(companionClaimants(p, s), func(owner *service) bool { return owner.uid == existing.companionOf })
	}
	return !problem.Warning || problem.Reason == model.InvalidAnnotation || problem.Reason == model.UnknownAnnotation
}

// unreportedMistakes are those that a plan leaves out because they have no effect yet, or
// reports only as a lack of endpoints.
func unreportedMistakes(s *service, o *corev1.Service, outcome *model.Outcome) (problems model.Problems) {
	if front, err := annotation.ParseFront(o, nil); err != nil && s.front == nil {
		problems.Add(model.InvalidAnnotation, "%s", err).At(front.InvalidKey)
	}
	switch {
	case s.request == nil:
	case !outcome.Exposing:
		// Kubernetes' own fields may be meant for another controller.
		problems = append(problems, slices.DeleteFunc(s.request.Problems(true), func(p model.Problem) bool {
			return strings.HasPrefix(p.Field, "spec.") || p.Field == corev1.AnnotationLoadBalancerSourceRangesKey
		})...)
	case s.external != nil && s.external.refusal != "":
		problems.Add(model.ModeDisabled, "%s", s.external.refusal).At("spec.externalName")
	}
	return problems
}

// poolFindings reports a pool that does not take the Service. That is a mistake only if
// the pool is edited together with it: otherwise the pool's edit may come next.
func (k *Check) poolFindings(s *service, outcome *model.Outcome) []model.Problem {
	c, _ := outcome.Conditions.Get(model.PoolMember)
	if c.Reason != model.NotAllowed && c.Reason != model.PortMismatch {
		return nil
	}
	elsewhere := slices.ContainsFunc(s.request.Join, func(j annotation.PoolRef) bool { return !k.edited.Has(Key{serviceObject, "", j.Pool.String()}) })
	if elsewhere && k.WithoutCluster {
		return nil
	}
	return []model.Problem{{Reason: c.Reason, Message: c.Message, Warning: elsewhere, Field: annotation.Join.String()}}
}

// companionFindings reports a companion's name that an older Service wants too. A plan
// sees that only once the companion exists.
func companionFindings(p *Planner, s *service) (findings model.Problems) {
	if s.request == nil || s.request.Companion == "" || p.facts[s.companionKey()] != nil {
		return nil
	}
	if oldest := slices.MinFunc(companionClaimants(p, s), (*service).compareAge); oldest != s {
		findings.Add(model.CompanionRefused, "%s wants the companion %s too; choose another name", oldest.name, s.request.Companion).At(annotation.Companion.String())
	}
	return findings
}

// companionClaimants returns the Services that want the same companion as s, which is among them.
func companionClaimants(p *Planner, s *service) []*service {
	return read[*service](p.view(), s.companionKey().as(companionTopic))
}

func policyProblems(p *annotation.Policy) []model.Problem {
	return append(p.Defaults.Problems(true), p.Problems()...)
}

// CheckNamespace returns the mistakes in a Namespace's defaults and limits.
func CheckNamespace(o *corev1.Namespace) (findings []model.Problem) {
	policy := annotation.ParseNamespace(o)
	for _, p := range policyProblems(&policy) {
		p.Warning = false
		findings = append(findings, p)
	}
	return findings
}

func closingWarnings(change model.Change, madeUp portNames) (findings model.Problems) {
	add := func(reason model.Reason, disruptions []disruption.Disruption, format string) {
		if len(disruptions) > 0 {
			where, why := disruption.Summary(disruptions)
			findings.Warn(reason, format, madeUp.replace(where), why).At(disruptions[0].Annotation)
		}
	}
	add(model.ConnectionsClosing, disruption.Closed(change.Sides()), "this edit closes the open connections on %s, because %s")
	add(model.SettingIgnored, disruption.OutOfReach(change.Sides()),
		"after this edit, a failover cannot close the connections that are open now on %s, because %s")
	return findings
}

// portNames has words for the ports whose numbers a Check made up, which no message may show.
type portNames map[string]string

func madeUpPorts(p *Planner, id Key, written *corev1.Service) portNames {
	s, names := p.facts[id].(*service), portNames{}
	if s.request == nil {
		return nil
	}
	for _, port := range s.ports {
		isGiven := func(w corev1.ServicePort) bool { return w.NodePort == int32(port.nodePort) }
		if port.nodePort != 0 && !slices.ContainsFunc(written.Spec.Ports, isGiven) {
			names[model.Port{Number: port.nodePort, Protocol: port.Port.Protocol}.String()] = "the nodePort of " + port.String()
		}
	}
	for _, l := range s.request.listeners {
		if l.mode == model.AssignedPort && len(p.byTopic[numberTopicOf(l.port.Number)]) == 0 {
			names[l.port.String()] = "the assigned port of " + l.target.String()
		}
	}
	return names
}

var portInMessage = regexp.MustCompile(`\b[0-9]+/[a-z]+\b`)

func (names portNames) replace(message string) string {
	return portInMessage.ReplaceAllStringFunc(message, func(port string) string { return cmp.Or(names[port], port) })
}
