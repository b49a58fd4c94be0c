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
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
)

// large makes up a Service, and its slice, that is large in any of the ways that count.
func (s suspects) large() []runtime.Object {
	size := func(sizes ...int) int { return sizes[s.IntN(len(sizes))] }
	list := func(format string, n int) (items []string) {
		for i := range n {
			items = append(items, fmt.Sprintf(format, i+1))
		}
		return items
	}
	ports, port := size(1, 9, 60), []func(string, uint16) corev1.ServicePort{rig.TCP, rig.TCP, rig.UDP}[s.IntN(3)]
	service := newService("team", "suspect", fmt.Sprintf("2000-%d, %s", 2000+ports-1, s.oneOf("SNI", "SNI", "Tunneling")))
	for n := range uint16(ports) {
		service.Spec.Ports = append(service.Spec.Ports, port(fmt.Sprint("p", n), 2000+n))
	}
	service.Annotations["portico/hostnames"] = strings.Join(list("p0=h%d.example.com", size(1, 8)), ",")
	if ranges := size(0, 0, 20, 100); ranges > 0 {
		service.Annotations["portico/source-ranges"] = strings.Join(list("2001:db8::%d", ranges), ",")
	}
	if s.IntN(2) == 0 {
		service.Annotations["portico/health-check"] = "tcp;interval=100ms"
	}
	return []runtime.Object{service, newSlice(service, "a", list("10.244.200.%d", size(1, 20, 120))...)}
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
	size := cost.Envoy{Memory: 12 << 20, Workers: 1}
	p := newPipeline(t, size)
	p.apply(bystanders()...)
	before := p.parts()

	s, cases, limited := suspects{rand.New(rand.NewPCG(uint64(*seed), 1))}, 15**rounds, 0
	for i := range cases {
		p.apply(s.large()...)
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
		if slices.ContainsFunc(outcomes[len(outcomes)-1].Problems, func(p model.Problem) bool { return p.Reason == model.OverBudget }) {
			limited++
		}
	}
	if t.Logf("%d of %d Services were over a budget", limited, cases); limited == 0 {
		t.Error("too few to show anything")
	}
}
