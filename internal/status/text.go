package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// listed names up to twelve items, and counts the rest.
func listed(items []string) string { return model.List(items, 12) }

func sentence(s string) string {
	if strings.HasSuffix(s, ".") || strings.HasSuffix(s, "?") {
		return s
	}
	return s + "."
}

func listPorts(ports []model.Port) string { return listed(portRanges(ports)) }

// portRanges writes three or more ports in a row as "7000-7009/tcp".
func portRanges(ports []model.Port) []string {
	ports = slices.Clone(ports)
	slices.SortFunc(ports, func(a, b model.Port) int { return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), a.Compare(b)) })
	ports = slices.Compact(ports)
	var ranges []string
	for len(ports) > 0 {
		n := 1
		for n < len(ports) && ports[n] == (model.Port{Number: ports[n-1].Number + 1, Protocol: ports[0].Protocol}) {
			n++
		}
		if n < 3 {
			n, ranges = 1, append(ranges, ports[0].String())
		} else {
			ranges = append(ranges, fmt.Sprintf("%d-%s", ports[0].Number, ports[n-1]))
		}
		ports = ports[n:]
	}
	return ranges
}
