package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
)

// dimensions are the size of a Service in each of the ways that count.
type dimensions struct {
	ports, names, ranges, pods int
	udp, tunnels, checked      bool
}

func (s suspects) dimensions() dimensions {
	size := func(sizes ...int) int { return sizes[s.IntN(len(sizes))] }
	return dimensions{
		ports: size(1, 9, 60), names: size(1, 8), ranges: size(0, 0, 20, 100), pods: size(1, 20, 120),
		udp: s.IntN(3) == 0, tunnels: s.IntN(3) == 0, checked: s.IntN(2) == 0,
	}
}

// objects makes up a Service of those dimensions, and its slice.
func (s dimensions) objects() []runtime.Object {
	list := func(format string, n int) (items []string) {
		for i := range n {
			items = append(items, fmt.Sprintf(format, i+1))
		}
		return items
	}
	port, mode := rig.TCP, "SNI"
	if s.udp {
		port = rig.UDP
	}
	if s.tunnels {
		mode = "Tunneling"
	}
	service := newService("team", "suspect", fmt.Sprintf("2000-%d, %s", 2000+s.ports-1, mode))
	for n := range uint16(s.ports) {
		service.Spec.Ports = append(service.Spec.Ports, port(fmt.Sprint("p", n), 2000+n))
	}
	service.Annotations["portico/hostnames"] = strings.Join(list("p0=h%d.example.com", s.names), ",")
	if s.ranges > 0 {
		service.Annotations["portico/source-ranges"] = strings.Join(list("2001:db8::%d", s.ranges), ",")
	}
	if s.checked {
		service.Annotations["portico/health-check"] = "tcp;interval=100ms"
	}
	return []runtime.Object{service, newSlice(service, "a", list("10.244.200.%d", s.pods)...)}
}

// usage is what the suspect takes of Envoy, going by the resources that were sent.
type usage struct {
	memory                                    int64
	udpListeners, clusters, sniChains, checks int
}

func usageOf(parts map[string]proto.Message) (u usage) {
	for name, m := range parts {
		suspect := strings.Contains(name, "team/suspect")
		switch m := m.(type) {
		case *listenerv3.FilterChain:
			if strings.HasPrefix(name, "chain [h") && m.Filters != nil {
				u.sniChains++
				u.memory += cost.FilterChain
			}
		case *listenerv3.Listener:
			if m.Address.GetSocketAddress().GetProtocol() == corev3.SocketAddress_UDP {
				u.udpListeners++
			}
			if suspect {
				u.memory += cost.Listener + int64(len(m.FilterChains))*cost.FilterChain
			}
		case *clusterv3.Cluster:
			if u.clusters++; !suspect {
				continue
			}
			assignment, hosts := m.LoadAssignment, 0
			if assignment == nil {
				assignment = parts["ClusterLoadAssignment "+m.Name].(*endpointv3.ClusterLoadAssignment)
			}
			for _, tier := range assignment.Endpoints {
				hosts += len(tier.LbEndpoints)
			}
			u.memory += cost.Cluster + int64(hosts)*cost.Endpoint
			for _, check := range m.HealthChecks {
				u.checks += int(time.Duration(hosts) * time.Second / check.Interval.AsDuration())
			}
		}
	}
	return u
}

func TestOneLargeServiceCannotHarmAnother(t *testing.T) {
	t.Parallel()
	size := cost.Envoy{Memory: 24 << 20, Workers: 8}
	p := newPipeline(t, size)
	p.apply(bystanders()...)
	before := p.parts()

	type sample struct {
		dimensions
		message string // of the budget that must apply
	}
	// Without its budget, each of these would break one of the bounds below.
	samples := []sample{
		{dimensions{ports: 60, names: 1, ranges: 20, pods: 1}, "MiB of Envoy's memory;"},
		{dimensions{ports: 60, names: 1, pods: 120}, "each port leads to only"},
		{dimensions{ports: 60, names: 1, pods: 1, udp: true}, "each pair of a UDP port"},
		{dimensions{ports: 1, names: 8, ranges: 100, pods: 1}, "filter chains"},
		{dimensions{ports: 9, names: 1, pods: 20, checked: true}, "pods are checked every"},
	}
	s := suspects{rand.New(rand.NewPCG(uint64(*seed), 1))}
	for range 10 * *rounds {
		samples = append(samples, sample{dimensions: s.dimensions()})
	}
	for i, c := range samples {
		p.apply(c.objects()...)
		after := p.parts()
		for name := range before {
			if !proto.Equal(before[name], after[name]) {
				t.Fatalf("seed %d, case %d: %s changed", *seed, i, name)
			}
		}
		u := usageOf(after)
		if u.memory > size.ServiceMemory() || size.UDPMemory(u.udpListeners, u.clusters) > size.MaxUDPMemory(false) ||
			u.sniChains > cost.MaxSNIChains || u.checks > cost.MaxChecks {
			t.Fatalf("seed %d, case %d: the Service takes %+v", *seed, i, u)
		}
		outcomes := p.planner.Outcomes()
		problems := outcomes[len(outcomes)-1].Problems
		if c.message != "" && !slices.ContainsFunc(problems, func(p model.Problem) bool {
			return p.Reason == model.OverBudget && strings.Contains(p.Message, c.message)
		}) {
			t.Errorf("case %d: no budget says %q: %v", i, c.message, problems)
		}
	}
}
