package envoy

import (
	"net/netip"
	"slices"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/portico-proxy/portico/internal/model"
)

// denyChain closes the clients of r's deny ranges. Envoy picks the chain with the longest
// matching prefix, so the others keep their bytes, and with them their connections.
func (b *builder) denyChain(r *model.Route, acceptProxy bool) *listenerv3.FilterChain {
	// Envoy looks at the source port last, and never goes back. A client from any other
	// port therefore matches no chain, and is counted in no_filter_chain_match as one
	// outside the source ranges is. One from this port finds no filters, and is closed too.
	match := &listenerv3.FilterChainMatch{SourcePorts: []uint32{1}}
	if r.Host != "" {
		match.ServerNames = []string{r.Host}
	}
	for _, denied := range deniedRanges(r, acceptProxy) {
		match.SourcePrefixRanges = append(match.SourcePrefixRanges, b.cidrRange(denied))
	}
	return &listenerv3.FilterChain{Name: strings.TrimSpace(r.Host + " denied"), FilterChainMatch: match}
}

// mappedIPv4 holds the IPv4 clients as a PROXY header may name them.
var mappedIPv4 = netip.MustParsePrefix("::ffff:0:0/96")

// deniedRanges returns r's deny ranges in each form that Envoy may see a client in.
func deniedRanges(r *model.Route, acceptProxy bool) []netip.Prefix {
	var ranges []netip.Prefix
	for _, denied := range r.Denied {
		switch {
		case acceptProxy && denied.Overlaps(mappedIPv4):
			// An IPv6 range such as ::/0 denies no IPv4 client, in either form.
			for denied != mappedIPv4 {
				inner, outer := halves(denied)
				if outer.Overlaps(mappedIPv4) {
					inner, outer = outer, inner
				}
				ranges, denied = append(ranges, outer), inner
			}
		case denied.Bits() == 0:
			// It would clash with the chain that matches every source.
			low, high := halves(denied)
			ranges = append(ranges, low, high)
		default:
			ranges = append(ranges, denied)
		}
	}
	ranges = withMappedForms(ranges, acceptProxy)
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges)
}

func halves(p netip.Prefix) (low, high netip.Prefix) {
	bytes := p.Addr().AsSlice()
	bytes[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	upper, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(p.Addr(), p.Bits()+1), netip.PrefixFrom(upper, p.Bits()+1)
}
