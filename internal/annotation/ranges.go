package annotation

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/portico-proxy/portico/internal/model"
)

// parseSourceRanges leaves out the entries that do not parse, which admits fewer
// clients and never more.
func parseSourceRanges(c *Config, in Setting) error {
	items, err := parseList(in.Value, maxRanges, func(item string) (string, error) { return item, nil })
	if err != nil {
		return err
	}
	var bad []string
	for _, item := range items {
		if source, err := parseRange(item); err == nil {
			c.SourceRanges = append(c.SourceRanges, source)
		} else {
			bad = append(bad, model.Quote(item))
		}
	}
	c.SourceRanges = distinctRanges(c.SourceRanges)
	if bad == nil {
		return nil
	}
	const maxListed = 5
	if err = fmt.Errorf("%s is not a CIDR or an address", model.List(bad, maxListed)); c.SourceRanges == nil {
		return err
	}
	in.Warning = fmt.Sprintf("%s: %s", in.From, err)
	c.Settings[SourceRanges] = &in
	return nil
}

// parseDenyRanges fails on any bad entry, since leaving it out would admit more clients.
func parseDenyRanges(c *Config, in Setting) error {
	denied, err := parseList(in.Value, maxRanges, parseRange)
	c.DenyRanges = distinctRanges(denied)
	return err
}

// distinctRanges sorts in place. Envoy NACKs a listener with two equal ranges. A range
// inside another is kept, since removing its filter chain would close its connections.
func distinctRanges(ranges []netip.Prefix) []netip.Prefix {
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges)
}

func parseRange(s string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(s)
	if address, addressErr := netip.ParseAddr(s); addressErr == nil && address.Zone() == "" {
		prefix, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%s is not a CIDR or an address", model.Quote(s))
	}
	// Envoy sees an IPv4 client as IPv4, on any listener.
	const mappedBits = 96
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix, nil
}

// RangesIn returns the entries of a list of ranges that parse.
func RangesIn(list string) (ranges []netip.Prefix) {
	for item := range listItems(list) {
		if parsed, err := parseRange(item); err == nil {
			ranges = append(ranges, parsed)
		}
	}
	return ranges
}
