package e2e

import (
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// tlsEdge is one Portico with its Envoy, for Services whose TLS ends there.
type tlsEdge struct {
	*rig.Env
	t       *testing.T
	portico *rig.Portico
	envoy   *rig.Envoy
	api     *rig.APIProxy
	ca      *rig.Authority
	ads     string
}

const tlsSNIPort = 6443

// readableSecrets are all that the Portico of a tlsEdge may read.
const readableSecrets = "redis redis-clients mutual mutual-clients pg modes syslog idle rotated rotated-2 rotated-clients " +
	"good missing mismatched empty weak primes nameless bundle opaque no-ca no-ca-clients deleted spoilt"

func TestEndingTLS(t *testing.T) {
	t.Parallel()
	for _, ads := range []string{"delta", "sotw"} {
		t.Run(ads, func(t *testing.T) {
			t.Parallel()
			env := rig.New(t)
			e := tlsEdge{Env: env, t: t, api: env.APIProxy(), ca: rig.NewAuthority(), ads: ads}
			e.portico = env.Portico(rig.Options{
				API: e.api, Rights: rig.WithStatus(rig.May("list,watch", "secrets").Named(readableSecrets)),
				Args: []string{fmt.Sprint("-envoy-sni-port=", tlsSNIPort), "-envoy-tunneling-port=8088", "-load-balancer-class=example.com/" + env.Namespace, "-log-debug"},
			})
			e.envoy = e.portico.Envoy("-ads=" + ads)
			on := func(test func(tlsEdge)) func(*testing.T) {
				return func(t *testing.T) {
					view, portico := e, *e.portico
					portico.Process = portico.For(t)
					view.Env, view.t, view.portico, view.envoy = e.For(t), t, &portico, e.envoy.For(t)
					test(view)
				}
			}
			together(t, map[string]func(*testing.T){
				"Redis":               on(testRedisOverTLS),
				"client certificates": on(testClientCertificates),
				"PostgreSQL":          on(testPostgreSQLByHostname),
				"modes":               on(testTLSModes),
				"write and close":     on(testWriteAndCloseOverTLS),
				"stalled handshake":   on(testStalledHandshake),
				"rotation":            on(testRotation),
			})
			testBadSecrets(e) // It restarts Portico and Envoy.
		})
	}
}

func tlsSecret(name string) rig.ServiceOption { return rig.Annotate("portico/tls-secret", name) }
func clientCA(name string) rig.ServiceOption  { return rig.Annotate("portico/tls-client-ca", name) }
func hostnameOf(name string) string           { return name + ".example.com" }

// secret creates a Secret with a certificate for the hostname of its name.
func (e tlsEdge) secret(name string, edits ...func(*corev1.Secret)) *corev1.Secret {
	e.t.Helper()
	secret := e.ca.Secret(e.Meta(name), hostnameOf(name))
	for _, edit := range edits {
		edit(secret)
	}
	e.Create(secret)
	return secret
}

func (e tlsEdge) caSecret(name string, ca *rig.Authority) *corev1.Secret {
	e.t.Helper()
	secret := &corev1.Secret{ObjectMeta: e.Meta(name), Data: map[string][]byte{"ca.crt": []byte(ca.PEM)}}
	e.Create(secret)
	return secret
}

// tlsService is on a port of its own and under a hostname, with the Secret of its name.
type tlsService struct {
	*rig.Service
	edge tlsEdge
	port uint16
}

func (e tlsEdge) serve(name string, pod netip.Addr, options ...rig.ServiceOption) tlsService {
	e.t.Helper()
	port := rig.Port()
	service := e.Service(name, append([]rig.ServiceOption{
		rig.ClusterIP, rig.Selectorless, rig.Expose(fmt.Sprint("SNI,", port)), rig.Annotate("portico/hostnames", hostnameOf(name)), tlsSecret(name),
	}, options...)...)
	service.Slice(pod)
	return tlsService{service, e, port}
}

func (s tlsService) client(certificates ...tls.Certificate) *tls.Config {
	config := s.edge.ca.Client(hostnameOf(s.Name))
	config.Certificates = certificates
	return config
}

func (s tlsService) own() rig.Target { return s.edge.portico.At(s.port) }

func (s tlsService) bothWays(config *tls.Config) []rig.Target {
	return []rig.Target{s.own().TLS(config), s.edge.portico.At(tlsSNIPort).TLS(config)}
}

func (s tlsService) reaches(config *tls.Config, pod rig.Backend) {
	s.edge.t.Helper()
	for _, to := range s.bothWays(config) {
		rig.Reaches(s.edge.t, to, pod)
	}
}

func (s tlsService) denies(config *tls.Config) {
	s.edge.t.Helper()
	for _, to := range s.bothWays(config) {
		rig.Denied(s.edge.t, to)
	}
}

func (s tlsService) hold(config *tls.Config) (held []*rig.Held) {
	s.edge.t.Helper()
	for _, to := range s.bothWays(config) {
		held = append(held, rig.Hold(s.edge.t, to))
	}
	return held
}

func testRedisOverTLS(e tlsEdge) {
	t, addr, clients := e.t, rig.Addr(), rig.NewAuthority()
	rig.Start(t, rig.Command{Path: rig.Tool(t, "redis-server"), Dir: rig.Dir(t), Args: []string{
		"--bind", addr.String(), "--port", fmt.Sprint(rig.MockPort), "--protected-mode", "no", "--save", "",
	}}).WaitLog("Ready to accept connections")
	e.secret("redis")
	e.caSecret("redis-clients", clients)
	redis := e.serve("redis", addr)
	ping := func(port uint16, flags ...string) string {
		args := append([]string{"-h", e.portico.Addr.String(), "-p", fmt.Sprint(port), "-t", "20"}, flags...)
		return strings.TrimSpace(rig.Run(t, rig.Command{Path: rig.Tool(t, "redis-cli"), Args: append(args, "PING")}).Stdout)
	}
	withTLS := []string{"--tls", "--cacert", rig.File(t, "ca.crt", e.ca.PEM), "--sni", hostnameOf("redis")}
	for _, port := range []uint16{redis.port, tlsSNIPort} {
		rig.Becomes(t, "the answer over TLS", "PONG", func() string { return ping(port, withTLS...) })
	}
	if ping(redis.port) == "PONG" {
		t.Error("Redis answers in plaintext")
	}

	redis.Edit(clientCA("redis-clients"))
	certificate, key := clients.Files(t, "alice")
	rig.Becomes(t, "whether Redis answers without a certificate", false, func() bool { return ping(redis.port, withTLS...) == "PONG" })
	rig.Becomes(t, "the answer with one", "PONG", func() string { return ping(redis.port, append(withTLS, "--cert", certificate, "--key", key)...) })
}

func testClientCertificates(e tlsEdge) {
	t, pod, clients := e.t, rig.NewMock(e.t), rig.NewAuthority()
	e.secret("mutual")
	e.caSecret("mutual-clients", clients)
	s := e.serve("mutual", pod.Addr, clientCA("mutual-clients"), rig.Annotate("portico/proxy-protocol", "v2"))
	alice := s.client(clients.KeyPair("alice"))
	s.reaches(alice, pod)
	s.WaitCondition("portico/Exposed", "Serving")

	before, accepted := s.failedHandshakes(), pod.Accepted()
	stranger, old := s.client(), s.client(clients.KeyPair("alice"))
	stranger.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(e.ca.KeyPair("mallory")), nil }
	old.MinVersion, old.MaxVersion, old.CurvePreferences = tls.VersionTLS10, tls.VersionTLS11, nil
	for _, refused := range []*tls.Config{s.client(), stranger, old} {
		s.denies(refused)
	}
	rig.Becomes(t, "the failed handshakes in status", before+3, s.failedHandshakes)
	oldEnvoy := rig.EnvoyBefore(t, "1.37")
	if dialled := pod.Accepted() - accepted; dialled > 0 && !oldEnvoy {
		t.Errorf("the pod was dialled %d times for clients that were refused", dialled)
	}

	// The pod echoes its PROXY header.
	alice.MaxVersion, alice.CurvePreferences = tls.VersionTLS12, nil
	for _, held := range s.hold(alice) {
		checkHandshakeTLVs(t, held, !oldEnvoy)
	}
	s.Edit(rig.Annotate("portico/accept-proxy-protocol", "true"))
	behindBalancer := s.own().Proxied(rig.Addr()).TLS(alice)
	if rig.Reaches(t, behindBalancer, pod); !oldEnvoy {
		checkHandshakeTLVs(t, rig.Hold(t, behindBalancer), true)
	}
}

func checkHandshakeTLVs(t *testing.T, echo io.Reader, withSubject bool) {
	t.Helper()
	const fixed, ipv4Addresses = 16, 12
	header := make([]byte, fixed)
	_, err := io.ReadFull(echo, header)
	rig.Must(t, err)
	rest := make([]byte, binary.BigEndian.Uint16(header[fixed-2:]))
	_, err = io.ReadFull(echo, rest)
	rig.Must(t, err)
	wanted := []string{"\x02\x00\x12mutual.example.com"}
	if withSubject {
		wanted = append(wanted, "\xe0\x00\x08CN=alice")
	}
	for _, want := range wanted {
		if tlvs := string(rest[ipv4Addresses:]); !strings.Contains(tlvs, want) {
			t.Errorf("the TLVs %q lack %q", tlvs, want)
		}
	}
}

// failedHandshakes asks `portico status` about the Service's own port.
func (s tlsService) failedHandshakes() int {
	var status struct {
		Ports []struct {
			Port             uint16
			FailedHandshakes int
		}
	}
	rig.Must(s.edge.t, json.Unmarshal([]byte(s.edge.portico.Ask("status", "-o", "json").Stdout), &status))
	for _, p := range status.Ports {
		if p.Port == s.port {
			return p.FailedHandshakes
		}
	}
	return -1
}

// The server has no TLS, so it cannot tell what its client negotiated.
func testPostgreSQLByHostname(e tlsEdge) {
	t, addr := e.t, rig.Addr()
	startPostgreSQL(t, netip.AddrPortFrom(addr, rig.MockPort), "initdb", "-U", "postgres", "--no-locale", "--wal-segsize=1")
	e.secret("pg")
	e.serve("pg", addr, rig.Annotate("portico/tls-alpn", "postgresql"))
	server := fmt.Sprintf("host=%s hostaddr=%s port=%d user=postgres sslmode=verify-full sslnegotiation=direct sslrootcert=%s",
		hostnameOf("pg"), e.portico.Addr, tlsSNIPort, rig.File(t, "ca.crt", e.ca.PEM))
	rig.Becomes(t, "the server's address and use of TLS", addr.String()+"|off", func() string {
		result := rig.Run(t, rig.Command{Path: rig.Tool(t, "psql"), Args: []string{"-XAt", "-c", "select host(inet_server_addr()), current_setting('ssl')", server}})
		return strings.TrimSpace(result.Stdout + result.Stderr)
	})
}

func testTLSModes(e tlsEdge) {
	t, pod, config := e.t, e.Pod("modes", "modes"), e.ca.Client(hostnameOf("modes"))
	e.secret("modes")
	selects := rig.Selects("modes")
	nodePort := e.Service("node-port", selects, rig.Expose("true,Tunneling"), tlsSecret("secure=modes"), rig.Ports(rig.TCP("secure", 443), rig.TCP("plain", 80)))
	port := rig.Port()
	e.Service("balanced", selects, rig.LoadBalancer("example.com/"+e.Namespace), tlsSecret("modes"), rig.Ports(rig.TCP("", port)))
	e.Service("passed", selects, rig.ClusterIP, rig.Expose("SNI"), rig.Ports(rig.TLS("", 443)), rig.Annotate("portico/hostnames", hostnameOf("passed")))

	rig.Reaches(t, e.portico.At(nodePort.NodePort()).TLS(config), pod)
	rig.Reaches(t, e.portico.At(uint16(nodePort.Spec.Ports[1].NodePort)), pod)
	rig.Reaches(t, e.portico.At(port).TLS(config), pod)
	rig.Reaches(t, e.portico.At(tlsSNIPort).SNI(hostnameOf("passed")), pod)
	tunnel := "node-port." + e.Namespace + ".svc.cluster.local:"
	rig.Reaches(t, e.portico.At(8088).Tunnel(tunnel+"80"), pod)
	rig.Denied(t, e.portico.At(8088).Tunnel(tunnel+"443"))
	nodePort.WaitCondition("portico/Exposed", "UnsupportedProtocol", "tunnel to port 443/tcp (secure) is closed", "kube-proxy serves the nodePort of 443/tcp")
}

// A syslog client writes and hangs up, perhaps before Envoy has reached a pod.
func testWriteAndCloseOverTLS(e tlsEdge) {
	t, addr := e.t, rig.Addr()
	l, err := net.Listen("tcp", netip.AddrPortFrom(addr, rig.MockPort).String())
	rig.Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go rig.Accept(l, func(conn net.Conn) {
		n, _ := io.Copy(io.Discard, conn)
		_, _ = fmt.Fprint(conn, n)
		_ = conn.Close()
	})
	e.secret("syslog")
	s := e.serve("syslog", addr)
	s.WaitCondition("portico/Exposed", "Serving")
	for _, size := range []int{0, 1, 100, 1 << 20} {
		conn, err := tls.Dial("tcp", s.own().String(), s.client())
		rig.Must(t, err)
		_, err = conn.Write(make([]byte, size))
		rig.Must(t, errors.Join(err, conn.CloseWrite(), conn.SetDeadline(time.Now().Add(rig.Patience))))
		answer, err := io.ReadAll(conn)
		if _ = conn.Close(); string(answer) != fmt.Sprint(size) {
			t.Errorf("after %d bytes and a half-close the pod's answer is %q, %v", size, answer, err)
		}
	}
}

// halfHandshake sends a ClientHello, and then nothing.
type halfHandshake struct{ net.Conn }

func (halfHandshake) Read([]byte) (int, error) { return 0, io.EOF }
func (halfHandshake) Close() error             { return nil }

func testStalledHandshake(e tlsEdge) {
	t, pod := e.t, rig.NewMock(e.t)
	e.secret("idle")
	s := e.serve("idle", pod.Addr)
	s.reaches(s.client(), pod)
	finished := rig.Hold(t, s.own().TLS(s.client()))
	var stalled []net.Conn
	for range 2 {
		conn, err := net.Dial("tcp", s.own().String())
		rig.Must(t, err)
		stalled = append(stalled, conn)
	}
	_ = tls.Client(halfHandshake{stalled[0]}, s.client()).Handshake()
	for i, conn := range stalled {
		rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("client %d is not dropped", i)
		}
		_ = conn.Close()
	}
	finished.Check()
}

func testRotation(e tlsEdge) {
	t, pod, oldClients, newClients := e.t, rig.NewMock(e.t), rig.NewAuthority(), rig.NewAuthority()
	secret, authorities := e.secret("rotated"), e.caSecret("rotated-clients", oldClients)
	s := e.serve("rotated", pod.Addr, clientCA("rotated-clients"))
	alice, bob := s.client(oldClients.KeyPair("alice")), s.client(newClients.KeyPair("bob"))
	s.reaches(alice, pod)
	held := s.hold(alice)
	var traffic []*rig.Traffic
	for _, to := range s.bothWays(alice) {
		traffic = append(traffic, rig.Steady(t, to))
	}
	renewed := func(name, version string) *corev1.Secret {
		return e.ca.Secret(e.Meta(name), version, hostnameOf("rotated"))
	}
	waitServed := func(version string) {
		t.Helper()
		rig.Becomes(t, "the certificate", version, func() string {
			conn, err := s.own().TLS(alice).Dial()
			rig.Must(t, err)
			defer func() { _ = conn.Close() }()
			return conn.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName
		})
	}

	e.Update(secret, func() { secret.Data = renewed("rotated", "second").Data })
	waitServed("second")
	e.Update(secret, func() { secret.Data["tls.crt"] = renewed("rotated", "without-key").Data["tls.crt"] })
	s.WaitCondition("portico/Exposed", "Serving", "tls.key is not the PEM private key", "last good certificate stays")
	waitServed("second")
	e.Create(renewed("rotated-2", "third"))
	s.Edit(tlsSecret("rotated-2"))
	waitServed("third")
	e.Update(authorities, func() { authorities.Data["ca.crt"] = []byte(oldClients.PEM + newClients.PEM) })
	s.reaches(bob, pod)
	for _, each := range traffic {
		each.Check()
	}

	e.Update(authorities, func() { authorities.Data["ca.crt"] = []byte(newClients.PEM) })
	s.denies(alice)
	s.reaches(bob, pod)
	e.Delete(authorities)
	s.denies(bob)
	s.WaitCondition("portico/Exposed", "InvalidSecret", "portico/tls-client-ca: the Secret rotated-clients does not exist")
	e.envoy.WaitDrained()
	for _, each := range held {
		each.Check()
	}
}
