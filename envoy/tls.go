package envoy

import (
	"cmp"
	"errors"
	"net/netip"
	"path"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// ClientTLS is Envoy's side of TLS to Portico. Its paths are as Envoy sees them.
//
// Envoy reloads a certificate only if it learnt of it by SDS, so the bootstrap
// refers to small SDS files that name the real ones. The caller writes those:
// see Secrets. Envoy then notices a file that is replaced by a rename, as in a
// Secret's volume.
type ClientTLS struct {
	// CA verifies Portico's certificate.
	CA string
	// Cert and Key are Envoy's own. Both are set, or neither.
	Cert, Key string
	// ServerName is the DNS name or IP that Portico's certificate must have.
	// Empty means the host of the xDS address.
	ServerName string
	// SecretsDir is the folder for the SDS files.
	SecretsDir string
}

const (
	caSecret   = "xds-ca"
	certSecret = "xds-cert"
)

// Secrets returns the SDS files that the bootstrap refers to, by path. They hold
// file names and no key. Each must be written, as YAML, before Envoy starts.
func (t *ClientTLS) Secrets() (map[string]proto.Message, error) {
	file := func(name string) *corev3.DataSource {
		return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: name}}
	}
	secrets := []*tlsv3.Secret{{
		Name: caSecret,
		Type: &tlsv3.Secret_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: file(t.CA)}},
	}}
	if t.Cert != "" {
		secrets = append(secrets, &tlsv3.Secret{
			Name: certSecret,
			Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: file(t.Cert), PrivateKey: file(t.Key)}},
		})
	}
	b := builder{err: t.check()}
	files := map[string]proto.Message{}
	for _, secret := range secrets {
		files[t.secretPath(secret.Name)] = &discoveryv3.DiscoveryResponse{Resources: []*anypb.Any{b.pack(secret)}}
	}
	if b.err != nil {
		return nil, b.err
	}
	return files, nil
}

func (t *ClientTLS) check() error {
	switch {
	case t.CA == "":
		return errors.New("TLS to Portico needs a CA file, to verify its certificate")
	case (t.Cert == "") != (t.Key == ""):
		return errors.New("TLS to Portico needs both a certificate and its key, or neither")
	case t.SecretsDir == "":
		return errors.New("TLS to Portico needs a folder for Envoy's SDS files")
	}
	return nil
}

func (t *ClientTLS) secretPath(name string) string { return path.Join(t.SecretsDir, name+".sds.yaml") }

func (t *ClientTLS) sdsSecretConfig(name string) *tlsv3.SdsSecretConfig {
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_PathConfigSource{PathConfigSource: &corev3.PathConfigSource{Path: t.secretPath(name)}},
	}}
}

func (b *builder) upstreamTLSContext(t *ClientTLS, host string) *tlsv3.UpstreamTlsContext {
	b.fail(t.check())
	name := cmp.Or(t.ServerName, host)
	if name == "" {
		b.fail(errors.New("TLS to Portico over a Unix socket needs a server name"))
	}
	// Without this, any certificate of the CA would do, such as another Envoy's.
	san, sni := &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_DNS, Matcher: exactMatcher(name)}, name
	if ip, err := netip.ParseAddr(name); err == nil {
		san, sni = &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_IP_ADDRESS, Matcher: exactMatcher(ip.String())}, ""
	}
	common := &tlsv3.CommonTlsContext{
		AlpnProtocols: []string{"h2"}, // gRPC insists on it
		// As a client, Envoy may stop at 1.2 by default.
		TlsParams: &tlsv3.TlsParameters{TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3},
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				DefaultValidationContext:         &tlsv3.CertificateValidationContext{MatchTypedSubjectAltNames: []*tlsv3.SubjectAltNameMatcher{san}},
				ValidationContextSdsSecretConfig: t.sdsSecretConfig(caSecret),
			},
		},
	}
	if t.Cert != "" {
		common.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{t.sdsSecretConfig(certSecret)}
	}
	return &tlsv3.UpstreamTlsContext{CommonTlsContext: common, Sni: sni}
}
