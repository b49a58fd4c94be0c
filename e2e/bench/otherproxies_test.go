package bench

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// The proxies that the data path is compared with. Each has one thread, one port, and
// no setting that it can do without.

// keyPair is a certificate and its key, in PEM. The zero value means no TLS.
type keyPair struct{ certificate, key string }

const plainEnvoy = `
admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}
static_resources:
  clusters: [{name: pods, load_assignment: {cluster_name: pods, endpoints: [{lb_endpoints: [%s]}]}}]
  listeners:
  - address: {socket_address: {address: %s, port_value: %d, protocol: %s}}
`

const plainTCPProxy = `
    filter_chains:
    - filters:
      - name: tcp_proxy
        typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: pods, cluster: pods}
`

const plainTLS = `
      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
          common_tls_context: {tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}
`

const plainUDPProxy = `
    listener_filters:
    - name: udp_proxy
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.udp.udp_proxy.v3.UdpProxyConfig
        stat_prefix: pods
        matcher:
          on_no_match:
            action: {name: route, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.udp.udp_proxy.v3.Route, cluster: pods}}
`

func startPlainEnvoy(t *testing.T, pods []netip.AddrPort, protocol, filters string) path {
	var endpoints []string
	for _, pod := range pods {
		endpoints = append(endpoints, fmt.Sprintf("{endpoint: {address: {socket_address: {address: %s, port_value: %d}}}}", pod.Addr(), pod.Port()))
	}
	to := rig.At(rig.Addr(), rig.Port())
	envoy := rig.StartEnvoy(t, fmt.Sprintf(plainEnvoy, strings.Join(endpoints, ", "), to.Addr(), to.Port(), protocol)+filters)
	envoy.WaitLive()
	return path{"Envoy with its defaults", to, envoy.Process}
}

func startHAProxy(t *testing.T, pods []netip.AddrPort, tls keyPair) path {
	to, bindOptions := rig.At(rig.Addr(), rig.Port()), ""
	if tls != (keyPair{}) {
		bindOptions = "ssl crt " + rig.File(t, "tls.pem", tls.certificate+tls.key)
	}
	config := fmt.Sprintf("global\n nbthread 1\n maxconn 1000\n"+
		"listen pods\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n bind %s %s\n", to, bindOptions)
	for i, pod := range pods {
		config += fmt.Sprintf(" server pod%d %s\n", i, pod)
	}
	process := rig.Start(t, rig.Command{Path: rig.Tool(t, "haproxy"), Args: []string{"-db", "-f", rig.File(t, "haproxy.cfg", config)}})
	waitListening(t, to.String())
	return path{"HAProxy " + minorVersion(t, "haproxy"), to, process}
}

// startNginx proxies UDP.
func startNginx(t *testing.T, pods []netip.AddrPort) path {
	to, dir, servers := rig.At(rig.Addr(), rig.Port()).UDP(), rig.Dir(t), ""
	for _, pod := range pods {
		servers += fmt.Sprintf("server %s; ", pod)
	}
	config := fmt.Sprintf("daemon off; master_process off; error_log stderr; pid %s/pid; events { worker_connections 2000; }\n"+
		"stream { upstream pods { %s} server { listen %s udp; proxy_pass pods; } }\n", dir, servers, to)
	process := rig.Start(t, rig.Command{Path: rig.Tool(t, "nginx"), Args: []string{"-e", "stderr", "-c", rig.File(t, "nginx.conf", config)}})
	rig.Eventually(t, func() error { _, err := to.Greeting(); return err })
	return path{"nginx " + minorVersion(t, "nginx"), to, process}
}

func minorVersion(t *testing.T, tool string) string {
	result := rig.Run(t, rig.Command{Path: rig.Tool(t, tool), Args: []string{"-v"}})
	return regexp.MustCompile(`\d+\.\d+`).FindString(result.Stdout + result.Stderr)
}
