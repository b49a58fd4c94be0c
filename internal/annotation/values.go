package annotation

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/model"
)

// The limits on one Service, each far above real use.
const (
	// MaxChosenPorts limits the chosen ports, the assigned ports and the pods' ports, each apart.
	MaxChosenPorts = 1024
	maxHostnames   = 256
	maxRanges      = 512
	// MaxServicePorts limits spec.ports. Tunnels, LoadBalancers and companions serve
	// every port, and each port has its own list of endpoints.
	MaxServicePorts = 4096
	// MaxFilterChains limits source ranges times ports and hostnames, because
	// Envoy holds a filter chain for each pair. Behind the PROXY protocol it holds two for
	// an IPv4 range. That counts as one, so that the protocol never closes a Service.
	MaxFilterChains = 4096
	// MaxDeniedRanges limits the deny ranges of all three levels, times ports and
	// hostnames. They share one filter chain on each.
	MaxDeniedRanges = 65536
	// maxEntries is for the lists of pools, clusters and PROXY protocol.
	maxEntries = 256
)

// listItems splits at commas and line breaks, and drops the empty items.
func listItems(s string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for item := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ',' || r == '\n' }) {
			if item = strings.TrimSpace(item); item != "" && !yield(item) {
				return
			}
		}
	}
}

// SplitList returns the items of a list that is separated by commas or line breaks.
func SplitList(s string) []string { return slices.Collect(listItems(s)) }

// parseList parses a list of at least one and at most limit items. It counts
// them first, so that a list past the limit takes no memory.
func parseList[T any](s string, limit int, parse func(string) (T, error)) ([]T, error) {
	count := 0
	for range listItems(s) {
		count++
	}
	if count == 0 {
		return nil, errors.New("the list is empty")
	}
	if count > limit {
		return nil, fmt.Errorf("it has %d entries, and the limit is %d", count, limit)
	}
	values := make([]T, count)
	for i, item := range SplitList(s) {
		var err error
		if values[i], err = parse(item); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// cut is strings.Cut without the spaces around the parts.
func cut(s, separator string) (before, after string, found bool) {
	before, after, found = strings.Cut(s, separator)
	return strings.TrimSpace(before), strings.TrimSpace(after), found
}

// PortRef is the name or the number of a Service port. Empty means that none is given.
type PortRef string

// Matches reports whether the reference is to this port.
func (r PortRef) Matches(p model.ServicePort) bool {
	return string(r) == p.Name || string(r) == strconv.Itoa(int(p.Port.Number))
}

// cutPort splits "[SERVICE_PORT=]VALUE".
func cutPort(s string) (port PortRef, value string, err error) {
	ref, value, found := cut(s, "=")
	if !found {
		return "", ref, nil
	}
	if ref == "" {
		return "", "", fmt.Errorf("%s has no port before the =", model.Quote(s))
	}
	return PortRef(strings.ToLower(ref)), value, nil
}

// parseOptions reads "key=value;key=value", giving each value to its key's parser.
func parseOptions(s string, parsers map[string]func(string) error) error {
	seen := map[string]bool{}
	for option := range strings.SplitSeq(s, ";") {
		key, value, found := cut(option, "=")
		key = strings.ToLower(key)
		switch parse := parsers[key]; {
		case key == "" && !found:
		case parse == nil:
			return fmt.Errorf("%s is not an option", model.Quote(key))
		case seen[key]:
			return fmt.Errorf("%s is given twice", key)
		case value == "":
			return fmt.Errorf("%s has no value", key)
		default:
			if err := parse(value); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
		seen[key] = true
	}
	return nil
}

func isKeyword(s, keyword string) bool { return strings.EqualFold(strings.TrimSpace(s), keyword) }

func parseKeyword[T ~string](s string, known ...T) (T, error) {
	for _, keyword := range known {
		if isKeyword(s, string(keyword)) {
			return keyword, nil
		}
	}
	return "", fmt.Errorf("%s is not a known value", model.Quote(s))
}

func parseBool(s string) (bool, error) {
	word, err := parseKeyword(s, "true", "false")
	return word == "true", err
}

func parseNumber(s string, low, high uint32) (uint32, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 32)
	if err != nil || uint32(n) < low || uint32(n) > high {
		return 0, fmt.Errorf("%s is not a number from %d to %d", model.Quote(s), low, high)
	}
	return uint32(n), nil
}

// ParsePort reads a port number.
func ParsePort(s string) (uint16, error) {
	n, err := parseNumber(s, 1, 65535)
	return uint16(n), err
}

func parseDuration(s string, low, high time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(s)))
	if err != nil {
		return 0, fmt.Errorf("%s is not a duration with a unit (ms, s, m or h)", model.Quote(s))
	}
	if d < low || d > high {
		return 0, fmt.Errorf("%s is not between %v and %v", model.Quote(s), low, high)
	}
	return d, nil
}
