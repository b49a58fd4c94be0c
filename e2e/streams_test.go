package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"text/template"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/e2e/rig"
)

// streamKinds are delta ADS, state-of-the-world ADS, and separate CDS and LDS.
var streamKinds = []string{"delta", "sotw", "separate"}

// handWrittenEnvoy starts an Envoy whose bootstrap is not Portico's.
func handWrittenEnvoy(t *testing.T, kind string, portico *rig.Portico, adminPort uint16) *rig.Envoy {
	t.Helper()
	var config strings.Builder
	rig.Must(t, template.Must(template.ParseFiles("testdata/by-hand.yaml.tmpl")).Execute(&config, struct {
		Kind      string
		XDS       netip.AddrPort
		AdminPort uint16
	}{kind, portico.XDS, adminPort}))
	portico.WaitReady()
	envoy := rig.StartEnvoy(t, config.String())
	envoy.WaitLive()
	return envoy
}

// waitInStep waits until n Envoys are connected and have answered all that they were sent.
func waitInStep(t *testing.T, portico *rig.Portico, n float64) {
	t.Helper()
	portico.WaitReady()
	rig.Eventually(t, func() error {
		metrics := portico.Metrics()
		if connected, lagging := metrics["portico_envoys_connected"], metrics["portico_envoys_lagging"]; connected != n || lagging != 0 {
			return fmt.Errorf("%v Envoys are connected and %v lag, want %v and 0", connected, lagging, n)
		}
		return nil
	})
}

func TestEachKindOfStream(t *testing.T) {
	t.Parallel()
	for _, kind := range streamKinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			portico := env.Portico(rig.Options{})
			// Envoy starts, and answers probes, with no Service at all.
			envoy := handWrittenEnvoy(t, kind, portico, portico.EnvoyAdminPort)
			_, err := rig.Get(portico.StatsURL("/healthz"))
			rig.Must(t, err)

			a := env.Pod("a", "web")
			web := env.Service("web", rig.Expose("true"))
			port := portico.At(web.NodePort())
			rig.Reaches(t, port, a)
			held := rig.Hold(t, port)
			b := env.Pod("b", "web")
			rig.Reaches(t, port, a, b)
			held.Check()

			web.Delete()
			rig.Closed(t, port)
			rig.Becomes(t, "the number of clusters", 1, func() int { return len(envoy.Clusters()) })
			for _, stat := range []string{"cluster_manager.cds.update_rejected", "listener_manager.lds.update_rejected"} {
				if n := envoy.Stat(stat); n != 0 {
					t.Errorf("%s is %d", stat, n)
				}
			}
		})
	}
}

func TestOnePorticoServesManyEnvoysAlike(t *testing.T) {
	t.Parallel()
	a, b := rig.NewMock(t), rig.NewMock(t)
	path := rig.File(t, "web.yaml", nodePortManifest("web", 30080, a))
	portico := rig.PorticoOnFiles(t, path, rig.Options{})
	// They have one node id, and share the ports as the kernel lets them.
	var envoys []*rig.Envoy
	for _, kind := range append([]string{"separate"}, streamKinds...) {
		envoys = append(envoys, handWrittenEnvoy(t, kind, portico, rig.Port()))
	}
	waitInStep(t, portico, 4)

	// One that hangs delays no other.
	frozen := envoys[0]
	frozen.Freeze()
	writeFile(t, path, nodePortManifest("web", 30080, a, b))
	for _, envoy := range envoys[1:] {
		envoy.WaitStat("cluster.default/web-30080.membership_total", 2)
	}
	frozen.Thaw()
	frozen.WaitStat("cluster.default/web-30080.membership_total", 2)
	for _, envoy := range envoys[1:] {
		if diff := cmp.Diff(frozen.Clusters(), envoy.Clusters()) + cmp.Diff(frozen.Listeners(), envoy.Listeners()); diff != "" {
			t.Errorf("two Envoys differ:\n%s", diff)
		}
	}
}

func TestXDSOnAUnixSocketForOneNode(t *testing.T) {
	t.Parallel()
	pod, socket := rig.NewMock(t), rig.Dir(t)+"/xds"
	portico := rig.PorticoOnFiles(t, rig.File(t, "web.yaml", nodePortManifest("web", 30080, pod)), rig.Options{
		Args: []string{"-listen-address", "unix:" + socket, "-envoy-node-name", "mine"},
	})
	config := portico.Bootstrap("-xds-address", "unix:"+socket, "-envoy-admin-port", fmt.Sprint(rig.Port()))

	stranger := rig.StartEnvoy(t, config, "--service-node", "other")
	portico.WaitLog("other")
	if listeners := stranger.Listeners(); len(listeners) > 0 {
		t.Errorf("another node got %d listeners", len(listeners))
	}
	stranger.Kill()

	// A killed process leaves its socket behind.
	portico.Kill()
	_, err := os.Stat(socket)
	rig.Must(t, err)
	portico.Start()
	rig.StartEnvoy(t, config, "--service-node", "mine")
	rig.Reaches(t, portico.At(30080), pod)
}

// clustersReceived reads from Envoy's log how many clusters each response held.
// Its stats cannot tell, as they leave out a cluster that came unchanged.
var clustersReceived = regexp.MustCompile(`cds: (?:add|response indicates) (\d+) `)

func TestAChangeCostsOnlyItself(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	a, b := env.Pod("a", "web"), env.Pod("b", "web", rig.Unready)
	web := env.Service("web", rig.Expose("true"))
	other := env.Service("other", rig.Expose("true"), rig.Selectorless)
	mock := rig.NewMock(t)
	slice := other.Slice(mock.Addr, a.Addr)
	portico := env.Portico(rig.Options{})
	envoy := rig.StartEnvoy(t, portico.Bootstrap(), "--component-log-level", "upstream:info")
	rig.Reaches(t, portico.At(web.NodePort()), a)
	rig.Reaches(t, portico.At(other.NodePort()), a, mock)
	waitInStep(t, portico, 1)

	const listenerResponses = "listener_manager.lds.update_attempt"
	version := func() *semver.Version { return semver.MustParse(envoy.Version()) }
	before, want := version(), envoy.Changes()
	listeners, envoyLog, porticoLines := envoy.Stat(listenerResponses), len(envoy.Log()), len(portico.Lines())

	// None of these matters. Each watch is in order, so the endpoint change below
	// comes after those to slices, and the last step after those to Services.
	web.Edit(rig.Annotate("example.com/owner", "payments"))
	a.SetLabel("release", "2")
	env.Pod("c", "web", rig.Unready)
	slice.Set(a.Addr, mock.Addr)
	other.Slice(mock.Addr)
	env.Service("private", rig.Selects("web"))

	b.SetReady(true)
	rig.Reaches(t, portico.At(web.NodePort()), a, b)
	waitInStep(t, portico, 1)
	if got := version(); !got.Equal(new(before.IncPatch())) || got.Metadata() == before.Metadata() {
		t.Errorf("the version went from %s to %s, want the next patch and another hash", before, got)
	}
	want["cluster_manager.cluster_modified"]++
	if diff := cmp.Diff(want, envoy.Changes()); diff != "" {
		t.Errorf("want one cluster modified:\n%s", diff)
	}
	if got := clustersReceived.FindAllStringSubmatch(envoy.Log()[envoyLog:], -1); len(got) != 1 || got[0][1] != "1" {
		t.Errorf("Envoy received %q, want one response with one cluster", got)
	}
	if got := envoy.Stat(listenerResponses) - listeners; got != 0 {
		t.Errorf("Envoy received %d responses with listeners", got)
	}

	other.Delete()
	rig.Becomes(t, "the version", before.IncMajor().String(), func() string { return strings.Split(envoy.Version(), "+")[0] })
	portico.WaitLog(envoy.Version(), other.String())
	if lines := portico.Lines()[porticoLines:]; len(lines) != 2 {
		t.Errorf("want a line for each of two versions, got %q", lines)
	}
}
