// Package nginx turns ingress-nginx's TCP and UDP ConfigMaps into annotations. It
// reads text and writes text: it sees no cluster, so it cannot tell whether a
// Service or its port exists.
package nginx

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// Result is what an import made of its input.
type Result struct {
	// Skipped has a line for each entry that was not imported, with the reason.
	Skipped []string
	// Notes are about entries that were imported and need a look.
	Notes []string

	services []service // sorted
}

type service struct {
	name        model.Name
	annotations []setting
}

type setting struct {
	key   annotation.Key
	value string
}

// Import reads the TCP and the UDP entries. Either reader may be nil, and they may be the same one.
// Each holds a ConfigMap, alone or among other objects, or its data, or the chart's values. An
// error is for input that cannot be read at all.
func Import(tcp, udp io.Reader) (r Result, err error) {
	var entries []entry
	if tcp != nil && tcp == udp {
		entries, err = r.readShared(tcp)
	} else {
		tcpEntries, tcpErr := r.readSeparate(tcp, model.TCP)
		udpEntries, udpErr := r.readSeparate(udp, model.UDP)
		entries, err = slices.Concat(tcpEntries, udpEntries), errors.Join(tcpErr, udpErr)
	}
	if err != nil {
		return Result{}, err
	}
	r.addServices(entries)
	return r, nil
}

func (r *Result) addServices(all []entry) {
	byService := map[model.Name][]entry{}
	for _, e := range all {
		byService[e.service] = append(byService[e.service], e)
	}
	for _, name := range slices.SortedFunc(maps.Keys(byService), model.Name.Compare) {
		entries := byService[name]
		slices.SortFunc(entries, func(a, b entry) int { return a.listen.Compare(b.listen) })
		entries = r.dropMixedProxy(entries)
		for _, e := range entries {
			r.notePort(e)
		}
		r.services = append(r.services, service{name, annotate(entries)})
	}
}

// dropMixedProxy drops the entries whose PROXY protocol would also apply to other
// ports. Importing them with it would break those ports' clients or pods, and let
// clients forge their address; importing them without it would break their own.
func (r *Result) dropMixedProxy(entries []entry) []entry {
	entries = r.dropConflicting(entries,
		func(e, other entry) bool { return e.accept && !other.accept },
		"it expects the PROXY protocol from clients and port %d does not, but portico/accept-proxy-protocol covers the whole Service: give this port a Service of its own")
	entries = r.dropConflicting(entries,
		func(e, other entry) bool { return e.send && !other.send && e.port == other.port },
		"it sends the PROXY protocol to a Service port to which port %d does not: give this port a Service of its own")
	for _, e := range entries {
		if other, ok := findConflict(entries, e, func(e, other entry) bool { return e.send && !other.send && e.byName() != other.byName() }); ok {
			r.note(e, "if %s and %s are one port of the Service, port %d will send the PROXY protocol too", e.port, other.port, other.listen.Number)
		}
	}
	return entries
}

func (r *Result) dropConflicting(entries []entry, conflict func(e, other entry) bool, reason string) []entry {
	var kept []entry
	for _, e := range entries {
		if other, ok := findConflict(entries, e, conflict); ok {
			r.skip(e, fmt.Sprintf(reason, other.listen.Number))
		} else {
			kept = append(kept, e)
		}
	}
	return kept
}

// findConflict finds a TCP entry that conflicts with e's use of the PROXY protocol.
func findConflict(entries []entry, e entry, conflict func(e, other entry) bool) (entry, bool) {
	if e.accept || e.send {
		for _, other := range entries {
			if other.listen.Protocol == model.TCP && conflict(e, other) {
				return other, true
			}
		}
	}
	return entry{}, false
}

func annotate(entries []entry) []setting {
	var expose, send []string
	for _, e := range entries {
		expose = append(expose, fmt.Sprintf("%d:%s/%s", e.listen.Number, e.port, protocolWord(e.listen.Protocol)))
		if e.send {
			send = append(send, e.port+"=v1") // nginx sends no other version
		}
	}
	annotations := []setting{{annotation.Expose, strings.Join(expose, ", ")}}
	if slices.ContainsFunc(entries, func(e entry) bool { return e.accept }) {
		annotations = append(annotations, setting{annotation.AcceptProxyProtocol, "true"})
	}
	if len(send) > 0 {
		slices.Sort(send)
		annotations = append(annotations, setting{annotation.ProxyProtocol, strings.Join(slices.Compact(send), ", ")})
	}
	return annotations
}

// notePort warns of the ports that Portico's default flags keep closed.
func (r *Result) notePort(e entry) {
	n, tcp := e.listen.Number, e.listen.Protocol == model.TCP
	switch {
	case n >= 30000 && n <= 32767:
		r.note(e, "the port is reserved: it opens only if -reserved-ports leaves it out")
	case n == 22, n == 2379, n == 2380, n == 6443, n >= 10249 && n <= 10259:
		r.note(e, "with -node-name the port is reserved: it then opens only if -reserved-ports leaves it out")
	case tcp && slices.Contains([]uint16{8001, 8002, 8003, 9001}, n):
		r.note(e, "by default Portico or Envoy listens on this port: it opens only if a flag moves them")
	case n == 80, n == 443:
		r.note(e, "ingress-nginx ignores an entry for its own HTTP or HTTPS port, but Portico will open it")
	}
}

func (r *Result) skip(e entry, reason string) {
	r.Skipped = append(r.Skipped, e.origin+": "+reason)
}

func (r *Result) note(e entry, format string, args ...any) {
	r.Notes = append(r.Notes, e.origin+": "+fmt.Sprintf(format, args...))
}

func protocolWord(p model.Protocol) string { return strings.ToLower(string(p)) }

// Commands has one kubectl command for each Service. None has --overwrite,
// so kubectl stops short of closing ports that a Service already exposes.
func (r Result) Commands() string {
	var b strings.Builder
	for _, s := range r.services {
		fmt.Fprintf(&b, "kubectl annotate service %s --namespace %s", s.name.Name, s.name.Namespace)
		for _, a := range s.annotations {
			fmt.Fprintf(&b, " %s='%s'", a.key, a.value)
		}
		b.WriteString("\n")
	}
	return b.String()
}

// Patches has one strategic merge patch for each Service.
func (r Result) Patches() string {
	var patches []string
	for _, s := range r.services {
		// Names too are quoted: "no" and "123" are valid ones.
		patch := fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata:\n  name: %q\n  namespace: %q\n  annotations:\n", s.name.Name, s.name.Namespace)
		for _, a := range s.annotations {
			patch += fmt.Sprintf("    %s: %q\n", a.key, a.value)
		}
		patches = append(patches, patch)
	}
	return strings.Join(patches, "---\n")
}
