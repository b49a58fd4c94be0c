package plan

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan/claims"
)

// claim is something that only one Service can have: a port such as "53/udp",
// or a hostname. It has the same text as in the Claims condition.
type claim string

func portClaim(p model.Port) claim { return claim(p.String()) }

func (c claim) topic() Key   { return Key{claimTopic, "", string(c)} }
func (c claim) isPort() bool { return strings.Contains(string(c), "/") }

// port returns the port of a claim that is one.
func (c claim) port() (port model.Port) {
	_ = port.UnmarshalText([]byte(c)) // Text from a status may be anything, and gives port 0.
	return port
}

// compare puts ports first, by number, and then hostnames.
func (c claim) compare(other claim) int {
	switch {
	case c.isPort() && other.isPort():
		return cmp.Or(cmp.Compare(len(c), len(other)), cmp.Compare(c, other))
	case c.isPort():
		return -1
	case other.isPort():
		return 1
	}
	return cmp.Compare(c, other)
}

// rank is the precedence of a Service's claim. The lowest wins.
type rank uint8

const (
	assigned  rank = iota + 1 // a Lease gives it this number
	allocated                 // the API server gave it this nodePort
	recorded                  // its status says that it holds it
	wanted                    // it only asks for it
)

// rankedClaim is one of a Service's claims.
type rankedClaim struct {
	claim
	rank rank
	// held is set if the Service's status says that it has the port or hostname.
	held bool
}

// claimList is sorted, and has each claim once.
type claimList []rankedClaim

func (l claimList) find(c claim) (index int, found bool) {
	return slices.BinarySearchFunc(l, c, rankedClaim.compare)
}

// get returns the zero value for a claim that is not in the list.
func (l claimList) get(c claim) rankedClaim {
	if i, found := l.find(c); found {
		return l[i]
	}
	return rankedClaim{}
}

func (l *claimList) set(c rankedClaim) {
	if i, found := l.find(c.claim); found {
		(*l)[i] = c
	} else {
		*l = slices.Insert(*l, i, c)
	}
}

// listedClaims returns what the Service's Claims condition lists, in its order.
func (s *service) listedClaims() []string {
	condition, _ := s.recorded.Conditions.Get(model.Claims)
	return claims.Parse(condition.Message)
}

// collectClaims lists what the Service claims, whether or not it is closed.
func (req *request) collectClaims(c *Config, s *service, unmatchedPorts map[claim]bool) {
	for _, l := range req.listeners {
		switch l.mode {
		case model.AssignedPort: // It has no number yet.
		case model.NodePort:
			req.claims.set(rankedClaim{claim: portClaim(l.port), rank: allocated})
		default:
			req.claims.set(rankedClaim{claim: portClaim(l.port), rank: wanted})
		}
	}
	for _, h := range req.serverNames {
		req.claims.set(rankedClaim{claim: claim(h.name), rank: wanted})
	}
	for _, item := range s.listedClaims() {
		listed := claim(item)
		// A typo in an annotation must not release a claim to another Service.
		switch r := req.claims.get(listed).rank; {
		case r != 0:
			req.claims.set(rankedClaim{listed, min(r, recorded), true})
		case unmatchedPorts[listed] || listed.isPort() && req.portsUnknown():
			if r = recorded; s.hasNodePort(listed.port()) {
				r = allocated
			}
			req.claims.set(rankedClaim{listed, r, true})
		case c.SNIPort != 0 && req.namesUnknown() && isServerName(item):
			req.claims.set(rankedClaim{listed, recorded, true})
			req.serverNames = append(req.serverNames, serverName{name: item})
		case req.auto != nil && c.AutoPorts.Has(listed.port().Number):
			req.auto.inStatus = true
		}
	}
	req.holdServedNodePorts(s)
	req.countsPorts = c.mayLimitPorts() && slices.ContainsFunc(req.claims, rankedClaim.isPort)
}

func isServerName(s string) bool {
	name, _ := annotation.ParseServerName(s)
	return name == s
}

func (s *service) hasNodePort(port model.Port) bool {
	return s.kind == corev1.ServiceTypeNodePort &&
		slices.ContainsFunc(s.ports, func(p *servicePort) bool { return p.nodePort != 0 && s.resourcePort(p) == port })
}

// holdServedNodePorts is for a Service whose Claims condition has none of its nodePorts, since it
// lists them only under a max-ports or budgets. Until it does, those of a Service that is served are all held.
func (req *request) holdServedNodePorts(s *service) {
	exposed, _ := s.recorded.Conditions.Get(model.Exposed)
	portsOpen := []model.Reason{model.Serving, model.NoReadyEndpoints, model.NoHealthyEndpoints, model.NoProxy}
	anyListed := slices.ContainsFunc(req.claims, func(c rankedClaim) bool { return c.rank == allocated && c.held })
	if anyListed || !slices.Contains(portsOpen, exposed.Reason) || req.servedOnOtherPorts(s) {
		return
	}
	for i, c := range req.claims {
		req.claims[i].held = c.held || c.rank == allocated
	}
}

// servedOnOtherPorts reports whether the Service has addresses, and none is on one of its
// nodePorts. Those are then new, and must not get past a limit as if they were served.
func (req *request) servedOnOtherPorts(s *service) bool {
	address, _ := s.recorded.Conditions.Get(model.Address)
	for url := range strings.FieldsSeq(address.Message) {
		protocol, _, _ := strings.Cut(url, ":")
		number := url[strings.LastIndex(url, ":")+1:]
		if req.claims.get(claim(number+"/"+protocol)).rank == allocated {
			return false
		}
	}
	return address.Message != ""
}
