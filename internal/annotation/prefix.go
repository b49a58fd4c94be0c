package annotation

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/suggest"
)

// The parts of our keys that come before the slash.
const (
	ownPrefix           = "portico"
	nodePortProxyPrefix = "nodeport-proxy.k8s.io"
)

// maxEdits is how far a slip may be from what was meant. The admission webhook denies
// a misspelt key, so another program's must never be taken for one.
const maxEdits = 2

// HasWrongPrefix reports whether a Service has an annotation that is meant for Portico
// and does not start with Prefix, such as portico.io/expose.
func HasWrongPrefix(o *corev1.Service, installation string) bool {
	for key := range o.Annotations {
		if KeyMeantBy(key, installation) != "" {
			return true
		}
	}
	return false
}

var namesWithPortMapping = slices.Concat(keyNames, []string{"port-mapping"})

// KeyMeantBy returns the key that one with a wrong prefix was meant to be. It is empty for
// a key that Portico reads, and for any that may be another program's or another installation's.
func KeyMeantBy(key, installation string) string {
	return keyMeantAmong(namesWithPortMapping, key, installation)
}

func keyMeantAmong(names []string, key, installation string) string {
	if hasPrefix(key) {
		return ""
	}
	prefix, name, found := strings.Cut(strings.ToLower(key), "/")
	if !found && strings.HasPrefix(prefix, ownPrefix) { // as in portico.expose
		prefix, name = ownPrefix, strings.TrimLeft(prefix[len(ownPrefix):], ".-_")
	}
	// No other program has these prefixes, so the name after them may be misspelt too.
	ours := found && (prefix == installation || prefix == ownPrefix+".io" || prefix == nodePortProxyPrefix)
	if !ours && !resemblesOurPrefix(prefix) {
		return ""
	}
	// Nor does another program have a prefix like ours together with a name like source-range.
	mayBeMisspelt := ours || strings.Contains(name, "-")
	if closest, _ := suggest.Closest(name, names); mayBeMisspelt && levenshtein.ComputeDistance(name, closest) <= maxEdits && len(name) > 2*maxEdits {
		name = closest
	}
	var meant string
	switch {
	case !slices.Contains(names, name):
	case name == "port-mapping":
		meant = portMappingKey
	case name != table[Expose].name && name != table[ExposePods].name:
		meant = Prefix + name
	case key != DefaultExposeKeys[1] && (prefix == installation || !mayNameInstallation(prefix)):
		meant = installation + "/" + name
	}
	if meant == key {
		return ""
	}
	return meant
}

// resemblesOurPrefix is true of portico.k8s.io, portico-proxy and protico.
func resemblesOurPrefix(prefix string) bool {
	label, _, _ := strings.Cut(prefix, ".")
	return strings.HasPrefix(label, ownPrefix) || label == "nodeport-proxy" ||
		label == prefix && levenshtein.ComputeDistance(label, ownPrefix) <= maxEdits
}

// mayNameInstallation is true of portico-internal and portico2, the names that people
// give to a second installation.
func mayNameInstallation(prefix string) bool {
	rest, found := strings.CutPrefix(prefix, ownPrefix)
	return !strings.Contains(prefix, ".") && (prefix == "nodeport-proxy" || found && strings.IndexAny(rest, "-0123456789") == 0)
}
