package status

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/store"
)

// Network says how clients reach the installation's Envoys.
type Network struct {
	// FrontNames are those of -front-service, and Fronts those of them that exist.
	FrontNames []model.Name
	Fronts     []*model.Front
	// PublishAddresses are those of -publish-address.
	PublishAddresses []string
	// OnNodes is set when LoadBalancer Services get the addresses of nodes. While
	// Nodes is nil they are not known, and a Service keeps the addresses that it has.
	OnNodes bool
	Nodes   map[string]*plan.Node
}

// WithFronts fills in the front Services as they are now.
func (n Network) WithFronts(s *store.Store) Network {
	n.Fronts = nil
	for _, name := range n.FrontNames {
		if entry, ok := s.Get(name); ok && entry.Front != nil {
			n.Fronts = append(n.Fronts, entry.Front)
		}
	}
	return n
}

// addresses is what status.loadBalancer should say.
type addresses struct {
	ingress []model.Ingress
	// The rest say why there is no address. An obstacle or an expected ACK keeps
	// the Service Pending, and a note is only added to its Serving message.
	obstacle, note string
	expectsACK     bool
}

func (d *decision) addresses() addresses {
	if d.Balancer == nil {
		return addresses{ingress: d.Current.Ingress} // They are another controller's.
	}
	var ports []model.Port
	for _, f := range d.Frontends {
		if f.Mode == model.LoadBalancer {
			ports = append(ports, f.Port)
		}
	}
	slices.SortFunc(ports, model.Port.Compare)
	ports = slices.Compact(ports)

	var a addresses
	switch {
	case ports == nil:
	case !d.Network.OnNodes:
		a = d.sharedAddresses(ports)
	case d.Network.Nodes == nil:
		return addresses{ingress: d.Current.Ingress}
	default:
		a = d.nodeAddresses(ports)
		for i := range a.ingress {
			a.ingress[i].Ports = ports
		}
	}
	for i := range a.ingress {
		// With ipMode VIP, kube-proxy would take the traffic before Envoy saw it.
		a.ingress[i].Proxy = a.ingress[i].IP.IsValid()
	}
	slices.SortFunc(a.ingress, func(a, b model.Ingress) int {
		return cmp.Or(a.IP.Compare(b.IP), cmp.Compare(a.Hostname, b.Hostname))
	})
	a.ingress = slices.CompactFunc(a.ingress, model.Ingress.Equal)
	return a
}

// sharedAddresses publishes the addresses of each port's front, or those of
// -publish-address, from the first ACK on. They do not depend on any one replica,
// so nothing that happens to a replica withdraws them.
func (d *decision) sharedAddresses(ports []model.Port) addresses {
	var a addresses
	hosts := map[string][]model.Port{}
	for _, port := range ports {
		for _, host := range d.Network.hostsFor(port) {
			hosts[host] = append(hosts[host], port)
		}
	}
	for host, ports := range hosts {
		if ip, err := netip.ParseAddr(host); err != nil {
			a.ingress = append(a.ingress, model.Ingress{Hostname: host, Ports: slices.Compact(ports)})
		} else if ip = ip.Unmap(); d.hasFamily(ip) {
			a.ingress = append(a.ingress, model.Ingress{IP: ip, Ports: slices.Compact(ports)})
		}
	}
	front := model.FrontOf(d.Network.Fronts, ports[0])
	accepted := slices.ContainsFunc(d.Replicas, func(r Replica) bool { return d.responded(r) && !anyAffects(d.rejectionsBy(r), ports...) })
	switch {
	case a.ingress == nil && len(hosts) > 0:
		a.note = "No address is published, because Portico has none of the Service's IP family"
	case a.ingress == nil && front != nil:
		a.note = "No address is published until the front Service " + front.Service.String() + " has one"
	case a.ingress == nil:
		a.note = "No address is published: Portico needs -node-name, -publish-address or -front-service for that"
	case len(d.Current.Ingress) == 0 && (!accepted || d.waitingForFront() != ""):
		return addresses{}
	}
	return a
}

func (d *decision) hasFamily(ip netip.Addr) bool {
	return ip.Is4() && d.Balancer.IPv4 || ip.Is6() && d.Balancer.IPv6
}
