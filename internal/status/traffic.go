package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// NoProxyAfter is how long no Envoy may be connected before Services say so.
const NoProxyAfter = 2 * model.LeaseDuration

// Connected reports whether a replica is known to have an Envoy right now.
func (r Replica) Connected() bool { return r.Envoys > 0 && r.Alive }

const noProxyText = "No Envoy has been connected to Portico for 30 s. " +
	"Traffic may still be flowing, since an Envoy that runs keeps its last configuration, but changes do not reach it. " +
	"Ask whoever runs Portico to check the Envoy pods"

// lacksProxy holds until an Envoy connects, also through a restart of the leader,
// which starts NoEnvoySince again.
func (d *decision) lacksProxy() bool {
	longEnough := !d.NoEnvoySince.IsZero() && d.Now.Sub(d.NoEnvoySince) >= NoProxyAfter
	return len(d.Frontends) > 0 && !slices.ContainsFunc(d.Replicas, Replica.Connected) && (longEnough || d.current.Reason == model.NoProxy)
}

const unhealthyFormat = "The pods of Service port %s are ready, but none passes portico/health-check. " +
	"Check the port and path in that annotation, the pods' logs, and that no network policy keeps Envoy from them"

// unhealthyPorts are the Service ports for which no Envoy has a pod that passes its
// health check. A replica that cannot read its Envoys' counters has no say.
func (d *decision) unhealthyPorts() (ports []model.Port) {
	for i := range d.Backends {
		b, unhealthy, healthy := &d.Backends[i], false, false
		if b.HealthCheck == nil || !b.HasReady() {
			continue
		}
		for _, r := range d.Replicas {
			says := slices.ContainsFunc(r.Failures[d.key], func(f model.Failure) bool { return f.Kind == model.Unhealthy && f.Port == b.Port.Port })
			unhealthy, healthy = unhealthy || says, healthy || !says && r.Counting
		}
		if unhealthy && !healthy {
			ports = append(ports, b.Port.Port)
		}
	}
	return ports
}

// failureTexts has the kinds of Failure that degrade a Service, the most serious
// first. Each format takes the Service ports, and the pods if any are known.
var failureTexts = []struct {
	kind   model.FailureKind
	reason model.Reason
	format string
}{
	{model.Refused, model.ConnectFailed, "Clients of Service port %s have recently failed: the pods refuse them or cannot be reached%s. " +
		"Check that the pods listen on the targetPort, and not only on 127.0.0.1."},
	{model.NoPod, model.ConnectFailed, "Clients of Service port %s have recently failed: an Envoy has no healthy pod to send them to%s. " +
		"Check portico/health-check, and that every Envoy can reach the pods."},
	{model.TimedOut, model.ConnectTimeout, "Clients of Service port %s have recently failed: connections to the pods time out%s. " +
		"Check that the network policies let Envoy's pods in, and that the pods' nodes are up."},
	{model.Overflow, model.AtLimit, "Clients of Service port %s are rejected at its limit of connections or UDP sessions%s. " +
		"Raise portico/max-connections, or find the clients that hold so many."},
	{model.Dropped, model.DatagramsDropped, "Envoy drops datagrams of Service port %s, because they come faster than it can pass them on%s. " +
		"Send fewer at once, or ask whoever runs Portico to give Envoy more CPU."},
}

const overloadedText = "An Envoy is at its limit of connections or memory, and rejects new TCP clients of every Service. " +
	"Ask whoever runs Portico for more or larger Envoys."

// degraded returns the Degraded condition if clients have failed lately on any
// replica. Its message has no count and names no replica, so it seldom changes.
func (d *decision) degraded() (condition model.Condition, ok bool) {
	condition = model.Condition{Type: model.Degraded, True: true}
	var sentences []string
	var failures []model.Failure
	overloaded := false
	for _, r := range d.Replicas {
		failures, overloaded = append(failures, r.Failures[d.key]...), overloaded || r.Overloaded
	}
	for _, text := range failureTexts {
		if ports, pods := d.affected(failures, text.kind); ports != nil {
			condition.Reason = cmp.Or(condition.Reason, text.reason)
			sentences = append(sentences, fmt.Sprintf(text.format, listPorts(ports), pods))
		}
	}
	if overloaded && slices.ContainsFunc(d.Frontends, func(f model.Frontend) bool { return f.Port.Protocol == model.TCP }) {
		condition.Reason, sentences = cmp.Or(condition.Reason, model.ProxyOverloaded), append(sentences, overloadedText)
	}
	condition.Message = strings.Join(sentences, " ")
	return condition, sentences != nil
}

// affected returns the ports that have failures of one kind and are still served,
// and their pods in brackets.
func (d *decision) affected(failures []model.Failure, kind model.FailureKind) (ports []model.Port, podsText string) {
	var pods []string
	for _, f := range failures {
		if f.Kind == kind && slices.ContainsFunc(d.Backends, func(b model.Backend) bool { return b.Port.Port == f.Port }) {
			ports, pods = append(ports, f.Port), append(pods, f.Pods...)
		}
	}
	if slices.Sort(pods); pods != nil {
		podsText = " (" + listed(slices.Compact(pods)) + ")"
	}
	return ports, podsText
}
