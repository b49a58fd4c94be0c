// Package sds makes the secrets that Envoy's filter chains ask for. It is the only
// package that takes private keys out of the key ring.
//
// A Backend that ends TLS always has all of its secrets, whatever the state of its
// Secrets. Removing one would revoke nothing, since Envoy goes on using it, and an
// Envoy that starts would keep all its ports closed while it waits for it. So new
// clients are rejected by a check that no client can pass, which changes no
// filter chain and closes no connection.
package sds

import (
	"crypto/sha256"
	"reflect"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/xds"
)

const secretType = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"

// Diff hands emit the secrets that differ after a change. Of two with one name, the
// later counts.
func Diff(c model.Change, keys *keyring.Ring, emit func(xds.Resource)) {
	before, after := c.Sides()
	for i := range before.Backends {
		if b := &before.Backends[i]; b.TLS != nil && !sameCredentials(b, after.Backend(b.Name)) {
			for _, name := range names(b) {
				emit(xds.Resource{Type: secretType, Name: name})
			}
		}
	}
	for i := range after.Backends {
		if b := &after.Backends[i]; b.TLS != nil && !sameCredentials(b, before.Backend(b.Name)) {
			for _, secret := range secretsOf(b, keys) {
				emit(xds.Resource{Type: secretType, Name: secret.Name, Message: secret})
			}
		}
	}
}

func sameCredentials(b, other *model.Backend) bool {
	return other != nil && reflect.DeepEqual(b.TLS, other.TLS)
}

// Static returns the secrets of a configuration without a control plane. With a nil
// Ring they hold no Secret's key, and reject every client.
func Static(outcomes []*model.Outcome, keys *keyring.Ring) (secrets []*tlsv3.Secret) {
	for _, o := range outcomes {
		for _, b := range o.Backends {
			if b.TLS == nil {
				continue
			}
			if keys == nil {
				b.TLS = &model.Credentials{ClientCA: model.SecretRef{Name: b.TLS.ClientCA.Name}}
			}
			secrets = append(secrets, secretsOf(&b, keys)...)
		}
	}
	return secrets
}

// names lists a Backend's secrets: its certificate, the check of its clients, and with a
// client CA the check that lets everyone in. A chain from before that CA may still
// be using the last, so it must reject clients.
func names(b *model.Backend) []string {
	certificate, anyClient := model.SDSNames(b.Name, false)
	if b.TLS.ClientCA.Name == "" {
		return []string{certificate, anyClient}
	}
	_, withCA := model.SDSNames(b.Name, true)
	return []string{certificate, withCA, anyClient}
}

func admitNobody() *tlsv3.CertificateValidationContext {
	return &tlsv3.CertificateValidationContext{VerifyCertificateHash: []string{strings.Repeat("0", 2*sha256.Size)}}
}

func secretsOf(b *model.Backend, keys *keyring.Ring) []*tlsv3.Secret {
	nameOf := func(ref model.SecretRef) model.Name {
		return model.Name{Namespace: b.Service.Namespace, Name: ref.Name}
	}
	var chain, key []byte
	if b.TLS.Certificate.Info != nil {
		chain, key = keys.KeyPair(nameOf(b.TLS.Certificate))
	} else {
		chain, key = placeholder()
	}

	check := &tlsv3.CertificateValidationContext{} // Envoy then asks for no certificate.
	switch {
	case !b.TLS.Usable():
		check = admitNobody()
	case b.TLS.ClientCA.Name != "":
		check.TrustedCa = inline(keys.ClientCA(nameOf(b.TLS.ClientCA)))
	}
	all := names(b)
	secrets := []*tlsv3.Secret{
		{Name: all[0], Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: inline(chain), PrivateKey: inline(key)}}},
		{Name: all[1], Type: &tlsv3.Secret_ValidationContext{ValidationContext: check}},
	}
	for _, name := range all[2:] {
		secrets = append(secrets, &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: admitNobody()}})
	}
	return secrets
}

func inline(text []byte) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: string(text)}}
}
