package report

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

func checkPrintable(t *testing.T, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if line != model.Text(line, len(line)) {
			t.Errorf("%q is not printable", line)
		}
	}
}

// Whatever the conditions say, a Service is one printable row, and is found by an address among any others.
func FuzzConditions(f *testing.F) {
	f.Add("Serving", "Serving 53/udp. Warning: none", "udp://203.0.113.9:53 tcp://lb.example.com:443", "53/udp, 1+2/tcp, *.example.com")
	f.Add("\x1b[2J", "a\nb", "%zz ://", "/")
	f.Fuzz(func(t *testing.T, reason, message, addresses, claims string) {
		item := Item{Name: "db"}.WithConditions(model.Conditions{
			{Type: model.Exposed, Reason: model.Reason(reason), Message: message},
			{Type: model.Address, Message: addresses + " tcp://[2001:db8::1]:5432"},
			{Type: model.Claims, Message: claims},
		})
		text := List{Items: []Item{item}, Wide: true, NoHeaders: true}.Text(Plain)
		if checkPrintable(t, text); strings.Count(text, "\n") != 1 {
			t.Errorf("%q is not one row", text)
		}
		if query, _ := ParseQuery("5432"); query.MatchScore(item) == 0 {
			t.Errorf("5432 is not found among %q", item.Addresses)
		}
	})
}

// The plugin sends a query on to a replica as text, where it must mean the same.
func FuzzQuery(f *testing.F) {
	for _, text := range []string{"shop/db", "db", "53/UDP", " 5432 ", "*.Example.com.", "db.shop.svc.cluster.local:80"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		query, err := ParseQueryIn("shop", text)
		if err != nil {
			checkPrintable(t, err.Error())
		} else if again, err := ParseQuery(query.String()); err != nil || again != query {
			t.Errorf("%#v is read back as %#v (%v)", query, again, err)
		}
	})
}

// Whatever a replica of any version answers, the plugin prints it, alone or added up, as plain text.
func FuzzAnswers(f *testing.F) {
	f.Add(`{"build":"v1","synced":true,"staleSeconds":3,"ports":[{"port":80,"protocol":"TCP","mode":"SNI","host":"a","service":"shop/db","ready":1,"healthy":1,` +
		`"connections":2,"overLimit":1,"state":"Serving"}],"problems":[{"service":"shop/db","reason":"PortInUse","message":"\u001b"}],"envoys":[{"node":"a"}]}`)
	f.Add(`{"query":"80","services":[{"service":"shop/db","conditions":[{"type":"Exposed"}],"settings":[{}],"routes":[{"port":80,"sources":["10.0.0.0/8"]}],` +
		`"backends":[{"members":[{}],"endpoints":[{"pod":"a"}]}],"certificates":[{}],"recorded":{"endpoints":[{}],"events":[{}]}}]}`)
	client, _ := ParseClient("10.0.0.1")
	f.Fuzz(func(t *testing.T, answer string) {
		var status Status
		if json.Unmarshal([]byte(answer), &status) == nil {
			fleet := Fleet{Wide: true, Replicas: []Replica{{Pod: "a", Status: &status}, {Pod: "b", Status: &status}}}
			if fleet.AddUp(); len(fleet.Disagreements) > 0 {
				t.Errorf("two equal answers disagree: %v", fleet.Disagreements)
			}
			checkPrintable(t, status.Text(Plain)+fleet.Text(Plain))
		}
		var explanation Explanation
		if json.Unmarshal([]byte(answer), &explanation) == nil {
			explanation.JudgeClient(client)
			checkPrintable(t, explanation.Text(Plain))
		}
	})
}
