package report

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// Client says whether one address would get in.
type Client struct {
	Address netip.Addr `json:"address"`
	Verdict Verdict    `json:"verdict"`
	// Range is the one that admits or denies the address, and From the setting that has
	// it. From alone is set when the address is in none of that setting's source ranges.
	Range netip.Prefix `json:"range,omitzero"`
	From  string       `json:"from,omitempty"`
	Why   string       `json:"why"`
}

// Verdict is what happens to a client.
type Verdict string

// The verdicts.
const (
	Admitted Verdict = "Admitted"
	Denied   Verdict = "Denied"
	// NotServed: no range rejects the client, but the Service is not serving, or not on every port.
	NotServed Verdict = "NotServed"
	// Undecided: what would decide it cannot be read.
	Undecided Verdict = "Unknown"
)

// ParseClient reads a client's address, into the form that Envoy matches ranges against.
func ParseClient(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return address, errors.New("want one IP address, such as 203.0.113.7")
	}
	return address.Unmap().WithZone(""), nil
}

// JudgeClient adds to each Service what would happen to a client.
func (x Explanation) JudgeClient(address netip.Addr) {
	for i, s := range x.Services {
		x.Services[i].Client = new(s.judge(address))
	}
}

func (s Service) judge(address netip.Addr) Client {
	c := Client{Address: address}
	exposed, reported := s.condition(model.Exposed)
	switch {
	case !reported && s.Recorded != nil:
		c.Verdict, c.Why = Undecided, "no Portico has written a status for the Service"
		return c
	case !reported:
		c.Verdict, c.Why = NotServed, "the Service is not exposed"
		return c
	}
	c.Verdict, c.Why = Admitted, "the Service has no source ranges, and the address is in no deny range"
	if c.Range, c.From = s.narrowestRange(annotation.DenyRanges, address); c.Range.IsValid() {
		c.Verdict, c.Why = Denied, fmt.Sprintf("it is in %s of %s", c.Range, c.From)
		return c
	}
	if c.Range, c.From = s.narrowestRange(annotation.SourceRanges, address); c.Range.IsValid() {
		c.Why = fmt.Sprintf("it is in %s of %s", c.Range, c.From)
	} else if c.From != "" {
		c.Verdict, c.Why = Denied, "it is in no range of "+c.From
		return c
	}
	inherited, _ := s.condition(model.InheritedRanges)
	switch degraded, failing := s.condition(model.Degraded); {
	case s.Recorded != nil && inherited.Reason == model.TooManyRanges:
		c = Client{Address: address, Verdict: Undecided, Why: "the Service inherits more ranges than its status can list; ask whoever runs Portico"}
	case !exposed.True:
		c.Verdict, c.Why = NotServed, fmt.Sprintf("the Service's state is %s; the Exposed condition gives the cause, and names any port that is not affected", exposed.Reason)
	case s.lacksFamilyOf(address):
		c.Verdict, c.Why = NotServed, "no range rejects it, but the Service has no address of its IP family"
	case failing:
		c.Why += fmt.Sprintf(", but clients have failed recently (%s)", degraded.Reason)
	}
	return c
}

// lacksFamilyOf goes by the published addresses, or else by those that Envoy binds. It is
// false if there are none, or if one is a name.
func (s Service) lacksFamilyOf(client netip.Addr) bool {
	var addresses []netip.Addr
	published, _ := s.condition(model.Address)
	for text := range strings.FieldsSeq(published.Message) {
		_, hostPort, _ := strings.Cut(text, "://")
		address, _ := netip.ParseAddrPort(hostPort)
		addresses = append(addresses, address.Addr())
	}
	if addresses == nil {
		for _, r := range s.Routes {
			addresses = append(addresses, r.Addresses...)
		}
	}
	return addresses != nil && !slices.ContainsFunc(addresses, func(a netip.Addr) bool {
		return !a.IsValid() || a == netip.IPv6Unspecified() || a.Is4() == client.Is4()
	})
}

// condition prefers a process's own view, which comes first, to the one on the Service.
func (s Service) condition(t model.ConditionType) (Condition, bool) {
	if i := slices.IndexFunc(s.Conditions, func(c Condition) bool { return c.Type == t }); i >= 0 {
		return s.Conditions[i], true
	}
	return Condition{}, false
}

// narrowestRange looks for an address in the settings of one key. If none has it, from
// still names a setting that has any range.
func (s Service) narrowestRange(key annotation.Key, address netip.Addr) (narrowest netip.Prefix, from string) {
	for _, setting := range s.Settings {
		if annotation.Prefix+setting.Name != key.String() {
			continue
		}
		for _, each := range annotation.RangesIn(setting.Value) {
			if each.Contains(address) && each.Bits() > narrowest.Bits() {
				narrowest, from = each, setting.From
			} else if from == "" {
				from = setting.From
			}
		}
	}
	return narrowest, from
}

func (p *page) client(c *Client) {
	verdict := map[Verdict]cell{
		Admitted: paint(green, "is allowed"), Denied: paint(red, "is rejected"),
		NotServed: paint(red, "may fail to connect"), Undecided: paint(yellow, "cannot be checked"),
	}[c.Verdict]
	p.line(plain(indent+"Client "+c.Address.String()+" "), verdict, plain(": "+c.Why+"."))
}
