package envoy

import (
	"bytes"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// maxBlock is how many routes are encoded as one part. Hashing and sending cost
// something for each part, and a change copies the part that it is in.
const maxBlock = 64

// routeBlocks are routes sorted by host, with no host twice. No block is empty.
type routeBlocks []routeBlock

type routeBlock struct {
	routes  []ownedRoute
	encoded []byte // of all its routes; nil after a change
}

type ownedRoute struct {
	owner   model.Name
	route   *model.Route
	encoded []byte // nil while the route is new
}

func (r ownedRoute) compare(host string) int { return strings.Compare(r.route.Host, host) }

// find returns the block and the index where a host is, or where it belongs.
func (bs routeBlocks) find(host string) (block, index int, found bool) {
	if len(bs) == 0 {
		return 0, 0, false
	}
	block, _ = slices.BinarySearchFunc(bs[:len(bs)-1], host, func(b routeBlock, host string) int {
		return b.routes[len(b.routes)-1].compare(host)
	})
	index, found = slices.BinarySearchFunc(bs[block].routes, host, ownedRoute.compare)
	return block, index, found
}

// put gives a host its route and owner, and reports whether the encoding changes.
func (bs *routeBlocks) put(owner model.Name, route *model.Route) bool {
	at, i, found := bs.find(route.Host)
	if len(*bs) == 0 {
		*bs = routeBlocks{{}}
	}
	b, next := &(*bs)[at], ownedRoute{owner: owner, route: route}
	switch {
	case !found:
		b.routes = slices.Insert(b.routes, i, next)
	case sameRoute(*b.routes[i].route, *route):
		b.routes[i].owner, b.routes[i].route = owner, route
		return false
	default:
		b.routes[i] = next
	}
	b.encoded = nil
	if len(b.routes) > maxBlock {
		first, second := slices.Clone(b.routes[:maxBlock/2]), slices.Clone(b.routes[maxBlock/2:])
		*bs = slices.Replace(*bs, at, at+1, routeBlock{routes: first}, routeBlock{routes: second})
	}
	return true
}

// remove takes out a host's route if it has this owner, and reports whether it did.
func (bs *routeBlocks) remove(owner model.Name, host string) bool {
	at, i, found := bs.find(host)
	if !found || (*bs)[at].routes[i].owner != owner {
		return false
	}
	b := &(*bs)[at]
	if b.routes, b.encoded = slices.Delete(b.routes, i, i+1), nil; len(b.routes) == 0 {
		*bs = slices.Delete(*bs, at, at+1)
	}
	return true
}

// encode returns the block's routes as one part. It calls encodeRoute only for new ones.
func (b *routeBlock) encode(encodeRoute func(*model.Route) []byte) []byte {
	if b.encoded != nil {
		return b.encoded
	}
	each := make([][]byte, len(b.routes))
	for i, r := range b.routes {
		if each[i] = r.encoded; r.encoded == nil {
			each[i] = encodeRoute(r.route)
		}
	}
	b.encoded = bytes.Join(each, nil)
	// The routes share the block's memory, so that their bytes are held once.
	rest := b.encoded
	for i, encoded := range each {
		b.routes[i].encoded, rest = rest[:len(encoded)], rest[len(encoded):]
	}
	return b.encoded
}
