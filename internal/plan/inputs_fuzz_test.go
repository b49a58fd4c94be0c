package plan

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/envoy"
	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/cost"
	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
)

// fuzzedObjects are those that concern the Service shop/x.
type fuzzedObjects struct {
	service, front       api[*corev1.Service]
	slice                api[*discoveryv1.EndpointSlice]
	namespace            api[*corev1.Namespace]
	assignment, election api[*coordinationv1.Lease]
}

func leaseOfPort(number, resourceVersion, record string) api[*coordinationv1.Lease] {
	return api[*coordinationv1.Lease]{value: &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "portico-port-" + number, ResourceVersion: resourceVersion,
		Labels: map[string]string{model.AssignmentLabel: "portico"}, Annotations: map[string]string{model.RecordAnnotation: record},
	}}}
}

func newFuzzedObjects() *fuzzedObjects {
	const ports = "https=443:30443, ssh=22:30022, dns=53:30053/udp"
	return &fuzzedObjects{
		service: svc("x", ports, "expose: true, auto:ssh, SNI, Tunneling", "expose-pods: 7000-7001:https", "hostnames: https=x.example.com",
			"source-ranges: 10.0.0.0/8").with(createdIn(2024)),
		front: svc("portico/front", "9, 30443").with(func(s *corev1.Service) {
			s.Spec.Type, s.Status.LoadBalancer.Ingress = corev1.ServiceTypeLoadBalancer, []corev1.LoadBalancerIngress{{Hostname: "a.elb.b.amazonaws.com"}}
		}),
		slice:      pods("x", ports, "10.0.0.1 pod=x-0", "10.0.0.2 pod=x-1"),
		namespace:  api[*corev1.Namespace]{value: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}},
		assignment: leaseOfPort("20001", "2", ""),
		election:   elected("x", "x-0=10.0.0.1:22"),
	}
}

// fuzzedInput is one place where text from outside reaches the planner.
type fuzzedInput struct {
	examples []string
	set      func(*fuzzedObjects, string)
}

// annotate reads "KEY: VALUE". A key without a slash is one of ours.
func annotate(meta *metav1.ObjectMeta, text string) {
	for key, value := range svc("x", "", text).value.Annotations {
		metav1.SetMetaDataAnnotation(meta, key, value)
	}
}

var fuzzedInputs = []fuzzedInput{{
	[]string{
		"expose: auto, 5432:ssh, 20000:ssh, 53/udp", "expose: oops", "expsoe: auto", "expose-pods: 5430-5439:ssh", "hostnames: ssh=db.example.com",
		"deny-ranges: 10.1.0.0/16, ::ffff:10.0.0.1", "tls-secret: https=a", "tls-client-ca: a", "tls-alpn: h2, mqtt",
		"tls-client\x1b: a", "health-check: tcp;interval=1s",
		"external-dns.kubernetes.io/hostname: x.example.com",
	},
	func(o *fuzzedObjects, text string) { annotate(&o.service.value.ObjectMeta, text) },
}, {
	[]string{
		"allowed-ports: 7000, 20000-20002", "allowed-hostnames: *.example.com", "max-ports: 2", "deny-ranges: 10.0.0.0/8", "source-ranges: ::/0, x",
		"proxy-protocol: ssh=v2", "idle-timeout: 1h", "health-check: http:80/", "max-port: 1",
	},
	func(o *fuzzedObjects, text string) { annotate(&o.namespace.value.ObjectMeta, text) },
}, {
	[]string{
		"front-max-ports: 2", "front-protocols: UDP", "front-pinned-ports: 1, 5432", `front-refused: {"ports":3,"cause":"quota"}`,
		"service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: a=b, preserve_client_ip.enabled=false",
	},
	func(o *fuzzedObjects, text string) { annotate(&o.front.value.ObjectMeta, text) },
}, {
	[]string{"5432/tcp, 20000+20001/tcp, 30443/tcp, db.example.com"},
	func(o *fuzzedObjects, text string) { o.service.with(holding(text)) },
}, {
	[]string{`{"number":20001,"service":"shop/x","servicePort":22,"protocols":["TCP"]}`},
	func(o *fuzzedObjects, text string) { o.assignment.value.Annotations[model.RecordAnnotation] = text },
}, {
	[]string{`{"service":"shop/x","uid":"shop/x","active":{"pod":"x-0","targets":{"ssh":"10.0.0.1:22"}},"deposed":[{"pod":"x-1","targets":{"ssh":"[fd00::2]:22"}}]}`},
	func(o *fuzzedObjects, text string) {
		annotate(&o.service.value.ObjectMeta, "active: elect")
		o.election.value.Annotations[model.RecordAnnotation] = text
	},
}, {
	[]string{"x-1", "y-00", "x-4294967296"},
	func(o *fuzzedObjects, text string) { o.slice.value.Endpoints[0].TargetRef.Name = text },
}, {
	[]string{"a b"},
	func(o *fuzzedObjects, text string) {
		for i, zone := range strings.SplitN(text, " ", 2) {
			o.slice.value.Endpoints[i].Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zone}}}
		}
	},
}, {
	[]string{"db.example.com.", "10.0.0.9", "db.bank.svc.cluster.local"},
	func(o *fuzzedObjects, text string) {
		o.service.value.Spec.Type, o.service.value.Spec.ExternalName = corev1.ServiceTypeExternalName, text
	},
}}

// With every feature on, and whatever two inputs hold: the order of arrival does not matter, no port or
// name is given twice, Envoy's own rules accept the result, and a Service in another namespace keeps what it has.
func FuzzInputs(f *testing.F) {
	for i, input := range fuzzedInputs {
		for _, example := range input.examples {
			f.Add(uint8(i), example, uint8(0), "tls-secret: https=a")
		}
	}
	f.Add(uint8(3), "5432/tcp, 20000/tcp, db.example.com", uint8(0), "expose: oops")
	config := testConfig()
	config.AutoPorts, config.NamespacePolicy, config.NamespacesOptional = annotation.PortRange{First: 20000, Last: 20003}, true, true
	config.Keys, config.Envoy, config.Locality.Zone = keyring.New(), cost.Envoy{Memory: 16 << 20, Workers: 2}, "a"
	config.ExternalNames, config.BackendCIDRs = true, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")}
	bystander := given(
		svc("bank/db", "5432", "expose: 5432, auto, SNI", "hostnames: db.example.com").with(createdIn(2020)).with(holding("5432/tcp, 20000/tcp, db.example.com")),
		pods("bank/db", "5432", "10.0.1.1"),
		leaseOfPort("20000", "1", `{"number":20000,"service":"bank/db","servicePort":5432,"protocols":["TCP"]}`))
	alone := planAll(config, bystander).Outcomes()[0]

	f.Fuzz(func(t *testing.T, input1 uint8, text1 string, input2 uint8, text2 string) {
		o := newFuzzedObjects()
		fuzzedInputs[int(input1)%len(fuzzedInputs)].set(o, text1)
		fuzzedInputs[int(input2)%len(fuzzedInputs)].set(o, text2)
		objects := append(given(o.service, o.front, o.slice, o.namespace, o.assignment, o.election), bystander...)
		outcomes := planAll(config, objects).Outcomes()

		backwards := New(config)
		for _, object := range slices.Backward(objects) {
			backwards.Set(object.fact(&config))
			backwards.Flush()
		}
		if other := backwards.Outcomes(); !reflect.DeepEqual(outcomes, other) {
			t.Errorf("the order of arrival matters:\n%s", diffOutcomes(outcomes, other))
		}
		if err := checkDistinct(outcomes); err != nil {
			t.Error(err)
		}
		if _, err := envoy.Static(envoy.Options{SNIPort: config.SNIPort, TunnelPort: config.TunnelPort, StatsPort: 8002, AdminPort: 9001}, outcomes); err != nil {
			t.Error(err)
		}
		if now := outcomes[0]; !reflect.DeepEqual(alone.Frontends, now.Frontends) || !reflect.DeepEqual(alone.Backends, now.Backends) {
			t.Errorf("the bystander has changed:\n%s", diffOutcomes([]*model.Outcome{alone}, outcomes[:1]))
		}
		for _, outcome := range outcomes {
			for _, p := range outcome.Problems {
				if p.Message != model.Text(p.Message, 4096) {
					t.Errorf("the message %q is not one short line", p.Message)
				}
			}
		}
	})
}
