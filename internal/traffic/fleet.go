// Package traffic reads the counters of the Envoys that are connected to this
// process, and works out from them whose clients are failing.
//
// Every Envoy gets the same request for /stats/prometheus. The one beside this process gets
// it on its admin interface, which can also tell pods apart. A remote one gets it
// on its stats port, which serves that path anyway.
package traffic

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/portico-proxy/portico/internal/sidecar"
)

// Fleet is the Envoys that are connected to this process.
type Fleet struct {
	Sidecar   *sidecar.Admin
	StatsPort uint16
	// Peers returns the address of each Envoy's xDS connection.
	Peers func() []string
}

// envoyID is a remote Envoy's address, or zero for the one beside this process.
type envoyID = netip.Addr

var local envoyID

func (f Fleet) envoys() map[envoyID]*sidecar.Admin {
	envoys := map[envoyID]*sidecar.Admin{}
	for _, peer := range f.Peers() {
		address, err := netip.ParseAddrPort(peer)
		if ip := address.Addr().Unmap(); err == nil && !isOwnAddress(ip) {
			envoys[ip] = sidecar.NewRemote(netip.AddrPortFrom(ip, f.StatsPort))
		} else {
			envoys[local] = f.Sidecar // A Unix socket has no IP address.
		}
	}
	return envoys
}

var interfaceAddrs = sync.OnceValues(net.InterfaceAddrs)

func isOwnAddress(ip netip.Addr) bool {
	own, _ := interfaceAddrs()
	return ip.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	})
}

// readAll returns the stats of the Envoys that answer, and the error of one that does not.
func (q query) readAll(ctx context.Context, envoys map[envoyID]*sidecar.Admin) (map[envoyID]Stats, error) {
	var mu sync.Mutex
	all := map[envoyID]Stats{}
	var requests errgroup.Group
	requests.SetLimit(16)
	for id, envoy := range envoys {
		requests.Go(func() error {
			stats, err := q.read(ctx, envoy)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				all[id] = stats
			}
			return err
		})
	}
	return all, requests.Wait()
}

// Stats adds up the stats of all Envoys. It fails if any cannot be read.
func (f Fleet) Stats(ctx context.Context) (Stats, error) {
	envoys := f.envoys()
	if len(envoys) == 0 {
		envoys[local] = f.Sidecar // It may be serving while it reconnects.
	}
	all, err := query{everything: true}.readAll(ctx, envoys)
	return sum(slices.Collect(maps.Values(all))), err
}

func (f Fleet) sidecar() (*sidecar.Admin, error) {
	if envoys := f.envoys(); len(envoys) > 0 && envoys[local] == nil {
		return nil, errors.New("only remote Envoys are connected")
	}
	return f.Sidecar, nil
}

// Hosts returns the hosts of some clusters, as the Envoy beside this process sees them.
func (f Fleet) Hosts(ctx context.Context, clusters []string) (map[string]sidecar.Hosts, error) {
	envoy, err := f.sidecar()
	if err != nil {
		return nil, err
	}
	return envoy.Hosts(ctx, clusters)
}

// DrainTime returns that Envoy's --drain-time-s.
func (f Fleet) DrainTime(ctx context.Context) (time.Duration, error) {
	envoy, err := f.sidecar()
	if err != nil {
		return 0, err
	}
	return envoy.DrainTime(ctx)
}
