package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

func testBadSecrets(e tlsEdge) {
	t, pod := e.t, rig.NewMock(e.t)
	// These three have clients by the time that their Secrets are tampered with.
	deletedSecret, spoiltSecret := e.secret("deleted"), e.secret("spoilt")
	deleted, spoilt := e.serve("deleted", pod.Addr), e.serve("spoilt", pod.Addr)
	e.secret("good")
	good := e.serve("good", pod.Addr, rig.Annotate("portico/hostnames", hostnameOf("good")+",other.example.com"))
	goodClient := good.client()
	deleted.reaches(deleted.client(), pod)
	spoilt.reaches(spoilt.client(), pod)
	good.reaches(goodClient, pod)
	good.WaitCondition("portico/Exposed", "Serving", "does not cover other.example.com")
	held := slices.Concat(deleted.hold(deleted.client()), spoilt.hold(spoilt.client()), good.hold(goodClient))
	traffic := rig.Steady(t, e.portico.At(tlsSNIPort).TLS(goodClient))

	_, otherKey := e.ca.Issue("other")
	e.secret("forbidden")
	e.secret("mismatched", func(s *corev1.Secret) { s.Data["tls.key"] = []byte(otherKey) })
	e.secret("empty", func(s *corev1.Secret) { s.Data = map[string][]byte{"tls.crt": {}, "tls.key": {}} })
	e.secret("weak", func(s *corev1.Secret) { s.Data = selfSignedRSA(t, 1024) })
	e.secret("primes", func(s *corev1.Secret) {
		key, err := rsa.GenerateMultiPrimeKey(rand.Reader, 3, 2048) //nolint:staticcheck // Such keys exist, and Envoy rejects them.
		rig.Must(t, err)
		s.Data = selfSigned(t, key, pkix.Name{})
	})
	e.secret("nameless", func(s *corev1.Secret) {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		rig.Must(t, err)
		s.Data = selfSigned(t, key, pkix.Name{ExtraNames: []pkix.AttributeTypeAndValue{{Type: []int{2, 5, 4, 3}, Value: ""}}})
	})
	e.secret("bundle", func(s *corev1.Secret) { s.Data["tls.crt"] = slices.Repeat(s.Data["tls.crt"], 9) })
	e.secret("opaque", func(s *corev1.Secret) { s.Type = corev1.SecretTypeOpaque })
	e.secret("no-ca")
	e.secret("no-ca-clients", func(s *corev1.Secret) { delete(s.Data, "ca.crt") })
	forbidden := e.serve("forbidden", pod.Addr)
	bad := map[string]tlsService{
		"may not be read by Portico":         forbidden,
		"Secret missing does not exist":      e.serve("missing", pod.Addr),
		"tls.key is not the PEM private key": e.serve("mismatched", pod.Addr),
		"tls.crt is missing or empty":        e.serve("empty", pod.Addr),
		"RSA key of 1024 bits":               e.serve("weak", pod.Addr),
		"more than two primes":               e.serve("primes", pod.Addr),
		"common name of tls.crt is empty":    e.serve("nameless", pod.Addr),
		"certificates, and the limit is 8":   e.serve("bundle", pod.Addr),
		"its type is not kubernetes.io/tls":  e.serve("opaque", pod.Addr),
		"ca.crt is missing or empty":         e.serve("no-ca", pod.Addr, clientCA("no-ca-clients")),
		"Secret deleted does not exist":      deleted,
	}
	e.Delete(deletedSecret)
	e.Update(spoiltSecret, func() { spoiltSecret.Data["tls.crt"] = []byte("oops") })
	spoilt.WaitCondition("portico/Exposed", "Serving", "last good certificate")
	checkBad := func() {
		t.Helper()
		waitInStep(t, e.portico, 1)
		for cause, s := range bad {
			s.WaitCondition("portico/Exposed", "InvalidSecret", cause)
			careless := s.client(e.ca.KeyPair("alice"))
			careless.InsecureSkipVerify = true
			s.denies(careless)
			waitDropped(t, s.own(), "plaintext\r\n")
		}
	}
	checkBad()

	// The new process has no last good certificate.
	listeners := e.envoy.Stat("listener_manager.listener_modified")
	bad["tls.crt has no PEM certificate"] = spoilt
	e.portico.Restart()
	checkBad()
	e.envoy.WaitDrained()
	for _, each := range held {
		each.Check()
	}
	traffic.Check()
	if now := e.envoy.Stat("listener_manager.listener_modified"); now != listeners {
		t.Errorf("the restart changed %d listeners", now-listeners)
	}
	e.checkKeysStaySecret(good)

	// An Envoy that waited for a secret would count that, in the full set of stats.
	e.envoy.Kill()
	e.envoy = e.portico.Envoy("-ads="+e.ads, "-stats=full")
	rig.Hold(t, good.own().TLS(goodClient))
	for name, count := range e.envoy.Stats(`^sds\..*(init_fetch_timeout|update_rejected)$`) {
		if count > 0 {
			t.Errorf("%s is %d", name, count)
		}
	}
	if got := e.envoy.Stats(`^sds\..*missing.*update_success$`); len(got) != 2 {
		t.Errorf("the secrets of the Service whose Secret is missing have these stats: %v", got)
	}
	checkBad()

	message := forbidden.Condition("portico/Exposed").Message
	for _, command := range regexp.MustCompile("kubectl ([^&`]+)").FindAllStringSubmatch(message, -1) {
		if result := e.Kubectl(strings.Fields(command[1])...); result.Code != 0 {
			t.Fatalf("%s: %s", command[0], result.Stderr)
		}
	}
	e.secret("deleted")
	deleted.reaches(deleted.client(), pod)
	forbidden.reaches(forbidden.client(), pod)
	for _, request := range e.api.Requests("/secrets") {
		if !strings.Contains(request, "fieldSelector=metadata.name") {
			t.Errorf("Portico asked for more than one Secret: %s", request)
		}
	}
}

func selfSignedRSA(t *testing.T, bits int) map[string][]byte {
	key, err := rsa.GenerateKey(rand.Reader, bits)
	rig.Must(t, err)
	return selfSigned(t, key, pkix.Name{})
}

func selfSigned(t *testing.T, key *rsa.PrivateKey, subject pkix.Name) map[string][]byte {
	template := &x509.Certificate{Subject: subject, DNSNames: []string{hostnameOf("rsa")}, NotBefore: time.Now().Add(-10 * time.Hour), NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	return map[string][]byte{
		"tls.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		"tls.key": pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	}
}

// showsKey finds a private key as PEM, and as PEM in base64.
var showsKey = regexp.MustCompile(`PRIVATE KEY-----|` + base64.StdEncoding.EncodeToString([]byte("-----BEGIN PRIVATE")) + `|` +
	base64.StdEncoding.EncodeToString([]byte("-----BEGIN EC PRIVATE")))

func (e tlsEdge) checkKeysStaySecret(s tlsService) {
	status, err := e.portico.Get("/status")
	rig.Must(e.t, err)
	for what, shown := range map[string]struct{ text, has string }{
		"Envoy's config dump": {e.envoy.Get("/config_dump"), "BEGIN CERTIFICATE"},
		"the log":             {e.portico.Log(), "@certificate"},
		"/status":             {status, s.String()},
		"explain":             {e.portico.Ask("explain", s.String(), "-o", "json").Stdout, "CN=good.example.com"},
	} {
		if showsKey.MatchString(shown.text) || !strings.Contains(shown.text, shown.has) {
			e.t.Errorf("%s shows a private key, or lacks %q", what, shown.has)
		}
	}
}

func secretManifest(t *testing.T, secret *corev1.Secret) string {
	secret.APIVersion, secret.Kind, secret.Name, secret.Type = "v1", "Secret", "web-tls", corev1.SecretTypeTLS
	text, err := yaml.Marshal(secret)
	rig.Must(t, err)
	return string(text)
}

const tlsServiceManifest = `
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations: {portico/expose: "8443", portico/tls-secret: web-tls}
spec: {ports: [{port: 443}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{port: 8080}]
endpoints: [{addresses: [%s]}]
`

// TestEndingTLSFromFiles also has an Envoy without ADS, and one without a control plane.
func TestEndingTLSFromFiles(t *testing.T) {
	t.Parallel()
	dir, pod, data := rig.Dir(t), rig.NewMock(t), selfSignedRSA(t, 2048)
	writeFile(t, filepath.Join(dir, "web.yaml"), fmt.Sprintf(tlsServiceManifest, pod.Addr))
	writeFile(t, filepath.Join(dir, "secret.yaml"), secretManifest(t, &corev1.Secret{Data: data}))
	client := (&rig.Authority{PEM: string(data["tls.crt"])}).Client(hostnameOf("rsa"))

	for flag, serves := range map[string]bool{"-include-keys": true, "-include-keys=false": false} {
		addr := rig.Addr()
		config := rig.Output(t, rig.Binary(t), "render", "-f", dir, flag, "-bind-address", addr.String(), "-envoy-admin-port", fmt.Sprint(rig.Port()))
		block, _ := pem.Decode(data["tls.key"])
		key, err := x509.ParsePKCS1PrivateKey(block.Bytes)
		rig.Must(t, err)
		stored, err := x509.MarshalPKCS8PrivateKey(key)
		rig.Must(t, err)
		if line := base64.StdEncoding.EncodeToString(stored)[640:704]; strings.Contains(config, line) != serves {
			t.Errorf("with %s, render prints the key: %t", flag, !serves)
		}
		var envoyFlags []string
		if rig.EnvoyBefore(t, "1.37") {
			envoyFlags = []string{"--allow-unknown-static-fields"}
		}
		rig.StartEnvoy(t, config, envoyFlags...).WaitLive()
		if serves {
			rig.Reaches(t, rig.At(addr, 8443).TLS(client), pod)
		} else {
			rig.Denied(t, rig.At(addr, 8443).TLS(&tls.Config{InsecureSkipVerify: true}))
		}
	}

	portico := rig.PorticoOnFiles(t, dir, rig.Options{})
	handWrittenEnvoy(t, "separate", portico, portico.EnvoyAdminPort)
	rig.Reaches(t, portico.At(8443).TLS(client), pod)
	const expiring = `portico_certificate_expiring{key="tls.crt",portico_namespace="default",portico_service="web",secret="web-tls"}`
	if got := portico.Metrics()[expiring]; got != 1 {
		t.Errorf("in the last hour of eleven, %s is %v", expiring, got)
	}
	if got := portico.Ask("status").Stdout; !strings.Contains(got, "CertificateExpiring") {
		t.Errorf("status has no warning:\n%s", got)
	}

	ca := rig.NewAuthority()
	writeFile(t, filepath.Join(dir, "secret.yaml"), secretManifest(t, ca.Secret(metav1.ObjectMeta{}, hostnameOf("web"))))
	rig.Reaches(t, portico.At(8443).TLS(ca.Client(hostnameOf("web"))), pod)
	if got, ok := portico.Metrics()[expiring]; got != 0 || !ok {
		t.Errorf("after the renewal, %s is %v", expiring, got)
	}

	open := rig.PorticoOnFiles(t, dir, rig.Options{Args: []string{fmt.Sprintf("-listen-address=%s:8001", rig.Addr())}})
	open.WaitReady()
	if got := open.Ask("explain", "default/web").Stdout; !strings.Contains(got, "private keys would travel unprotected") {
		t.Errorf("with plaintext xDS beyond loopback, explain says:\n%s", got)
	}
}
