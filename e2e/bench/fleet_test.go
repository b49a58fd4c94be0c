package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/e2e/rig"
)

const podsPerService = 3

// newCluster returns an empty cluster. No controller runs in it: the benchmark
// writes the slices, and so knows when each has changed. A toy run makes do with
// the shared cluster.
func newCluster(t *testing.T, apiFlags ...string) *rig.Cluster {
	if !*full {
		return rig.Shared(t)
	}
	// The newer allocator lists every cluster IP for each new one, and would take
	// most of the run to create the larger fleets.
	c := rig.StartCluster(t, append(apiFlags, "--emulated-version=1.32")...)
	c.Controllers.Kill()
	// In the rig's own network. Closed connections would otherwise fill the table
	// of ports, and slow down whoever is measured next.
	rig.Must(t, os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0))
	return c
}

// fleet is a set of Services with an expose key of their own, so that a control
// plane serves one fleet whatever else the cluster holds.
type fleet struct {
	t        *testing.T
	env      *rig.Env
	key      string
	podPort  uint16
	services []*corev1.Service
	named    atomic.Int64
}

// newFleet returns a fleet of NodePort Services with one port and a namespace each.
func newFleet(t *testing.T, c *rig.Cluster, ports int) *fleet {
	env := c.Env(t)
	f := &fleet{t: t, env: env, key: env.Namespace + ".example.com/expose", podPort: servePods(t)}
	f.services = f.add(ports)
	return f
}

// add creates Services, each with its namespace and slice, as fast as the API takes them.
func (f *fleet) add(n int, options ...rig.ServiceOption) []*corev1.Service {
	services := make([]*corev1.Service, n)
	inParallel(f.t, n, func(i int) (err error) {
		if services[i], err = f.prepare(options...); err != nil {
			return err
		}
		return f.env.Client.Create(context.Background(), services[i])
	})
	return services
}

// prepare creates all that a Service needs, and returns the Service to create.
func (f *fleet) prepare(options ...rig.ServiceOption) (*corev1.Service, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(f.env.Namespace, "-", f.named.Add(1))}}
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "app", Annotations: map[string]string{f.key: "true"}},
		Spec: corev1.ServiceSpec{
			Type:  corev1.ServiceTypeNodePort,
			Ports: []corev1.ServicePort{{Name: "main", Port: 443, Protocol: corev1.ProtocolTCP, TargetPort: intstr.FromInt32(int32(f.podPort))}},
		},
	}
	for _, option := range options {
		option(s)
	}
	if err := f.env.Client.Create(context.Background(), namespace); err != nil {
		return nil, err
	}
	return s, f.env.Client.Create(context.Background(), sliceOf(s, newPods(podsPerService)))
}

// statusFlags are for a Portico that writes the fleet's status. In the shared cluster
// it is kept to the fleet's namespaces, or it would remove the other fleets' conditions.
func (f *fleet) statusFlags() []string {
	flags := []string{"-expose-annotation-key=" + f.key}
	if *full {
		return flags
	}
	var namespaces []string
	for _, s := range f.services {
		namespaces = append(namespaces, s.Namespace)
	}
	return append(flags, "-namespace="+strings.Join(namespaces, ","))
}

// shared is the option for a Service on the SNI port or on the tunnel port.
func (f *fleet) shared(mode string) rig.ServiceOption {
	return func(s *corev1.Service) {
		s.Spec.Type = corev1.ServiceTypeClusterIP
		if s.Annotations[f.key] = mode; mode == "SNI" {
			s.Annotations["portico/hostnames"] = s.Namespace + sniDomain
		}
	}
}

// move gives a Service other pods, in one request.
func (f *fleet) move(s *corev1.Service, pods []netip.Addr) error {
	return f.env.Client.Update(context.Background(), sliceOf(s, pods))
}

// pick spreads a series of changes over the Services.
func (f *fleet) pick(i int) *corev1.Service {
	const stride = 7919 // a prime
	return f.services[i*stride%len(f.services)]
}

// sliceOf fills in what the EndpointSlice controller would.
func sliceOf(s *corev1.Service, pods []netip.Addr) *discoveryv1.EndpointSlice {
	port := s.Spec.Ports[0]
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name + "-x7k2p", Labels: map[string]string{
			discoveryv1.LabelServiceName: s.Name, discoveryv1.LabelManagedBy: "bench",
		}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal}},
	}
	for _, pod := range pods {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{pod.String()},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			NodeName:   new(fmt.Sprint("worker-", pod.As4()[3])),
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: s.Namespace, Name: fmt.Sprintf("%s-6d4cf56db6-%x", s.Name, pod.AsSlice()[1:])},
		})
	}
	return slice
}

var podsSoFar atomic.Uint32

// newPods returns addresses that no Service has had lately.
func newPods(n int) []netip.Addr {
	const perBlock, blocks = 250, 250
	pods := make([]netip.Addr, n)
	for i := range pods {
		raw, next := rig.Network.Addr().As4(), podsSoFar.Add(1)
		raw[2], raw[3] = byte(next/perBlock%blocks), byte(next%perBlock+1)
		pods[i] = netip.AddrFrom4(raw)
	}
	return pods
}

// servePods plays every pod, on the port that it returns. Like a rig.Mock it greets
// with the address that was dialled. Then it swallows what the client sends.
func servePods(t *testing.T) uint16 {
	port := rig.Port()
	l, err := net.Listen("tcp4", fmt.Sprint(":", port))
	rig.Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go rig.Accept(l, servePod)
	return port
}

var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func servePod(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.WriteString(conn, conn.LocalAddr().String()+"\n")
	for err == nil {
		_, err = conn.Read(buffer[:])
	}
}

// inFlight is how many requests a client has under way, as many as Portico has status writes.
const inFlight = 8

// inParallel calls do for each number below n, a few at a time.
func inParallel(t *testing.T, n int, do func(int) error) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(inFlight)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	rig.Must(t, group.Wait())
}
