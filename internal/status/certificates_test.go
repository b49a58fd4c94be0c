package status

import (
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

func TestCertificateExpiring(t *testing.T) {
	const day = 24 * time.Hour
	for _, tt := range []struct {
		life, left, recheck time.Duration
		want                string
	}{
		{90 * day, 15 * day, day, ""},
		{90 * day, 14 * day, 14 * day, "expires at"},
		{day, 7 * time.Hour, time.Hour, ""},
		{day, 6 * time.Hour, 6 * time.Hour, "expires at"},
		{day, 0, 0, "expired at"},
	} {
		in := input(model.ChosenPort, 80)
		in.Replicas = []Replica{self("", 5)}
		end := in.Now.Add(tt.left)
		in.Backends[0].TLS = &model.Credentials{Certificate: model.SecretRef{Name: "db", Info: &model.CertificateInfo{NotBefore: end.Add(-tt.life), NotAfter: end}}}
		result := Decide(in)
		exposed, warns := exposedOf(result), tt.want != ""
		if !exposed.True || !strings.Contains(exposed.Message, tt.want) || (len(result.Problems) > 0) != warns || result.RecheckAfter != tt.recheck {
			t.Errorf("with %v of %v left: %+v, %v, again after %v", tt.left, tt.life, exposed, result.Problems, result.RecheckAfter)
		}
	}
}

func TestRouteWithoutItsSecretDoesNotServe(t *testing.T) {
	in := input(model.ChosenPort, 80)
	in.Replicas = []Replica{self("", 5)}
	in.Backends[0].TLS = &model.Credentials{Certificate: model.SecretRef{Name: "db"}}
	in.Problems = []model.Problem{{Reason: model.InvalidSecret, Message: "it is gone"}}
	if state, message := RouteState(in, in.Frontends[0], &in.Backends[0]), exposedOf(Decide(in)).Message; state != model.InvalidSecret || strings.Contains(message, "Not affected") {
		t.Errorf("got %s and %q", state, message)
	}
}
