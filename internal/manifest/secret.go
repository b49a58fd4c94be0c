package manifest

import (
	"cmp"
	"encoding/base64"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

var secretType = metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}

// decodeSecret does not use the decoder, whose messages quote values. It reads only what
// TLS needs, and warns of nothing: most Secrets in a folder are not meant for Portico.
func decodeSecret(n *tree.Node) object {
	metadata := n.Get("metadata")
	name := model.Name{Namespace: cmp.Or(metadata.Get("namespace").Text, metav1.NamespaceDefault), Name: metadata.Get("name").Text}
	secret := &corev1.Secret{Type: corev1.SecretType(n.Get("type").Text), Data: map[string][]byte{}}
	secret.Namespace, secret.Name = name.Namespace, name.Name
	o := object{id: identity{secretType.Kind, name}, position: n.Position, value: secret}
	for _, key := range []string{model.CertificateKey, corev1.TLSPrivateKeyKey, model.ClientCAKey} {
		var err error
		encoded := n.Get("data").Get(key)
		if plain := n.Get("stringData"); plain.Has(key) {
			secret.Data[key] = []byte(plain.Get(key).Text)
		} else if secret.Data[key], err = base64.StdEncoding.DecodeString(encoded.Text); err != nil {
			o.faults = append(o.faults, encoded.Errorf("data.%s is not base64; put plain text under stringData", key))
		}
	}
	return o
}

// Secret returns any Secret of the files, or else the mistake in it. Both are zero if
// there is none. Under Follow, call it only while the Set is being applied.
func (s Set) Secret(name model.Name) (secret *corev1.Secret, fault string) {
	id := identity{secretType.Kind, name}
	if mistakes := s.catalog.mistakes[id]; mistakes != nil {
		return nil, mistakes[len(mistakes)-1].faults[0].Error()
	}
	if o := s.catalog.first(id); o != nil {
		return o.value.(*corev1.Secret), ""
	}
	return nil, ""
}
