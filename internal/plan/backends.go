package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// endpointSources is everything that may supply the endpoints of one Service.
type endpointSources struct {
	*Config
	service  *service
	local    []subset
	hinted   map[netip.Addr]hints // of the local pods, if they are followed
	remotes  []remote
	members  []poolMember
	election *election // nil unless the Service elects its active pod
	disabled bool      // the Service gets no endpoints at all
	hasFQDN  bool      // the Service has an EndpointSlice of type FQDN
	// whyNoAddress is set for an ExternalName Service whose name gives none.
	whyNoAddress string
}

// readEndpointSources reads the sources, and adds their conditions and warnings to the Outcome.
func readEndpointSources(v *view, s *service, o *model.Outcome) *endpointSources {
	src := &endpointSources{Config: v.Config, service: s}
	if req := s.request; o.Exposing || req.elects() || req.Companion != "" || req.usesRemotes() {
		src.local, src.hinted = subsetsOf(v, s), readHints(v, s)
		src.remotes = readRemotes(v, s, o)
		src.members = readPoolMembers(v, s, o)
		src.hasFQDN = warnOfFQDNSlices(v, s, o)
		for _, r := range src.remotes {
			src.hasFQDN = warnOfFQDNSlices(v, r.service, o) || src.hasFQDN
		}
		warnOfHiddenReadiness(s, src.local, o)
		src.whyNoAddress = reportExternalName(v, s, o)
	} else if len(req.Join) > 0 {
		warnOfFQDNSlices(v, s, o)
		reportExternalName(v, s, o)
	}
	return src
}

// endpoints returns what Envoy gets for a Service port, and the endpoints left out.
func (src *endpointSources) endpoints(p *servicePort) ([]model.Endpoint, []model.Skipped) {
	s := src.service
	switch {
	case src.disabled:
		return nil, nil
	case src.election != nil:
		return src.election.endpoints(src.Config, s, p)
	}
	check, probe := s.healthCheckFor(p), s.request.Active == model.Probe
	root := src.pool(p, src.clusters(p, check))
	all := root.weigh(ready)
	if !slices.ContainsFunc(all, func(c candidate) bool { return c.skip == "" }) {
		all = root.weigh(terminating)
	}
	checkPorts := src.tcpCheckPorts(p, check)
	for i := range all {
		c := &all[i]
		if check != nil {
			c.CheckPort = cmp.Or(c.CheckPort, check.Port, checkPorts[endpointID{c.Origin, c.Address.Addr()}], c.Address.Port())
		}
		// Envoy checks a pod that has no share, so that it serves as soon as it gets one.
		if check != nil && c.skip == skipNoShare && c.state == ready {
			c.skip, c.State, c.weight = "", model.Held, 0
		}
		// In probe mode a pod that is not ready stays known to Envoy, which can close
		// its connections only by failing its check.
		if probe && check == nil {
			c.skip = skipUnchecked
		} else if probe && (c.skip == skipNotReady || c.skip == skipTerminating) {
			c.skip, c.State = "", model.Held
		}
	}
	return toEndpoints(all)
}

// endpointID identifies an endpoint across its ports.
type endpointID struct {
	origin model.Origin
	ip     netip.Addr
}

// tcpCheckPorts is for a UDP port that is checked through the TCP port of the same
// number. It returns that port of each endpoint, since their targetPorts or nodePorts may differ.
func (src *endpointSources) tcpCheckPorts(p *servicePort, check *annotation.Check) map[endpointID]uint16 {
	if isTCP(p) || check == nil || check.Port != 0 {
		return nil
	}
	tcp, targets := src.service.tcpPort(p.Port.Number), map[endpointID]uint16{}
	for _, c := range src.pool(tcp, src.clusters(tcp, check)).weigh(ready) {
		targets[endpointID{c.Origin, c.Address.Addr()}] = c.Address.Port()
	}
	return targets
}
