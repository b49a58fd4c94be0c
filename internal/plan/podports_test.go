package plan

import (
	"reflect"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

func TestPodPorts(t *testing.T) {
	const (
		port0, port1, port2 = "9094/tcp shop/kafka-9092:9094 -> shop/kafka-9092:0", "9095/tcp shop/kafka-9092:9095 -> shop/kafka-9092:1", "9096/tcp shop/kafka-9092:9096 -> shop/kafka-9092:2"
		pod0, pod1, pod2    = "backend shop/kafka-9092:0 ", "backend shop/kafka-9092:1 ", "backend shop/kafka-9092:2 "
		claims              = "Claims=true Held: 9094/tcp, 9095/tcp, 9096/tcp"
	)
	kafka := func(annotations ...string) object {
		return svc("kafka", "kafka=9092, admin=80", append(annotations, "expose-pods: 9094-9096:kafka")...)
	}
	brokers := func(list ...string) object { return pods("kafka", "kafka=9092, admin=80", list...) }
	withPorts := func(lines ...string) []string { return append([]string{port0, port1, port2}, lines...) }
	runCases(t, []planCase{
		{name: "by ordinal, with room to grow", objects: given(kafka(), brokers("10.0.0.1 pod=kafka-1", "10.0.0.2 pod=kafka-0")),
			want: withPorts(pod0+"[10.0.0.2:9092]", pod1+"[10.0.0.1:9092]", pod2+"[]", claims)},
		{name: "an unready or missing pod has no stand-in", objects: given(kafka(), brokers("10.0.0.1 pod=kafka-0 unready", "10.0.0.3 pod=kafka-2")),
			want: withPorts(pod0+"[]", pod1+"[]", pod2+"[10.0.0.3:9092]", "NoReadyEndpoints: no pod is ready for 9094/tcp, 9095/tcp;...", claims)},
		{name: "no pod at all", objects: given(kafka()), want: withPorts(pod0+"[]", pod1+"[]", pod2+"[]", "NoReadyEndpoints: ...", claims)},
		{name: "a terminating pod serves until it is replaced", objects: given(kafka(),
			brokers("10.0.0.1 pod=kafka-1 terminating", "10.0.0.2 pod=kafka-2 terminating", "10.0.0.3 pod=kafka-2")),
			want: withPorts(pod0+"[]", pod1+"[10.0.0.1:9092]", pod2+"[10.0.0.3:9092]", claims)},
		{name: "two pods with one ordinal", objects: given(kafka(), brokers("10.0.0.1 pod=kafka-0", "10.0.0.2 pod=zk-0", "10.0.0.3 pod=kafka-1")),
			want: withPorts(pod0+"[]", pod1+"[]", pod2+"[]", "NoReadyEndpoints: ...StatefulSets (kafka, zk)...", claims)},
		{name: "another StatefulSet's pod does not stand in", objects: given(kafka(), brokers("10.0.0.2 pod=zk-0", "10.0.0.3 pod=kafka-1")),
			want: withPorts(pod0+"[]", pod1+"[]", pod2+"[]", "NoReadyEndpoints: ...StatefulSets (kafka, zk)...", claims)},
		{name: "a Deployment's pod with digits at the end is no StatefulSet", objects: given(kafka(), brokers("10.0.0.1 pod=kafka-0", "10.0.0.2 pod=ui-7d4b9-24567")),
			want: withPorts(pod0+"[10.0.0.1:9092]", pod1+"[]", pod2+"[]", "warning PodWithoutPort: ...", claims)},
		{name: "a typo in the choice of pods closes only the other ports", objects: given(kafka("expose: 80", "clusters: local >"), brokers("10.0.0.1 pod=kafka-0")),
			want: withPorts(pod0+"[10.0.0.1:9092]", pod1+"[]", pod2+"[]", "InvalidAnnotation: portico/clusters: ...closed, except for the ports of single pods", "Claims=...")},
		{name: "one in who may connect closes all", objects: given(kafka("active: elcet", "source-ranges: x"), brokers("10.0.0.1 pod=kafka-0")),
			want: []string{"InvalidAnnotation: portico/source-ranges: ...", "InvalidAnnotation: portico/active: ...", claims}},
		{name: "pods without a port", objects: given(kafka(), brokers("10.0.0.1 pod=kafka-3", "10.0.0.2 pod=kafka-01", "10.0.0.3", "10.0.0.4 pod=7")),
			want: withPorts("warning PodWithoutPort: ...kafka-3, since 9094-9096 ends at ordinal 2...", "warning PodWithoutPort: ...10.0.0.3, 7, kafka-01: ...", claims)},
		{name: "traffic settings apply", objects: given(
			svc("kafka", "9092", "expose-pods: 9092", "source-ranges: 192.0.2.0/24", "idle-timeout: 1m", "proxy-protocol: v2", "max-connections: 5", "health-check: tcp:80"),
			pods("kafka", "9092", "10.0.0.1 pod=kafka-0")),
			want: []string{"9092/tcp shop/kafka-9092 -> shop/kafka-9092:0 from [192.0.2.0/24] idle 1m0s", pod0 + "[10.0.0.1:9092?80] max 5 v2 check ...", "Claims=..."}},
		{name: "a standby has its port beside the active pod's", objects: given(
			svc("db", "5432", "expose: 5432", "expose-pods: 6000-6001", "active: probe", "health-check: tcp"), pods("db", "5432", "10.0.0.1 pod=db-0", "10.0.0.2 pod=db-1")),
			want: []string{"5432/tcp ...", "6000/tcp ...", "6001/tcp ...", "backend shop/db-5432 ... check ...",
				"backend shop/db-5432:0 [10.0.0.1:5432]", "backend shop/db-5432:1 [10.0.0.2:5432]", "Claims=..."}},
		{name: "a pool's members get nothing", objects: given(kafka("pool-allow: *"), brokers("10.0.0.1 pod=kafka-0"),
			svc("other", "kafka=9092", "join: kafka"), pods("other", "kafka=9092", "10.0.0.2 pod=kafka-0", "10.0.0.3 pod=kafka-1")),
			want: withPorts(pod0+"[10.0.0.1:9092]", pod1+"[]", pod2+"[]", "warning SettingIgnored: portico/pool-allow has no effect on the ports of single pods", claims)},
		{name: "TCP and UDP", objects: given(svc("dns", "t=53, u=53/udp", "expose-pods: 5300")),
			want: []string{"5300/tcp shop/dns-53:5300 -> shop/dns-53:0", "5300/udp shop/dns-53-udp:5300 -> shop/dns-53-udp:0 idle 5s", "Claims=..."}},
		{name: "a lost port moves no other", objects: given(svc("kafka", "9092", "expose-pods: 9094-9096").with(createdIn(2022)), svc("old", "9095", "expose: 9095").with(createdIn(2021))),
			want: []string{port0, port2, "PortInUse: 9095/tcp is held by shop/old...", "Claims=true Held: 9094/tcp, 9096/tcp"}},
		{name: "an overlap with a chosen port", objects: given(kafka("expose: 9095:admin")),
			want: []string{port0, "9095/tcp shop/kafka-80:9095 -> shop/kafka-80", port2, "PortInUse: 9095/tcp already maps...", claims}},
		{name: "a typo keeps the range", objects: given(svc("kafka", "9092", "expose-pods: 9094..9096").with(holding("9094/tcp, 9095/tcp, 9096/tcp"))),
			want: []string{"InvalidAnnotation: portico/expose-pods: ...the Service is closed", claims}},
		{name: "so does one in the port's name", objects: given(svc("kafka", "kafka=9092", "expose-pods: 9094-9096:kafak").with(holding("9094/tcp, 9095/tcp, 9096/tcp"))),
			want: []string{"InvalidAnnotation: ...no Service port fits 9094-9096; the Service has 9092/tcp (kafka)...", claims}},
		{name: "another installation's key", config: func(c *Config) { c.Name = "edge" }, objects: given(kafka())},
		{name: "an installation's own key", config: func(c *Config) { c.Name = "edge" }, objects: given(svc("kafka", "9092", "edge/expose-pods: 9094")),
			want: []string{port0, "Claims=..."}},
		{name: "the front Service", objects: given(svc("portico/front", "9", "expose-pods: 9094")), want: []string{"ModeDisabled: ...remove portico/expose-pods"}},
		{name: "envoy-manager", config: func(c *Config) { c.NodePortProxy = true }, objects: given(kafka()), want: []string{"ModeDisabled: ..."}},
	})
}

func TestScalingChangesNoFrontend(t *testing.T) {
	config := testConfig()
	p := New(config)
	p.Set(svc("kafka", "9092", "expose-pods: 9094-9103").fact(&config))
	p.Flush()
	p.Set(pods("kafka", "9092", "10.0.0.1 pod=kafka-0", "10.0.0.2 pod=kafka-1").fact(&config))
	changes, _ := p.Flush()
	if before, after := changes[0].Sides(); len(after.Frontends) != 10 || len(before.Backends) != 10 || !reflect.DeepEqual(before.Frontends, after.Frontends) {
		t.Errorf("the Frontends went from %v to %v", before.Frontends, after.Frontends)
	}
}

func TestATypoInTheChoiceOfPodsChangesNoPodPort(t *testing.T) {
	for valid, typo := range map[string]string{"active: probe": "active: prboe", "clusters: local": "clusters: local >", "pool-allow: *": "pool-allow: a b/c/d"} {
		var outcomes []*model.Outcome
		for _, setting := range []string{valid, typo} {
			db := svc("db", "5432", "expose-pods: 6000-6001", "health-check: tcp", setting)
			outcomes = append(outcomes, outcomeOf(planAll(testConfig(), given(db, pods("db", "5432", "10.0.0.1 pod=db-0", "10.0.0.2 pod=db-1"))), "db"))
		}
		before, after := outcomes[0], outcomes[1]
		if after.Problems[0].Reason != model.InvalidAnnotation || !reflect.DeepEqual(before.Frontends, after.Frontends) || !reflect.DeepEqual(before.Backends, after.Backends) {
			t.Errorf("%s gives %q, and %s gives %q", valid, describe(before), typo, describe(after))
		}
	}
}
