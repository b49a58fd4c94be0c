package annotation

import (
	"fmt"
	"strings"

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
