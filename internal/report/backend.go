package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
)

// Backend is one port of a Service, with all that might serve it.
type Backend struct {
	Name        string         `json:"name"`
	ServicePort uint16         `json:"servicePort"`
	PortName    string         `json:"portName,omitempty"`
	Protocol    model.Protocol `json:"protocol"`
	Members     []Member       `json:"members"`
	Endpoints   []Endpoint     `json:"endpoints"`
}

// Member is a Service, of this cluster or another, that gives a Backend endpoints.
type Member struct {
	Tier    uint16 `json:"tier"`
	Cluster string `json:"cluster,omitempty"`
	Service string `json:"service"`
	// Endpoints counts those that can take connections.
	Endpoints int `json:"endpoints"`
	// Share is the percentage of new connections that it gets while its tier serves.
	Share   float64 `json:"share"`
	Serving bool    `json:"serving"`
}

// Endpoint is an address, with why it is used or left out.
type Endpoint struct {
	Address string `json:"address"`
	Pod     string `json:"pod,omitempty"`
	Node    string `json:"node,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	Service string `json:"service"`
	Tier    uint16 `json:"tier"`
	Weight  uint32 `json:"weight"`
	// Used is set when it gets new connections now.
	Used bool   `json:"used"`
	Why  string `json:"why"`
}

// describeBackend works out where new connections go. hosts are Envoy's, or
// nil: then every endpoint is taken for healthy. failing is set while clients cannot connect.
func describeBackend(b *model.Backend, hosts sidecar.Hosts, failing bool) Backend {
	var available []model.Endpoint
	for _, e := range b.Endpoints {
		if whyUnavailable(e, hosts[e.Address]) == "" {
			available = append(available, e)
		}
	}

	d := Backend{
		Name: b.Name, ServicePort: b.Port.Port.Number, PortName: b.Port.Name, Protocol: b.Port.Port.Protocol,
		Members: members(b, available), Endpoints: []Endpoint{},
	}
	for _, e := range b.Endpoints {
		host, seen := hosts[e.Address]
		used, why := false, whyUnavailable(e, host)
		switch {
		case why != "":
		case e.Tier != available[0].Tier:
			why = fmt.Sprintf("on standby while tier %d serves", available[0].Tier)
		default:
			used, why = true, whyUsed(b, host, seen, failing)
		}
		d.Endpoints = append(d.Endpoints, describeEndpoint(e, used, why))
	}
	for _, s := range b.Skipped {
		d.Endpoints = append(d.Endpoints, describeEndpoint(s.Endpoint, false, s.Why))
	}
	return d
}

// whyUnavailable says what keeps an endpoint from taking connections, if anything.
func whyUnavailable(e model.Endpoint, host sidecar.Host) string {
	switch {
	case e.State == model.Held:
		return "gets no new connections, but keeps its open ones"
	case e.State == model.Disconnected:
		return "not the active pod: gets no new connections, and its open ones are closed"
	case slices.Contains(host.Flags, "pending_active_hc"):
		return "waiting for its first health check"
	case !host.Passes():
		return "fails its health check"
	case slices.Contains(host.Flags, "failed_outlier_check"):
		return "temporarily ejected after connect failures"
	case len(host.Flags) > 0:
		return "unhealthy in Envoy: " + strings.Join(host.Flags, ", ")
	}
	return ""
}

// whyUsed says why an endpoint is used. seen tells whether Envoy reported on it.
func whyUsed(b *model.Backend, host sidecar.Host, seen, failing bool) string {
	switch {
	case host.ConnectFailures > 0 && (failing || host.ConnectFailures == host.Connects):
		return fmt.Sprintf("in use, but %d of %d connects failed", host.ConnectFailures, host.Connects)
	case failing && (!seen || b.Port.Port.Protocol == model.UDP):
		return "in use, but clients of this port fail"
	case b.Active == model.Elect || b.Active == model.Exclusive:
		return "the active pod"
	case b.HealthCheck == nil:
		return "can serve"
	case seen:
		return "passes its health check"
	}
	return "as long as it passes its health check"
}

func describeEndpoint(e model.Endpoint, used bool, why string) Endpoint {
	d := Endpoint{
		Pod: e.Origin.Pod, Node: e.Origin.Node, Cluster: e.Origin.Cluster, Service: e.Origin.Service.String(),
		Tier: e.Tier, Weight: e.Weight, Used: used, Why: why,
	}
	// An endpoint may have been left out because it has no port or no address.
	if e.Address.IsValid() && e.Address.Port() != 0 {
		d.Address = e.Address.String()
	} else if e.Address.IsValid() {
		d.Address = e.Address.Addr().String()
	}
	return d
}

// members divides each tier among the members with available endpoints, which are
// sorted by tier. A member that has none is listed too, with no share.
func members(b *model.Backend, available []model.Endpoint) []Member {
	all := map[model.Origin]*Member{}
	of := func(e model.Endpoint) *Member {
		key := model.Origin{Cluster: e.Origin.Cluster, Service: e.Origin.Service}
		if all[key] == nil {
			all[key] = &Member{Tier: e.Tier, Cluster: key.Cluster, Service: key.Service.String()}
		}
		return all[key]
	}
	weights := map[uint16]float64{}
	for _, e := range available {
		weights[e.Tier] += float64(e.Weight)
	}
	for _, e := range available {
		m := of(e)
		m.Endpoints++
		if e.Tier == m.Tier { // Its pods in other zones are in later tiers.
			m.Share += 100 * float64(e.Weight) / weights[e.Tier]
		}
		m.Serving = m.Tier == available[0].Tier
	}
	for _, e := range b.Endpoints {
		of(e)
	}
	for _, s := range b.Skipped {
		of(s.Endpoint)
	}

	list := []Member{}
	for _, m := range all {
		m.Share = math.Round(m.Share*10) / 10
		list = append(list, *m)
	}
	slices.SortFunc(list, func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Tier, b.Tier), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Service, b.Service))
	})
	return list
}
