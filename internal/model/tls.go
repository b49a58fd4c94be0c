package model

import (
	"slices"
	"time"
)

// Termination says whether and how Envoy terminates TLS on a Route. It is part of the
// filter chain, so it holds nothing that follows from a Secret.
type Termination struct {
	On bool
	// ClientCertificates requires a certificate from each client.
	ClientCertificates bool
	// ALPN are the protocol names that Envoy accepts, separated by commas.
	ALPN string
}

// Credentials are the Secrets with which Envoy terminates TLS for a Backend's clients.
type Credentials struct {
	Certificate SecretRef
	// ClientCA has no name if clients need no certificate.
	ClientCA SecretRef
}

// SecretRef names a Secret in the Service's own namespace.
type SecretRef struct {
	Name string
	// Info is nil if the Secret has nothing that can be used.
	Info *CertificateInfo
}

// Usable reports whether new clients can connect.
func (c *Credentials) Usable() bool {
	return c.Certificate.Info != nil && (c.ClientCA.Name == "" || c.ClientCA.Info != nil)
}

// RejectsClients reports whether a Secret keeps new clients from the Backend.
func (b *Backend) RejectsClients() bool { return b.TLS != nil && !b.TLS.Usable() }

// The keys of a Secret that hold certificates.
const (
	CertificateKey = "tls.crt"
	ClientCAKey    = "ca.crt"
)

// Secret is what is public of a Secret. Each error continues a sentence that starts
// with the Secret's name, and repeats nothing of its content.
type Secret struct {
	// Certificate is set beside CertificateError if it is the last good one.
	Certificate, ClientCA           *CertificateInfo
	CertificateError, ClientCAError string
}

// CertificateInfo describes a certificate chain or a set of authorities.
type CertificateInfo struct {
	// Digest changes with any of the certificates.
	Digest   [32]byte
	Subject  string
	DNSNames []string
	// NotBefore and NotAfter are those of the server's own certificate, or of the
	// authority that lasts longest.
	NotBefore, NotAfter time.Time
}

// ExpiringFrom returns when to start warning: two weeks before the end, or at the
// last quarter of a life so short that this comes later.
func (c *CertificateInfo) ExpiringFrom() time.Time {
	const notice = 14 * 24 * time.Hour
	return c.NotAfter.Add(-min(notice, c.NotAfter.Sub(c.NotBefore)/4))
}

// UsedCertificate is a certificate or a CA that a Service is served with.
type UsedCertificate struct {
	Secret, Key string
	*CertificateInfo
}

// Certificates lists those of all Backends, each once.
func (o *Outcome) Certificates() (used []UsedCertificate) {
	add := func(ref SecretRef, key string) {
		if ref.Info != nil && !slices.ContainsFunc(used, func(u UsedCertificate) bool { return u.Secret == ref.Name && u.Key == key }) {
			used = append(used, UsedCertificate{ref.Name, key, ref.Info})
		}
	}
	for i := range o.Backends {
		if c := o.Backends[i].TLS; c != nil {
			add(c.Certificate, CertificateKey)
			add(c.ClientCA, ClientCAKey)
		}
	}
	return used
}

// SDSNames returns the names under which Envoy asks for a Backend's certificate and
// for the check of its clients. They do not name the Secrets, so that a move to another
// Secret changes no filter chain. A chain that requires client certificates never
// shares its check with one that lets everyone in.
func SDSNames(backend string, clientCertificates bool) (certificate, clients string) {
	if clientCertificates {
		return backend + "@certificate", backend + "@client-ca"
	}
	return backend + "@certificate", backend + "@any-client"
}
