package envoy

import (
	"fmt"
	"math"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/portico-proxy/portico/internal/model"
)

// overprovisioningFactor, in percent, lets one healthy pod in 100,000 keep all
// the traffic of its tier. With Envoy's 140, a tier with one of two pods down
// sends 30% to the next.
const overprovisioningFactor = 100 * 100_000

func (b *builder) clusterLoadAssignment(s clusterSettings, endpoints []model.Endpoint) *endpointv3.ClusterLoadAssignment {
	cla := &endpointv3.ClusterLoadAssignment{
		ClusterName: s.name,
		Policy:      &endpointv3.ClusterLoadAssignment_Policy{OverprovisioningFactor: wrapperspb.UInt32(overprovisioningFactor)},
	}
	var (
		group    *endpointv3.LocalityLbEndpoints
		previous *model.Endpoint
		weights  uint64
	)
	for i := range endpoints {
		e := &endpoints[i]
		if s.udp && e.State != model.Open {
			continue // a UDP session ends with its host, so there is no connection to keep or close
		}
		if previous == nil || previous.Tier != e.Tier {
			// Envoy wants priorities to count up from zero without a gap.
			group = &endpointv3.LocalityLbEndpoints{Priority: uint32(len(cla.Endpoints))}
			cla.Endpoints = append(cla.Endpoints, group)
			weights = 0
		}
		if weights += uint64(e.Weight); weights > math.MaxUint32 {
			b.fail(fmt.Errorf("the weights of tier %d add up to more than 32 bits hold", e.Tier))
		}
		group.LbEndpoints = append(group.LbEndpoints, b.lbEndpoint(s, e, previous))
		previous = e
	}
	return cla
}

func (b *builder) lbEndpoint(s clusterSettings, e, previous *model.Endpoint) *endpointv3.LbEndpoint {
	lb := plainLbEndpoint(b.address(e.Address))
	if e.Weight != 1 {
		lb.LoadBalancingWeight = wrapperspb.UInt32(e.Weight)
	}
	if e.State != model.Open {
		lb.HealthStatus = corev3.HealthStatus_UNHEALTHY // stops new connections, and closes none
	}
	annotate := func(namespace string, fields *structpb.Struct) {
		if lb.Metadata == nil {
			lb.Metadata = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{}}
		}
		lb.Metadata.FilterMetadata[namespace] = fields
	}
	switch {
	case s.disconnectsOldActive():
		lb.GetEndpoint().HealthCheckConfig = &endpointv3.Endpoint_HealthCheckConfig{Address: b.disconnectCheckAddress()}
		if e.State == model.Disconnected {
			annotate(socketMatchNamespace, socketSelector(failingSocket))
		}
	case s.healthChecked:
		lb.GetEndpoint().HealthCheckConfig = healthCheckConfig(s.check, e)
	}
	if s.balance == model.SourceIP {
		annotate("envoy.lb", stringStruct(map[string]string{"hash_key": hashKey(e, previous)}))
	}
	if b.logsAnything() {
		if fields := originLogMetadata(s.service, e.Origin); fields != nil {
			annotate(logNamespace, fields)
		}
	}
	return lb
}

// hashKey leaves out the port, so that a client gets the same pod on all of a
// Service's ports. Where endpoints share an IP the port has to tell them apart,
// or replicas could order them differently.
func hashKey(e, previous *model.Endpoint) string {
	if previous != nil && previous.Address.Addr() == e.Address.Addr() {
		return e.Address.String()
	}
	return e.Address.Addr().String()
}

// sameEndpoint ignores what Envoy is not told.
func (b *builder) sameEndpoint(x, y model.Endpoint) bool {
	x.Origin.Node, y.Origin.Node = "", ""
	if !b.logsAnything() {
		x.Origin = y.Origin
	}
	return x == y
}

func plainLbEndpoint(a *corev3.Address) *endpointv3.LbEndpoint {
	return &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: a}}}
}

// singleLoadAssignment is that of a cluster with one fixed address.
func singleLoadAssignment(cluster string, a *corev3.Address) *endpointv3.ClusterLoadAssignment {
	return &endpointv3.ClusterLoadAssignment{
		ClusterName: cluster,
		Endpoints:   []*endpointv3.LocalityLbEndpoints{{LbEndpoints: []*endpointv3.LbEndpoint{plainLbEndpoint(a)}}},
	}
}
