package status

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// address returns the Address condition, whose message is for scripts: where to
// connect for each of the Service's ports. ok is false while no address is known.
func (in Input) address(ingress []model.Ingress) (condition model.Condition, ok bool) {
	var urls []string
	size, seen := 0, map[string]bool{}
	hostsOnNodes := in.nodeHosts()
	for _, f := range in.frontendsBySpecOrder() {
		var hosts []string
		switch {
		case f.Mode == model.LoadBalancer:
			hosts = hostsOf(ingress, f.Port)
		case in.Network.OnNodes:
			hosts = hostsOnNodes
		default:
			hosts = in.Network.hostsFor(f.Port)
		}
		for _, host := range hosts {
			url := strings.ToLower(string(f.Port.Protocol)) + "://" + net.JoinHostPort(host, strconv.Itoa(int(f.Port.Number)))
			// What does not fit is left out, so that the message has only whole addresses.
			if !seen[url] && size+len(url) <= model.MaxMessage {
				urls, size, seen[url] = append(urls, url), size+len(url+" "), true
			}
		}
	}
	if urls == nil && in.Network.OnNodes && hostsOnNodes == nil && len(in.Frontends) > 0 {
		return in.Current.Conditions.Get(model.Address) // As in nodeAddresses, the last ones stay.
	}
	return model.Condition{Type: model.Address, True: true, Reason: model.Published, Message: strings.Join(urls, " ")}, urls != nil
}

// frontendsBySpecOrder lists a Frontend once for each of its open routes, in the
// order of the Service ports that they lead to.
func (in Input) frontendsBySpecOrder() []model.Frontend {
	type route struct {
		model.Frontend
		portIndex int
	}
	var routes []route
	for _, f := range in.Frontends {
		for _, r := range f.Routes {
			if b := in.Backend(r.Backend); b != nil {
				routes = append(routes, route{f, b.PortIndex})
			}
		}
	}
	slices.SortStableFunc(routes, func(a, b route) int { return cmp.Compare(a.portIndex, b.portIndex) })
	frontends := make([]model.Frontend, len(routes))
	for i := range routes {
		frontends[i] = routes[i].Frontend
	}
	return frontends
}

func hostsOf(ingress []model.Ingress, port model.Port) []string {
	var hosts []string
	for _, in := range ingress {
		if len(in.Ports) == 0 || slices.Contains(in.Ports, port) {
			hosts = append(hosts, in.Host())
		}
	}
	return hosts
}

// nodeHosts are the internal addresses of the nodes that run an Envoy. Only a
// LoadBalancer port is bound to a node's other addresses. A stopping replica counts
// until the leader drops it, so that replacing it rewrites no Service.
func (in Input) nodeHosts() []string {
	var hosts []string
	for _, r := range in.Replicas {
		if node := in.Network.Nodes[r.Node]; node != nil && !node.Excluded && r.mayHaveEnvoy() {
			for _, ip := range node.Internal {
				hosts = append(hosts, ip.String())
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
