package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// dataPath is one Portico on a folder, with both shared ports, and its Envoy. It
// is for tests whose pods do something other than what a Mock does.
type dataPath struct {
	portico *rig.Portico
	envoy   *rig.Envoy
	dir     string
}

func startDataPath(t *testing.T, args ...string) dataPath {
	t.Helper()
	return startDataPathWith(t, rig.Options{Args: args})
}

func startDataPathWith(t *testing.T, o rig.Options) dataPath {
	t.Helper()
	dir := rig.Dir(t)
	writeFile(t, filepath.Join(dir, "first.yaml"), nodePortManifest("first", 30080))
	o.Args = append(o.Args, fmt.Sprint("-envoy-sni-port=", edgeSNIPort), fmt.Sprint("-envoy-tunneling-port=", edgeTunnelPort))
	portico := rig.PorticoOnFiles(t, dir, o)
	return dataPath{portico, portico.Envoy(), dir}
}

func TestDataPath(t *testing.T) {
	t.Parallel()
	d := startDataPath(t)
	on := func(test func(*testing.T, dataPath)) func(*testing.T) {
		return func(t *testing.T) {
			view := d
			view.envoy = d.envoy.For(t)
			test(t, view)
		}
	}
	together(t, map[string]func(*testing.T){
		"coalesced datagrams":      on(testCoalescedDatagrams),
		"empty datagrams":          on(testEmptyDatagrams),
		"answer from another port": on(testAnswerFromAnotherPort),
		"error before a close":     on(testErrorBeforeAClose),
		"Redis at maxclients":      on(testRedisAtMaxClients),
		"resets":                   on(testResets),
		"half-close":               on(testHalfClose),
		"upload and close":         on(testUploadAndClose),
		"no pod":                   on(testNoPod),
		"trailing dot":             on(testTrailingDot),
		"last pod ejected":         on(testEjectedPodIsTheLastOneLeft),
	})
	t.Run("black holes", on(testBlackHoles))
	t.Run("pause", func(t *testing.T) { testDatagramsDuringAPause(t, d) })
}

// fileService is a Service whose one port number is exposed in every way, and leads
// to MockPort, as its hostname does. With "tls." in front, that leads to MockTLSPort.
type fileService struct {
	dataPath
	name, annotations string
	port              uint16
}

// serve adds a Service, and waits until Envoy has all of it. The annotations are
// entries of a YAML map.
func (d dataPath) serve(t *testing.T, name, annotations string, pods ...netip.Addr) fileService {
	t.Helper()
	s := fileService{d, name, annotations, rig.Port()}
	s.setPods(t, pods...)
	s.wait(t)
	return s
}

func (s fileService) setPods(t *testing.T, pods ...netip.Addr) {
	t.Helper()
	var endpoints []string
	for _, pod := range pods {
		endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s]}", pod))
	}
	manifest := rig.File(t, s.name, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata:
  name: %[1]s
  annotations: {portico/expose: "%[2]d, SNI, Tunneling", portico/hostnames: "tcp=%[3]s, tls=tls.%[3]s", %[4]s}
spec:
  ports: [{name: tcp, port: %[2]d}, {name: udp, port: %[2]d, protocol: UDP}, {name: tls, port: 443}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{name: tcp, port: %[5]d}, {name: udp, port: %[5]d, protocol: UDP}, {name: tls, port: %[6]d}]
endpoints: [%[7]s]
`, s.name, s.port, s.hostname(), s.annotations, rig.MockPort, rig.MockTLSPort, strings.Join(endpoints, ", ")))
	rig.Must(t, os.Rename(manifest, filepath.Join(s.dir, s.name+".yaml")))
}

func (s fileService) wait(t *testing.T) {
	t.Helper()
	rig.Becomes(t, "whether Envoy has "+s.name, true, func() bool {
		listeners := s.envoy.Listeners()
		return listeners[s.resource()] != nil && listeners[s.resource()+"-udp"] != nil &&
			strings.Contains(string(listeners["sni_listener"]), `"`+s.hostname()) &&
			strings.Contains(string(s.envoy.Routes()["tunneling_listener"]), `"`+s.authority()) &&
			s.envoy.Stat("cluster_manager.warming_clusters") == 0
	})
	// The worker takes its updates in order, and this request after them.
	_, err := rig.Get(s.portico.StatsURL("/healthz"))
	rig.Must(t, err)
}

func (s fileService) resource() string { return fmt.Sprintf("default/%s-%d", s.name, s.port) }
func (s fileService) hostname() string { return s.name + ".example.com" }
func (s fileService) authority() string {
	return fmt.Sprintf("%s.default.svc.cluster.local:%d", s.name, s.port)
}
func (s fileService) own() rig.Target { return s.portico.At(s.port) }

// streams are the three ways to a Mock over TCP.
func (s fileService) streams() map[string]rig.Target {
	return map[string]rig.Target{
		"TCP":    s.own(),
		"SNI":    s.portico.At(edgeSNIPort).SNI("tls." + s.hostname()),
		"tunnel": s.portico.At(edgeTunnelPort).Tunnel(s.authority()),
	}
}

func testTrailingDot(t *testing.T, d dataPath) {
	pod, allowed := rig.NewMock(t), rig.Addr()
	s := d.serve(t, "dotted", "portico/source-ranges: "+allowed.String(), pod.Addr)
	for _, host := range []string{"dotted.default.svc.cluster.local.", "Dotted.Default.SVC.cluster.local."} {
		to := d.portico.At(edgeTunnelPort).Tunnel(fmt.Sprint(host, ":", s.port))
		rig.Hold(t, to.From(allowed)).Check()
		if _, err := to.From(rig.Addr()).Greeting(); err == nil || !strings.Contains(err.Error(), "403") {
			t.Errorf("a stranger's CONNECT to %s gave %v, want 403", host, err)
		}
	}
}

// A balancer that listens on both families with one socket names IPv4 clients so.
func TestMappedProxySourcesMatchIPv4Ranges(t *testing.T) {
	t.Parallel()
	pod := rig.NewMock(t)
	d := startDataPath(t, "-accept-proxy-protocol")
	s := d.serve(t, "mapped", `portico/source-ranges: "192.0.2.96/28, 198.51.100.7, 2001:db8::/32"`, pod.Addr)
	var staying, leaving []*rig.Held
	for way, to := range s.streams() {
		for client, want := range map[string]bool{
			"::ffff:192.0.2.101": true, "192.0.2.101": true, "::ffff:198.51.100.7": true, "2001:db8::1": true,
			"::ffff:192.0.2.112": false, "::ffff:198.51.100.6": false, "::192.0.2.101": false, "64:ff9b::192.0.2.101": false,
		} {
			if _, err := to.Proxied(netip.MustParseAddr(client)).Greeting(); (err == nil) != want {
				t.Fatalf("%s from %s: got %v, want admitted to be %v", way, client, err, want)
			}
		}
		staying = append(staying, rig.Hold(t, to.Proxied(netip.MustParseAddr("::ffff:192.0.2.101"))))
		if way != "tunnel" {
			leaving = append(leaving, rig.Hold(t, to.Proxied(netip.MustParseAddr("::ffff:198.51.100.7"))))
		}
	}

	client, server := netip.MustParseAddr("::ffff:192.0.2.101").As16(), d.portico.Addr.As16()
	v2 := "\r\n\r\n\x00\r\nQUIT\n\x21\x21\x00\x24" + string(client[:]) + string(server[:]) + "\xc3\x50\x00\x50"
	if _, err := sendRaw(t, s.own(), v2).Read(make([]byte, 1)); err != nil {
		t.Errorf("no greeting after a header of version 2: %v", err)
	}

	s.annotations = "portico/source-ranges: 192.0.2.96/28"
	s.setPods(t, pod.Addr)
	for _, h := range leaving {
		h.WaitClosed()
	}
	d.envoy.WaitDrained()
	for _, h := range staying {
		h.Check()
	}
}
