package bench

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The chart's defaults.
const (
	envoyLimit, porticoLimit = 1 << 30, 256 << 20
	envoyWorkers             = 2
)

// The ports of a tenancy, on its own address.
const (
	neighbourPort, tenancySNIPort = 1000, 443
	firstTenantPort               = 2000
)

// tenancy is Portico on files with one Envoy, which serve a small Service, the
// neighbour, beside whatever a section adds.
type tenancy struct {
	*proxy
	portico *rig.Portico
	dir     string
	podPort uint16
	year    int // of the next Service, so that each is younger than the last

	peakEnvoy func() float64
}

// tenancyOptions differ from the chart's defaults.
type tenancyOptions struct {
	noBudgets bool
	// descriptors is the limit of both processes, if it is set.
	descriptors int
	fullStats   bool
}

// newFolder returns a tenancy that has no files yet, and runs nothing.
func newFolder(t *testing.T) *tenancy {
	return &tenancy{proxy: &proxy{t: t}, dir: rig.Dir(t), podPort: servePods(t), year: 1971}
}

func startTenancy(t *testing.T, o tenancyOptions) *tenancy {
	c := newFolder(t)
	neighbour := c.service("neighbour", neighbourPort, 1, corev1.ProtocolTCP, rig.Annotate("portico/health-check", "tcp"))
	c.write(newPods(podsPerService), neighbour)

	options := rig.Options{Args: []string{fmt.Sprint("-envoy-sni-port=", tenancySNIPort)}, Env: []string{fmt.Sprint("GOMEMLIMIT=", porticoLimit/4*3)}}
	if !o.noBudgets {
		options.Args = append(options.Args, "-envoy-memory="+size().envoyMemory, fmt.Sprint("-envoy-workers=", envoyWorkers))
	}
	envoy := rig.Tool(t, "envoy")
	if o.descriptors > 0 {
		options.Binary, envoy = withDescriptors(t, rig.Binary(t), o.descriptors), withDescriptors(t, envoy, o.descriptors)
	}
	c.portico = rig.PorticoOnFiles(t, c.dir, options)
	c.plane, c.addr, c.peakAnon = c.portico.Process, c.portico.Addr, watchAnon(t, c.portico.Process)
	c.portico.WaitReady()

	flags := []string{fmt.Sprint("-max-heap=", envoyLimit/4*3)}
	if o.fullStats {
		flags = append(flags, "-stats=full")
	}
	c.envoy = rig.StartEnvoy(t, c.portico.Bootstrap(flags...), "--concurrency", fmt.Sprint(envoyWorkers))
	if o.descriptors > 0 {
		c.envoy.Command.Path = envoy
		c.envoy.Restart()
	}
	c.envoy.WaitLive()
	c.peakEnvoy = watchAnon(t, c.envoy.Process)
	return c
}

// withDescriptors returns a script that runs a program under a limit, as a container runtime does.
func withDescriptors(t *testing.T, program string, limit int) string {
	path := rig.File(t, filepath.Base(program), fmt.Sprintf("#!/bin/sh\nulimit -n %d && exec '%s' \"$@\"\n", limit, program))
	rig.Must(t, os.Chmod(path, 0o700))
	return path
}

// service returns a Service with a run of chosen ports.
func (c *tenancy) service(name string, first, ports int, protocol corev1.Protocol, options ...rig.ServiceOption) *corev1.Service {
	c.year++
	s := &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "app", CreationTimestamp: metav1.Date(c.year, 1, 1, 0, 0, 0, 0, time.UTC)},
	}
	for n := first; n < first+ports; n++ {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{
			Name: fmt.Sprint("p", n), Port: int32(n), Protocol: protocol, TargetPort: intstr.FromInt32(int32(c.podPort)),
		})
	}
	rig.Expose(fmt.Sprintf("%d-%d", first, first+ports-1))(s)
	for _, option := range options {
		option(s)
	}
	return s
}

// services returns so many with one TCP port each.
func (c *tenancy) services(name string, first, n int, options ...rig.ServiceOption) (all []*corev1.Service) {
	for i := range n {
		all = append(all, c.service(fmt.Sprint(name, "-", i), first+i, 1, corev1.ProtocolTCP, options...))
	}
	return all
}

// write saves Services, all with the same pods, in a file named after the first.
func (c *tenancy) write(pods []netip.Addr, services ...*corev1.Service) {
	var text []byte
	add := func(object metav1.Object) {
		document, err := json.Marshal(object)
		rig.Must(c.t, err)
		text = fmt.Appendf(text, "---\n%s\n", document)
	}
	for _, s := range services {
		add(s)
		// As the EndpointSlice controller divides them.
		for i, some := range slices.Collect(slices.Chunk(pods, 100)) {
			slice := sliceOf(s, some)
			slice.APIVersion, slice.Kind, slice.Name, slice.Ports = "discovery.k8s.io/v1", "EndpointSlice", fmt.Sprint("app-", i), nil
			for _, p := range s.Spec.Ports {
				slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Protocol: &p.Protocol, Port: &p.TargetPort.IntVal})
			}
			add(slice)
		}
	}
	rig.Must(c.t, os.Rename(rig.File(c.t, "new", string(text)), filepath.Join(c.dir, services[0].Namespace+".yaml")))
}

// apply is write that waits until Envoy has the change, and both processes are at rest.
func (c *tenancy) apply(pods []netip.Addr, services ...*corev1.Service) {
	c.push(pods, services...)
	c.settle()
}

// push is write that waits until Envoy has accepted the change.
func (c *tenancy) push(pods []netip.Addr, services ...*corev1.Service) {
	before := len(c.plane.Lines("new version"))
	c.write(pods, services...)
	rig.Becomes(c.t, "whether Envoy has accepted a new version", true, func() bool {
		if len(c.plane.Lines("new version")) == before {
			return false
		}
		metrics := c.portico.Metrics()
		return metrics["portico_envoys_connected"] == 1 && metrics["portico_envoys_lagging"] == 0
	})
}

// listeners counts those of the sections' Services.
func (c *tenancy) listeners() int {
	const others = 3 // the neighbour's, the SNI port and the stats port
	return c.envoy.Stat("listener_manager.total_listeners_active") - others
}

// watchNeighbour holds a connection to the neighbour, and keeps opening new ones. The
// function that it returns ends that, and writes the case's row: any failed
// connection, or a process past its limit, fails the run.
func (c *tenancy) watchNeighbour() (report func(out *table, tenant, result string)) {
	to := c.portico.At(neighbourPort)
	held, done := rig.Hold(c.t, to), make(chan struct{})
	var client sync.WaitGroup
	var connections int
	var longest time.Duration
	client.Go(func() {
		for last := false; !last; connections++ {
			select {
			case <-done:
				last = true
			case <-time.After(50 * time.Millisecond):
			}
			start := time.Now()
			if _, err := to.Greeting(); err != nil {
				c.t.Errorf("the neighbour refuses a client: %v", err)
				return
			}
			longest = max(longest, time.Since(start))
		}
	})
	stop := sync.OnceFunc(func() { close(done); client.Wait() })
	c.t.Cleanup(stop)
	return func(out *table, tenant, result string) {
		stop()
		c.envoy.WaitDrained()
		if !isOpen(held.Conn) {
			c.t.Error("the neighbour's open connection is cut")
		}
		// The race detector multiplies Portico's memory.
		if c.peakEnvoy() > envoyLimit || *full && c.peakAnon() > porticoLimit {
			c.t.Errorf("Envoy took %s and Portico %s", mebibytes(c.peakEnvoy()), mebibytes(c.peakAnon()))
		}
		out.row(tenant, result, mebibytes(c.peakEnvoy()), mebibytes(c.peakAnon()), count(connections), figure(longest.Seconds())+" s")
	}
}

// isOpen is for a connection to servePods, which sends nothing after its greeting.
func isOpen(conn *rig.Conn) bool {
	_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	_, err := conn.Read(make([]byte, 1))
	return os.IsTimeout(err)
}
