package writeback

import (
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// moment is how long a state that usually passes at once goes unwritten.
const moment = 1500 * time.Millisecond

// situation is all that decides one Service's status.
type situation struct {
	board.Entry
	// recorded is the status now, which may be newer than the Outcome's.
	recorded  model.Status
	witnesses []witness
	now       time.Time

	frontName model.Name     // zero without a front Service
	front     *model.Outcome // nil if it does not exist
	published []string       // the addresses of -publish-address
	// onNodes is set when LoadBalancer Services get the addresses of nodes.
	// nodes is nil until they are known.
	onNodes bool
	nodes   map[string]*plan.Node
}

// verdict is the status that a Service should have.
type verdict struct {
	model.Status
	// hold is how long to wait before writing, as things may be about to change.
	hold time.Duration
	// open is set when an answer, a renewal or time alone may change the verdict.
	open bool
}

func (v *verdict) holdFor(d time.Duration) { v.hold = max(v.hold, d) }

func decide(s situation) verdict {
	v := verdict{Status: model.Status{Conditions: slices.Clone(s.Conditions), Ingress: s.recorded.Ingress}}
	var address addressing
	if s.Balancer != nil {
		address = s.addresses()
		v.Ingress, v.open = address.ingress, address.open
	}
	if s.Exposing {
		v.Conditions = append(v.Conditions, s.exposed(address, &v))
	}
	if _, planned := s.Conditions.Get(model.Active); !planned && isProbed(s.Outcome) {
		v.Conditions = append(v.Conditions, s.active(&v))
	}
	if s.Election != nil && s.Election.Proposal != nil {
		v.holdFor(moment)
	}
	for i := range v.Conditions {
		v.Conditions[i].Message = model.Text(v.Conditions[i].Message, model.MaxMessage)
	}
	return v
}

// sameStatus ignores the order of conditions.
func sameStatus(a, b model.Status) bool {
	return len(a.Conditions) == len(b.Conditions) && sameIngress(a.Ingress, b.Ingress) &&
		!slices.ContainsFunc(a.Conditions, func(c model.Condition) bool { return !slices.Contains(b.Conditions, c) })
}

func sameIngress(a, b []model.Ingress) bool {
	return slices.EqualFunc(a, b, func(a, b model.Ingress) bool {
		return a.IP == b.IP && a.Hostname == b.Hostname && a.Proxy == b.Proxy && slices.Equal(a.Ports, b.Ports)
	})
}
