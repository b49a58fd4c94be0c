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

// missingPorts returns a Service's ports that no front has: those that are about to be
// added to one, and those that fit on none.
func (n Network) missingPorts(o *model.Outcome) (waiting, noRoom []model.Port) {
	missing := func(f model.Frontend) bool { return model.FrontOf(n.Fronts, f.Port) == nil }
	if len(n.FrontNames) == 0 || !slices.ContainsFunc(o.Frontends, missing) {
		return nil, nil
	}
	noRoom = plan.WithoutRoom(n.Fronts, plan.PortRequestOf(o).Ports)
	refused := sets.New(noRoom...)
	for _, f := range o.Frontends {
		switch {
		case !missing(f):
		case f.Mode.Shared() && plan.WithoutRoom(n.Fronts, []model.Port{f.Port}) != nil:
			noRoom = append(noRoom, f.Port)
		case !refused.Has(f.Port):
			waiting = append(waiting, f.Port)
		}
	}
	if n.absentFronts() != nil { // One of them may have the room.
		return append(waiting, noRoom...), nil
	}
	return waiting, noRoom
}

// portsOn returns the Service's ports that are reached through a front.
func (d *decision) portsOn(front *model.Front) (ports []model.Port) {
	for _, f := range d.Frontends {
		if model.FrontOf(d.Network.Fronts, f.Port) == front {
			ports = append(ports, f.Port)
		}
	}
	return ports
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
func (d *decision) frontProblems() (problems, warnings []model.Problem) {
	if d.noRoom != nil {
		problems = append(problems, model.Problem{Reason: model.FrontFull, Message: d.describeNoRoom()})
	}
	warn := func(reason model.Reason, format string, args ...any) {
		warnings = append(warnings, model.Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Warning: true})
	}
	for _, front := range d.Network.Fronts {
		ports := d.portsOn(front)
		failed, pastLimit := map[string][]model.Port{}, []model.Port(nil)
		for _, port := range ports {
			if entry := front.Ports[port]; entry.Error != "" {
				failed[entry.Error] = append(failed[entry.Error], port)
			} else if entry.PastLimit {
				pastLimit = append(pastLimit, port)
			}
		}
		for _, text := range slices.Sorted(maps.Keys(failed)) {
			problems = append(problems, model.Problem{Reason: model.FrontFailed, Message: fmt.Sprintf(
				"The load balancer of the front Service %s reports an error for %s: %s Ask the owner of that Service",
				front.Service, listPorts(failed[text]), sentence(text))})
		}
		if pastLimit != nil {
			warn(model.FrontFull, "the front Service %s has more ports than %s allows, and its load balancer may not serve %s",
				front.Service, annotation.FrontMaxPorts, listPorts(pastLimit))
		}
		if ports != nil && lacksAddress(front) && !front.Declared() && len(d.Network.PublishAddresses) == 0 {
			warn(model.NoFrontAddress, "the front Service %s has no address, so clients outside the cluster can reach it only by its nodePorts", front.Service)
		}
	}
	return problems, warnings
}

func lacksAddress(f *model.Front) bool { return f.LoadBalancer && len(f.Hosts) == 0 }

// describeNoRoom holds no count of a front's entries, so that it does not change as
// other Services come and go.
func (d *decision) describeNoRoom() string {
	var causes []string
	for _, f := range d.Network.Fronts {
		switch {
		case f.Invalid != "":
			causes = append(causes, fmt.Sprintf("%s takes no new port until its annotations are corrected", f.Service))
		case !slices.ContainsFunc(d.noRoom, func(p model.Port) bool { return f.Carries(p.Protocol) }):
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
		listPorts(d.noRoom), listed(causes))
}

// waitingForFront says what the fronts must still do for the Service, if anything.
func (d *decision) waitingForFront() string {
	if absent := d.Network.absentFronts(); absent != nil && d.waiting != nil {
		return fmt.Sprintf("The front Service %s does not exist. Create it, or correct -front-service.", strings.Join(absent, " or "))
	}
	if d.waiting != nil {
		which := "No front Service has"
		if names := d.Network.FrontNames; len(names) == 1 {
			which = fmt.Sprintf("The front Service %s does not have", names[0])
		}
		return fmt.Sprintf("%s %s yet. If this lasts, Portico's log says why it cannot update it.", which, listPorts(d.waiting))
	}
	for _, front := range d.Network.Fronts {
		ports := d.portsOn(front)
		// A front that declares nothing may be one that clients reach by its nodePorts.
		if ports != nil && lacksAddress(front) && front.Declared() {
			return fmt.Sprintf("The front Service %s has no address yet. If this lasts, its Events say why its load balancer is not ready.", front.Service)
		}
		unlisted := slices.DeleteFunc(ports, func(port model.Port) bool { return !front.Ports[port].Unlisted })
		if len(unlisted) > 0 {
			return fmt.Sprintf("The load balancer of the front Service %s does not list %s yet. If this lasts, that Service's Events say why.",
				front.Service, listPorts(unlisted))
		}
	}
	return ""
}

// passesFront reports whether a front has the port and its load balancer does not say otherwise, or there are no fronts.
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
func (d *decision) sharedHosts() (hosts []string) {
	for _, f := range d.Frontends {
		for _, host := range d.Network.hostsFor(f.Port) {
			if !slices.Contains(hosts, host) {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}
