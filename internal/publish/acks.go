package publish

import (
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
	"github.com/portico-proxy/portico/xds"
)

// maxRejectionText is how much of Envoy's error text is kept.
const maxRejectionText = 300

// AckState returns what this process's Envoys have ACKed and NACKed. It also removes
// the placeholder's listener if one of them may not bind it.
func (p *Publisher) AckState() model.AckState {
	// Envoy may respond to an update before its Outcomes are in the store.
	p.mu.Lock()
	defer p.mu.Unlock()
	envoys := p.server.Envoys()
	state := model.AckState{Envoys: len(envoys), Rejected: map[string]model.Rejection{}}
	_, state.Published = p.server.Version()
	for i, e := range envoys {
		if state.ByAny = max(state.ByAny, e.Sequence); i == 0 || e.Sequence < state.ByAll {
			state.ByAll = e.Sequence
		}
		for resource, why := range e.Refused {
			if why = model.Text(why, maxRejectionText); resource.Name == model.PlaceholderListener {
				p.placeholderRejected(resource, why)
			} else {
				p.addRejection(state.Rejected, resource, why)
			}
		}
	}
	return state
}

// addRejection files one NACK under its Service, or under its own name if it
// belongs to none. The result does not depend on the order of the calls.
func (p *Publisher) addRejection(all map[string]model.Rejection, resource xds.Key, why string) {
	key := resource.Name
	service, listener, owned := model.Owner(resource.Name)
	var users []store.Entry
	if !owned {
		users = p.store.All()
	} else if entry, ok := p.store.Get(service); ok {
		key, users = service.String(), []store.Entry{entry}
	} else {
		return
	}
	next := model.Rejection{Why: why}
	// A cluster has the same name as its listener, but no port.
	if port, ok := portOf(listener, users); ok && strings.HasSuffix(resource.Type, ".Listener") {
		next.Ports = []model.Port{port}
	}
	if earlier, ok := all[key]; ok {
		next = merge(earlier, next)
	}
	all[key] = next
}

// merge lets a Rejection without ports, which affects them all, outrank one with some.
func merge(a, b model.Rejection) model.Rejection {
	switch {
	case a.Ports == nil && b.Ports != nil:
		return a
	case a.Ports != nil && b.Ports == nil:
		return b
	}
	ports := append(a.Ports, b.Ports...)
	slices.SortFunc(ports, model.Port.Compare)
	return model.Rejection{Ports: slices.Compact(ports), Why: min(a.Why, b.Why)}
}

func portOf(listener string, entries []store.Entry) (model.Port, bool) {
	for _, e := range entries {
		if i := slices.IndexFunc(e.Frontends, func(f model.Frontend) bool { return f.Name == listener }); i >= 0 {
			return e.Frontends[i].Port, true
		}
	}
	return model.Port{}, false
}

// placeholderRejected handles a NACK of the placeholder's listener, which no Service
// depends on. A port in use is tried again like any other. But an Envoy that may not
// bind it never will, so the listener is removed and not sent again and again.
func (p *Publisher) placeholderRejected(listener xds.Key, why string) {
	if p.placeholderRemoved || !(model.Rejection{Why: why}).PermissionDenied() {
		return
	}
	p.placeholderRemoved = true
	p.log.Info("Envoy may not bind the placeholder's port, so it stays closed; "+
		"if the load balancer checks the front Service's first port, set -envoy-placeholder-port to one from 1024 up", zap.String("envoy", why))
	p.update(slices.Values([]xds.Resource{{Type: listener.Type, Name: listener.Name}}), time.Now())
}
