package chaos

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/xds"
)

// pipeline is Portico's stages in this process, where every resource can be seen.
type pipeline struct {
	t          *testing.T
	config     plan.Config
	planner    *plan.Planner
	translator *envoy.Translator
	server     *xds.Server
	resources  map[xds.Key]proto.Message
}

func newPipeline(t *testing.T, size cost.Envoy) *pipeline {
	t.Helper()
	bind, stats, admin := []netip.Addr{rig.Addr()}, rig.Port(), rig.Port()
	p := &pipeline{
		t: t,
		config: plan.Config{
			BindAddresses: bind, SNIPort: sniPort, TunnelPort: tunnelPort, OwnPorts: []uint16{stats},
			Reserved: plan.DefaultReserved(false), ClusterDomain: "cluster.local", ElectAlone: true, Envoy: size,
			AutoPorts: annotation.PortRange{First: 6999, Last: 7003},
		},
		translator: envoy.NewTranslator(envoy.Options{
			BindAddresses: bind, SNIPort: sniPort, TunnelPort: tunnelPort, StatsPort: stats, AdminPort: admin, AccessLog: true,
		}),
		server:    xds.NewServer(xds.Options{Log: zap.NewNop()}),
		resources: map[xds.Key]proto.Message{},
	}
	p.planner = plan.New(p.config)
	socket := rig.Dir(t) + "/xds"
	l, err := net.Listen("unix", socket)
	rig.Must(t, err)
	go func() { _ = p.server.Serve(t.Context(), l, nil) }()
	rig.StartEnvoy(t, rig.Output(t, rig.Binary(t), "bootstrap", "-xds-address=unix:"+socket, fmt.Sprint("-envoy-admin-port=", admin)))
	return p
}

// apply plans the objects, and waits until Envoy has accepted all of the result.
func (p *pipeline) apply(objects ...runtime.Object) {
	p.t.Helper()
	for _, object := range objects {
		p.planner.Set(p.config.Parse("", object))
	}
	_, changes := p.planner.Flush()
	resources, faults := p.translator.Apply(changes)
	if len(faults) > 0 {
		p.t.Fatalf("invalid resources: %v\n%v", faults, objects)
	}
	var update []xds.Resource
	for _, r := range slices.Concat(resources, p.translator.Tunnels(), p.translator.SNI()) {
		key := xds.Key{Type: r.Type, Name: r.Name}
		if delete(p.resources, key); r.Message != nil {
			p.resources[key] = proto.Clone(r.Message)
		}
		update = append(update, xds.Resource(r))
	}
	diff, err := p.server.Update(slices.Values(update), time.Now())
	rig.Must(p.t, err)
	rig.Eventually(p.t, func() error {
		envoys := p.server.Envoys()
		if len(envoys) == 1 && len(envoys[0].Refused) > 0 {
			p.t.Fatalf("Envoy refuses %v\n%v", envoys[0].Refused, objects)
		}
		if len(envoys) != 1 || envoys[0].Sequence != diff.Sequence {
			return fmt.Errorf("no answer to update %d: %+v\n%v", diff.Sequence, envoys, objects)
		}
		return nil
	})
}

// parts returns the resources, with the shared ones taken apart into what is
// common and what is each Service's.
func (p *pipeline) parts() map[string]proto.Message {
	parts := map[string]proto.Message{}
	for key, m := range p.resources {
		if l, ok := m.(*listenerv3.Listener); ok && key.Name == model.SNIListener {
			for _, chain := range l.FilterChains {
				match := chain.GetFilterChainMatch()
				parts[fmt.Sprint("chain ", match.GetServerNames(), match.GetSourcePrefixRanges())] = chain
			}
			l = proto.CloneOf(l)
			l.FilterChains, m = nil, l
		} else if routes, ok := m.(*routev3.RouteConfiguration); ok {
			for _, host := range routes.VirtualHosts {
				parts["tunnel "+host.Name] = host
			}
			continue
		}
		parts[fmt.Sprint(m.ProtoReflect().Descriptor().Name(), " ", key.Name)] = m
	}
	return parts
}

func bystanders() (objects []runtime.Object) {
	add := func(year int, s *corev1.Service, options ...rig.ServiceOption) {
		s.CreationTimestamp = born(year)
		for _, option := range options {
			option(s)
		}
		objects = append(objects, s, newSlice(s, "pods", fmt.Sprint("10.244.201.", len(objects)+1)))
	}
	add(2020, newService("good", "db", "true, 5432, SNI, Tunneling", rig.TCP("", 80)),
		rig.Annotate("portico/hostnames", "db.example.com, *.shop.example.com"),
		func(s *corev1.Service) { s.Spec.Type, s.Spec.Ports[0].NodePort = corev1.ServiceTypeNodePort, 30080 })
	add(2020, newService("good", "dns", "5353", rig.UDP("", 53)))
	add(2020, newService("good", "pool", "6000", rig.TCP("web", 80)), rig.Annotate("portico/pool-allow", "good"))
	add(2020, newService("good", "member", "false", rig.TCP("web", 80)), rig.Annotate("portico/join", "pool"))
	add(2022, newService("good", "young", "7000, 7001, SNI", rig.TCP("", 80)), rig.Annotate("portico/hostnames", "young.example.com"))
	return objects
}

func TestOneServiceCannotHarmAnother(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, cost.Envoy{})
	p.apply(bystanders()...)
	before := p.parts()

	s, cases := suspects{rand.New(rand.NewPCG(uint64(*seed), 0))}, 200**rounds
	served, won := 0, 0
	for i := range cases {
		service := s.service()
		p.apply(service, s.slice(service, "a"), s.slice(service, "b"))
		outcomes := p.planner.Outcomes()
		suspect := outcomes[len(outcomes)-1]
		if suspect.Service.Name == service.Name && len(suspect.Backends) > 0 {
			served++
		}

		after := p.parts()
		for _, name := range slices.Sorted(maps.Keys(before)) {
			switch {
			case proto.Equal(before[name], after[name]):
			case service.CreationTimestamp.Year() < 2022 && takes(suspect, name):
				won++
			default:
				t.Fatalf("seed %d, case %d: %q changed %s\nfrom %v\nto   %v", *seed, i, service.Annotations, name, before[name], after[name])
			}
		}
	}
	if t.Logf("of %d Services, %d were served, and %d claims were won", cases, served, won); served < cases/4 || won == 0 {
		t.Error("too few to show anything")
	}
}

// takes reports whether a part is the young bystander's, on a port or name that
// the suspect says it holds.
func takes(suspect *model.Outcome, part string) bool {
	held, _ := suspect.Conditions.Get(model.Claims)
	return slices.ContainsFunc(strings.Split(held.Message, ", "), func(claim string) bool {
		return part == "Listener good/young-80:"+strings.TrimSuffix(claim, "/tcp") || part == "chain ["+claim+"] []"
	})
}
