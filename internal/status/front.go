package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// This file says what the front Services mean for one Service. It reads only what is
// stored on them, so that a new leader comes to the same result.

// placement sorts a Service's ports by where they are.
type placement struct {
	onFront map[*model.Front][]model.Port
	// waiting are about to be added to a front, and noRoom fit on none.
	waiting, noRoom []model.Port
}

func (in Input) placement() placement {
	if len(in.Network.FrontNames) == 0 {
		return placement{}
	}
	fronts := in.Network.Fronts
	p := placement{onFront: map[*model.Front][]model.Port{}, noRoom: plan.WithoutRoom(fronts, plan.PortRequestOf(in.Outcome).Ports)}
	refused := sets.New(p.noRoom...)
	for _, f := range in.Frontends {
		if front := model.FrontOf(fronts, f.Port); front != nil {
			p.onFront[front] = append(p.onFront[front], f.Port)
		} else if f.Mode.Shared() && plan.WithoutRoom(fronts, []model.Port{f.Port}) != nil {
			p.noRoom = append(p.noRoom, f.Port)
		} else if !refused.Has(f.Port) {
			p.waiting = append(p.waiting, f.Port)
		}
	}
	if in.Network.absentFronts() != nil { // One of them may have the room.
		p.waiting, p.noRoom = append(p.waiting, p.noRoom...), nil
	}
	return p
}

func (n Network) absentFronts() (names []string) {
	for _, name := range n.FrontNames {
		if !slices.ContainsFunc(n.Fronts, func(f *model.Front) bool { return f.Service == name }) {
			names = append(names, name.String())
		}
	}
	return names
}

// frontProblems returns what keeps clients from getting through the fronts, and warnings.
func (in Input) frontProblems() (problems, warnings []model.Problem) {
	p := in.placed
	if p.noRoom != nil {
		problems = append(problems, model.Problem{Reason: model.FrontFull, Message: in.describeNoRoom(p.noRoom)})
	}
	warn := func(reason model.Reason, format string, args ...any) {
		warnings = append(warnings, model.Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Warning: true})
	}
	for _, front := range in.Network.Fronts {
		failed, pastLimit := map[string][]model.Port{}, []model.Port(nil)
		for _, port := range p.onFront[front] {
			if entry := front.Ports[port]; entry.Error != "" {
				failed[entry.Error] = append(failed[entry.Error], port)
			} else if entry.PastLimit {
				pastLimit = append(pastLimit, port)
			}
		}
		for _, text := range slices.Sorted(maps.Keys(failed)) {
			problems = append(problems, model.Problem{Reason: model.FrontFailed, Message: fmt.Sprintf(
				"The load balancer of the front Service %s reports an error for %s: %s Ask the owner of that Service",
				front.Service, listed(portRanges(failed[text])), sentence(text))})
		}
		if pastLimit != nil {
			warn(model.FrontFull, "the front Service %s has more ports than %s allows, and its balancer may not serve %s",
				front.Service, annotation.FrontMaxPorts, listed(portRanges(pastLimit)))
		}
		if p.onFront[front] != nil && lacksAddress(front) && !front.Declared() && len(in.Network.PublishAddresses) == 0 {
			warn(model.NoFrontAddress, "the front Service %s has no address, so clients outside the cluster can reach it only by its nodePorts", front.Service)
		}
	}
	return problems, warnings
}

func lacksAddress(f *model.Front) bool { return f.LoadBalancer && len(f.Hosts) == 0 }

// describeNoRoom holds no count of a front's entries, so that it does not change as
// other Services come and go.
func (in Input) describeNoRoom(ports []model.Port) string {
	var causes []string
	for _, f := range in.Network.Fronts {
		switch {
		case f.Invalid != "":
			causes = append(causes, fmt.Sprintf("%s takes no new port until its annotations are corrected", f.Service))
		case !slices.ContainsFunc(ports, func(p model.Port) bool { return f.Carries(p.Protocol) }):
			causes = append(causes, fmt.Sprintf("%s carries only %s", f.Service, f.Protocols[0]))
		case f.Refusal.Cause == model.QuotaShortage:
			causes = append(causes, fmt.Sprintf("%s would exceed a quota of its namespace", f.Service))
		case f.Refusal.Cause == model.NodePortShortage:
			causes = append(causes, fmt.Sprintf("%s needs more nodePorts than the cluster has free", f.Service))
		case f.MaxPorts > 0:
			causes = append(causes, fmt.Sprintf("%s takes at most %d ports", f.Service, f.MaxPorts))
		}
	}
	return fmt.Sprintf("No front Service has room for %s: %s. Use fewer ports, or ask the operator for another front. Portico adds them when there is room",
		listed(portRanges(ports)), listed(causes))
}

// waitingForFront says what the fronts must still do for the Service, if anything.
func (in Input) waitingForFront() string {
	p := in.placed
	if absent := in.Network.absentFronts(); absent != nil && p.waiting != nil {
		return fmt.Sprintf("The front Service %s does not exist. Create it, or correct -front-service.", strings.Join(absent, " or "))
	}
	if p.waiting != nil {
		which := "No front Service has"
		if names := in.Network.FrontNames; len(names) == 1 {
			which = fmt.Sprintf("The front Service %s does not have", names[0])
		}
		return fmt.Sprintf("%s %s yet. If this lasts, Portico's log says why it cannot update it.", which, listed(portRanges(p.waiting)))
	}
	for _, front := range in.Network.Fronts {
		// A front that declares nothing may be one that clients reach by its nodePorts.
		if p.onFront[front] != nil && lacksAddress(front) && front.Declared() {
			return fmt.Sprintf("The front Service %s has no address yet. If this lasts, its Events say why its balancer is not ready.", front.Service)
		}
		unlisted := slices.DeleteFunc(p.onFront[front], func(port model.Port) bool { return !front.Ports[port].Unlisted })
		if len(unlisted) > 0 {
			return fmt.Sprintf("The load balancer of the front Service %s does not list %s yet. If this lasts, that Service's Events say why.",
				front.Service, listed(portRanges(unlisted)))
		}
	}
	return ""
}

// passesFront reports whether a front has the port and its balancer does not say otherwise, or there are no fronts.
func (n Network) passesFront(port model.Port) bool {
	front := model.FrontOf(n.Fronts, port)
	return len(n.FrontNames) == 0 || front != nil && front.Ports[port].Error == "" && !front.Ports[port].Unlisted
}

// hostsFor returns the addresses and names under which a port is reached, unless that is on nodes.
func (n Network) hostsFor(port model.Port) []string {
	switch front := model.FrontOf(n.Fronts, port); {
	case front == nil && len(n.Fronts) > 0:
		return nil
	case front == nil || len(n.PublishAddresses) > 0:
		return n.PublishAddresses
	default:
		return front.Hosts
	}
}

// sharedHosts returns the addresses and names of all of the Service's ports.
func (in Input) sharedHosts() (hosts []string) {
	for _, f := range in.Frontends {
		for _, host := range in.Network.hostsFor(f.Port) {
			if !slices.Contains(hosts, host) {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

// lacksFront reports whether the Service has a port that no front has.
func (in Input) lacksFront() bool {
	p := in.placed
	return p.waiting != nil || p.noRoom != nil
}
