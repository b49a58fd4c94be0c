package rig

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"
)

// Options says how to run Portico. The zero value serves the test's namespaces,
// read-only, on an address and ports of its own.
type Options struct {
	// Args follow the rig's own flags.
	Args []string
	// Program is "envoy-manager" or "lb-updater" to run under that name. Those
	// get only flags that they have, so Envoy binds every address.
	Program string
	// Binary is the path of another build, such as the last release.
	Binary string
	// Bind is where Envoy listens. The default is a new IPv4 address.
	Bind []netip.Addr
	// Identity is POD_NAME. The default is a new name.
	Identity string
	// Env adds to the environment.
	Env []string

	// Rights are those of its account. The default is ReadOnly().
	Rights []Right
	// AllNamespaces drops -namespace, and grants the rights everywhere. It is for a
	// private cluster.
	AllNamespaces bool
	// API, if set, stands between it and the API server.
	API *APIProxy
}

// Portico is a running `portico serve`.
type Portico struct {
	*Process
	// Addr is the first address of its Envoys' listeners.
	Addr     netip.Addr
	Identity string
	// XDS and Admin are its own addresses.
	XDS, Admin netip.AddrPort
	// StatsPort, on Addr, and EnvoyAdminPort, on loopback, are its Envoy's.
	StatsPort, EnvoyAdminPort uint16
	// Kubeconfig is the path of its account's file, on a cluster.
	Kubeconfig string

	binary string
}

// Portico starts Portico on the cluster, and does not wait for it. Several in
// one Env are replicas.
func (e *Env) Portico(o Options) *Portico {
	e.t.Helper()
	if o.Rights == nil {
		o.Rights = ReadOnly()
	}
	var rights []Right
	for _, right := range o.Rights {
		if o.AllNamespaces && !right.home {
			right = right.Everywhere()
		}
		rights = append(rights, right)
	}
	account := e.Account(rights...)
	if o.API != nil {
		account = o.API.Through(account)
	}
	kubeconfig := account.Kubeconfig(e.t)
	source := []string{"-kubeconfig=" + kubeconfig}
	if !o.AllNamespaces && o.Program != "lb-updater" {
		source = append(source, "-namespace="+strings.Join(e.Watched(), ","))
	}
	o.Env = append([]string{"POD_NAMESPACE=" + e.Home}, o.Env...)
	p := startPortico(e.t, source, o)
	p.Kubeconfig = kubeconfig
	return p
}

// PorticoOnFiles starts Portico on a file or folder, and does not wait for it.
func PorticoOnFiles(t testing.TB, path string, o Options) *Portico {
	t.Helper()
	return startPortico(t, []string{"-f=" + path}, o)
}

func startPortico(t testing.TB, args []string, o Options) *Portico {
	t.Helper()
	binary := cmp.Or(o.Binary, Binary(t))
	if len(o.Bind) == 0 {
		o.Bind = []netip.Addr{Addr()}
	}
	p := &Portico{
		Addr: o.Bind[0], Identity: cmp.Or(o.Identity, unique("replica")), binary: binary,
		XDS: loopback(Port()), Admin: loopback(Port()), StatsPort: Port(), EnvoyAdminPort: Port(),
	}
	if o.Program != "lb-updater" {
		args = append(args, "-listen-address="+p.XDS.String(),
			fmt.Sprint("-envoy-admin-port=", p.EnvoyAdminPort), fmt.Sprint("-envoy-stats-port=", p.StatsPort))
	}
	if o.Program == "" {
		var bind []string
		for _, addr := range o.Bind {
			bind = append(bind, addr.String())
		}
		args = append([]string{"serve", "-admin-address=" + p.Admin.String(), "-bind-address=" + strings.Join(bind, ",")}, args...)
	}
	p.Process = Start(t, Command{
		Path: binary, Name: o.Program, Args: append(args, o.Args...), Env: append([]string{"POD_NAME=" + p.Identity}, o.Env...),
	})
	return p
}

// At returns the target for a port of its Envoy.
func (p *Portico) At(port uint16) Target { return At(p.Addr, port) }

// StatsURL returns the URL of a path on its Envoy's stats port.
func (p *Portico) StatsURL(path string) string { return "http://" + p.At(p.StatsPort).String() + path }

// Get reads a path of Portico's own HTTP interface.
func (p *Portico) Get(path string) (string, error) { return Get("http://" + p.Admin.String() + path) }

// WaitReady waits until Portico has read its source and serves it.
func (p *Portico) WaitReady() {
	p.t.Helper()
	p.await(func() error { _, err := p.Get("/readyz"); return err })
}

// Metrics returns Portico's samples, each under its name and labels as scraped.
func (p *Portico) Metrics() map[string]float64 {
	p.t.Helper()
	text, err := p.Get("/metrics")
	Must(p.t, err)
	samples := map[string]float64{}
	for line := range strings.Lines(text) {
		if i := strings.LastIndexByte(line, ' '); i > 0 && line[0] != '#' {
			samples[line[:i]], err = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
			Must(p.t, err)
		}
	}
	return samples
}

// LiveHeap returns the bytes that survive a collection. It needs PORTICO_PPROF=1.
// The metrics would also count the garbage of the request that collected.
func (p *Portico) LiveHeap() (bytes float64) {
	p.t.Helper()
	for range 2 { // The second collection empties the pools.
		profile, err := p.Get("/debug/pprof/heap?gc=1&debug=1")
		Must(p.t, err)
		_, figure, _ := strings.Cut(profile, "# HeapAlloc = ")
		_, err = fmt.Sscan(figure, &bytes)
		Must(p.t, err)
	}
	return bytes
}

// Ask runs `portico status` or `portico explain` against this process.
func (p *Portico) Ask(command string, args ...string) Result {
	p.t.Helper()
	return Run(p.t, Command{Path: p.binary, Args: append([]string{command, "-admin-address=" + p.Admin.String()}, args...)})
}

// Bootstrap returns what `portico bootstrap` prints for this process. A flag
// given here, such as another -xds-address, overrides the rig's.
func (p *Portico) Bootstrap(flags ...string) string {
	p.t.Helper()
	return Output(p.t, p.binary, append([]string{
		"bootstrap", "-xds-address=" + p.XDS.String(), fmt.Sprint("-envoy-admin-port=", p.EnvoyAdminPort),
	}, flags...)...)
}

// Envoy starts an Envoy on Bootstrap(flags...), and waits until it has taken its
// first configuration.
func (p *Portico) Envoy(flags ...string) *Envoy {
	p.t.Helper()
	config := p.Bootstrap(flags...)
	// An Envoy that comes first would back off.
	p.await(func() error { return Knock(p.XDS) })
	e := StartEnvoy(p.t, config)
	e.WaitLive()
	return e
}
