package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// request is what a Service asks of Portico, as far as that follows from the
// Service and the flags alone.
type request struct {
	annotation.Config
	// managed is false for a Service that belongs to another installation.
	managed      bool
	loadBalancer bool // of a class that this installation serves
	// hintsRequestedBy names the field or annotation that asks for nearby pods, if any.
	hintsRequestedBy string
	// misspelling is set if the Service asks for assigned ports under a wrong key.
	misspelling *misspelling

	listeners   []listener
	serverNames []serverName
	tunnels     []*servicePort
	claims      claimList
	reserved    []model.Port // asked for, but no Service may have them
	problems    model.Problems
	auto        *autoRequest // nil unless the Service may have assigned ports

	// ownDenied is how many of the deny ranges the Service lists itself.
	ownDenied int
	// namesOverBudget are the hostnames that fitBudget has closed.
	namesOverBudget []string

	// countsPorts is set if the Service wants a port and its namespace may have a max-ports.
	countsPorts bool
}

// parseRequest returns nil for a Service that asks nothing of Portico.
func (c *Config) parseRequest(s *service, o *corev1.Service) *request {
	loadBalancer := c.isOurLoadBalancer(o) && s.front == nil
	hasExposeKey := slices.ContainsFunc(c.exposeKeys(), func(key string) bool { return metav1.HasAnnotation(o.ObjectMeta, key) }) ||
		metav1.HasAnnotation(o.ObjectMeta, annotation.ExposePods.In(c.Installation()))
	misspelling := c.findMisspelling(s, o)
	if !loadBalancer && !hasExposeKey && misspelling == nil && !annotation.Mentions(o) && !annotation.HasWrongPrefix(o, c.Installation()) {
		return nil
	}
	req := &request{
		Config:       annotation.Parse(o, c.Installation(), c.exposeKeys()),
		managed:      loadBalancer || hasExposeKey || misspelling != nil || c.Installation() == defaultName,
		loadBalancer: loadBalancer,
		misspelling:  misspelling,
	}
	req.checkProxyProtocol(s)
	if req.exposing() {
		req.resolve(c, s)
		req.warnOfIgnoredFields(c, &o.Spec)
		req.warnOfExternalDNS(c, o)
		req.hintsRequestedBy = hintsRequestedBy(o)
	}
	return req
}

// exposing reports whether the Service asks to be served, even with an invalid value.
func (req *request) exposing() bool {
	return req.loadBalancer || req.AsksToBeExposed() || req.misspelling != nil
}

// portsUnknown reports whether a mistake hides which ports the Service asks for.
func (req *request) portsUnknown() bool {
	return req.Invalid(annotation.Expose) || req.Invalid(annotation.ExposePods) || req.misspelling != nil
}

// namesUnknown reports whether a mistake hides which hostnames the Service asks for.
func (req *request) namesUnknown() bool {
	return req.Invalid(annotation.Expose) || req.Expose.SNI && req.Invalid(annotation.Hostnames)
}

func (req *request) modes() []model.Mode {
	asked := map[model.Mode]bool{
		model.NodePort:     req.Expose.NodePort,
		model.ChosenPort:   len(req.Expose.Chosen) > 0,
		model.AssignedPort: len(req.Expose.Auto) > 0,
		model.PodPort:      len(req.ExposePods) > 0,
		model.LoadBalancer: req.loadBalancer,
		model.SNI:          req.Expose.SNI,
		model.Tunneling:    req.Expose.Tunneling,
	}
	order := []model.Mode{model.NodePort, model.ChosenPort, model.AssignedPort, model.PodPort, model.LoadBalancer, model.SNI, model.Tunneling}
	return filter(order, func(m model.Mode) bool { return asked[m] })
}

// elects reports whether the active pod is recorded in a Lease.
func (req *request) elects() bool { return req.Active == model.Elect || req.Active == model.Exclusive }

// usesRemotes reports whether the Service names any cluster but the local one.
func (req *request) usesRemotes() bool {
	return slices.ContainsFunc(slices.Concat(req.Clusters...), func(ref annotation.ClusterRef) bool { return ref.Name != annotation.LocalCluster })
}

// resolve works out the ports, hostnames and tunnels that the Service asks for.
// It reports those that it cannot have even if no other Service claims them.
func (req *request) resolve(c *Config, s *service) {
	if s.front != nil {
		req.problems.Add(model.ModeDisabled, "this is Portico's front Service, which cannot be exposed; remove %s",
			cmp.Or(req.Settings[annotation.ExposePods], req.Settings[annotation.Expose]).From)
		return
	}
	var wanted []listener
	if req.Expose.NodePort {
		wanted = req.nodePorts(c, s)
	}
	if req.loadBalancer {
		for _, p := range s.ports {
			wanted = append(wanted, listener{model.LoadBalancer, p.Port, p})
		}
	}
	chosen, unmatchedPorts := req.chosenPorts(c, s)
	req.addListeners(c, slices.Concat(wanted, chosen, req.podPorts(c, s, unmatchedPorts)))
	req.listeners = append(req.listeners, req.autoPorts(c, s)...)
	if req.Expose.SNI {
		req.resolveServerNames(c, s)
	}
	if req.Expose.Tunneling {
		req.resolveTunnels(c, s)
	}
	req.ownDenied = len(req.DenyRanges)
	req.checkRangeCount()
	req.checkTLS(s)
	req.collectClaims(c, s, unmatchedPorts)
}

// fieldOf returns where the Service has the first of some settings, if it has any itself.
func (req *request) fieldOf(keys ...annotation.Key) string {
	for _, key := range keys {
		if req.Has(key) && !req.Inherited(key) {
			return req.Settings[key].From
		}
	}
	return ""
}

// fieldOfClaim returns the Field of a Problem about a port or a hostname.
func (req *request) fieldOfClaim(c claim) string {
	if !c.isPort() {
		return req.fieldOf(annotation.Hostnames)
	}
	if i := slices.IndexFunc(req.listeners, func(l listener) bool { return l.port == c.port() }); i >= 0 {
		return req.fieldOfMode(req.listeners[i].mode)
	}
	return ""
}

func (req *request) fieldOfMode(mode model.Mode) string {
	if mode == model.PodPort {
		return req.fieldOf(annotation.ExposePods)
	}
	return ""
}
