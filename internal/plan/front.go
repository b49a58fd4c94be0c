package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// parseFront reads a front Service's ports, its limits and what its load balancer reports.
func (c *Config) parseFront(s *service, o *corev1.Service) *model.Front {
	f := &model.Front{
		Service: s.name, ResourceVersion: o.ResourceVersion, Ports: map[model.Port]model.FrontPort{},
		LoadBalancer: s.kind == corev1.ServiceTypeLoadBalancer,
	}
	for _, in := range s.recorded.Ingress {
		if host := in.Host(); host != "" {
			f.Hosts = append(f.Hosts, host)
		}
	}
	settings, err := annotation.ParseFront(o, filter(c.OwnPorts, func(n uint16) bool { return n != model.PlaceholderPort }))
	if err != nil {
		f.InvalidKey, f.Invalid = settings.InvalidKey, model.Text(err.Error(), model.MaxMessage)
	}
	f.FrontSettings, f.Refusal = settings.FrontSettings, settings.Refusal

	protocol := model.TCP
	if !f.Carries(model.TCP) {
		protocol = model.UDP
	}
	f.Placeholder = model.Port{Number: model.PlaceholderPort, Protocol: protocol}
	for _, number := range settings.Pinned {
		if port := (model.Port{Number: number, Protocol: protocol}); !f.Owns(port) {
			f.Pinned = append(f.Pinned, port)
		}
	}
	errors, listed := balancerErrors(s, o), listedNumbers(o)
	for _, p := range s.ports {
		if f.Carries(p.Port.Protocol) {
			f.Ports[p.Port] = model.FrontPort{
				Error:     errors[p.Port],
				Unlisted:  len(listed) > 0 && !listed[int32(p.Port.Number)],
				PastLimit: f.MaxPorts > 0 && len(f.Ports) >= f.MaxPorts,
			}
		}
	}
	return f
}

// listedNumbers returns the ports that a front's status lists with no error. The AWS Load
// Balancer Controller lists a port once the NLB has it, and reports a failure only as an Event.
// It does not rewrite the list for a change of protocol alone, so only the numbers count.
func listedNumbers(o *corev1.Service) map[int32]bool {
	listed := map[int32]bool{}
	for _, in := range o.Status.LoadBalancer.Ingress {
		for _, p := range in.Ports {
			if p.Error == nil || *p.Error == "" {
				listed[p.Port] = true
			}
		}
	}
	return listed
}

// maxBalancerError is how much of a provider's text is kept.
const maxBalancerError = 500

// balancerErrors returns the errors in a front's status, for the ports that they affect.
func balancerErrors(s *service, o *corev1.Service) map[model.Port]string {
	var general string
	condition := meta.FindStatusCondition(o.Status.Conditions, corev1.LoadBalancerPortsError)
	if meta.IsStatusConditionTrue(o.Status.Conditions, corev1.LoadBalancerPortsError) {
		general = model.Text(cmp.Or(condition.Message, condition.Reason), maxBalancerError)
	}
	errors, listed := map[model.Port]string{}, map[model.Port]bool{}
	for _, in := range o.Status.LoadBalancer.Ingress {
		for _, p := range in.Ports {
			port, _ := portOf(p.Port, p.Protocol)
			if listed[port] = true; p.Error != nil && *p.Error != "" {
				errors[port] = strings.TrimSuffix(model.Text(*p.Error, maxBalancerError)+": "+general, ": ")
			}
		}
	}
	if general == "" || len(errors) > 0 {
		return errors
	}

	// The condition names no port, so it affects all but those known to work.
	affected := s.ports
	if condition.Reason == corev1.LoadBalancerPortsErrorReason {
		mixedFrom := slices.IndexFunc(s.ports, func(p *servicePort) bool { return p.Port.Protocol != s.ports[0].Port.Protocol })
		if mixedFrom < 0 {
			return nil // GCP leaves the condition in place after the protocols are separated.
		}
		// New entries go last, so a load balancer that exists was made for the earlier ones.
		if len(o.Status.LoadBalancer.Ingress) > 0 {
			affected = s.ports[mixedFrom:]
		}
	}
	for _, p := range affected {
		if !listed[p.Port] {
			errors[p.Port] = general
		}
	}
	return errors
}

// reportFront warns, on a front Service itself, of what its owner must correct.
func reportFront(f *model.Front, o *model.Outcome) {
	lacksPinned := slices.ContainsFunc(f.Pinned, func(p model.Port) bool { _, has := f.Ports[p]; return !has })
	switch {
	case f.Invalid != "":
		o.Problems.Warn(model.InvalidAnnotation, "%s. Until then Portico leaves this front's ports as they are", f.Invalid).At(f.InvalidKey)
	case f.MaxPorts > 0 && len(f.Ports) > f.MaxPorts:
		o.Problems.Warn(model.FrontFull,
			"it has more ports than %s allows, and Portico moves none; remove the last ones from spec.ports to have them placed again", annotation.FrontMaxPorts).At(annotation.FrontMaxPorts)
	case f.MaxPorts > 0 && len(f.Ports) == f.MaxPorts && lacksPinned:
		o.Problems.Warn(model.FrontFull, "it has no room for the ports of %s; they are added when there is room", annotation.FrontPinnedPorts).At(annotation.FrontPinnedPorts)
	}
}

// heldPorts returns the ports that a Service has a right to and does not listen on.
func heldPorts(s *service, won map[claim]bool, frontends []model.Frontend) []model.Port {
	held := map[model.Port]bool{}
	for c := range won {
		if port := c.port(); c.isPort() && port.Number != 0 {
			held[port] = true
		}
	}
	// The Claims condition lists no nodePort, since no other Service can take one.
	if s.kind == corev1.ServiceTypeNodePort && s.request.Invalid(annotation.Expose) {
		for _, p := range s.ports {
			held[s.resourcePort(p)] = true
		}
	}
	for _, f := range frontends {
		delete(held, f.Port)
	}
	return slices.SortedFunc(maps.Keys(held), model.Port.Compare)
}
