package report

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan/claims"
	"github.com/portico-proxy/portico/internal/suggest"
)

// Query asks for a Service by its name, by a port or by a hostname. Exactly one
// of its fields is set.
type Query struct {
	service model.Name
	port    model.Port
	// host is in lower case. It has a port if it is to be one tunnel's authority.
	host string
}

var (
	portQuery = regexp.MustCompile(`^(\d+)(?:/(tcp|udp))?$`)
	hostQuery = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*(:\d+)?$`)
)

// ParseQuery reads NAMESPACE/NAME, PORT[/tcp|/udp] or HOSTNAME.
func ParseQuery(text string) (Query, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	if m := portQuery.FindStringSubmatch(lower); m != nil {
		number, err := strconv.ParseUint(m[1], 10, 16)
		if err != nil || number == 0 {
			return Query{}, fmt.Errorf("%s is not a port from 1 to 65535", model.Quote(m[1]))
		}
		return Query{port: model.Port{Number: uint16(number), Protocol: model.Protocol(strings.ToUpper(cmp.Or(m[2], "tcp")))}}, nil
	}
	if name, ok := model.ParseName(lower); ok {
		return Query{service: name}, nil
	}
	if host := strings.TrimSuffix(lower, "."); hostQuery.MatchString(host) && !portQuery.MatchString(host) {
		return Query{host: host}, nil
	}
	return Query{}, fmt.Errorf("%s is none of NAMESPACE/NAME, PORT[/udp] and HOSTNAME", model.Quote(text))
}

// ParseQueryIn is ParseQuery, except that a word without a dot names a Service in a namespace.
func ParseQueryIn(namespace, text string) (Query, error) {
	q, err := ParseQuery(text)
	if q.host != "" && !strings.Contains(text, ".") {
		q = Query{service: model.Name{Namespace: namespace, Name: q.host}}
	}
	return q, err
}

// Service returns the name that the query is, unless it is a port or a hostname.
func (q Query) Service() (model.Name, bool) { return q.service, q.service != model.Name{} }

// String gives a form that ParseQuery reads back.
func (q Query) String() string {
	switch {
	case q.host != "":
		return q.host
	case q.port.Number != 0:
		return q.port.String()
	}
	return q.service.String()
}

// Role is what a Service has to do with the port or hostname that was asked for.
type Role string

// The roles, in the order in which Services are listed.
const (
	Holder Role = "holder"
	// Shadowed is a wildcard that covers the hostname, but less closely than another.
	Shadowed Role = "shadowed"
	// Claimant asked for the port or hostname and did not get it.
	Claimant Role = "claimant"
)

type match struct {
	service model.Name
	role    Role
}

// find lists the Services that a query leads to, the holders first.
func (v View) find(q Query) []match {
	if q.service != (model.Name{}) {
		return []match{{service: q.service}}
	}
	scores, best := make([]int, len(v.Entries)), 0
	for i, e := range v.Entries {
		scores[i] = q.bestScore(heldBy(e.Outcome)...)
		best = max(best, scores[i])
	}
	var holders, shadowed, claimants []match
	for i, e := range v.Entries {
		switch {
		case scores[i] > 0 && scores[i] == best:
			holders = append(holders, match{e.Service, Holder})
		case q.bestScore(e.Denied...) > 0:
			claimants = append(claimants, match{e.Service, Claimant})
		case scores[i] > 0:
			shadowed = append(shadowed, match{e.Service, Shadowed})
		}
	}
	return slices.Concat(holders, shadowed, claimants)
}

// heldBy lists a Service's ports and hostnames. It holds its claims also while it is
// closed, and then has no Frontend for them.
func heldBy(o *model.Outcome) []string {
	condition, _ := o.Conditions.Get(model.Claims)
	held := claims.Parse(condition.Message)
	for _, f := range o.Frontends {
		held = append(held, f.Port.String())
		for _, r := range f.Routes {
			held = append(held, r.Host)
		}
	}
	return held
}

// exactMatch is above the score of any wildcard, which is its length.
const exactMatch = 1 << 16

// bestScore compares q with ports and hostnames, written as in a claim. It is zero if none matches.
func (q Query) bestScore(held ...string) int {
	best := 0
	for _, claim := range held {
		host, _, err := net.SplitHostPort(claim)
		if claim == q.String() || err == nil && host == q.host {
			return exactMatch
		}
		if suffix, wild := strings.CutPrefix(claim, "*."); wild && strings.HasSuffix(q.host, "."+suffix) {
			best = max(best, len(claim))
		}
	}
	return best
}

// notFoundMessage says that a query matches no Service, and what may have been meant.
func (v View) notFoundMessage(q Query) string {
	if q.port.Number != 0 {
		other := Query{port: model.Port{Number: q.port.Number, Protocol: model.UDP}}
		if q.port.Protocol == model.UDP {
			other.port.Protocol = model.TCP
		}
		if len(v.find(other)) > 0 {
			return fmt.Sprintf("no Service is on port %s; did you mean %s?", q, other)
		}
		return fmt.Sprintf("no Service is on port %s", q)
	}

	text := "there is no Service " + model.Quote(q.String())
	if q.host != "" {
		text = "no Service has the hostname " + model.Quote(q.host)
	}
	var known []string
	for _, e := range v.Entries {
		if e.Service.Name == cmp.Or(q.host, q.service.Name) {
			return fmt.Sprintf("%s; did you mean %s?", text, e.Service)
		}
		known = append(known, e.Service.String())
		for _, f := range e.Frontends {
			for _, r := range f.Routes {
				if r.Host != "" {
					known = append(known, r.Host)
				}
			}
		}
	}
	if closest, ok := suggest.Closest(q.String(), known); ok {
		return fmt.Sprintf("%s; did you mean %s?", text, closest)
	}
	return text
}
