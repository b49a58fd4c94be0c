package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

func frontConfig() Config {
	config := testConfig()
	config.Fronts = []model.Name{{Namespace: "sys", Name: "a"}, {Namespace: "sys", Name: "b"}}
	return config
}

func TestPlace(t *testing.T) {
	limit := func(n int) string { return fmt.Sprint("front-max-ports: ", n) }
	chosen := func(name, ports string, annotations ...string) api[*corev1.Service] {
		return svc(name, "80", append(annotations, "expose: "+ports)...)
	}
	dns := svc("dns", "t=53, u=53/udp", "expose: 53")
	for _, tt := range []struct {
		name    string
		objects []object
		want    string // each front's entries afterwards, then the ports without room
	}{
		{"the first with room", given(svc("sys/a", "9", limit(2)), svc("sys/b", "9"), chosen("x", "10"), chosen("y", "11")), "9 10 | 9 11 |"},
		{"no move to a free place", given(svc("sys/a", "9, 10"), svc("sys/b", "9, 11"), chosen("y", "11")), "9 | 9 11 |"},
		{"a freed place is used at once", given(svc("sys/a", "9, 10", limit(2)), chosen("y", "11")), "9 11 |"},
		{"together", given(svc("sys/a", "9", limit(2)), svc("sys/b", "9"), chosen("x", "10-11:80")), "9 | 9 10 11 |"},
		{"beside its other ports", given(svc("sys/a", "9"), svc("sys/b", "9, 10"), chosen("x", "10-11:80")), "9 | 9 10 11 |"},
		{"apart if it must be", given(svc("sys/a", "9", limit(3)), svc("sys/b", "9", limit(3)), chosen("x", "10-12:80")), "9 10 11 | 9 12 |"},
		{"all or none, the smallest first", given(svc("sys/a", "9", limit(3)), chosen("x", "10-11:80"), chosen("y", "12")), "9 12 | 10 11"},
		{"by protocol", given(svc("sys/a", "9", "front-protocols: udp"), svc("sys/b", "9", "front-protocols: TCP"), dns), "9/udp 53/udp | 9 53 |"},
		{"one protocol has no front", given(svc("sys/a", "9, 53/udp", "front-protocols: TCP"), dns), "9 53 | 53/udp"},
		{"a lowered limit", given(svc("sys/a", "9, 10, 11", limit(2)), svc("sys/b", "9"), chosen("x", "10-12:80")), "9 10 11 | 9 12 |"},
		{"on two fronts", given(svc("sys/a", "9, 10, 11", limit(2)), svc("sys/b", "9, 10, 11"), chosen("x", "10-11:80")), "9 10 | 9 11 |"},
		{"pinned ports count", given(svc("sys/a", "9", limit(3), "front-pinned-ports: 1, 99"), chosen("x", "10"), chosen("y", "99")), "1 9 99 | 10"},
		{"a pinned port gets the last place", given(svc("sys/a", "9", limit(2), "front-pinned-ports: 1, 2, 3, 4, 99"), chosen("x", "10")), "1 9 | 10"},
		{"an invalid front", given(svc("sys/a", "9, 10", "front-pinned-ports: 1, 8002"), chosen("y", "11")), "9 10 | 11"},
		{"a refusal", given(svc("sys/a", "9", `front-refused: {"ports":4}`), chosen("x", "10-11:80"), chosen("y", "12")), "9 12 | 10 11"},
		{"closed by a typo", given(svc("sys/a", "9, 10"), chosen("x", "10-11:80", "source-ranges: oops")), "9 10 |"},
		{"a typo beside a nodePort", given(svc("sys/a", "9, 30080"), svc("x", "80:30080", "expose: ture")), "9 30080 |"},
	} {
		var fronts []*model.Front
		var requests []PortRequest
		for _, o := range planAll(frontConfig(), tt.objects).Outcomes() {
			if requests = append(requests, PortRequestOf(o)); o.Front != nil {
				fronts = append(fronts, o.Front)
			}
		}
		placement := Place(fronts, nil, requests, RetryNone)
		var got []string
		describe := func(ports []model.Port) {
			slices.SortFunc(ports, model.Port.Compare)
			got = append(got, strings.NewReplacer("/tcp", "", "[", "", "]", "").Replace(fmt.Sprint(ports)))
		}
		for _, f := range fronts {
			ports := placement.Fronts[f.Service].Keep.UnsortedList()
			for _, request := range placement.Fronts[f.Service].Add {
				ports = append(ports, request.Ports...)
			}
			describe(ports)
		}
		describe(slices.Concat(slices.Collect(maps.Values(placement.NoRoom))...))
		if got := words(strings.Join(got, " | ")); got != tt.want {
			t.Errorf("%s: got %s, want %s", tt.name, got, tt.want)
		}
	}
}

func withIngress(ingress corev1.LoadBalancerIngress) func(*corev1.Service) {
	return func(s *corev1.Service) { s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress} }
}

func TestBalancerErrors(t *testing.T) {
	const mixed, ip = corev1.LoadBalancerPortsErrorReason, "192.0.2.1"
	for _, tt := range []struct {
		name, ports, reason string
		ingress             *corev1.LoadBalancerIngress
		want                string
	}{
		{"of one port", "9, 80", "", &corev1.LoadBalancerIngress{IP: ip, Ports: []corev1.PortStatus{{Port: 9}, {Port: 80, Error: new("Taken")}}}, "80/tcp Taken"},
		{"of no port", "9, 80", "Other", &corev1.LoadBalancerIngress{IP: ip}, "9/tcp words 80/tcp words"},
		{"of the ports that are not listed", "9, 80", "Other", &corev1.LoadBalancerIngress{IP: ip, Ports: []corev1.PortStatus{{Port: 9}}}, "80/tcp words"},
		{"mixed after it was made", "9, 53/udp, 80", mixed, &corev1.LoadBalancerIngress{IP: ip}, "53/udp words 80/tcp words"},
		{"mixed from the start", "9, 53/udp", mixed, nil, "9/tcp words 53/udp words"},
		{"no longer mixed", "9, 80", mixed, nil, ""},
	} {
		front, config := svc("sys/a", tt.ports), frontConfig()
		if tt.reason != "" {
			front.value.Status.Conditions = []metav1.Condition{{Type: corev1.LoadBalancerPortsError, Status: metav1.ConditionTrue, Reason: tt.reason, Message: "words"}}
		}
		if tt.ingress != nil {
			front.with(withIngress(*tt.ingress))
		}
		_, fact := front.fact(&config)
		var got []string
		for _, p := range fact.(*service).ports {
			text := fact.(*service).front.Ports[p.Port].Error
			got = append(got, when(text != "", "%s %s", p.Port, text))
		}
		if words(got...) != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}

func TestPortsThatTheBalancerDoesNotList(t *testing.T) {
	for _, tt := range []struct {
		name   string
		listed []corev1.PortStatus
		want   bool
	}{
		{"it lists none", nil, false},
		{"it lists only errors", []corev1.PortStatus{{Port: 9, Error: new("Taken")}}, false},
		{"it lists the others", []corev1.PortStatus{{Port: 9}}, true},
		{"it lists an earlier protocol", []corev1.PortStatus{{Port: 9}, {Port: 80, Protocol: corev1.ProtocolUDP}}, false},
	} {
		config := frontConfig()
		_, fact := svc("sys/a", "9, 80").with(withIngress(corev1.LoadBalancerIngress{Hostname: "a.example", Ports: tt.listed})).fact(&config)
		if got := fact.(*service).front.Ports[model.Port{Number: 80, Protocol: model.TCP}].Unlisted; got != tt.want {
			t.Errorf("%s: Unlisted is %t for port 80", tt.name, got)
		}
	}
}

func TestRangesBehindAProxy(t *testing.T) {
	const (
		aws          = "service.beta.kubernetes.io/aws-load-balancer-"
		classic, nlb = "a-1.eu-west-1.elb.amazonaws.com", "a-1.elb.eu-west-1.amazonaws.com"
	)
	db := svc("db", "5432", "expose: 5432", "source-ranges: 10.0.0.0/8")
	front := func(hostname, ports string, annotations ...string) api[*corev1.Service] {
		return svc("portico/front", ports, annotations...).with(loadBalancer).with(localTraffic).with(withIngress(corev1.LoadBalancerIngress{Hostname: hostname}))
	}
	quiet := []string{"5432/tcp ...", "Claims=..."}
	warned := []string{quiet[0], "warning RangesBypassable: the load balancer of the front Service portico/front is a proxy...", quiet[1]}
	runCases(t, []planCase{
		{name: "a classic ELB", objects: given(db, front(classic, "5432")), want: warned},
		{name: "with PROXY protocol", config: func(c *Config) { c.AcceptProxy = true }, objects: given(db, front(classic, "5432")), want: quiet},
		{name: "that does not have the port", objects: given(db, front(classic, "9")), want: quiet},
		{name: "an NLB", objects: given(db, front(nlb, "5432")), want: quiet},
		{name: "an NLB to pods", objects: given(db, front(nlb, "5432", aws+"nlb-target-type: ip")), want: warned},
		{name: "that keeps addresses", want: quiet,
			objects: given(db, front(nlb, "5432", aws+"nlb-target-type: ip", aws+"target-group-attributes: preserve_client_ip.enabled=true"))},
		{name: "an NLB with no nodePorts", want: warned,
			objects: given(db, front(nlb, "5432").with(func(s *corev1.Service) { s.Spec.AllocateLoadBalancerNodePorts = new(false) }))},
		{name: "an NLB that hides them on one port", want: warned, objects: given(db, front(nlb, "5432",
			aws+"target-group-attributes: preserve_client_ip.enabled=true", aws+"target-group-attributes.5432: a=b, preserve_client_ip.enabled=False"))},
		{name: "a dual-stack NLB", objects: given(db, front(nlb, "5432", aws+"ip-address-type: dualstack")), want: warned},
		{name: "Hetzner", objects: given(db, front("", "5432", "load-balancer.hetzner.cloud/location: fsn1")), want: warned},
	})
}

func TestANewPortOnAFrontReplansOnlyItsService(t *testing.T) {
	config := frontConfig()
	restricted := func(name, port string) object { return svc(name, port, "expose: "+port, "source-ranges: 10.0.0.1") }
	p := planAll(config, given(restricted("x", "10"), restricted("y", "11"), svc("sys/a", "10").with(loadBalancer)))
	p.Set(svc("sys/a", "10, 11").with(loadBalancer).fact(&config))
	if got := slices.SortedFunc(maps.Keys(p.dirty), Key.compare); len(got) != 2 || got[0].name != "shop/y" {
		t.Errorf("it replans %v, want shop/y and the front", got)
	}
}
