package disruption

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

func TestWhatAnEditDoes(t *testing.T) {
	type edit = func(*model.Outcome)
	from := func(ranges ...string) edit {
		return func(o *model.Outcome) {
			for _, r := range ranges {
				o.Frontends[0].Routes[0].Sources = append(o.Frontends[0].Routes[0].Sources, netip.MustParsePrefix(r))
			}
		}
	}
	denying := func(denied string, first edit) edit {
		return func(o *model.Outcome) {
			first(o)
			o.Frontends[0].Routes[0].Denied = []netip.Prefix{netip.MustParsePrefix(denied)}
		}
	}
	active := func(mode model.ActiveMode, limit uint32) edit {
		return func(o *model.Outcome) { o.Backends[0].Active, o.Backends[0].MaxConnections = mode, limit }
	}
	target := func(address string) edit {
		return func(o *model.Outcome) {
			o.Backends[0].Active, o.Backends[0].Endpoints = model.Elect, []model.Endpoint{{Address: netip.MustParseAddrPort(address)}}
		}
	}
	ending := func(tls model.Termination, secret string) edit {
		return func(o *model.Outcome) {
			o.Frontends[0].Routes[0].TLS, o.Backends[0].TLS = tls, &model.Credentials{Certificate: model.SecretRef{Name: secret}}
		}
	}
	tls := ending(model.Termination{On: true}, "a")
	nothing, gone := func(*model.Outcome) {}, func(o *model.Outcome) { o.Frontends = nil }
	const a, b = "10.0.0.0/8", "192.0.2.0/24"
	for _, tt := range []struct {
		before, after edit
		want          string
	}{
		{nothing, func(o *model.Outcome) { o.Backends[0].Endpoints = make([]model.Endpoint, 1) }, ""},
		{nothing, gone, "closed 80/tcp: the Service is no longer served there"},
		{nothing, func(o *model.Outcome) { o.Frontends[0].Name = "other" }, "closed 80/tcp: the Service's type or ports changed"},
		{nothing, func(o *model.Outcome) { o.Frontends[0].Routes[0].IdleTimeout = time.Hour }, "closed 80/tcp: portico/idle-timeout changed"},
		{nothing, tls, "closed 80/tcp: portico/tls-secret changed"},
		{tls, ending(model.Termination{On: true}, "b"), ""},
		{tls, ending(model.Termination{On: true, ClientCertificates: true}, "a"), "closed 80/tcp: portico/tls-client-ca changed"},
		{tls, ending(model.Termination{On: true, ALPN: "h2"}, "a"), "closed 80/tcp: portico/tls-alpn changed"},
		{nothing, from(a), "closed 80/tcp: the source ranges changed"},
		{from(a), nothing, "closed 80/tcp: the source ranges changed"},
		{from(a), from(a, b), ""},
		{nothing, denying(a, nothing), ""},
		{from(a), denying("10.1.0.0/16", from(a)), ""},
		{from(a, b), denying("192.0.0.0/8", from(a, b)), "closed 80/tcp from 192.0.2.0/24: portico/deny-ranges changed"},
		{denying(b, from(a, b)), from(a), ""},
		{from(a, b), from(a), "closed 80/tcp from 192.0.2.0/24: the source ranges changed"},
		{func(o *model.Outcome) { o.Frontends[0].Routes[0].Host = "db.example.com" }, gone, "closed db.example.com: the Service is no longer served there"},
		{func(o *model.Outcome) { o.Frontends[0].Mode = model.Tunneling }, gone, ""},
		{func(o *model.Outcome) { o.Frontends[0].Port.Protocol = model.UDP }, gone, ""},
		{nothing, active("", 5), ""},
		{nothing, active(model.Elect, 0), "out of reach 80/tcp: portico/active changed"},
		{active(model.Elect, 0), active(model.Exclusive, 0), ""},
		{target("10.0.0.1:80"), target("10.0.0.2:80"), ""},
		{target("10.0.0.1:80"), target("10.0.0.1:81"), "out of reach 80/tcp: the targetPort changed"},
		{active(model.Probe, 0), active(model.Probe, 5), "out of reach 80/tcp: portico/max-connections changed"},
	} {
		outcome := func(e edit) *model.Outcome {
			o := &model.Outcome{
				Frontends: []model.Frontend{{Port: model.Port{Number: 80, Protocol: model.TCP}, Routes: []model.Route{{Backend: "b"}}}},
				Backends:  []model.Backend{{Name: "b"}},
			}
			e(o)
			return o
		}
		var got []string
		for _, d := range Closed(outcome(tt.before), outcome(tt.after)) {
			got = append(got, "closed "+d.Where()+": "+d.Cause)
		}
		for _, d := range OutOfReach(outcome(tt.before), outcome(tt.after)) {
			got = append(got, "out of reach "+d.Where()+": "+d.Cause)
		}
		if strings.Join(got, "; ") != tt.want {
			t.Errorf("got %q, want %q", got, tt.want)
		}
	}
}
