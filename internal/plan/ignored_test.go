package plan

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/internal/model"
)

// treatment is what Portico does with a field of a Service.
type treatment string

const (
	honoured  treatment = "honoured"
	warned    treatment = "warned about"
	noMeaning treatment = "without effect or warning"
)

// specFields has an edit for each field of ServiceSpec and ServicePort, by its path.
var specFields = map[string]struct {
	want treatment
	edit func(*corev1.ServiceSpec)
}{
	"ports.name":               {honoured, func(s *corev1.ServiceSpec) { s.Ports[0].Name = "http" }},
	"ports.protocol":           {honoured, func(s *corev1.ServiceSpec) { s.Ports[0].Protocol = corev1.ProtocolUDP }},
	"ports.port":               {honoured, func(s *corev1.ServiceSpec) { s.Ports[0].Port = 81 }},
	"ports.targetPort":         {honoured, func(s *corev1.ServiceSpec) { s.Ports[0].TargetPort = intstr.FromInt32(81) }},
	"ports.nodePort":           {honoured, func(s *corev1.ServiceSpec) { s.Ports[0].NodePort = 30081 }},
	"selector":                 {honoured, func(s *corev1.ServiceSpec) { s.Selector = map[string]string{"app": "other"} }},
	"type":                     {honoured, func(s *corev1.ServiceSpec) { s.Type = corev1.ServiceTypeNodePort }},
	"sessionAffinity":          {honoured, func(s *corev1.ServiceSpec) { s.SessionAffinity = corev1.ServiceAffinityNone }},
	"loadBalancerSourceRanges": {honoured, func(s *corev1.ServiceSpec) { s.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} }},
	"loadBalancerClass":        {honoured, func(s *corev1.ServiceSpec) { s.LoadBalancerClass = new("example.com/other") }},
	"externalTrafficPolicy":    {honoured, func(s *corev1.ServiceSpec) { s.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal }},
	"publishNotReadyAddresses": {honoured, func(s *corev1.ServiceSpec) { s.PublishNotReadyAddresses = true }},
	"ipFamilies":               {honoured, func(s *corev1.ServiceSpec) { s.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol} }},

	"loadBalancerIP": {warned, func(s *corev1.ServiceSpec) { s.LoadBalancerIP = "192.0.2.1" }},
	"externalIPs":    {warned, func(s *corev1.ServiceSpec) { s.ExternalIPs = []string{"192.0.2.1"} }},
	// On a Service of that type this is honoured: see TestExternalNames.
	"externalName": {warned, func(s *corev1.ServiceSpec) { s.ExternalName = "db.example.com" }},
	// With -zone this is honoured, through the hints that Kubernetes writes for it: see TestHints.
	"trafficDistribution": {warned, func(s *corev1.ServiceSpec) {
		s.TrafficDistribution = new(corev1.ServiceTrafficDistributionPreferSameZone)
	}},
	"sessionAffinityConfig": {warned, func(s *corev1.ServiceSpec) { s.SessionAffinityConfig.ClientIP.TimeoutSeconds = new(int32(60)) }},

	// These are about the cluster IP, and Envoy connects to the pods directly.
	"clusterIP":             {noMeaning, func(s *corev1.ServiceSpec) { s.ClusterIP = corev1.ClusterIPNone }},
	"clusterIPs":            {noMeaning, func(s *corev1.ServiceSpec) { s.ClusterIPs = []string{"10.96.0.9"} }},
	"internalTrafficPolicy": {noMeaning, func(s *corev1.ServiceSpec) { s.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal) }},
	// These tell the API server how to fill in ipFamilies and ports.nodePort.
	"ipFamilyPolicy":                {noMeaning, func(s *corev1.ServiceSpec) { s.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack) }},
	"allocateLoadBalancerNodePorts": {noMeaning, func(s *corev1.ServiceSpec) { s.AllocateLoadBalancerNodePorts = new(false) }},
	// The API server allocates this port, and kube-proxy answers on it.
	"healthCheckNodePort": {noMeaning, func(s *corev1.ServiceSpec) { s.HealthCheckNodePort = 30099 }},
	// Envoy passes bytes on, whatever protocol they are in.
	"ports.appProtocol": {noMeaning, func(s *corev1.ServiceSpec) { s.Ports[0].AppProtocol = new("kubernetes.io/h2c") }},
}

func fieldPaths[T any](prefix string) (paths []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Type == reflect.TypeFor[[]corev1.ServicePort]() {
			paths = append(paths, fieldPaths[corev1.ServicePort](name+".")...)
		} else {
			paths = append(paths, prefix+name)
		}
	}
	return paths
}

// planWithSpec plans an edited Service on a node. It has a ready pod and an unready one.
func planWithSpec(kind corev1.ServiceType, edit func(*corev1.ServiceSpec)) *model.Outcome {
	web := svc("web", "80:30080", "expose: true").with(loadBalancer).with(func(s *corev1.Service) {
		s.Spec.Type, s.Spec.Selector = kind, map[string]string{"app": "web"}
		s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		s.Spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{
			ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(corev1.DefaultClientIPServiceAffinitySeconds)},
		}
		edit(&s.Spec)
	})
	config := testConfig()
	config.NodeName = "n"
	return planAll(config, given(web, podOf("web", "a", "10.0.0.1", true), podOf("web", "b", "10.0.0.2", false))).Outcomes()[0]
}

func podOf(app, name, ip string, isReady bool) api[*corev1.Pod] {
	p := &corev1.Pod{ObjectMeta: metaOf(name), Status: corev1.PodStatus{PodIP: ip}}
	p.Labels = map[string]string{"app": app}
	if isReady {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return api[*corev1.Pod]{value: p}
}

// A newer k8s.io/api that adds a field fails this test until the field is dealt with.
func TestNoFieldIsIgnoredSilently(t *testing.T) {
	paths := fieldPaths[corev1.ServiceSpec]("")
	if len(paths) < len(specFields) {
		t.Errorf("specFields lists more than these fields: %v", paths)
	}
	for _, path := range paths {
		field, listed := specFields[path]
		if !listed {
			t.Errorf("spec.%s is not in specFields: honour it, warn of it in warnOfIgnoredFields, or say why it means nothing to a proxy", path)
			continue
		}
		kind := corev1.ServiceTypeLoadBalancer
		if path == "ports.nodePort" {
			kind = corev1.ServiceTypeNodePort
		}
		before, after := planWithSpec(kind, func(*corev1.ServiceSpec) {}), planWithSpec(kind, field.edit)
		namesField := func(p model.Problem) bool { return p.Warning && strings.HasPrefix(p.Message, "spec."+path+" ") }
		hasWarning := slices.ContainsFunc(after.Problems, namesField) && !slices.ContainsFunc(before.Problems, namesField)
		before.Problems, after.Problems = nil, nil
		got := noMeaning
		switch changed := !reflect.DeepEqual(before, after); {
		case changed && hasWarning:
			got = "both honoured and warned about"
		case changed:
			got = honoured
		case hasWarning:
			got = warned
		}
		if got != field.want {
			t.Errorf("spec.%s is %s, want %s", path, got, field.want)
		}
	}
}

func TestFieldsThatAreIgnoredOnlySometimes(t *testing.T) {
	web := func(annotations ...string) api[*corev1.Service] { return svc("web", "80", annotations...) }
	ignored := func(field string) []string {
		return []string{"80/tcp ...", "warning SettingIgnored: " + field + " has no effect ...", "Claims=..."}
	}
	quiet := []string{"80/tcp ...", "Claims=..."}
	affinity := func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP }
	ranges := func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} }
	otherBalancer := func(s *corev1.Service) {
		s.Spec.Type, s.Spec.LoadBalancerIP = corev1.ServiceTypeLoadBalancer, "192.0.2.1"
	}
	runCases(t, []planCase{
		{name: "Local without nodes", objects: given(web().with(loadBalancer).with(localTraffic)), want: ignored("spec.externalTrafficPolicy")},
		{name: "Local on a chosen port", objects: given(web("expose: 80").with(localTraffic)), want: ignored("spec.externalTrafficPolicy")},
		{name: "affinity and another balance", objects: given(web("expose: 80", "balance: round-robin").with(affinity)), want: ignored("spec.sessionAffinity")},
		{name: "affinity and the same balance", objects: given(web("expose: 80", "balance: source-ip").with(affinity)), want: quiet},
		{name: "two lists of ranges", objects: given(web("source-ranges: 10.0.0.0/8").with(loadBalancer).with(ranges)), want: ignored("spec.loadBalancerSourceRanges")},
		{name: "another controller's LoadBalancer", want: quiet,
			objects: given(web("expose: 80", "source-ranges: 10.0.0.0/8").with(otherBalancer).with(localTraffic).with(ranges))},
		{name: "expose false on our LoadBalancer", objects: given(web("expose: False").with(loadBalancer)), want: ignored(`portico/expose: "false"`)},
		{name: "expose false on another", objects: given(web("expose: false").with(otherBalancer))},
	})
}

func TestFQDNSlices(t *testing.T) {
	const warning = "warning SettingIgnored: the EndpointSlice web#names is ignored: ...FQDN..."
	names := pods("web#names", "80", "db.example.com").with(func(s *discoveryv1.EndpointSlice) { s.AddressType = discoveryv1.AddressTypeFQDN })
	selects := func(s *corev1.Service) { s.Spec.Selector = map[string]string{"app": "web"} }
	runCases(t, []planCase{
		{name: "the advice names the cause", objects: given(svc("web", "80", "expose: 80"), names),
			want: []string{"80/tcp ...", "backend shop/web-80 []", "NoReadyEndpoints: ...of type FQDN...", warning, "Claims=..."}},
		{name: "the next source is still read", objects: given(svc("web", "80", "expose: 80").with(selects), names, podOf("web", "a", "10.0.0.1", true)),
			want: []string{"80/tcp ...", "backend shop/web-80 [10.0.0.1:80]", warning, "Claims=..."}},
		{name: "a pool's member", objects: given(svc("web", "80", "join: shop/pool"), names, svc("pool", "80", "pool-allow: *")),
			want: []string{warning, "PoolMember=true ..."}},
	})
}
