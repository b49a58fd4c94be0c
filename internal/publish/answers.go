package publish

import (
	"cmp"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// OnAnswer has notify called when Answers may have changed. It must not block.
func (p *Publisher) OnAnswer(notify func()) { p.server.OnAnswer(notify) }

// Answers returns what this process's Envoys have accepted and refused.
func (p *Publisher) Answers() model.Answers {
	envoys := p.server.Envoys()
	a := model.Answers{Envoys: len(envoys)}
	_, a.Published = p.server.Version()
	refused := map[string]string{}
	for i, e := range envoys {
		if a.Most = max(a.Most, e.Sequence); i == 0 || e.Sequence < a.Least {
			a.Least = e.Sequence
		}
		for key, message := range e.Refused {
			refused[key.Name] = min(cmp.Or(refused[key.Name], message), message)
		}
	}
	if len(refused) > 0 {
		a.Refused = p.byService(refused)
	}
	return a
}

// byService sorts out whose the refused resources are.
func (p *Publisher) byService(refused map[string]string) map[model.Name][]model.Refusal {
	all := map[model.Name][]model.Refusal{}
	find := func(o *model.Outcome, listener string) int {
		return slices.IndexFunc(o.Frontends, func(f model.Frontend) bool { return f.Name == listener })
	}
	for resource, message := range refused {
		refusal := model.Refusal{Listener: resource, Message: message}
		if service, plain, owned := model.Owner(resource); owned {
			if entry, ok := p.board.Get(service); ok {
				if i := find(entry.Outcome, plain); i >= 0 {
					refusal.Port = entry.Frontends[i].Port
				}
				all[service] = append(all[service], refusal)
			}
			continue
		}
		for _, entry := range p.board.All() {
			if i := find(entry.Outcome, resource); i >= 0 {
				refusal.Port = entry.Frontends[i].Port
				all[entry.Service] = append(all[entry.Service], refusal)
			}
		}
	}
	for _, refusals := range all {
		slices.SortFunc(refusals, func(a, b model.Refusal) int { return cmp.Compare(a.Listener, b.Listener) })
	}
	return all
}
