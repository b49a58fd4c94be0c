package keyring

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

var name = model.Name{Namespace: "shop", Name: "db"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func onCurve(curve elliptic.Curve) crypto.Signer { return must(ecdsa.GenerateKey(curve, rand.Reader)) }

func secretWith(key crypto.Signer, edit func(*x509.Certificate)) *corev1.Secret {
	template := &x509.Certificate{DNSNames: []string{"db.example.com"}}
	if edit != nil {
		edit(template)
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	return &corev1.Secret{Type: corev1.SecretTypeTLS, Data: map[string][]byte{
		"tls.crt": certificate, "ca.crt": certificate,
		"tls.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}}
}

func valid() *corev1.Secret { return secretWith(onCurve(elliptic.P256()), nil) }

func edited(key string, edit func(string) string) *corev1.Secret {
	s := valid()
	s.Data[key] = []byte(edit(string(s.Data[key])))
	return s
}

func TestInvalidCertificates(t *testing.T) {
	p256 := onCurve(elliptic.P256())
	for want, secret := range map[string]*corev1.Secret{
		"a key on P-224":          secretWith(onCurve(elliptic.P224()), nil),
		"another kind of key":     secretWith(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), nil),
		"lacks digital signature": secretWith(p256, func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageCertSign }),
		"neither a common name":   secretWith(p256, func(c *x509.Certificate) { c.DNSNames = nil }),
		"OCSP stapling": secretWith(p256, func(c *x509.Certificate) {
			c.ExtraExtensions = []pkix.Extension{{Id: mustStaple, Value: []byte{0x30, 0}}}
		}),
		"cut short":               edited("tls.crt", func(s string) string { return s + s[:100] }),
		"and the limit is":        edited("tls.crt", func(s string) string { return strings.Repeat(s, 200) }),
		"a revocation list":       edited("tls.crt", func(s string) string { return s + strings.ReplaceAll(s, "CERTIFICATE", "X509 CRL") }),
		"is encrypted":            edited("tls.key", func(s string) string { return strings.ReplaceAll(s, "PRIVATE", "ENCRYPTED PRIVATE") }),
		"not the PEM private key": edited("tls.key", func(string) string { return string(valid().Data["tls.key"]) }),
	} {
		if got := New().Set(name, Read(secret)); got.Certificate != nil || !strings.Contains(got.CertificateError, want) {
			t.Errorf("got %+v, want an error with %q", got, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	secret := valid()
	clean := Read(secret)
	for key, text := range secret.Data {
		secret.Data[key] = []byte("\ufeff" + strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "\r\n"))
	}
	secret.Data["tls.crt"] = append(secret.Data["tls.crt"], "\n"+string(clean.key)...)
	if got := Read(secret); !bytes.Equal(got.chain, clean.chain) || !bytes.Equal(got.key, clean.key) || !bytes.Equal(got.clientCA, clean.clientCA) || got.key == nil {
		t.Errorf("got %+v", got.public)
	}
}

func TestWhatOutlivesTheLastGoodSecret(t *testing.T) {
	spoilt := &corev1.Secret{Type: corev1.SecretTypeTLS}
	recreated := spoilt.DeepCopy()
	recreated.UID = "another"
	for what, tt := range map[string]struct {
		next  []*Secret
		keeps bool
	}{
		"two bad edits":        {[]*Secret{Read(spoilt), Malformed("oops")}, true},
		"a deletion":           {[]*Secret{nil, Read(spoilt)}, false},
		"an unseen deletion":   {[]*Secret{Read(recreated)}, false},
		"a withdrawn Role":     {[]*Secret{Unavailable("is forbidden")}, false},
		"one that is restored": {[]*Secret{Unavailable("is forbidden"), Read(spoilt)}, false},
	} {
		ring := New()
		got := ring.Set(name, Read(valid()))
		for _, next := range tt.next {
			got = ring.Set(name, next)
		}
		if _, key := ring.KeyPair(name); (key != nil) != tt.keeps || (got.Certificate != nil) != tt.keeps || got.CertificateError == "" {
			t.Errorf("after %s: %+v", what, got)
		}
		if got.ClientCA != nil || ring.ClientCA(name) != nil {
			t.Errorf("the CA outlives %s", what)
		}
	}
}
