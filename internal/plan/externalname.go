package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

// maxAnswers is how many addresses of one name are used. Whoever runs the name's DNS
// server could otherwise give Envoy thousands for each port.
const maxAnswers = 100

// externalName is the spec.externalName of a Service of that type.
type externalName struct {
	name string // without a dot at the end
	// literal is valid if the name is an IP address, which ingress-nginx allows.
	literal netip.Addr
	// refusal, if set, says why the name is not used, and what to do.
	refusal string
}

// parseExternalName returns nil for a Service of another type.
func (c *Config) parseExternalName(spec *corev1.ServiceSpec) *externalName {
	if spec.Type != corev1.ServiceTypeExternalName {
		return nil
	}
	e := &externalName{name: strings.TrimSuffix(spec.ExternalName, ".")}
	switch domain := cmp.Or(c.ClusterDomain, "cluster.local"); {
	case !c.ExternalNames:
		e.refusal = "ExternalName Services are off in this installation; ask the operator to set -external-names, or use a Service with an EndpointSlice"
	case len(validation.IsDNS1123Subdomain(e.name)) > 0:
		e.refusal = fmt.Sprintf("spec.externalName is %s, and must be a host name in lower case", model.Quote(spec.ExternalName))
	case strings.HasSuffix("."+e.name, "."+domain):
		e.refusal = fmt.Sprintf("%s is in the cluster's own domain, which Portico does not look up; expose that Service itself, or have it join a pool", e.name)
	default:
		e.literal, _ = netip.ParseAddr(e.name)
	}
	return e
}

// listeningFamilies returns the IP families in which a Service's clients may come. An
// ExternalName Service has none of its own, so it gets IPv6 wherever the flags show that Envoy has it.
func (c *Config) listeningFamilies(s *service) families {
	if s.external == nil || !c.ExternalNames {
		return s.families
	}
	return families{ipv4: true, ipv6: slices.ContainsFunc(c.BindAddresses, netip.Addr.Is6) ||
		slices.ContainsFunc(c.BackendCIDRs, func(p netip.Prefix) bool { return p.Addr().Is6() })}
}

// Answer is the Fact of what DNS says about a Service's external name. It belongs to the
// Service, so after an edit the old name's addresses serve until the new one is looked up.
type Answer struct {
	Name string
	// Addresses are sorted. They are those of the last look-up of Name that succeeded.
	Addresses []netip.Addr
	// Failure says why the latest look-up failed, if it did.
	Failure string
}

func (*Answer) topics() []Key { return nil }

// AnswerKey returns the key of the Answer for the Service of a key.
func AnswerKey(service Key) Key { return service.as(answerObject) }

// NameToLookUp returns the name whose Answer a Service's Fact needs. It is empty for
// any other Fact, and for a Service whose endpoints Portico does not use.
func NameToLookUp(fact Fact) string {
	s, ok := fact.(*service)
	if !ok || s.external == nil || s.external.refusal != "" || s.external.literal.IsValid() || s.request == nil {
		return ""
	}
	if req := s.request; !req.exposing() && len(req.Join) == 0 && req.Companion == "" && !req.elects() {
		return ""
	}
	return s.external.name
}

// answerFor returns nil while a Service has none.
func answerFor(v *view, s *service) *Answer {
	switch e := s.external; {
	case e == nil || e.refusal != "":
		return nil
	case e.literal.IsValid():
		return &Answer{Name: e.name, Addresses: []netip.Addr{e.literal}}
	}
	return get[*Answer](v, AnswerKey(s.id))
}

// externalSubsets returns the addresses of an ExternalName Service as ready endpoints.
func externalSubsets(v *view, s *service) []subset {
	answer := answerFor(v, s)
	if answer == nil {
		return nil
	}
	var set subset
	for _, p := range s.ports {
		// A named targetPort has no pod to give it a number.
		set.addPort(p.Name, cmp.Or(p.target.IntVal, int32(p.Port.Number)), corev1.Protocol(p.Port.Protocol))
	}
	// Those that Envoy may connect to go first, so that the others take none of their places.
	ips := slices.Clone(answer.Addresses)
	slices.SortStableFunc(ips, func(a, b netip.Addr) int {
		return cmp.Compare(v.disallowedAnswerReason(a), v.disallowedAnswerReason(b))
	})
	for _, ip := range ips[:min(len(ips), maxAnswers)] {
		set.addresses = append(set.addresses, address{ip: ip})
	}
	return []subset{set}
}

// disallowedAnswerReason is disallowedReason for an address from DNS. AllowLoopback
// trusts the author of files, who does not write the answers.
func (c *Config) disallowedAnswerReason(ip netip.Addr) string {
	if !ip.IsGlobalUnicast() {
		return skipNotUnicast
	}
	return c.disallowedReason(ip)
}

// reportExternalName warns of an answer that is not used as DNS gives it now. It returns
// why the Service has no address at all, or "" if it has some or is of another type.
func reportExternalName(v *view, s *service, o *model.Outcome) (whyNoAddress string) {
	if s.external == nil {
		return ""
	}
	switch answer := answerFor(v, s); {
	case s.external.refusal != "":
		whyNoAddress = s.external.refusal
	case answer == nil:
		return "the first look-up of " + s.external.name + " has not ended yet"
	case len(answer.Addresses) == 0:
		whyNoAddress = fmt.Sprintf("cannot look up %s: %s; check spec.externalName, which must be a full name", answer.Name, answer.Failure)
	case answer.Failure != "":
		o.Problems.Warn(model.LookupFailed, "cannot look up %s: %s; its last known addresses are still used", answer.Name, answer.Failure)
	case len(answer.Addresses) > maxAnswers:
		o.Problems.Warn(model.SettingIgnored, "%s has more than %d addresses, and only that many are used", answer.Name, maxAnswers)
	}
	// A Service that has only these endpoints, and is exposed, says so as NoReadyEndpoints.
	if req := s.request; whyNoAddress != "" && (!o.Exposing || req.PoolAllow != nil || req.usesRemotes()) {
		o.Problems.Warn(model.LookupFailed, "%s", whyNoAddress)
	}
	return whyNoAddress
}
