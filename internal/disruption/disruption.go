// Package disruption says what an edit of a Service does to its open TCP
// connections. It compares two Outcomes, does no I/O and reads no clock.
package disruption

import (
	"cmp"
	"iter"
	"net/netip"
	"reflect"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// Disruption is the effect of an edit on the connections of one route.
type Disruption struct {
	// Frontend and Backend are as they were before the edit.
	Frontend model.Frontend
	Backend  *model.Backend
	// Host is the route's, on a shared port.
	Host string
	// Cause says what the edit did, as in "portico/idle-timeout changed".
	Cause string
	// Annotation is the key of the one that changed, if that is the Cause.
	Annotation string
	// From, if set, limits the effect to the clients in these ranges.
	From []netip.Prefix
}

func (d *Disruption) blame(annotation string) {
	d.Annotation, d.Cause = annotation, annotation+" changed"
}

// Closed lists the connections that Envoy closes when its drain time is over,
// because their filter chain or listener is replaced. No edit closes a tunnel.
func Closed(before, after *model.Outcome) (closed []Disruption) {
	for d, old := range tcpRoutes(before) {
		if d.Frontend.Mode == model.Tunneling {
			continue
		}
		f, r, found := find(after, d.Frontend.Port, old.Host)
		switch {
		case !found:
			d.Cause = "the Service is no longer served there"
		case f.Name != d.Frontend.Name || r.Backend != old.Backend:
			d.Cause = "the Service's type or ports changed"
		case !slices.Equal(f.Addresses, d.Frontend.Addresses):
			d.Cause = "the Service's IP families changed"
		case f.AcceptProxy != d.Frontend.AcceptProxy:
			d.blame("portico/accept-proxy-protocol")
		case r.IdleTimeout != old.IdleTimeout:
			d.blame("portico/idle-timeout")
		case r.TLS.On != old.TLS.On:
			d.blame("portico/tls-secret")
		case r.TLS.ClientCertificates != old.TLS.ClientCertificates:
			d.blame("portico/tls-client-ca")
		case r.TLS.ALPN != old.TLS.ALPN:
			d.blame("portico/tls-alpn")
		case (r.Sources == nil) != (old.Sources == nil):
			d.Cause = "the source ranges changed"
		default:
			// A deny range closes connections only by removing the chain of a source range.
			admitted := r.Admitted()
			d.From = slices.DeleteFunc(old.Admitted(), func(p netip.Prefix) bool { return slices.Contains(admitted, p) })
			if len(d.From) == 0 {
				continue
			}
			if d.Cause = "the source ranges changed"; slices.Equal(r.Sources, old.Sources) {
				d.blame("portico/deny-ranges")
			}
		}
		closed = append(closed, d)
	}
	return closed
}

// OutOfReach lists the connections of an active/passive Service that stay open,
// and that no later switch of the active pod can close, because Envoy replaces
// their cluster or host.
func OutOfReach(before, after *model.Outcome) (lost []Disruption) {
	for d := range tcpRoutes(before) {
		old, b := d.Backend, after.Backend(d.Backend.Name)
		switch {
		case b == nil || b.Active == "":
			continue
		case old.Active == "" || (old.Active == model.Probe) != (b.Active == model.Probe):
			d.blame("portico/active")
		case old.ConnectTimeout != b.ConnectTimeout:
			d.blame("portico/connect-timeout")
		case old.MaxConnections != b.MaxConnections:
			d.blame("portico/max-connections")
		case old.Balance != b.Balance:
			d.blame("portico/balance")
		case old.SendProxy != b.SendProxy:
			d.blame("portico/proxy-protocol")
		case !reflect.DeepEqual(old.HealthCheck, b.HealthCheck):
			d.blame("portico/health-check")
		case movedPort(old, b):
			d.Cause = "the targetPort changed"
		default:
			continue
		}
		lost = append(lost, d)
	}
	return lost
}

// movedPort reports whether a pod that had connections is now reached on another port.
func movedPort(old, b *model.Backend) bool {
	return slices.ContainsFunc(old.Endpoints, func(was model.Endpoint) bool {
		return was.State == model.Open && slices.ContainsFunc(b.Endpoints, func(e model.Endpoint) bool {
			return e.State == model.Open && e.Address.Addr() == was.Address.Addr() && e.Address != was.Address
		}) && !slices.ContainsFunc(b.Endpoints, func(e model.Endpoint) bool { return e.Address == was.Address })
	})
}

// tcpRoutes yields the open TCP routes, each with a Disruption that lacks its Cause.
func tcpRoutes(o *model.Outcome) iter.Seq2[Disruption, model.Route] {
	return func(yield func(Disruption, model.Route) bool) {
		for _, f := range o.Frontends {
			for _, r := range f.Routes {
				b := o.Backend(r.Backend)
				if b != nil && f.Port.Protocol == model.TCP && !yield(Disruption{Frontend: f, Backend: b, Host: r.Host}, r) {
					return
				}
			}
		}
	}
}

func find(o *model.Outcome, port model.Port, host string) (model.Frontend, model.Route, bool) {
	first, _ := slices.BinarySearchFunc(o.Frontends, port, func(f model.Frontend, p model.Port) int { return f.Port.Compare(p) })
	for _, f := range o.Frontends[first:] {
		if f.Port != port {
			break
		}
		for _, r := range f.Routes {
			if r.Host == host && r.Backend != "" {
				return f, r, true
			}
		}
	}
	return model.Frontend{}, model.Route{}, false
}

// Where names the port or the hostname, and the clients if only some are affected.
func (d Disruption) Where() string {
	where := cmp.Or(d.Host, d.Frontend.Port.String())
	if d.From != nil {
		where += " from " + model.List(d.From, 4)
	}
	return where
}

// Summary lists the routes of some Disruptions, and their causes.
func Summary(disruptions []Disruption) (where, why string) {
	var routes, causes []string
	for _, d := range disruptions {
		if routes = append(routes, d.Where()); !slices.Contains(causes, d.Cause) {
			causes = append(causes, d.Cause)
		}
	}
	return model.List(routes, 12), model.List(causes, 4)
}
