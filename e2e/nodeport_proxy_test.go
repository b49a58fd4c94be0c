package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// seed is nodeport-proxy as Kubermatic's operator installs it, with Portico's
// binary in place of the two programs: the same flags, account and bootstrap.
type seed struct {
	*rig.Env
	front            *rig.Service
	api              *rig.APIProxy
	manager, updater *rig.Process
	envoy            *rig.Envoy
	addr             netip.Addr
}

const (
	seedSNIPort    = 6443
	seedTunnelPort = 8088
	seedStatsPort  = 8002
)

func startSeed(t *testing.T) seed {
	env := rig.New(t)
	s := seed{Env: env, api: env.APIProxy(), addr: rig.Addr()}
	// A seed reads all namespaces, so these Services would keep their hostnames from the next.
	t.Cleanup(func() {
		rig.Must(t, env.Client.DeleteAllOf(context.Background(), &corev1.Service{}, client.InNamespace(env.Namespace)))
	})
	s.front = env.AtHome().Service("nodeport-proxy", rig.LoadBalancer("example.com/cloud"), rig.Ports(rig.TCP("healthz", seedStatsPort)))
	account := env.Account(rig.Read("services").Everywhere(), rig.Read("endpointslices").Everywhere(),
		rig.May("update", "services").Named(s.front.Name).AtHome())
	common := []string{
		"-kubeconfig=" + s.api.Through(account).Kubeconfig(t),
		fmt.Sprint("-envoy-sni-port=", seedSNIPort), fmt.Sprint("-envoy-tunneling-port=", seedTunnelPort),
	}
	s.updater = rig.Start(t, rig.Command{Path: rig.Binary(t), Name: "/lb-updater",
		Args: append([]string{"-lb-namespace=" + env.Home, "-lb-name=" + s.front.Name}, common...)})
	s.manager = rig.Start(t, rig.Command{Path: rig.Binary(t), Name: "/envoy-manager", Args: append(strings.Fields(`
		-listen-address=:8001 -envoy-node-name=kube -envoy-admin-port=9001 -envoy-stats-port=8002
		-sni-listener-idle-timeout=0s -tunneling-connection-idle-timeout=0s -tunneling-stream-idle-timeout=0s
		-downstream-tcp-keepalive-time=0s -downstream-tcp-keepalive-interval=0s -downstream-tcp-keepalive-probes=0
		-upstream-tcp-keepalive-time=0s -upstream-tcp-keepalive-interval=0s -upstream-tcp-keepalive-probes=0`), common...)})
	s.manager.WaitLog("started")

	bootstrap, err := os.ReadFile("testdata/nodeport-proxy.yaml")
	rig.Must(t, err)
	s.envoy = rig.StartEnvoy(t, string(bootstrap))
	s.envoy.WaitLive()
	return s
}

func (s seed) at(port uint16) rig.Target  { return rig.At(s.addr, port) }
func (s seed) sni(name string) rig.Target { return s.at(seedSNIPort).SNI(name) }

// tunnel leads to the first port of a Service.
func (s seed) tunnel(to *rig.Service) rig.Target { return s.at(seedTunnelPort).Tunnel(authorityOf(to)) }

func authorityOf(s *rig.Service) string {
	return fmt.Sprintf("%s.%s.svc.cluster.local:%d", s.Name, s.Namespace, s.Spec.Ports[0].Port)
}

func oldExpose(value string) rig.ServiceOption {
	return rig.Annotate("nodeport-proxy.k8s.io/expose", value)
}

// tenant has a pod, and a Service with the ports "plain" and "tls". The latter
// goes by the hostname.
func (s seed) tenant(name, modes, hostname string) (*rig.Service, *rig.Pod) {
	pod := s.Pod(name, name)
	return s.Service(name, oldExpose(modes), rig.Ports(rig.TCP("plain", 80), rig.TLS("tls", 443)),
		rig.Annotate("nodeport-proxy.k8s.io/port-mapping", fmt.Sprintf(`{"tls": %q}`, hostname))), pod
}

// holdEach holds a connection to a tenant in each of the three modes.
func (s seed) holdEach(t *testing.T, service *rig.Service, pod *rig.Pod, hostname string) (check func()) {
	t.Helper()
	var held []*rig.Held
	for _, to := range []rig.Target{s.at(service.NodePort()), s.sni(hostname), s.tunnel(service)} {
		rig.Reaches(t, to, pod)
		held = append(held, rig.Hold(t, to))
	}
	return func() {
		t.Helper()
		s.envoy.WaitDrained()
		for _, h := range held {
			h.Check()
		}
	}
}

// waitFront waits until the front Service has a port, or lacks it.
func (s seed) waitFront(t *testing.T, number uint16, want bool) (found corev1.ServicePort) {
	t.Helper()
	front := &corev1.Service{ObjectMeta: s.AtHome().Meta("nodeport-proxy")}
	rig.Becomes(t, fmt.Sprint("whether the front Service has port ", number), want, func() bool {
		s.Refresh(front)
		i := slices.IndexFunc(front.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == int32(number) })
		if i >= 0 {
			found = front.Spec.Ports[i]
		}
		return i >= 0
	})
	return found
}

// together runs subtests at once, and returns when all have ended. Unlike
// parallel ones, they do not queue for a place while they wait for a timer.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var group sync.WaitGroup
	for name, test := range tests {
		group.Go(func() { t.Run(name, test) })
	}
	group.Wait()
}

func TestInPlaceOfNodePortProxy(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	s := startSeed(t)
	on := func(test func(*testing.T, seed)) func(*testing.T) {
		return func(t *testing.T) {
			view := s
			view.Env, view.envoy, view.manager = s.For(t), s.envoy.For(t), s.manager.For(t)
			test(t, view)
		}
	}

	// The shared ports are open before any Service uses them.
	rig.Denied(t, s.sni("nobody.example.com"))
	rig.Denied(t, s.at(seedTunnelPort).Tunnel("nobody.default.svc.cluster.local:80"))
	for number, name := range map[uint16]string{seedStatsPort: "healthz", seedSNIPort: "sni-listener", seedTunnelPort: "tunneling-listener"} {
		if got := s.waitFront(t, number, true); got.Name != name || got.TargetPort.IntVal != int32(number) {
			t.Errorf("the front Service has %v, want the name %s", got, name)
		}
	}

	// This tenant's connections have to outlive all that the others do.
	bystander, pod := s.tenant("bystander", "NodePort,SNI,Tunneling", "bystander.example.com")
	checkBystander := s.holdEach(t, bystander, pod, "bystander.example.com")
	stream := connectHTTP2(t, http2Client(t), s.at(seedTunnelPort), authorityOf(bystander), "")

	together(t, map[string]func(*testing.T){
		"server names":        on(testServerNames),
		"contested name":      on(testContestedName),
		"curl":                on(testCurl),
		"HTTP2 tunnels":       on(testHTTP2Tunnels),
		"Envoy as the agent":  on(testEnvoyAsAgent),
		"unfinished headers":  on(testUnfinishedHeaders),
		"EDS without ADS":     on(testEDSWithoutADS),
		"no other ports":      on(testNoOtherPorts),
		"annotation removed":  on(testAnnotationRemoved),
		"last pod unready":    on(testLastPodUnready),
		"tenants come and go": on(testTenantsComeAndGo),
		"bad hostname":        on(testBadHostname),
		"names that collide":  on(testCollidingNames),
		"front ports":         on(testFrontPortsOpen),
		"many connections":    on(testManyConnections),
		"port held":           on(testPortHeld),
		"admin interface":     on(testAdminStaysClosed),
	})

	t.Log("the manager restarts while the API is slow")
	traffic := rig.Steady(t, s.sni("bystander.example.com"))
	const streams = "cluster.xds_cluster.upstream_rq_active"
	s.manager.Kill()
	s.envoy.WaitStat(streams, 0)
	release := s.api.Stall("/endpointslices")
	s.manager.Start()
	rig.Becomes(t, "whether Envoy asks for clusters, listeners and routes", true, func() bool { return s.envoy.Stat(streams) >= 3 })
	traffic.Await(20)
	release()
	late, latePod := s.tenant("late", "NodePort,SNI,Tunneling", "late.example.com")
	s.holdEach(t, late, latePod, "late.example.com")()
	traffic.Check()

	checkBystander()
	stream.check(t)
	for _, request := range s.api.Requests("") {
		if !regexp.MustCompile(`^GET .*/(services|endpointslices)\b|^PUT .*/services/nodeport-proxy\b`).MatchString(request) {
			t.Errorf("beyond the original's permissions: %s", request)
		}
	}
}

func testNoOtherPorts(t *testing.T, s seed) {
	dns := s.Service("dns", oldExpose("true"), rig.Ports(rig.TCP("tcp", 53), rig.UDP("udp", 54)))
	s.Service("chosen", oldExpose("5432"), rig.Selects("dns"))
	s.Service("new-key", rig.Expose("5433"), rig.Selects("dns"))
	rig.Reaches(t, s.at(dns.NodePort()), s.Pod("dns", "dns"))
	s.manager.WaitLog("chosen", "portico serve")
	for _, to := range []rig.Target{s.at(uint16(dns.Spec.Ports[1].NodePort)).UDP(), s.at(5432), s.at(5433)} {
		rig.Closed(t, to)
		s.waitFront(t, to.Port(), false)
	}

	var ports []string
	for line := range strings.Lines(rig.Output(t, rig.Tool(t, "ss"), "-Hltunp")) {
		if strings.Contains(line, fmt.Sprintf("pid=%d,", s.manager.PID())) || strings.Contains(line, fmt.Sprintf("pid=%d,", s.updater.PID())) {
			ports = append(ports, strings.Fields(line)[4])
		}
	}
	if diff := cmp.Diff([]string{"*:8001"}, ports); diff != "" {
		t.Errorf("the two programs listen on other ports:\n%s", diff)
	}
}

func testEDSWithoutADS(t *testing.T, s seed) {
	a := s.Pod("eds-a", "eds")
	service := s.Service("eds", oldExpose("true"), rig.Annotate("portico/max-connections", "100"))
	port := s.at(service.NodePort())
	rig.Reaches(t, port, a)
	rig.Reaches(t, port, a, s.Pod("eds-b", "eds"))
	if cluster := string(s.envoy.Clusters()[service.Resource()]); !strings.Contains(cluster, "xds_cluster") {
		t.Errorf("the endpoints do not come from xds_cluster: %s", cluster)
	}
	service.Delete()
	rig.Closed(t, port)
}

// A user cluster's own proxy has one namespace and another key, and here the
// bootstrap of Portico's image.
func TestInPlaceOfANamespacedNodePortProxy(t *testing.T) {
	t.Parallel()
	const key = "nodeport-proxy.k8s.io/expose-namespaced"
	env := rig.New(t)
	pod := env.Pod("a", "apiserver")
	service := env.Service("apiserver", rig.Annotate(key, "NodePort,Tunneling"), rig.Ports(rig.TCP("secure", 443)))
	unnamed := env.Service("vpn", rig.Annotate(key, "true"), rig.Selects("apiserver"))
	env.Service("not-ours", rig.Expose("true"), rig.Selects("apiserver"))
	oldName := fmt.Sprintf("%s-apiserver-443-%d", env.Namespace, service.NodePort())
	front := env.Service("front-loadbalancer", rig.LoadBalancer("example.com/cloud"), rig.Ports(rig.TCP(oldName, service.NodePort()), rig.TCP("secure", 443)))
	kept := front.NodePort()

	// Up to v2.29 the account reads Endpoints.
	rights := []rig.Right{rig.Read("services"), rig.Read("endpoints"), rig.May("update", "services").Named(front.Name)}
	tunnelPort := rig.Port()
	env.Portico(rig.Options{Program: "lb-updater", Rights: rights,
		Args: []string{"-lb-namespace=" + env.Namespace, "-lb-name=" + front.Name, "-expose-annotation-key=" + key, "-namespaced=true"}})
	manager := env.Portico(rig.Options{Program: "envoy-manager", Rights: rights, Args: []string{
		"-expose-annotation-key=" + key, fmt.Sprint("-envoy-tunneling-port=", tunnelPort), "-tunneling-connection-idle-timeout=1s",
	}})
	manager.Envoy("-stats", "nodeport-proxy")

	waitFrontPorts(t, front, fmt.Sprintf("%s %d/TCP", oldName, service.NodePort()), "healthz 8002/TCP",
		fmt.Sprintf("%s-vpn-%[2]d %[2]d/TCP", env.Namespace, unnamed.NodePort()))
	if got := front.NodePort(); got != kept {
		t.Errorf("the front Service's nodePort went from %d to %d", kept, got)
	}

	tunnel := manager.At(tunnelPort).Tunnel(authorityOf(service))
	rig.Reaches(t, manager.At(unnamed.NodePort()), pod)
	rig.Reaches(t, tunnel, pod)
	held := rig.Hold(t, tunnel)
	// The flag drops a client that says nothing, and no quiet tunnel.
	waitDropped(t, manager.At(tunnelPort), "")
	held.Check()
	connectHTTP2(t, http2Client(t), manager.At(tunnelPort), authorityOf(service), "").finish(t)

	// These are the series that nodeport-proxy's dashboard reads.
	named, plain := fmt.Sprintf(`{envoy_cluster_name="%s-secure"`, service), fmt.Sprintf(`{envoy_cluster_name="%s"`, unnamed)
	const tunnels = `{envoy_http_conn_manager_prefix="ingress_http"`
	series := []string{"server_live{", "server_uptime{", "server_memory_allocated{", "server_memory_heap_size{", "cluster_upstream_rq_time_bucket" + named}
	for _, name := range []string{"membership_healthy", "membership_total", "upstream_cx_active", "upstream_cx_rx_bytes_total", "upstream_cx_tx_bytes_total", "upstream_rq_total"} {
		series = append(series, "cluster_"+name+named, "cluster_"+name+plain)
	}
	for _, name := range []string{"cx_active", "rq_total", "cx_rx_bytes_total", "cx_tx_bytes_total"} {
		series = append(series, "http_downstream_"+name+tunnels)
	}
	rig.Eventually(t, func() error {
		scrape, err := rig.Get(manager.StatsURL("/stats/prometheus"))
		for _, want := range series {
			if err == nil && !strings.Contains(scrape, "\nenvoy_"+want) {
				return fmt.Errorf("no series envoy_%s", want)
			}
		}
		return err
	})
}
