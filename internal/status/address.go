package status

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// addressCondition returns the Address condition, whose message is for scripts: where to
// connect for each of the Service's ports. ok is false while no address is known.
func (d *decision) addressCondition(ingress []model.Ingress) (condition model.Condition, ok bool) {
	var urls []string
	size, seen := 0, map[string]bool{}
	hostsOnNodes := d.nodeHosts()
	for _, e := range d.entrancesInSpecOrder() {
		var hosts []string
		switch {
		case e.mode == model.LoadBalancer:
			hosts = hostsOf(ingress, e.port)
		case d.Network.OnNodes:
			hosts = hostsOnNodes
		default:
			hosts = d.Network.hostsFor(e.port)
		}
		for _, host := range hosts {
			url := strings.ToLower(string(e.port.Protocol)) + "://" + net.JoinHostPort(host, strconv.Itoa(int(e.port.Number)))
			// What does not fit is left out, so that the message has only whole addresses.
			if !seen[url] && size+len(url) <= model.MaxMessage {
				urls, size, seen[url] = append(urls, url), size+len(url+" "), true
			}
		}
	}
	if urls == nil && d.Network.OnNodes && hostsOnNodes == nil && len(d.Frontends) > 0 {
		return d.Current.Conditions.Get(model.Address) // As in nodeAddresses, the last ones stay.
	}
	return model.Condition{Type: model.Address, True: true, Reason: model.Published, Message: strings.Join(urls, " ")}, urls != nil
}

// entrance is the port at which clients connect for one open route.
type entrance struct {
	port      model.Port
	mode      model.Mode
	specIndex int // of the Service port that the route leads to
}

func (d *decision) entrancesInSpecOrder() (all []entrance) {
	for _, f := range d.Frontends {
		for _, r := range f.Routes {
			if b := d.Backend(r.Backend); b != nil {
				all = append(all, entrance{f.Port, f.Mode, b.PortIndex})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b entrance) int { return cmp.Compare(a.specIndex, b.specIndex) })
	return all
}

func hostsOf(ingress []model.Ingress, port model.Port) []string {
	var hosts []string
	for _, entry := range ingress {
		if len(entry.Ports) == 0 || slices.Contains(entry.Ports, port) {
			hosts = append(hosts, entry.Host())
		}
	}
	return hosts
}

// nodeHosts are the internal addresses of the nodes that run an Envoy. Only a
// LoadBalancer port is bound to a node's other addresses. A stopping replica counts
// until the leader drops it, so that replacing it rewrites no Service.
func (d *decision) nodeHosts() []string {
	var hosts []string
	for _, r := range d.Replicas {
		if node := d.Network.Nodes[r.Node]; node != nil && !node.Excluded && r.mayHaveEnvoy() {
			for _, ip := range node.Internal {
				hosts = append(hosts, ip.String())
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
