package keyring

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// Whatever an edit puts into a Secret, the ring still has a pair that loads, what it hands on
// is read the same a second time, and no message repeats a line of the key.
func FuzzSecret(f *testing.F) {
	good := valid()
	certificate, key := good.Data["tls.crt"], good.Data["tls.key"]
	der := func(text []byte) []byte { block, _ := pem.Decode(text); return block.Bytes }
	f.Add(certificate, key, false)
	f.Add(append([]byte("\ufeffsubject=db\r\n"), bytes.ReplaceAll(certificate, []byte("\n"), []byte("\r\n"))...), append(bytes.Clone(certificate), key...), false)
	f.Add(der(certificate), der(key), true)

	f.Fuzz(func(t *testing.T, certificate, key []byte, isDER bool) {
		if isDER { // Few changes to base64 leave a certificate that parses.
			certificate, key = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
		}
		secret := func(certificate, key, ca []byte) *Secret {
			return Read(&corev1.Secret{Type: corev1.SecretTypeTLS, Data: map[string][]byte{"tls.crt": certificate, "tls.key": key, "ca.crt": ca}})
		}
		ring := New()
		ring.Set(name, Read(good))
		public := ring.Set(name, secret(certificate, key, certificate))
		chain, private := ring.KeyPair(name)
		if _, err := tls.X509KeyPair(chain, private); err != nil || public.Certificate == nil {
			t.Fatalf("the ring has no usable pair: %v", err)
		}
		if usable := x509.NewCertPool().AppendCertsFromPEM(ring.ClientCA(name)); usable != (public.ClientCAError == "") {
			t.Errorf("the CA is usable: %t, with the error %q", usable, public.ClientCAError)
		}

		again := New().Set(name, secret(chain, private, ring.ClientCA(name)))
		if again.Certificate == nil || again.Certificate.Digest != public.Certificate.Digest ||
			public.ClientCA != nil && (again.ClientCA == nil || again.ClientCA.Digest != public.ClientCA.Digest) {
			t.Errorf("%+v is read again as %+v", public, again)
		}
		messages := public.CertificateError + public.ClientCAError
		if text := messages + public.Certificate.Subject; text != model.Text(text, 1024) {
			t.Errorf("%q is not one short line", text)
		}
		for word := range strings.FieldsSeq(string(key)) {
			if len(word) > 24 && strings.Contains(messages, word) {
				t.Errorf("%q repeats the key", messages)
			}
		}
	})
}
