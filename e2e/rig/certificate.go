package rig

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Authority issues certificates.
type Authority struct {
	// PEM is its own certificate.
	PEM string

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// mockAuthority vouches for mock pods and for the proxy in front of the API.
var mockAuthority = sync.OnceValue(NewAuthority)

// NewAuthority returns an authority that nobody trusts yet.
func NewAuthority() *Authority {
	a := &Authority{key: newKey()}
	a.certificate = &x509.Certificate{
		Subject: pkix.Name{CommonName: "rig " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	a.PEM = a.sign(a.certificate, a.key)
	return a
}

// Issue returns, as PEM, a certificate for a server or client with the given
// host names or addresses, and its key.
func (a *Authority) Issue(names ...string) (certificate, key string) {
	private := newKey()
	return a.sign(leaf(names), private), encode("EC PRIVATE KEY", sure(x509.MarshalECPrivateKey(private)))
}

// rsaKey is shared, since making one takes long.
var rsaKey = sync.OnceValue(func() *rsa.PrivateKey { return sure(rsa.GenerateKey(rand.Reader, 2048)) })

// IssueRSA is Issue with a key of RSA 2048, which is the same every time.
func (a *Authority) IssueRSA(names ...string) (certificate, key string) {
	return a.sign(leaf(names), rsaKey()), encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey()))
}

func leaf(names []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: names[0]},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return template
}

// Files is Issue that returns the paths of files.
func (a *Authority) Files(t testing.TB, names ...string) (certificate, key string) {
	t.Helper()
	certificate, key = a.Issue(names...)
	return File(t, "tls.crt", certificate), File(t, "tls.key", key)
}

// Secret returns a kubernetes.io/tls Secret with a new certificate, as cert-manager writes it.
func (a *Authority) Secret(meta metav1.ObjectMeta, names ...string) *corev1.Secret {
	certificate, key := a.Issue(names...)
	return &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeTLS, Data: map[string][]byte{
		"tls.crt": []byte(certificate), "tls.key": []byte(key), "ca.crt": []byte(a.PEM),
	}}
}

// Client returns the settings of a client that expects this authority's certificate for a name.
func (a *Authority) Client(serverName string) *tls.Config {
	return &tls.Config{ServerName: serverName, RootCAs: a.Pool(), CurvePreferences: []tls.CurveID{tls.X25519}}
}

// Pool returns the roots of a peer that trusts this authority alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(a.PEM))
	return pool
}

// KeyPair is Issue for Go's TLS library.
func (a *Authority) KeyPair(name string) tls.Certificate {
	certificate, key := a.Issue(name)
	return sure(tls.X509KeyPair([]byte(certificate), []byte(key)))
}

func (a *Authority) sign(template *x509.Certificate, key crypto.Signer) string {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	return encode("CERTIFICATE", sure(x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)))
}

func newKey() *ecdsa.PrivateKey { return sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// sure is for calls that only a mistake in the code can make fail.
func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
