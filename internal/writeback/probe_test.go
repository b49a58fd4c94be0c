package writeback

import (
	"context"
	"net/netip"
	"testing"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/model"
)

// inStep is one Envoy that has answered all that entry makes.
type inStep struct{}

func (inStep) Answers() model.Answers { return model.Answers{Envoys: 1, Least: 5, Most: 5} }
func (inStep) OnAnswer(func())        {}

// A Service can stay listed as probed, if it left that mode just as the Board was first followed.
func TestEnvoyIsAskedOnlyAboutProbeMode(t *testing.T) {
	for mode, want := range map[model.ActiveMode]bool{model.Probe: true, "": false} {
		e, b, asked := entry(model.NodePort, 80), board.New(), false
		e.Backends[0].Active = mode
		b.Post(map[model.Name]board.Entry{db: e})
		m := newMonitor(&shared{Config: Config{Board: b, Envoys: inStep{},
			Passing: func(context.Context, []string) (map[string][]netip.AddrPort, error) { asked = true; return nil, nil },
		}})
		if _, err := m.askEnvoy(t.Context(), []model.Name{db}); err != nil || asked != want {
			t.Errorf("mode %q: asked is %v, want %v (error: %v)", mode, asked, want, err)
		}
	}
}
