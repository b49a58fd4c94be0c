package bench

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

const porticoRatio = "Portico's rate, as a multiple"

// measureDataPath compares new connections and bulk throughput.
func measureDataPath(t *testing.T, out *figures) {
	s, c := size(), newCluster(t)
	p := porticoAsInChart(t, newFleet(t, c, s.few))
	pods := podsOn(p.podPort)
	paths := []path{
		p.path("Portico"),
		portico(t, newFleet(t, c, s.few)).path("Portico without `-envoy-memory`"),
		startPlainEnvoy(t, pods, "TCP", plainTCPProxy),
	}
	if *peer != "" {
		paths = append(paths, startPeer(t, newFleet(t, c, s.few)).path("Envoy under "+baselineName()))
	}
	paths = append(paths, startHAProxy(t, pods, keyPair{}), direct(pods))

	connections.compare(t, out.table("connections", "Through", "New connections a second", porticoRatio, "The proxy's CPU for each"), paths...)
	uploads.compare(t, out.table("throughput", "Through", "Bulk throughput", porticoRatio, "The proxy's CPU for a GB"), paths...)

	before := p.envoyHeap()
	for range s.usual {
		rig.Hold(t, paths[0].to)
	}
	out.table("quiet", "Open and quiet connections", "Envoy's heap for each").
		row(count(s.usual), figure((p.envoyHeap()-before)/float64(s.usual)/1024)+" KiB")
}

// measureLatency times one request after another on an open connection.
func measureLatency(t *testing.T, out *figures) {
	f, pods := newEchoFleet(t, corev1.ProtocolTCP)
	paths := []path{
		direct(pods), porticoAsInChart(t, f).path("Portico"),
		startPlainEnvoy(t, pods, "TCP", plainTCPProxy), startHAProxy(t, pods, keyPair{}),
	}
	results := takeTurns(paths, func(p path) (trips series) {
		conn, err := p.to.Dial()
		rig.Must(t, err)
		defer func() { _ = conn.Close() }()
		for until := time.Now().Add(size().turn); len(trips) == 0 || time.Now().Before(until); {
			start := time.Now()
			rig.Must(t, conn.Echo(message))
			trips = append(trips, time.Since(start).Seconds())
		}
		return trips
	})

	table := out.table("latency", "Through", "Round trip", "Added by the proxy", "Round trip, p99")
	for i, p := range paths {
		added := ""
		if p.proxy != nil {
			added = microseconds(overRounds(func(round int) float64 { return results[i][round].median() - results[0][round].median() }))
		}
		table.row(p.name, microseconds(overRounds(func(round int) float64 { return results[i][round].median() })), added,
			microseconds(overRounds(func(round int) float64 { return results[i][round].quantile(0.99) })))
	}
}

// measureHandshakes compares new connections whose TLS the proxy ends. No client resumes a session.
func measureHandshakes(t *testing.T, out *figures) {
	const hostname = "app" + sniDomain
	c, ca := newCluster(t), rig.NewAuthority()
	table := out.table("handshakes", "Through", "Handshakes a second", porticoRatio, "The proxy's CPU for each")
	for _, kind := range []struct {
		name  string
		issue func(names ...string) (certificate, key string)
	}{{"P-256", ca.Issue}, {"RSA 2048", ca.IssueRSA}} {
		t.Run(kind.name, func(t *testing.T) {
			var pair keyPair
			pair.certificate, pair.key = kind.issue(hostname)
			f := newFleet(t, c, 0)
			f.services = f.add(1, rig.Annotate("portico/tls-secret", "tls"))
			f.env.Create(&corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: f.services[0].Namespace, Name: "tls"},
				Type:       corev1.SecretTypeTLS,
				StringData: map[string]string{corev1.TLSCertKey: pair.certificate, corev1.TLSPrivateKeyKey: pair.key},
			})
			p, pods := porticoAsInChart(t, f), podsOn(f.podPort)
			paths := []path{
				{"Portico", p.at(f.services[0]), p.envoy.Process},
				startPlainEnvoy(t, pods, "TCP", plainTCPProxy+fmt.Sprintf(plainTLS, pair.certificate, pair.key)),
				startHAProxy(t, pods, pair),
			}
			for i := range paths {
				paths[i].name += ", " + kind.name
				paths[i].to = paths[i].to.TLS(ca.Client(hostname))
			}
			rig.Eventually(t, func() error { _, err := paths[0].to.Greeting(); return err })
			connections.compare(t, table, paths...)
		})
	}
}

// measureUDPRate compares the datagrams that go to a pod and come back.
func measureUDPRate(t *testing.T, out *figures) {
	f, pods := newEchoFleet(t, corev1.ProtocolUDP)
	paths := []path{porticoAsInChart(t, f).path("Portico"), startPlainEnvoy(t, pods, "UDP", plainUDPProxy), startNginx(t, pods), direct(pods)}
	datagrams.compare(t, out.table("udp-rate", "Through", "Datagrams answered a second", porticoRatio, "The proxy's CPU for each, with its answer"), paths...)
}

// porticoAsInChart has the chart's settings, but one worker like the proxies that it is compared with.
func porticoAsInChart(t *testing.T, f *fleet) *proxy {
	options := rig.Options{Args: []string{fmt.Sprint("-envoy-memory=", envoyLimit), "-envoy-workers=1"}, Rights: rig.ReadOnly(rig.Read("secrets"))}
	return withEnvoy(t, f, startPortico(t, f, options), fmt.Sprint("-max-heap=", envoyLimit/4*3))
}

// path leads through the first port, once every port serves.
func (p *proxy) path(name string) path {
	p.visitAll()
	p.settle()
	return path{name, p.at(p.services[0]), p.envoy.Process}
}

func direct(pods []netip.AddrPort) path {
	return path{name: "No proxy", to: rig.At(pods[0].Addr(), pods[0].Port())}
}

// podsOn returns one Service's worth of the pods that servePods plays.
func podsOn(port uint16) (pods []netip.AddrPort) {
	for _, addr := range newPods(podsPerService) {
		pods = append(pods, netip.AddrPortFrom(addr, port))
	}
	return pods
}

// newEchoFleet returns a fleet of one Service, whose pods send back what they get.
func newEchoFleet(t *testing.T, protocol corev1.Protocol) (f *fleet, pods []netip.AddrPort) {
	f = newFleet(t, newCluster(t), 0)
	f.podPort = rig.MockPort
	f.services = f.add(1, func(s *corev1.Service) { s.Spec.Ports[0].Protocol = protocol })
	var addrs []netip.Addr
	for range podsPerService {
		addr := rig.NewMock(t).Addr
		addrs, pods = append(addrs, addr), append(pods, netip.AddrPortFrom(addr, rig.MockPort))
	}
	rig.Must(t, f.move(f.services[0], addrs))
	return f, pods
}
