// Package keyring checks TLS Secrets, and holds their private keys on the way to SDS.
// The rest of Portico gets only what is public of a Secret.
package keyring

import (
	"github.com/portico-proxy/portico/internal/model"
)

// Ring holds the Secrets that Services name. It belongs to the goroutine that plans
// and publishes, so its keys are always those of the Outcomes being published.
type Ring struct{ secrets map[model.Name]Secret }

// New returns an empty Ring.
func New() *Ring { return &Ring{map[model.Name]Secret{}} }

// Set stores the latest state of a Secret, and returns what is public of it. Nil
// stands for none in both. An edit that spoils the certificate keeps the last good
// one. One that spoils the CA does not, since it may be meant to lock clients out.
func (r *Ring) Set(name model.Name, next *Secret) *model.Secret {
	if next == nil {
		delete(r.secrets, name)
		return nil
	}
	s := *next
	if last := r.secrets[name]; s.public.Certificate == nil && s.exists && s.uid == last.uid {
		s.public.Certificate, s.chain, s.key = last.public.Certificate, last.chain, last.key
	}
	r.secrets[name] = s
	return new(s.public)
}

// KeyPair returns a Secret's certificate chain and private key as PEM.
func (r *Ring) KeyPair(name model.Name) (chain, key []byte) {
	return r.secrets[name].chain, r.secrets[name].key
}

// ClientCA returns a Secret's authorities as PEM.
func (r *Ring) ClientCA(name model.Name) []byte { return r.secrets[name].clientCA }
