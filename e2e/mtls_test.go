package e2e

import (
	"path/filepath"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// tlsVolume is a folder that holds a TLS Secret as a pod would see it.
type tlsVolume string

func (v tlsVolume) fill(t *testing.T, name string, issuer *rig.Authority, trusted string) {
	t.Helper()
	certificate, key := issuer.Issue(name)
	rig.Project(t, string(v), map[string][]byte{"tls.crt": []byte(certificate), "tls.key": []byte(key), "ca.crt": []byte(trusted)})
}

func (v tlsVolume) flags(authorityFlag string) []string {
	in := func(name string) string { return filepath.Join(string(v), name) }
	return []string{authorityFlag, in("ca.crt"), "-tls-cert", in("tls.crt"), "-tls-key", in("tls.key")}
}

func TestXDSUnderMutualTLS(t *testing.T) {
	t.Parallel()
	old, renewed := rig.NewAuthority(), rig.NewAuthority()
	server, client := tlsVolume(rig.Dir(t)), tlsVolume(rig.Dir(t))
	server.fill(t, "127.0.0.1", old, old.PEM)
	client.fill(t, "envoy", old, old.PEM)

	a, b := rig.NewMock(t), rig.NewMock(t)
	manifest := rig.File(t, "web.yaml", nodePortManifest("web", 30080, a))
	portico := rig.PorticoOnFiles(t, manifest, rig.Options{Args: server.flags("-tls-client-ca")})
	portico.WaitReady()
	link := rig.NewProxy(t, portico.XDS)
	envoy := portico.Envoy(append(client.flags("-tls-ca"), "-tls-sds-dir", rig.Dir(t), "-xds-address", link.Address.String())...)
	port := portico.At(30080)
	rig.Reaches(t, port, a)
	held, traffic := rig.Hold(t, port), rig.Steady(t, port)

	// Both sides move to another authority. Only a new handshake can show that.
	server.fill(t, "127.0.0.1", renewed, renewed.PEM)
	client.fill(t, "envoy", renewed, renewed.PEM)
	link.Cut()
	portico.WaitLog("reloaded the TLS certificates")
	writeFile(t, manifest, nodePortManifest("web", 30080, b))
	rig.Reaches(t, port, b)
	envoy.WaitDrained()
	held.Check()
	traffic.Check()

	retired := tlsVolume(rig.Dir(t))
	retired.fill(t, "envoy", old, renewed.PEM)
	for name, flags := range map[string][]string{
		"plaintext":                nil,
		"no certificate":           {"-tls-ca", rig.File(t, "ca.crt", renewed.PEM), "-tls-sds-dir", rig.Dir(t)},
		"of the retired authority": append(retired.flags("-tls-ca"), "-tls-sds-dir", rig.Dir(t)),
	} {
		stranger := rig.StartEnvoy(t, portico.Bootstrap(append(flags, "-envoy-admin-socket", rig.Dir(t)+"/admin")...))
		rig.Becomes(t, "whether the Envoy "+name+" has tried twice", true, func() bool {
			const tries = "cluster.xds_cluster.upstream_cx_total"
			return stranger.Stats(tries)[tries] > 2
		})
		if got := stranger.Changes(); got["listener_manager.listener_added"] != 0 || len(stranger.Clusters()) != 0 {
			t.Errorf("the Envoy %s got a configuration: %v", name, got)
		}
		stranger.Kill()
	}
	portico.WaitLog("disconnected an xDS client", "TLS handshake")
}

func TestPlaintextXDSBeyondLoopbackWarns(t *testing.T) {
	t.Parallel()
	manifest := rig.File(t, "web.yaml", nodePortManifest("web", 30080))
	for address, want := range map[string]int{"127.0.0.1:0": 0, rig.Addr().String() + ":0": 1} {
		portico := rig.PorticoOnFiles(t, manifest, rig.Options{Args: []string{"-listen-address", address}})
		portico.WaitLog("started")
		if got := portico.Lines(`"warn"`, "plaintext"); len(got) != want {
			t.Errorf("on %s: want %d warnings, got %q", address, want, got)
		}
	}
}
