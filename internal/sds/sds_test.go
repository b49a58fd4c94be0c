package sds

import (
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/xds"
)

func TestAddingAClientCAShutsTheOldChain(t *testing.T) {
	outcome := func(ca string) *model.Outcome {
		good := &model.CertificateInfo{}
		return &model.Outcome{Backends: []model.Backend{{Name: "b", TLS: &model.Credentials{
			Certificate: model.SecretRef{Name: "tls", Info: good}, ClientCA: model.SecretRef{Name: ca, Info: good},
		}}}}
	}
	served := map[string]xds.Resource{}
	apply := func(before, after *model.Outcome) {
		Diff(model.Change{Old: before, New: after}, keyring.New(), func(r xds.Resource) {
			if served[r.Name] = r; r.Message == nil {
				delete(served, r.Name)
			}
		})
	}
	admitsNobody := func() bool {
		secret, _ := served["b@any-client"].Message.(*tlsv3.Secret)
		return len(secret.GetValidationContext().GetVerifyCertificateHash()) > 0
	}
	if apply(nil, outcome("")); admitsNobody() {
		t.Error("without a CA, nobody is admitted")
	}
	if apply(outcome(""), outcome("ca")); !admitsNobody() {
		t.Error("the chain from before the CA admits everyone")
	}
	if apply(outcome("ca"), nil); len(served) > 0 {
		t.Errorf("left behind: %v", served)
	}
}
