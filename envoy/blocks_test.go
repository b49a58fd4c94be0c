package envoy

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

// The blocks fill up and empty again, twice, and are compared with a plain map.
func TestBlocksEncodeTheSortedRoutes(t *testing.T) {
	encodeRoute := func(r *model.Route) []byte { return []byte(r.Host + "=" + r.Backend + " ") }
	var (
		blocks       routeBlocks
		random       = rand.New(rand.NewPCG(1, 2))
		routes       = map[string]ownedRoute{}
		parts        [][]byte
		want         []byte
		most, fewest = 0, maxBlock
	)
	for step := range 24000 {
		host, owner := fmt.Sprint(random.IntN(4*maxBlock)), model.Name{Name: fmt.Sprint(random.IntN(2))}
		old, had := routes[host]
		var changed, wantChanged bool
		if filling := step/6000%2 == 0; filling && random.IntN(4) > 0 {
			route := &model.Route{Host: host, Backend: fmt.Sprint(random.IntN(2))}
			changed, wantChanged = blocks.put(owner, route), !had || old.route.Backend != route.Backend
			routes[host] = ownedRoute{owner: owner, route: route}
		} else if changed, wantChanged = blocks.remove(owner, host), had && old.owner == owner; wantChanged {
			delete(routes, host)
		}
		if changed != wantChanged {
			t.Fatalf("step %d: changed is %t", step, changed)
		}
		if step%50 != 0 {
			continue
		}
		if !bytes.Equal(slices.Concat(parts...), want) {
			t.Fatalf("step %d: parts that were handed out have changed", step)
		}
		parts, want = nil, nil
		for i := range blocks {
			parts = append(parts, blocks[i].encode(encodeRoute))
		}
		for _, host := range slices.Sorted(maps.Keys(routes)) {
			want = append(want, encodeRoute(routes[host].route)...)
		}
		if got := slices.Concat(parts...); !bytes.Equal(got, want) {
			t.Fatalf("step %d: got %s, want %s", step, got, want)
		}
		if most = max(most, len(blocks)); most > 1 {
			fewest = min(fewest, len(blocks))
		}
	}
	if most < 3 || fewest > 0 {
		t.Errorf("there were at most %d blocks, and then at least %d", most, fewest)
	}
}
