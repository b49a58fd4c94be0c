package front

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

// wantedPort is a port that the front Service must have.
type wantedPort struct {
	port   model.Port
	target uint16 // zero for the same number
	name   string // for a new entry; perhaps too long, or taken
	// alias is a name without a number in it. An entry of that name is this
	// port's, even if the number has changed.
	alias string
	fixed bool
}

// allPorts returns the fixed ports and those that Envoy listens on for Services.
func allPorts(fixed []FixedPort, entries []store.Entry) []wantedPort {
	wanted, seen := make([]wantedPort, 0, len(entries)), make(map[model.Port]bool, len(entries))
	add := func(w wantedPort) {
		if !seen[w.port] {
			seen[w.port], wanted = true, append(wanted, w)
		}
	}
	for _, f := range fixed {
		add(wantedPort{port: f.port(), name: f.Name, alias: f.Name, fixed: true})
	}
	for _, e := range entries {
		for _, f := range e.Frontends {
			alias := e.Service.Namespace + "-" + e.Service.Name
			name := fmt.Sprintf("%s-%d", alias, f.Port.Number)
			if f.Port.Protocol == model.UDP {
				name += "-udp"
			}
			add(wantedPort{port: f.Port, name: name, alias: alias})
		}
	}
	return wanted
}

// wanted returns the ports that a front has after a step. names has those that Envoy
// listens on.
func (s step) wanted(front *model.Front, names portNames) []wantedPort {
	placeholder := wantedPort{port: front.Placeholder, name: "placeholder", alias: "placeholder", fixed: true}
	if placeholder.port.Protocol == model.TCP {
		placeholder.target = names.placeholderTarget
	}
	ports := slices.Clone(s.keep)
	for _, request := range s.add {
		ports = append(ports, request.Ports...)
	}
	wanted := append(make([]wantedPort, 0, len(ports)+1), placeholder)
	for _, port := range ports {
		switch w, known := names.byPort[port]; {
		case port == front.Placeholder:
		case front.Owns(port):
			wanted = append(wanted, wantedPort{port: port, name: fmt.Sprint("pinned-", port.Number)})
		case known:
			wanted = append(wanted, w)
		default: // It is held, or goes in a later step. It has an entry, which may lack a name.
			wanted = append(wanted, wantedPort{port: port, name: fmt.Sprint("port-", port.Number)})
		}
	}
	return wanted
}

// portNames is what it takes to write the entry of any port.
type portNames struct {
	byPort            map[model.Port]wantedPort
	placeholderTarget uint16
}

func portOf(entry corev1.ServicePort) model.Port {
	return model.Port{Number: uint16(entry.Port), Protocol: model.Protocol(entry.Protocol)}
}

// frontPorts returns spec.ports for the wanted ports. An entry that is still
// needed keeps its place, its name and its nodePort: some cloud load balancers break
// when one changes. New entries follow.
func frontPorts(have []corev1.ServicePort, wanted []wantedPort) []corev1.ServicePort {
	matched, unmatched := matchEntries(have, wanted)
	taken := make(map[string]bool, len(wanted))
	for i := range matched {
		taken[have[i].Name] = true
	}
	ports := make([]corev1.ServicePort, 0, len(wanted))
	add := func(entry corev1.ServicePort, w wantedPort) {
		if entry.Name == "" {
			entry.Name = freeName(w.name, taken)
			taken[entry.Name] = true
		}
		entry.Port, entry.Protocol = int32(w.port.Number), corev1.Protocol(w.port.Protocol)
		entry.TargetPort = intstr.FromInt32(int32(cmp.Or(w.target, w.port.Number)))
		ports = append(ports, entry)
	}
	for i, entry := range have {
		if w, needed := matched[i]; needed {
			add(entry, w)
		}
	}
	for _, w := range unmatched {
		add(corev1.ServicePort{}, w)
	}
	return ports
}

// matchEntries gives each wanted port the index of the entry that is its own, and
// returns apart those that have none.
func matchEntries(have []corev1.ServicePort, wanted []wantedPort) (matched map[int]wantedPort, unmatched []wantedPort) {
	byName, byPort := make(map[string]int, len(have)), make(map[model.Port]int, len(have))
	for i, entry := range have {
		if entry.Name != "" {
			byName[entry.Name] = i
		}
		byPort[portOf(entry)] = i
	}
	matched, unmatched = make(map[int]wantedPort, len(have)), slices.Clone(wanted)
	for _, find := range []func(wantedPort) (int, bool){
		func(w wantedPort) (int, bool) { i, ok := byName[w.alias]; return i, ok && w.fixed },
		func(w wantedPort) (int, bool) { i, ok := byPort[w.port]; return i, ok },
		func(w wantedPort) (int, bool) { i, ok := byName[w.alias]; return i, ok },
	} {
		unmatched = slices.DeleteFunc(unmatched, func(w wantedPort) bool {
			i, found := find(w)
			if _, taken := matched[i]; !found || taken || string(have[i].Protocol) != string(w.port.Protocol) {
				return false
			}
			matched[i] = w
			return true
		})
	}
	return matched, unmatched
}

// freeName returns name if it is valid and free, or else its start and a hash.
func freeName(name string, taken map[string]bool) string {
	const stem = validation.DNS1123LabelMaxLength - len("-12345678")
	candidate := name
	for attempt := 0; taken[candidate] || len(candidate) > validation.DNS1123LabelMaxLength; attempt++ {
		hash := sha256.Sum256(fmt.Append(nil, name, attempt))
		candidate = fmt.Sprintf("%s-%.4x", strings.TrimRight(name[:min(len(name), stem)], "-"), hash)
	}
	return candidate
}
