package plan

import (
	"crypto/x509"
	"maps"
	"slices"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// secret is the Fact of a Secret that a Service names. It holds no key.
type secret model.Secret

func (*secret) topics() []Key { return nil }

func secretKey(name model.Name) Key { return Key{secretObject, "", name.String()} }

// SecretFact returns the Fact of a Secret, which is nil if it does not exist.
func SecretFact(name model.Name, public *model.Secret) (Key, Fact) {
	if public == nil {
		return secretKey(name), nil
	}
	return secretKey(name), (*secret)(public)
}

// SecretsOf returns the Secrets that a Service's plan may read, each once.
func (c *Config) SecretsOf(fact Fact) (names []model.Name) {
	s, ok := fact.(*service)
	if !ok || c.Keys == nil || s.request == nil || s.request.TLSSecret == nil || !s.request.managed || !s.request.exposing() {
		return nil
	}
	add := func(secret string) {
		if name := (model.Name{Namespace: s.name.Namespace, Name: secret}); secret != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, rule := range s.request.TLSSecret {
		add(rule.Secret)
	}
	add(s.request.TLSClientCA)
	return names
}

// planCredentials gives the Backends that terminate TLS their Secrets, and reports what is
// wrong with those.
func planCredentials(v *view, s *service, o *model.Outcome) {
	req := s.request
	if req.TLSSecret == nil {
		if req.TLSALPN != nil && len(o.Backends) > 0 {
			o.Problems.Warn(model.SettingIgnored, "%s has no effect without %s", annotation.TLSALPN, annotation.TLSSecret).At(req.fieldOf(annotation.TLSALPN))
		}
		return
	}
	var bypassed, udp []*servicePort
	for i := range o.Backends {
		b := &o.Backends[i]
		p := s.ports[b.PortIndex]
		name := s.tlsSecretOf(req, p)
		if name == "" {
			if !isTCP(p) && slices.ContainsFunc(req.TLSSecret, func(r annotation.TLSRule) bool { return r.Port == "" || p.is(r.Port) }) {
				udp = append(udp, p)
			}
			continue
		}
		b.TLS = &model.Credentials{Certificate: readCertificate(v, o, name)}
		if req.TLSClientCA != "" {
			b.TLS.ClientCA = readClientCA(v, o, req.TLSClientCA)
		}
		if p.nodePort != 0 {
			bypassed = append(bypassed, p)
		}
	}
	o.Problems = distinct(o.Problems) // Ports may share a Secret.
	warnOfUncoveredHostnames(o)
	if udp != nil {
		o.Problems.Warn(model.SettingIgnored, "%s has no effect on UDP, so %s is not encrypted", annotation.TLSSecret, listOf(slices.Compact(udp))).At(req.fieldOf(annotation.TLSSecret))
	}
	if bypassed != nil {
		o.Problems.Warn(model.TLSBypassable, "kube-proxy serves the nodePort of %s in plaintext, to anyone who can reach a node; "+
			"use type ClusterIP with a chosen port, set allocateLoadBalancerNodePorts: false, or firewall the nodes", listOf(slices.Compact(bypassed))).At(req.fieldOf(annotation.TLSSecret))
	}
}

func readSecret(v *view, o *model.Outcome, name string) *secret {
	if found := get[*secret](v, secretKey(model.Name{Namespace: o.Service.Namespace, Name: name})); found != nil {
		return found
	}
	const missing = "does not exist; create it in the Service's namespace"
	return &secret{CertificateError: missing, ClientCAError: missing}
}

func readCertificate(v *view, o *model.Outcome, name string) model.SecretRef {
	found := readSecret(v, o, name)
	reportSecret(o, annotation.TLSSecret, name, found.CertificateError, found.Certificate != nil)
	return model.SecretRef{Name: name, Info: found.Certificate}
}

func readClientCA(v *view, o *model.Outcome, name string) model.SecretRef {
	found := readSecret(v, o, name)
	reportSecret(o, annotation.TLSClientCA, name, found.ClientCAError, false)
	return model.SecretRef{Name: name, Info: found.ClientCA}
}

// reportSecret reports a Secret's error, if it has one.
func reportSecret(o *model.Outcome, key annotation.Key, name, cause string, lastGood bool) {
	if cause == "" {
		return
	}
	effect := "New clients are rejected until this is fixed"
	if lastGood {
		effect = "The last good certificate stays in use until Portico restarts, and then new clients are rejected"
	}
	problem := o.Problems.Add(model.InvalidSecret, "%s: the Secret %s %s. %s", key, name, cause, effect)
	problem.Warning = lastGood
}

func warnOfUncoveredHostnames(o *model.Outcome) {
	uncovered := map[string][]string{} // by Secret
	for _, f := range o.Frontends {
		for _, r := range f.Routes {
			if r.Host == "" || !r.TLS.On {
				continue
			}
			ref := o.Backend(r.Backend).TLS.Certificate
			if ref.Info != nil && (&x509.Certificate{DNSNames: ref.Info.DNSNames}).VerifyHostname(r.Host) != nil {
				uncovered[ref.Name] = append(uncovered[ref.Name], r.Host)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(uncovered)) {
		o.Problems.Warn(model.HostnameNotCovered, "the certificate in the Secret %s does not cover %s, so clients that verify it fail; add the name to the certificate",
			name, listOf(uncovered[name]))
	}
}
