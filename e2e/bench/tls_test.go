package bench

import (
	"crypto/tls"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// measureCertificates serves the same Services without TLS, with a certificate each,
// and with a client CA too. Each step has a new Portico and a new Envoy.
func measureCertificates(t *testing.T, out *figures) {
	n := size().certificates
	f := newFleet(t, newCluster(t), n)
	table := out.table("certificates", count(n)+" ports with", "Envoy's memory", "More for each", "Portico's live heap", "More for each")
	var plainEnvoy, plainPortico float64
	ca := rig.NewAuthority()
	for _, step := range []struct {
		name     string
		rsa      bool
		clientCA bool
	}{{name: "No TLS"}, {name: "A P-256 certificate each"}, {"An RSA 2048 certificate each", true, false}, {"That and one client CA for all", true, true}} {
		plain := plainEnvoy == 0
		inParallel(t, n, func(i int) error {
			if plain {
				return nil
			}
			s := f.services[i]
			secret := ca.Secret(metav1.ObjectMeta{Namespace: s.Namespace, Name: fmt.Sprint("tls-", step.rsa, "-", step.clientCA)}, s.Namespace+sniDomain)
			if step.rsa {
				certificate, key := ca.IssueRSA(s.Namespace + sniDomain)
				secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey] = []byte(certificate), []byte(key)
			}
			if s.Annotations["portico/tls-secret"] = secret.Name; step.clientCA {
				s.Annotations["portico/tls-client-ca"] = secret.Name
			}
			return errors.Join(f.env.Client.Create(t.Context(), secret), f.env.Client.Update(t.Context(), s))
		})
		t.Run(step.name, func(t *testing.T) {
			plane := startPortico(t, f, rig.Options{Rights: rig.ReadOnly(rig.Read("secrets")), Env: []string{"PORTICO_PPROF=1"}})
			p := withEnvoy(t, f, plane)
			to := p.at(f.services[n-1])
			if config := ca.Client(f.services[n-1].Namespace + sniDomain); !plain {
				config.Certificates = []tls.Certificate{ca.KeyPair("client")}
				to = to.TLS(config)
			}
			rig.Hold(t, to)
			envoy, portico := anon(p.envoy.Process), plane.LiveHeap()
			if plain {
				plainEnvoy, plainPortico = envoy, portico
			}
			each := func(more float64) string { return figure(more/float64(n)/1024) + " KiB" }
			if plain {
				each = func(float64) string { return "" }
			}
			table.row(step.name, mebibytes(envoy), each(envoy-plainEnvoy), mebibytes(portico), each(portico-plainPortico))
		})
	}
}
