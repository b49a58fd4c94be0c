package annotation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

// MaxTLSPorts limits one Service, since each port has its own copy of the certificate.
const MaxTLSPorts = 64

const maxProtocols = 16

// TLSRule is [SERVICE_PORT=]SECRET.
type TLSRule struct {
	Port   PortRef
	Secret string
}

func parseTLSSecret(c *Config, in Setting) (err error) {
	c.TLSSecret, err = parseList(in.Value, MaxTLSPorts, func(item string) (rule TLSRule, err error) {
		if rule.Port, item, err = cutPort(item); err == nil {
			rule.Secret, err = parseSecretName(item)
		}
		return rule, err
	})
	return err
}

func parseTLSClientCA(c *Config, in Setting) (err error) {
	c.TLSClientCA, err = parseSecretName(strings.TrimSpace(in.Value))
	return err
}

func parseSecretName(s string) (string, error) {
	switch {
	case len(validation.IsDNS1123Subdomain(s)) == 0:
		return s, nil
	case strings.Count(s, "/") == 1:
		return "", fmt.Errorf("%s has a namespace, and only the Service's own is read", model.Quote(s))
	}
	return "", fmt.Errorf("%s is not the name of a Secret", model.Quote(s))
}

func parseTLSALPN(c *Config, in Setting) (err error) {
	c.TLSALPN, err = parseList(in.Value, maxProtocols, func(name string) (string, error) {
		if len(name) > 255 || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return "", fmt.Errorf("%s is not a protocol name", model.Quote(name))
		}
		return name, nil
	})
	return err
}

// checkTLSKeys closes a Service whose key for a certificate or a client CA is misspelt
// or is a label. With only a warning, it would serve plaintext or let everyone in.
func (c *Config) checkTLSKeys(o *corev1.Service) {
	for _, written := range []map[string]string{o.Annotations, o.Labels} {
		for _, name := range slices.Sorted(maps.Keys(written)) {
			rest, isTLS := strings.CutPrefix(strings.ToLower(name), Prefix+"tls")
			meant := TLSSecret
			if strings.Contains(rest, "client") || strings.HasSuffix(rest, "ca") {
				meant = TLSClientCA
			}
			if isTLS && name != TLSALPN.String() && !c.Has(meant) {
				const longestKey = 253 + len("/") + 63 // No API server has checked a key in a file.
				c.Settings[meant] = &Setting{From: model.Text(name, longestKey), Value: written[name]}
				c.Reject(meant, fmt.Errorf("it must be an annotation with the key %s", meant))
			}
		}
	}
}
