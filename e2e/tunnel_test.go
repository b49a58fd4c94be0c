package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/e2e/rig"
)

// http2Client speaks cleartext HTTP/2, on one connection.
func http2Client(t *testing.T) *http.Transport {
	client := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	client.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// http2Tunnel is the two directions of a stream.
type http2Tunnel struct {
	out io.WriteCloser
	in  *bufio.Reader
}

// openHTTP2 sends early without waiting for the answer to its CONNECT.
func openHTTP2(t *testing.T, client *http.Transport, proxy rig.Target, authority, early string) http2Tunnel {
	t.Helper()
	body, out := io.Pipe()
	t.Cleanup(func() { _ = out.Close() })
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Scheme: "http", Host: proxy.String()}, Host: authority,
		Header: http.Header{}, Body: io.NopCloser(io.MultiReader(strings.NewReader(early), body)),
	}
	response, err := client.RoundTrip(request.WithContext(t.Context()))
	rig.Must(t, err)
	t.Cleanup(func() { _ = out.Close(); _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		t.Fatalf("CONNECT %s: %s", authority, response.Status)
	}
	return http2Tunnel{out, bufio.NewReader(response.Body)}
}

// connectHTTP2 is openHTTP2 that also reads a Mock's greeting.
func connectHTTP2(t *testing.T, client *http.Transport, proxy rig.Target, authority, early string) http2Tunnel {
	t.Helper()
	tunnel := openHTTP2(t, client, proxy, authority, early)
	_, err := tunnel.in.ReadString('\n')
	rig.Must(t, err)
	return tunnel
}

func (h http2Tunnel) expect(t *testing.T, want string) {
	t.Helper()
	if got, err := h.in.ReadString('\n'); got != want {
		t.Errorf("the HTTP/2 tunnel gave %q and %v, want %q", got, err, want)
	}
}

func (h http2Tunnel) check(t *testing.T) {
	t.Helper()
	_, err := io.WriteString(h.out, "ping\n")
	rig.Must(t, err)
	h.expect(t, "ping\n")
}

// finish closes the client's half, after which the pod's last words still come.
func (h http2Tunnel) finish(t *testing.T) {
	t.Helper()
	_, err := io.WriteString(h.out, "bye\n")
	rig.Must(t, errors.Join(err, h.out.Close()))
	if rest, err := io.ReadAll(h.in); string(rest) != "bye\n" || err != nil {
		t.Errorf("the HTTP/2 tunnel ended with %q and %v", rest, err)
	}
}

// sendRaw opens a connection and sends text.
func sendRaw(t *testing.T, to rig.Target, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", to.String())
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	_, err = io.WriteString(conn, text)
	rig.Must(t, err)
	return conn
}

// waitDropped sends text, and waits for Envoy to hang up.
func waitDropped(t *testing.T, to rig.Target, text string) {
	t.Helper()
	if _, err := io.Copy(io.Discard, sendRaw(t, to, text)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s keeps a client that sent %q", to, text)
	}
}

func testCurl(t *testing.T, s seed) {
	pod := s.Pod("site", "site")
	pod.HTTP(9090, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "served "+r.URL.Path) })
	service := s.Service("site", oldExpose("Tunneling"), rig.ClusterIP,
		rig.Ports(rig.TCP("plain", 7), corev1.ServicePort{Name: "http", Port: 80, TargetPort: intstr.FromInt32(9090)}))
	rig.Reaches(t, s.tunnel(service), pod)

	curl := func(authority string) rig.Result {
		return rig.Run(t, rig.Command{Path: rig.Tool(t, "curl"), Args: []string{
			"-sS", "--noproxy", "", "-p", "-x", "http://" + s.at(seedTunnelPort).String(), "http://" + authority + "/page",
		}})
	}
	host := "site." + s.Namespace + ".svc.cluster.local"
	if got := curl(host); got.Stdout != "served /page" {
		t.Errorf("curl -p: %+v", got)
	}
	s.envoy.WaitLog(`"host":"`+host+`:80"`, `"service":"`+service.String())
	// It is no open proxy.
	for _, authority := range []string{host + ":9090", "site." + s.Namespace, pod.String() + ":9090"} {
		if got := curl(authority); !strings.Contains(got.Stderr, "404") {
			t.Errorf("curl -p to %s: %+v", authority, got)
		}
	}
	if got := statusOf(t, s.at(seedTunnelPort), "GET http://"+host+":80/page"); got != http.StatusNotFound {
		t.Errorf("a request that is no CONNECT got status %d", got)
	}

	// As netcat does: HTTP/1.0, and data before the answer.
	lines := bufio.NewScanner(sendRaw(t, s.at(seedTunnelPort), "CONNECT "+authorityOf(service)+" HTTP/1.0\r\n\r\nearly\n"))
	for lines.Text() != "early" {
		if !lines.Scan() {
			t.Fatalf("the early data did not come back: %v", lines.Err())
		}
	}
}

func testHTTP2Tunnels(t *testing.T, s seed) {
	service, pod := s.tenant("streams", "Tunneling", "")
	rig.Reaches(t, s.tunnel(service), pod)
	client := http2Client(t)
	first := connectHTTP2(t, client, s.at(seedTunnelPort), authorityOf(service), "early\n")
	second := connectHTTP2(t, client, s.at(seedTunnelPort), authorityOf(service), "")
	first.expect(t, "early\n")
	first.finish(t)

	// A tunnel outlives even its own Service.
	service.Delete()
	rig.Denied(t, s.tunnel(service))
	s.envoy.WaitDrained()
	second.check(t)
}

// Kubermatic's agent is an Envoy that wraps each connection in an HTTP/2 CONNECT.
func testEnvoyAsAgent(t *testing.T, s seed) {
	service, pod := s.tenant("agent", "Tunneling", "")
	rig.Reaches(t, s.tunnel(service), pod)
	config, err := os.ReadFile("testdata/agent.yaml")
	rig.Must(t, err)
	port := rig.Port()
	rig.StartEnvoy(t, strings.NewReplacer("$PORT", fmt.Sprint(port), "$AUTHORITY", authorityOf(service)).Replace(string(config))).WaitLive()
	rig.Hold(t, s.at(port)).Check()
}

func testUnfinishedHeaders(t *testing.T, s seed) {
	waitDropped(t, s.at(seedTunnelPort), "CONNECT slow.default.svc.cluster.local:80 HTTP/1.1\r\nHost: slow")
}
