package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// PortRanges is a set of port numbers, and a flag.Value.
type PortRanges []portRange

type portRange struct{ first, last uint16 }

// DefaultReserved returns the nodePort range and, on a node, the ports of sshd
// and of Kubernetes itself.
func DefaultReserved(onNode bool) PortRanges {
	if onNode {
		return PortRanges{{22, 22}, {2379, 2380}, {6443, 6443}, {10249, 10259}, {30000, 32767}}
	}
	return PortRanges{{30000, 32767}}
}

// Set replaces the ranges by a list such as "22,30000-32767", which may be empty.
func (r *PortRanges) Set(list string) error {
	ranges := PortRanges{}
	for _, item := range splitList(list) {
		parsed, err := parsePortRange(item)
		if err != nil {
			return err
		}
		ranges = append(ranges, parsed)
	}
	*r = ranges
	return nil
}

func (r *PortRanges) String() string {
	if r == nil {
		return ""
	}
	items := make([]string, len(*r))
	for i, each := range *r {
		items[i] = strconv.Itoa(int(each.first))
		if each.last != each.first {
			items[i] += "-" + strconv.Itoa(int(each.last))
		}
	}
	return strings.Join(items, ",")
}

func (r *PortRanges) contains(n uint16) bool {
	return slices.ContainsFunc(*r, func(each portRange) bool { return each.first <= n && n <= each.last })
}

func parsePortRange(s string) (portRange, error) {
	from, to, isRange := strings.Cut(s, "-")
	first, err := parsePort(from)
	if err != nil || !isRange {
		return portRange{first, first}, err
	}
	last, err := parsePort(to)
	if err == nil && last < first {
		err = fmt.Errorf("the range %s runs backwards", model.Quote(s))
	}
	return portRange{first, last}, err
}
