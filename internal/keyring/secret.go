package keyring

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// These limit each key of a Secret, since every filter chain that uses it has a copy.
const (
	maxPEM          = 16 << 10
	maxCertificates = 8
)

// Secret is one state of a Secret, checked. Whatever Envoy would reject is caught
// here: Envoy would go on to reject each listener that uses it, the shared one too.
type Secret struct {
	public model.Secret
	exists bool
	uid    string
	// These are encoded anew, so Envoy parses nothing that was not checked.
	chain, key, clientCA []byte
}

// Unavailable stands for a Secret that cannot be read.
func Unavailable(why string) *Secret {
	return &Secret{public: model.Secret{CertificateError: why, ClientCAError: why}}
}

// Malformed stands for a Secret in a file that cannot be decoded.
func Malformed(why string) *Secret {
	s := Unavailable("is not valid: " + why)
	s.exists = true
	return s
}

// Read checks a Secret both as a server's certificate and as a CA.
func Read(o *corev1.Secret) *Secret {
	s := &Secret{exists: true, uid: string(o.UID)}
	if err := s.readKeyPair(o); err != nil {
		s.public.CertificateError = "is not valid: " + err.Error()
	}
	if err := s.readClientCA(o); err != nil {
		s.public.ClientCAError = "is not valid: " + err.Error()
	}
	return s
}

func (s *Secret) readKeyPair(o *corev1.Secret) error {
	if o.Type != corev1.SecretTypeTLS {
		return fmt.Errorf("its type is not %s; make it with `kubectl create secret tls`", corev1.SecretTypeTLS)
	}
	certificates, chain, err := readCertificates(o, model.CertificateKey)
	if err != nil {
		return err
	}
	if err := checkServerCertificate(certificates[0]); err != nil {
		return err
	}
	text, err := readText(o, corev1.TLSPrivateKeyKey)
	if err != nil {
		return err
	}
	if bytes.Contains(text, []byte("ENCRYPTED")) {
		return errors.New("tls.key is encrypted; store it without a passphrase")
	}
	// The library's errors may repeat parts of the text.
	pair, err := tls.X509KeyPair(chain, text)
	if err != nil {
		return errors.New("tls.key is not the PEM private key of the first certificate in tls.crt")
	}
	if key, ok := pair.PrivateKey.(*rsa.PrivateKey); ok && len(key.Primes) != 2 {
		return errors.New("tls.key is an RSA key of more than two primes, which Envoy cannot use")
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return errors.New("tls.key is of an unknown kind")
	}
	s.chain, s.key = chain, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	s.public.Certificate = describe(certificates[0], chain)
	return nil
}

var commonName = asn1.ObjectIdentifier{2, 5, 4, 3}

// mustStaple is the TLS Feature extension of RFC 7633.
var mustStaple = asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 1, 24}

// checkServerCertificate applies the rules of Envoy and of its TLS library.
func checkServerCertificate(c *x509.Certificate) error {
	const supported = "Envoy needs RSA of 2048 to 8192 bits, or ECDSA with P-256, P-384 or P-521"
	switch key := c.PublicKey.(type) {
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < 2048 || bits > 8192 {
			return fmt.Errorf("tls.crt has an RSA key of %d bits, and %s", bits, supported)
		}
	case *ecdsa.PublicKey:
		if key.Params().BitSize < 256 {
			return fmt.Errorf("tls.crt has a key on %s, and %s", key.Params().Name, supported)
		}
		if c.KeyUsage != 0 && c.KeyUsage&x509.KeyUsageDigitalSignature == 0 {
			return errors.New("the key usage of tls.crt lacks digital signature")
		}
	default:
		return errors.New("tls.crt has another kind of key, and " + supported)
	}
	if c.Subject.CommonName == "" && len(c.DNSNames)+len(c.IPAddresses)+len(c.URIs) == 0 {
		return errors.New("tls.crt has neither a common name nor a subject alternative name")
	}
	if slices.ContainsFunc(c.Subject.Names, func(n pkix.AttributeTypeAndValue) bool { return n.Type.Equal(commonName) && n.Value == "" }) {
		return errors.New("the common name of tls.crt is empty; give it one, or leave it out")
	}
	if slices.ContainsFunc(c.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(mustStaple) }) {
		return errors.New("tls.crt demands OCSP stapling, which Portico does not do; issue it without must-staple")
	}
	return nil
}

func (s *Secret) readClientCA(o *corev1.Secret) error {
	authorities, encoded, err := readCertificates(o, model.ClientCAKey)
	if err != nil {
		return err
	}
	// During a change of CA the old one may run out, and should raise no alarm.
	longest := slices.MaxFunc(authorities, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	s.clientCA, s.public.ClientCA = encoded, describe(longest, encoded)
	return nil
}

func readCertificates(o *corev1.Secret, key string) (certificates []*x509.Certificate, encoded []byte, err error) {
	text, err := readText(o, key)
	if err != nil {
		return nil, nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		switch block.Type {
		case "X509 CRL":
			return nil, nil, fmt.Errorf("%s has a revocation list, which Portico does not apply; remove it", key)
		case "CERTIFICATE":
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, nil, fmt.Errorf("certificate %d in %s cannot be parsed", len(certificates)+1, key)
			}
			certificates = append(certificates, certificate)
			encoded = append(encoded, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	switch begun := bytes.Count(text, []byte("-----BEGIN CERTIFICATE-----")); {
	case begun == 0:
		return nil, nil, fmt.Errorf("%s has no PEM certificate", key)
	case begun > maxCertificates:
		return nil, nil, fmt.Errorf("%s has %d certificates, and the limit is %d", key, begun, maxCertificates)
	case begun != len(certificates): // pem.Decode skips what it cannot read
		return nil, nil, fmt.Errorf("a certificate in %s is cut short or is not valid PEM", key)
	}
	return certificates, encoded, nil
}

func readText(o *corev1.Secret, key string) ([]byte, error) {
	switch size := len(o.Data[key]); {
	case size == 0:
		return nil, fmt.Errorf("%s is missing or empty", key)
	case size > maxPEM:
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d", key, size, maxPEM)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), o.Data[key])
	return text, err
}

func describe(c *x509.Certificate, all []byte) *model.CertificateInfo {
	return &model.CertificateInfo{
		Digest: sha256.Sum256(all), Subject: model.Text(c.Subject.String(), 200), DNSNames: c.DNSNames, NotBefore: c.NotBefore, NotAfter: c.NotAfter,
	}
}
