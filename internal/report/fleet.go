package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// Fleet is what `kubectl portico status` shows: the Status of every replica, added up.
type Fleet struct {
	Installation  string         `json:"installation"`
	Namespace     string         `json:"namespace"`
	Replicas      []Replica      `json:"replicas"`
	Ports         []Port         `json:"ports"`
	Problems      []Problem      `json:"problems"`
	Envoys        []Envoy        `json:"envoys"`
	Disagreements []Disagreement `json:"disagreements"`

	// Wide adds each replica's own ports to the text.
	Wide bool `json:"-"`
}

// Replica is a pod that runs Portico, with its answer.
type Replica struct {
	Pod  string `json:"pod"`
	Node string `json:"node,omitempty"`
	// Flags are its arguments, each as NAME=VALUE.
	Flags []string `json:"flags"`
	// Error says why there is no Status.
	Error  string  `json:"error,omitempty"`
	Status *Status `json:"status,omitempty"`
}

// Disagreement is something of which the replicas say different things.
type Disagreement struct {
	Subject string `json:"subject"`
	// Pods has the replicas by what they say.
	Pods map[string][]string `json:"pods"`
}

// AddUp fills in all that follows from the Replicas.
func (f *Fleet) AddUp() {
	f.Ports, f.Problems, f.Envoys, f.Disagreements = []Port{}, []Problem{}, []Envoy{}, []Disagreement{}
	positions, seen := map[string]int{}, map[Problem]bool{}
	for _, r := range f.serving() {
		for _, port := range r.Status.Ports {
			if i, known := positions[port.subject()]; known {
				f.Ports[i].add(port)
			} else {
				positions[port.subject()], f.Ports = len(f.Ports), append(f.Ports, port)
			}
		}
		for _, problem := range r.Status.Problems {
			if !seen[problem] {
				seen[problem], f.Problems = true, append(f.Problems, problem)
			}
		}
		f.Envoys = append(f.Envoys, r.Status.Envoys...)
	}
	slices.SortStableFunc(f.Ports, comparePorts)
	f.compare(f.Replicas, "not given", Replica.flagStatements)
	f.compare(f.serving(), "not listed", Replica.portStatements)
}

// serving returns the replicas that have answered with a plan.
func (f *Fleet) serving() []Replica {
	return slices.DeleteFunc(slices.Clone(f.Replicas), func(r Replica) bool { return r.Status == nil || !r.Status.Synced })
}

// subject tells a Port from all others.
func (p Port) subject() string {
	if p.Port == 0 {
		return p.Service
	}
	return strings.TrimSpace(fmt.Sprintf("%s on %s %s", p.Service, model.Port{Number: p.Port, Protocol: p.Protocol}, p.Host))
}

// add sums up the counters. Replicas have the same pods, so of those the fewest count,
// and any state counts before Serving.
func (p *Port) add(other Port) {
	sum := func(a, b uint64) uint64 { return a + b }
	p.Connections, p.Denied = combine(p.Connections, other.Connections, sum), combine(p.Denied, other.Denied, sum)
	p.ConnectFailures, p.OverLimit = combine(p.ConnectFailures, other.ConnectFailures, sum), combine(p.OverLimit, other.OverLimit, sum)
	p.FailedHandshakes = combine(p.FailedHandshakes, other.FailedHandshakes, sum)
	p.Ready, p.Healthy = min(p.Ready, other.Ready), combine(p.Healthy, other.Healthy, func(a, b uint64) uint64 { return min(a, b) })
	if p.State == model.Serving {
		p.State = other.State
	}
}

func combine(a, b *uint64, how func(a, b uint64) uint64) *uint64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(how(*a, *b))
}

// statements are what one replica says, by subject.
type statements map[string]string

func (r Replica) flagStatements() statements {
	says := statements{}
	for _, flag := range r.Flags {
		name, value, _ := strings.Cut(flag, "=")
		says["-"+name] = strings.TrimSpace(says["-"+name] + " " + cmp.Or(value, `""`))
	}
	return says
}

func (r Replica) portStatements() statements {
	says := statements{"build": r.Status.Build}
	for _, p := range r.Status.Ports {
		text := string(p.State)
		if p.Port != 0 {
			text += fmt.Sprintf(", %d ready", p.Ready)
		}
		// Without counters a replica says nothing of health, which is no disagreement.
		if p.Healthy != nil && *p.Healthy < uint64(p.Ready) {
			text += fmt.Sprintf(", %d healthy", *p.Healthy)
		}
		says[p.subject()] = text
	}
	return says
}

// compare adds the Disagreements among replicas. silence stands for a subject on which one says nothing.
func (f *Fleet) compare(replicas []Replica, silence string, ask func(Replica) statements) {
	all, subjects := make([]statements, len(replicas)), statements{}
	for i, r := range replicas {
		all[i] = ask(r)
		maps.Copy(subjects, all[i])
	}
	for _, subject := range slices.Sorted(maps.Keys(subjects)) {
		pods := map[string][]string{}
		for i, r := range replicas {
			text := cmp.Or(all[i][subject], silence)
			pods[text] = append(pods[text], r.Pod)
		}
		if len(pods) > 1 {
			f.Disagreements = append(f.Disagreements, Disagreement{subject, pods})
		}
	}
}

// Text is the Fleet for people to read.
func (f Fleet) Text(style Style) string {
	p := &page{style: style}
	p.line(plain(fmt.Sprintf("Installation %s in the namespace %s", f.Installation, f.Namespace)))
	p.replicas(f.Replicas)
	serving := f.serving()
	if len(serving) == 0 {
		return p.b.String()
	}
	p.ports(f.Ports)
	if len(serving) < len(f.Replicas) {
		p.line(paint(yellow, fmt.Sprintf("These counts cover %d of the %d replicas.", len(serving), len(f.Replicas))))
	}
	p.problemsAndEnvoys(f.Problems, f.Envoys)
	if len(f.Disagreements) == 0 && len(serving) > 1 {
		p.paragraph(plain(fmt.Sprintf("The %d replicas agree.", len(serving))))
	}
	p.disagreements(f.Disagreements)
	for _, r := range serving {
		if f.Wide {
			p.paragraph(paint(bold, "Ports of "+r.Pod))
			p.ports(r.Status.Ports)
		}
	}
	return p.b.String()
}

func (p *page) replicas(replicas []Replica) {
	p.paragraph()
	table(p, "", "REPLICA,NODE,BUILD,CONFIGURATION,ENVOYS,STATE", replicas, func(r Replica) []cell {
		if r.Status == nil {
			return []cell{plain(r.Pod), plain(r.Node), {}, {}, {}, paint(red, "no answer")}
		}
		return []cell{plain(r.Pod), plain(r.Node), plain(r.Status.Build), plain(r.Status.Version), number(len(r.Status.Envoys)), r.Status.processState()}
	})
	for _, r := range replicas {
		if r.Status == nil {
			p.line(plain(r.Pod + ": " + r.Error))
		} else if r.Status.CountersError != "" {
			p.line(plain(r.Pod + " has no counters: " + r.Status.CountersError))
		}
	}
}

func (s *Status) processState() cell {
	switch {
	case !s.Synced:
		return paint(yellow, "reading the cluster")
	case s.StaleSeconds > 0:
		return paint(yellow, fmt.Sprintf("API server unreachable for %s", time.Duration(s.StaleSeconds)*time.Second))
	case s.Draining:
		return paint(yellow, "draining")
	case len(s.Envoys) == 0:
		return paint(yellow, "no Envoy")
	}
	return paint(green, "serving")
}

func (p *page) disagreements(all []Disagreement) {
	const maxPods = 5
	var rows [][]cell
	for _, d := range all {
		for _, text := range slices.Sorted(maps.Keys(d.Pods)) {
			rows = append(rows, []cell{plain(d.Subject), plain(text), plain(model.List(d.Pods[text], maxPods))})
		}
	}
	section(p, "The replicas disagree", "ABOUT,ANSWER,REPLICAS", rows, func(row []cell) []cell { return row })
}
