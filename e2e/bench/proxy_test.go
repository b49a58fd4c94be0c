package bench

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// proxy is a control plane with its Envoy, serving a fleet.
type proxy struct {
	*fleet
	t     *testing.T
	plane *rig.Process
	envoy *rig.Envoy
	addr  netip.Addr
	// peakAnon returns the most RssAnon that the control plane was seen to have.
	peakAnon func() float64
}

// portico is Portico as it comes, under read-only rights.
func portico(t *testing.T, f *fleet) *proxy {
	return withEnvoy(t, f, startPortico(t, f, rig.Options{}))
}

// baseline is what Portico is compared with.
func baseline(t *testing.T, f *fleet) *proxy {
	if *peer != "" {
		return startPeer(t, f)
	}
	return withEnvoy(t, f, startPortico(t, f, rig.Options{}), "-ads=sotw", "-stats=full")
}

func baselineName() string {
	if command := strings.Fields(*peer); len(command) > 0 {
		return filepath.Base(command[0])
	}
	return "Portico, state of the world, full stats"
}

func startPortico(t *testing.T, f *fleet, o rig.Options) *rig.Portico {
	o.AllNamespaces, o.Args = true, append(o.Args, "-expose-annotation-key="+f.key)
	return f.env.Cluster.Env(t).Portico(o)
}

func withEnvoy(t *testing.T, f *fleet, p *rig.Portico, bootstrap ...string) *proxy {
	peakAnon := watchAnon(t, p.Process)
	return &proxy{fleet: f, t: t, plane: p.Process, peakAnon: peakAnon, addr: p.Addr, envoy: p.Envoy(bootstrap...)}
}

// peerBootstrap asks for clusters and listeners on a state-of-the-world stream
// each, and leaves all else to Envoy's defaults.
const peerBootstrap = `
admin: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}
dynamic_resources:
  cds_config: &source
    api_config_source: {api_type: GRPC, set_node_on_first_message_only: true, grpc_services: [{envoy_grpc: {cluster_name: xds_cluster}}]}
  lds_config: *source
static_resources:
  clusters:
  - name: xds_cluster
    http2_protocol_options: {}
    load_assignment:
      cluster_name: xds_cluster
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]
`

func startPeer(t *testing.T, f *fleet) *proxy {
	account := f.env.Cluster.Env(t).Account(rig.Read("services").Everywhere(), rig.Read("endpointslices").Everywhere())
	command, xds, admin := strings.Fields(*peer), rig.Port(), rig.Port()
	address := fmt.Sprint("127.0.0.1:", xds)
	plane := rig.Start(t, rig.Command{Path: command[0], Dir: rig.Root(), Args: append(command[1:],
		"-kubeconfig="+account.Kubeconfig(t), "-expose-annotation-key="+f.key, "-listen-address="+address,
		fmt.Sprint("-envoy-admin-port=", admin), fmt.Sprint("-envoy-stats-port=", rig.Port()),
	)})
	p := &proxy{fleet: f, t: t, plane: plane, peakAnon: watchAnon(t, plane), addr: rig.Addr()}
	waitListening(t, address)
	p.envoy = rig.StartEnvoy(t, fmt.Sprintf(peerBootstrap, admin, xds))
	p.envoy.WaitLive()
	return p
}

func waitListening(t *testing.T, address string) {
	rig.Eventually(t, func() error { return rig.Knock(netip.MustParseAddrPort(address)) })
}

func (p *proxy) at(s *corev1.Service) rig.Target {
	to := rig.At(p.addr, uint16(s.Spec.Ports[0].NodePort))
	if s.Spec.Ports[0].Protocol == corev1.ProtocolUDP {
		return to.UDP()
	}
	return to
}

// envoyHeap returns the bytes that Envoy has in use, without what its allocator holds ready.
func (p *proxy) envoyHeap() float64 {
	var memory struct {
		Allocated float64 `json:"allocated,string"`
	}
	rig.Must(p.t, json.Unmarshal([]byte(p.envoy.Get("/memory")), &memory))
	return memory.Allocated
}

// settle waits until the control plane and Envoy are done with a large job.
func (p *proxy) settle() { waitIdle(p.t, size().idle, p.plane, p.envoy.Process) }

// rest is the pause between two changes, so that neither pays for the other.
func (p *proxy) rest() { waitIdle(p.t, 10*time.Millisecond, p.plane, p.envoy.Process) }

// visitAll makes one connection through each port.
func (p *proxy) visitAll() {
	for _, s := range p.services {
		p.timeUntil(s, anyPod)
	}
}

// timeUntil connects again and again, until a Service's port leads to a wanted pod.
func (p *proxy) timeUntil(s *corev1.Service, wanted func(netip.Addr) bool) time.Duration {
	return p.timeUntilServed(p.at(s), wanted)
}

func anyPod(netip.Addr) bool { return true }

func (p *proxy) timeUntilServed(to rig.Target, wanted func(netip.Addr) bool) time.Duration {
	for start := time.Now(); ; {
		pod, err := to.Greeting()
		waited := time.Since(start)
		switch {
		case err == nil && wanted(pod.Addr()):
			return waited
		case waited > rig.Patience:
			p.t.Fatalf("%v still leads to %v: %v", to, pod, err)
		}
		// Without a pause the asking would take a core from those who are to answer.
		nap(200*time.Microsecond + waited/50)
	}
}

// nap is for times under a millisecond, which time.Sleep rounds up.
func nap(d time.Duration) {
	_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(d.Nanoseconds()))) // a signal only shortens it
}

// timeEndpointChanges replaces all pods of one Service after another, so that the
// first connection after a change shows it.
func (p *proxy) timeEndpointChanges(pause func()) series {
	return p.timeSomeChanges(size().changes, pause)
}

func (p *proxy) timeSomeChanges(n int, pause func()) series {
	return repeat(n, func(i int) time.Duration {
		defer pause()
		s, pods := p.pick(i), newPods(podsPerService)
		rig.Must(p.t, p.move(s, pods))
		return p.timeUntil(s, func(pod netip.Addr) bool { return slices.Contains(pods, pod) })
	})
}

// timeNewPorts adds Services whose pods are ready, and then takes them away again.
func (p *proxy) timeNewPorts() series {
	var added []*corev1.Service
	times := repeat(size().newPorts, func(int) time.Duration {
		s, err := p.prepare()
		rig.Must(p.t, err)
		added = append(added, s)
		p.rest()
		p.env.Create(s)
		return p.timeUntil(s, anyPod)
	})
	for _, s := range added {
		p.env.Delete(s)
	}
	return times
}
