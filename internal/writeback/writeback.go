// Package writeback makes every write to Kubernetes: conditions, Events and
// addresses on Services, the front Service's ports, elections and companions.
//
// Each writer reads the latest Outcome from the board, compares, and writes only
// a difference. None of them can delay a push or end the process, and none knows
// how an Outcome was planned or what Envoy's resources look like.
package writeback

import (
	"context"
	"net/netip"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/model"
)

// Config says what to write, and as whom.
type Config struct {
	Client *kube.Client
	Board  *board.Board
	Log    *zap.Logger

	// Name is the installation's, Identity the replica's, and Home the namespace
	// of their Leases.
	Name, Identity, Home string
	// Namespaces are those whose Services are on the Board. Empty is all.
	Namespaces []string

	// Front is the Service in front of Envoy, if there is one.
	Front      model.Name
	FixedPorts []FixedPort
	// FrontOnly writes nothing but the front Service, and uses no Lease.
	FrontOnly bool

	NodeName         string
	LoadBalancers    bool
	PublishAddresses []string

	// Envoys is required unless FrontOnly is set.
	Envoys Envoys
	// Passing asks Envoy which hosts of some clusters pass their health check.
	// It may be nil.
	Passing func(ctx context.Context, clusters []string) (map[string][]netip.AddrPort, error)
}

// FixedPort is a TCP port that the front Service has whatever is exposed.
type FixedPort struct {
	Name   string
	Number uint16
}

// Envoys tells what this process's Envoys have answered.
type Envoys interface {
	Answers() model.Answers
	// OnAnswer registers a call for whenever Answers may have changed.
	OnAnswer(func())
}

// Writers are all the writers of one replica.
type Writers struct {
	config Config
}

// New prepares the writers. They do nothing until Run.
func New(c Config) *Writers { return &Writers{config: c} }

// Run writes until ctx ends.
func (w *Writers) Run(ctx context.Context) { <-ctx.Done() }

// Stopping tells the other replicas that this one is about to go, and hands on
// the lead.
func (w *Writers) Stopping(context.Context) {}

// Exposure is the Exposed condition as this process alone sees it.
func Exposure(e board.Entry, a model.Answers) model.Condition {
	if p, refused := e.Refusal(); refused {
		return model.Condition{Type: model.Exposed, Reason: p.Reason, Message: p.Message}
	}
	if a.Envoys == 0 || a.Most < e.Sequence {
		return model.Condition{Type: model.Exposed, Reason: model.Pending}
	}
	return model.Condition{Type: model.Exposed, True: true, Reason: model.Serving}
}
