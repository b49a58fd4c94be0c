package bench

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
	costmodel "github.com/portico-proxy/portico/internal/cost"
)

// measureCosts compares the cost model with an Envoy that has no budgets.
func measureCosts(t *testing.T, out *figures) {
	s, c := size(), startTenancy(t, tenancyOptions{noBudgets: true})
	table := out.table("costs", "Cost of", "Model", "Measured", "Ratio")
	memory := func(what string, model, n int, change func()) {
		before := c.envoyHeap()
		change()
		each := (c.envoyHeap() - before) / float64(n)
		table.row(what, figure(float64(model)/1024)+" KiB", figure(each/1024)+" KiB", times(each/float64(model)))
	}
	cpuTime := func(what string, model time.Duration, seconds float64) {
		table.row(what, microseconds(model.Seconds()), microseconds(seconds), times(seconds/model.Seconds()))
	}

	ports, pods := s.checkedPorts, s.tenantPods/2
	tenant := c.service("tenant", firstTenantPort, ports, corev1.ProtocolTCP)
	memory("A TCP port with one pod, after its first connection", costmodel.Listener+costmodel.FilterChain+costmodel.Cluster+costmodel.Endpoint, ports, func() {
		c.apply(newPods(1), tenant)
		for i := range ports {
			_, err := c.portico.At(uint16(firstTenantPort + i)).Greeting()
			rig.Must(t, err)
		}
	})
	memory("One more pod of a port", costmodel.Endpoint, ports*pods, func() { c.apply(newPods(1+pods), tenant) })
	before := cpu(t, c.envoy.Process)
	c.apply(newPods(pods), tenant)
	cpuTime("Replacing that pod", costmodel.EndpointTime, (cpu(t, c.envoy.Process)-before)/float64(ports*pods))

	chains := s.tenantNames * 256
	memory("A filter chain", costmodel.FilterChain, chains, func() {
		c.applyNames(c.service("names", firstTenantPort, 1, corev1.ProtocolTCP, withNames(s.tenantNames, 256)))
	})
	cpuTime("Rewriting its listener", costmodel.FilterChainTime, c.costOfAName("other")/float64(chains))
	c.applyNames(c.service("names", firstTenantPort, 1, corev1.ProtocolTCP, withNames(s.tenantNames, 256), func(s *corev1.Service) {
		s.Annotations["portico/deny-ranges"] = s.Annotations["portico/source-ranges"]
		delete(s.Annotations, "portico/source-ranges")
	}))
	cpuTime("The same for a denied range", costmodel.FilterChainTime/costmodel.DeniedRangesPerChain, c.costOfAName("another")/float64(chains))

	c.apply(newPods(1), c.service("udp", firstTenantPort, s.tenantPorts/2, corev1.ProtocolUDP))
	memory("A UDP port and a later cluster, on one worker", costmodel.UDPPair, s.tenantPorts/2*ports*envoyWorkers, func() { c.apply(newPods(pods), tenant) })

	c = startTenancy(t, tenancyOptions{noBudgets: true, fullStats: true})
	c.push(newPods(pods), c.service("tenant", firstTenantPort, 4, corev1.ProtocolTCP, rig.Annotate("portico/health-check", s.check)))
	checks, before := c.checks("tenant"), cpu(t, c.envoy.Process)
	time.Sleep(s.watchChecks / 4)
	cpuTime("A health check", costmodel.CheckTime, (cpu(t, c.envoy.Process)-before)/float64(max(c.checks("tenant")-checks, 1)))
}
