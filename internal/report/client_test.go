package report

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

func TestJudgeClient(t *testing.T) {
	serving := []Condition{{Condition: model.Condition{Type: model.Exposed, True: true, Reason: model.Serving}}}
	tooMany := append([]Condition{{Condition: model.Condition{Type: model.InheritedRanges, True: true, Reason: model.TooManyRanges}}}, serving...)
	ranges := []model.Setting{
		{Name: "source-ranges", Value: "10.0.0.0/8, 10.1.0.0/16, nonsense, 2001:db8::/32", From: "own"},
		{Name: "deny-ranges", Value: "10.2.0.0/16", From: "own deny"}, {Name: "deny-ranges", Value: "10.3.0.0/16", From: "operator"},
	}
	for _, row := range []struct {
		service      Service
		client, want string
	}{
		{Service{Conditions: serving, Settings: []model.Setting{{Name: "source-ranges", Value: "everyone", From: "default"}}}, "192.0.2.1", "Admitted invalid Prefix "},
		{Service{Conditions: serving, Settings: ranges}, "10.1.2.3", "Admitted 10.1.0.0/16 own"},
		{Service{Conditions: serving, Settings: ranges}, "::ffff:10.9.0.1", "Admitted 10.0.0.0/8 own"},
		{Service{Conditions: serving, Settings: ranges}, "2001:db8::1%eth0", "Admitted 2001:db8::/32 own"},
		{Service{Conditions: serving, Settings: ranges}, "10.3.0.1", "Denied 10.3.0.0/16 operator"},
		{Service{Conditions: serving, Settings: ranges}, "192.0.2.1", "Denied invalid Prefix own"},
		{Service{Conditions: serving, Settings: []model.Setting{{Name: "source-ranges", Value: "0.0.0.0/0", From: "own"}}}, "192.0.2.1", "Admitted 0.0.0.0/0 own"},
		{Service{Conditions: serving, Settings: []model.Setting{{Name: "source-ranges", Value: "0.0.0.0/0", From: "own"}}}, "2001:db8::1", "Denied invalid Prefix own"},
		{Service{Conditions: []Condition{{Condition: model.Condition{Type: model.Exposed, Reason: model.PortInUse}}}, Settings: ranges}, "10.1.2.3", "NotServed 10.1.0.0/16 own"},
		{Service{}, "10.1.2.3", "NotServed invalid Prefix "},
		{Service{Recorded: &Recorded{}, Settings: ranges}, "10.1.2.3", "Unknown invalid Prefix "},
		{Service{Recorded: &Recorded{}, Conditions: tooMany, Settings: ranges}, "10.1.2.3", "Unknown invalid Prefix "},
		{Service{Recorded: &Recorded{}, Conditions: tooMany, Settings: ranges}, "10.2.0.1", "Denied 10.2.0.0/16 own deny"},
		{Service{Conditions: tooMany, Settings: ranges}, "10.1.2.3", "Admitted 10.1.0.0/16 own"},
	} {
		address, err := ParseClient(row.client)
		if err != nil {
			t.Fatal(err)
		}
		c := row.service.judge(address)
		if got := fmt.Sprint(c.Verdict, " ", c.Range, " ", c.From); got != row.want {
			t.Errorf("%s: %q (%s), want %q", row.client, got, c.Why, row.want)
		}
	}
}

func TestAClientNeedsAnAddressOfItsFamily(t *testing.T) {
	for published, want := range map[string]Verdict{
		"tcp://192.0.2.1:22": NotServed, "tcp://192.0.2.1:22 tcp://[2001:db8::1]:22": Admitted, "tcp://lb.example.com:22": Admitted, "": Admitted,
	} {
		s := Service{Conditions: []Condition{{Condition: model.Condition{Type: model.Exposed, True: true}}, {Condition: model.Condition{Type: model.Address, Message: published}}}}
		if c := s.judge(netip.MustParseAddr("2001:db8::7")); c.Verdict != want {
			t.Errorf("at %q: %s (%s), want %s", published, c.Verdict, c.Why, want)
		}
	}
}
