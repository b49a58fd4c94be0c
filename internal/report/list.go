package report

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan/claims"
	"github.com/portico-proxy/portico/internal/status"
)

// Unreported is the state of a Service that asks to be exposed, and has no Exposed condition.
const Unreported model.Reason = "Unknown"

const unreportedMessage = "No Portico has written a status for it. One may not be running, may not watch this namespace, " +
	"may have another annotation prefix, may not be allowed to write status, or may run as envoy-manager."

// List is what `kubectl portico get` shows.
type List struct {
	Items []Item `json:"items"`

	// These shape the text.
	AllNamespaces bool      `json:"-"`
	Wide          bool      `json:"-"`
	NoHeaders     bool      `json:"-"`
	Now           time.Time `json:"-"`
}

// Item is what one installation has written on one Service.
type Item struct {
	Namespace    string `json:"namespace"`
	Name         string `json:"name"`
	Installation string `json:"installation"`
	// Expose is the value of the expose annotation.
	Expose string `json:"expose,omitempty"`
	// State is the reason of the Exposed condition, or of Degraded if that is Serving.
	State     model.Reason `json:"state"`
	Message   string       `json:"message"`
	Addresses []string     `json:"addresses"`
	// Hostnames are the TLS server names that the Service holds.
	Hostnames []string  `json:"hostnames"`
	Warnings  int       `json:"warnings"`
	Created   time.Time `json:"created"`

	heldPorts []string
}

// WithConditions fills in what follows from a Service's conditions.
func (item Item) WithConditions(conditions model.Conditions) Item {
	item.State, item.Message = Unreported, unreportedMessage
	if exposed, ok := conditions.Get(model.Exposed); ok {
		item.State, item.Message, item.Warnings = exposed.Reason, exposed.Message, strings.Count(exposed.Message, status.WarningPrefix)
	}
	if degraded, ok := conditions.Get(model.Degraded); ok && item.State == model.Serving {
		item.State, item.Message = degraded.Reason, degraded.Message
	}
	address, _ := conditions.Get(model.Address)
	item.Addresses, item.Hostnames = strings.Fields(address.Message), []string{}
	held, _ := conditions.Get(model.Claims)
	for _, claim := range claims.Parse(held.Message) {
		if strings.Contains(claim, "/") {
			item.heldPorts = append(item.heldPorts, claim)
		} else {
			item.Hostnames = append(item.Hostnames, claim)
		}
	}
	for _, text := range item.Addresses {
		if address, err := url.Parse(text); err == nil {
			item.heldPorts = append(item.heldPorts, address.Port()+"/"+address.Scheme)
		}
	}
	return item
}

// MatchScore says how well a Service that is known only by its status matches a port or
// a hostname. It is zero if it does not.
func (q Query) MatchScore(item Item) int {
	return q.bestScore(slices.Concat(item.heldPorts, item.Hostnames)...)
}

// Text is the List for people to read.
func (l List) Text(style Style) string {
	const fewEntries = 3
	several := slices.ContainsFunc(l.Items, func(item Item) bool { return item.Installation != l.Items[0].Installation })
	// Without spaces, each list is one word for awk.
	list := func(entries []string) cell {
		if more := len(entries) - fewEntries; more > 0 && !l.Wide {
			entries = append(entries[:fewEntries:fewEntries], "+"+strconv.Itoa(more))
		}
		return plain(strings.Join(entries, ","))
	}
	p := &page{style: style, noHeaders: l.NoHeaders}
	table(p, "", "NAMESPACE?,NAME,INSTALLATION?,STATE,ADDRESSES,HOSTNAMES?,WARNINGS?,AGE,EXPOSE?,MESSAGE?", l.Items, func(item Item) []cell {
		return []cell{
			cellIf(l.AllNamespaces, plain(item.Namespace)), plain(item.Name), cellIf(l.Wide || several, plain(item.Installation)),
			state(item.State), list(item.Addresses), list(item.Hostnames), cellIf(item.Warnings > 0, paint(yellow, strconv.Itoa(item.Warnings))),
			plain(duration.HumanDuration(l.Now.Sub(item.Created))), cellIf(l.Wide, plain(item.Expose)), cellIf(l.Wide, plain(item.Message)),
		}
	})
	return p.b.String()
}
