package chaos

import (
	"crypto/tls"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// Two untouched Services terminate TLS here.
const (
	tlsPort = 90
	tlsHost = "tls.example.com"
)

// certificates are those of the untouched Services, whose Secrets keep changing.
type certificates struct {
	// These two CAs are always trusted.
	servers, clients *rig.Authority
	// temporary has a client CA for each rotation. Only the last one is trusted.
	temporary []*rig.Authority
}

// latestName is only in the latest server certificate.
func (c *certificates) latestName() string {
	return fmt.Sprintf("rotation-%d.example.com", len(c.temporary))
}

// client has a certificate from issuer, unless that is nil.
func (c *certificates) client(serverName string, issuer *rig.Authority) *tls.Config {
	config := c.servers.Client(serverName)
	if issuer != nil {
		// Go would keep back a certificate whose CA the server does not name.
		pair := issuer.KeyPair("client")
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config
}

func (w *world) rotateCertificates() {
	c, next := &w.certificates, rig.NewAuthority()
	c.temporary = append(c.temporary, next)
	w.writeSecret(c.servers.Secret(w.Meta("server"), tlsHost, c.latestName()))
	w.writeSecret(&corev1.Secret{
		ObjectMeta: w.Meta("clients"), Type: corev1.SecretTypeOpaque, Data: map[string][]byte{"ca.crt": []byte(c.clients.PEM + next.PEM)},
	})
}

func (w *world) writeSecret(want *corev1.Secret) {
	secret := &corev1.Secret{ObjectMeta: want.ObjectMeta}
	w.write(secret, func() { secret.Type, secret.Data = want.Type, want.Data })
}

func (w *world) latestSecretsAreServed() error {
	c := &w.certificates
	if _, err := w.portico.At(tlsPort).TLS(c.client(c.latestName(), nil)).Greeting(); err != nil {
		return fmt.Errorf("the latest certificate is not served: %w", err)
	}
	for i := max(0, len(c.temporary)-2); i < len(c.temporary); i++ {
		_, err := w.portico.At(sniPort).TLS(c.client(tlsHost, c.temporary[i])).Greeting()
		if latest := i == len(c.temporary)-1; latest && err != nil {
			return fmt.Errorf("the latest client CA is not trusted: %w", err)
		} else if !latest && err == nil {
			return errors.New("the client CA that was removed is still trusted")
		}
	}
	return nil
}
