package app

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/portico-proxy/portico/internal/handover"
	"github.com/portico-proxy/portico/internal/poll"
)

// nodePorts are the ports of a pod that shares its node with the pod before it or
// after it: Envoy's listeners, and Portico's admin address.
type nodePorts struct {
	pod *handover.Pod
	// stopTaking keeps a pod that is stopping from taking the ports. taken says,
	// once, whether it has them.
	stopTaking context.CancelFunc
	taken      chan bool
	// stopServing closes the admin address, and leaves the UDP ports to the next pod.
	stopServing context.CancelFunc
}

// startHandover serves the probes, and takes the node's ports when they are free.
func (p *process) startHandover(ctx context.Context, group *errgroup.Group) error {
	l, err := Socket{Network: "unix", Address: p.HandoverSocket}.listen()
	if err != nil {
		return fmt.Errorf("opening -handover-socket: %w", err)
	}
	pod := &handover.Pod{Envoy: p.sidecar, XDS: p.server, Stats: p.Envoy.LocalStatsAddress(), Log: p.log}
	taking, stopTaking := context.WithCancel(ctx)
	serving, stopServing := context.WithCancel(ctx)
	p.ports = &nodePorts{pod: pod, stopTaking: stopTaking, taken: make(chan bool, 1), stopServing: stopServing}

	p.server.HoldListeners()
	group.Go(func() error { return pod.ServeProbes(ctx, l) })
	group.Go(func() error {
		taken := pod.Take(taking, serving)
		p.ports.taken <- taken
		if !taken || p.Admin == (Socket{}) {
			return nil
		}
		return p.serveAdminOnceFree(serving)
	})
	return nil
}

// serveAdminOnceFree waits for the old pod to close the admin address. If another
// program has it, Envoy's clients are served all the same.
func (p *process) serveAdminOnceFree(ctx context.Context) error {
	const interval, warnAfter = 250 * time.Millisecond, 20
	for attempt := 1; ; attempt++ {
		l, err := p.Admin.listen()
		if err == nil {
			return p.adminServer().Serve(ctx, l)
		}
		if attempt == warnAfter {
			p.log.Warn("cannot open -admin-address, and will keep trying", zap.Error(err))
		}
		if !poll.Sleep(ctx, interval) {
			return nil
		}
	}
}

// givePorts hands the ports to the next pod, if this one has them and that one comes
// before ctx ends.
func (p *process) givePorts(ctx context.Context) {
	if <-p.ports.taken && p.ports.pod.Give(ctx) {
		p.ports.stopServing()
	}
}
