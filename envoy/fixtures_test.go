package envoy

import (
	"net/netip"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// edit changes a Service under construction: its one own port and that port's Backend.
type edit func(o *model.Outcome, f *model.Frontend, b *model.Backend)

// service is shop/name on a TCP port of its own, with two pods.
func service(name string, number uint16, edits ...edit) *model.Outcome {
	id := model.Name{Namespace: "shop", Name: name}
	port := model.Port{Number: number, Protocol: model.TCP}
	resource := model.ResourceName(id, port)
	o := &model.Outcome{Service: id}
	f := model.Frontend{Name: resource, Mode: model.ChosenPort, Port: port, Addresses: addrs("0.0.0.0"), Routes: []model.Route{{Backend: resource}}}
	b := model.Backend{Name: resource, Service: id, Port: model.ServicePort{Port: port}, ConnectTimeout: 5 * time.Second, Balance: model.RoundRobin}
	pods("10.0.0.1:80", "10.0.0.2:80")(o, &f, &b)
	for _, e := range edits {
		e(o, &f, &b)
	}
	o.Frontends, o.Backends = append(o.Frontends, f), append(o.Backends, b)
	return o
}

func backend(change func(*model.Backend)) edit {
	return func(_ *model.Outcome, _ *model.Frontend, b *model.Backend) { change(b) }
}

func frontend(change func(*model.Frontend)) edit {
	return func(_ *model.Outcome, f *model.Frontend, _ *model.Backend) { change(f) }
}

func pods(addresses ...string) edit {
	return backend(func(b *model.Backend) {
		b.Endpoints = nil
		for i, a := range addresses {
			address := netip.MustParseAddrPort(a)
			origin := model.Origin{Service: b.Service, Pod: b.Service.Name + "-" + string(rune('a'+i))}
			b.Endpoints = append(b.Endpoints, model.Endpoint{Address: address, Origin: origin, Weight: 1, CheckPort: address.Port()})
		}
	})
}

func udp(_ *model.Outcome, f *model.Frontend, b *model.Backend) {
	f.Port.Protocol, b.Port.Port.Protocol = model.UDP, model.UDP
	f.Name = model.ResourceName(b.Service, f.Port)
	b.Name, b.MaxConnections = f.Name, 4096
	f.Routes[0].Backend, f.Routes[0].IdleTimeout = b.Name, time.Minute
}

func ranges(cidrs ...string) edit {
	return frontend(func(f *model.Frontend) {
		for _, cidr := range cidrs {
			f.Routes[0].Sources = append(f.Routes[0].Sources, netip.MustParsePrefix(cidr))
		}
	})
}

func denied(cidr string) edit {
	return frontend(func(f *model.Frontend) { f.Routes[0].Denied = append(f.Routes[0].Denied, netip.MustParsePrefix(cidr)) })
}

func idle(d time.Duration) edit {
	return frontend(func(f *model.Frontend) { f.Routes[0].IdleTimeout = d })
}

func balance(how model.Balance) edit { return backend(func(b *model.Backend) { b.Balance = how }) }

func sendProxy(version uint8) edit { return backend(func(b *model.Backend) { b.SendProxy = version }) }

func capped(n uint32) edit { return backend(func(b *model.Backend) { b.MaxConnections = n }) }

// healthChecked adds a health check: HTTP if it has a path, and on the traffic's
// port if it has none.
func healthChecked(port uint16, path string) edit {
	return backend(func(b *model.Backend) {
		b.HealthCheck = &model.HealthCheck{Path: path, Interval: time.Second, Timeout: time.Second, Fall: 3, Rise: 1}
		for i := 0; port != 0 && i < len(b.Endpoints); i++ {
			b.Endpoints[i].CheckPort = port
		}
	})
}

func active(mode model.ActiveMode, states ...model.EndpointState) edit {
	return backend(func(b *model.Backend) {
		b.Active = mode
		for i, state := range states {
			b.Endpoints[i].State = state
		}
	})
}

// sni and tunnel add a shared route, with the settings that the own port has so far.
func sni(host string) edit    { return shared(model.SNIListener, model.SNI, host) }
func tunnel(host string) edit { return shared(model.TunnelingListener, model.Tunneling, host) }

func shared(listener string, mode model.Mode, host string) edit {
	return func(o *model.Outcome, f *model.Frontend, _ *model.Backend) {
		route := f.Routes[0]
		route.Host = host
		o.Frontends = append(o.Frontends, model.Frontend{Name: listener, Mode: mode, Routes: []model.Route{route}})
	}
}

// onlyShared takes away a Service's own port.
func onlyShared(o *model.Outcome) *model.Outcome {
	o.Frontends = o.Frontends[:len(o.Frontends)-1]
	return o
}

// closedName is a Service that holds a server name and serves nothing.
func closedName(name, host string) *model.Outcome {
	return &model.Outcome{
		Service:   model.Name{Namespace: "shop", Name: name},
		Frontends: []model.Frontend{{Name: model.SNIListener, Mode: model.SNI, Routes: []model.Route{{Host: host}}}},
	}
}

func addrs(texts ...string) []netip.Addr {
	var all []netip.Addr
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func changesTo(outcomes ...*model.Outcome) []model.Change {
	var changes []model.Change
	for _, o := range outcomes {
		changes = append(changes, model.Change{Service: o.Service, New: o})
	}
	return changes
}

var bothShared = Options{SNIPort: 6443, TunnelPort: 8088}
