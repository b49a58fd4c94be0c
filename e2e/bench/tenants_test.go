package bench

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// Each of these sections lets one Service ask for as much as the documented limits allow.

// measureIsolation shows what a small Service notices when another asks for too much.
func measureIsolation(t *testing.T, out *figures) {
	cases := []struct {
		name    string
		measure func(*testing.T, *table)
	}{
		{"datagrams", measureDatagrams},
		{"pods", measurePods},
		{"stalled", measureStalled},
		{"checks", measureChecks},
		{"hostnames", measureHostnames},
		{"failovers", measureFailovers},
		{"descriptors", measureDescriptors},
	}
	all := out.table("isolation", "One Service has", "Result", "Envoy's peak", "Portico's peak", "New connections to the neighbour, none failed", "The slowest of them")
	rows := make([]table, len(cases))
	t.Cleanup(func() {
		for i := range rows {
			if rows[i].Len() == 0 {
				t.Skip("the table needs every case")
			}
			all.WriteString(rows[i].String())
		}
	})
	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if !*full {
				t.Parallel()
			}
			c.measure(t, &rows[i])
		})
	}
}

func measureDatagrams(t *testing.T, out *table) {
	s := size()
	// Without budgets all the ports open, and only their order keeps Envoy small.
	c := startTenancy(t, tenancyOptions{noBudgets: true})
	c.apply(newPods(podsPerService), c.service("tenant", firstTenantPort, s.tenantPorts, corev1.ProtocolUDP))
	if c.listeners() != s.tenantPorts || c.peakEnvoy() > envoyLimit/4 {
		t.Errorf("without budgets, %d ports opened and took %s", c.listeners(), mebibytes(c.peakEnvoy()))
	}
	unlimited := c.peakEnvoy()

	c = startTenancy(t, tenancyOptions{})
	report := c.watchNeighbour()
	c.apply(newPods(podsPerService), c.service("tenant", firstTenantPort, s.tenantPorts, corev1.ProtocolUDP))
	c.plane.WaitLog("OverBudget", "each pair of a UDP port")
	served := c.listeners()
	later := c.services("later", firstTenantPort+s.tenantPorts, s.laterServices)
	c.apply(newPods(podsPerService), later...)
	c.apply(newPods(podsPerService), later...)
	if served == 0 || c.listeners() != served+s.laterServices {
		t.Errorf("%d UDP ports were served, and %d ports with the %d later ones", served, c.listeners(), s.laterServices)
	}
	report(out, fmt.Sprintf("%s UDP ports, and then %s other Services come and change their pods, all at once", count(s.tenantPorts), count(s.laterServices)),
		fmt.Sprintf("%s UDP ports and all the others are served. Without budgets the %s alone take %s", count(served), count(s.tenantPorts), mebibytes(unlimited)))
}

func measurePods(t *testing.T, out *table) {
	s, c := size(), startTenancy(t, tenancyOptions{})
	report := c.watchNeighbour()
	tenant := c.service("tenant", firstTenantPort, s.tenantPorts, corev1.ProtocolTCP)
	c.apply(newPods(s.tenantPods), tenant)
	c.plane.WaitLog("OverBudget", "each port leads to only")
	c.apply(newPods(s.tenantPods), tenant)

	// A restart plans and encodes everything at once.
	c.plane.Restart()
	before, after := c.peakAnon, watchAnon(t, c.plane)
	c.peakAnon = func() float64 { return max(before(), after()) }
	c.portico.WaitReady()
	c.settle()

	_, err := c.portico.At(uint16(firstTenantPort + s.tenantPorts - 1)).Greeting()
	rig.Must(t, err)
	report(out, fmt.Sprintf("%s ports and %s pods, which are all replaced; then Portico restarts", count(s.tenantPorts), count(s.tenantPods)),
		fmt.Sprintf("Each port leads to %d pods", c.envoy.Stat(fmt.Sprintf("cluster.tenant/app-%d.membership_total", firstTenantPort))))
}

func measureChecks(t *testing.T, out *table) {
	s, c := size(), startTenancy(t, tenancyOptions{fullStats: true})
	report := c.watchNeighbour()
	const pods = 25
	c.push(newPods(pods), c.service("tenant", firstTenantPort, s.checkedPorts, corev1.ProtocolTCP, rig.Annotate("portico/health-check", s.check)))
	c.plane.WaitLog("OverBudget", "pods are checked every")
	rate := c.checksPerSecond("tenant", s.watchChecks)
	failed := c.envoy.Stat(fmt.Sprintf("cluster.neighbour/app-%d.health_check.failure", neighbourPort))
	report(out, fmt.Sprintf("%s ports, %d pods and a health check", count(s.checkedPorts), pods),
		fmt.Sprintf("%s checks a second. %d of the neighbour's checks failed", figure(rate), failed))
}

// checksPerSecond needs the full stats.
func (c *tenancy) checksPerSecond(namespacePrefix string, period time.Duration) float64 {
	before, start := c.checks(namespacePrefix), time.Now()
	time.Sleep(period)
	return float64(c.checks(namespacePrefix)-before) / time.Since(start).Seconds()
}

func (c *tenancy) checks(namespacePrefix string) (total int) {
	for _, n := range c.envoy.Stats(`^cluster\.` + namespacePrefix + `.*\.health_check\.attempt$`) {
		total += n
	}
	return total
}

// withNames exposes a Service by so many hostnames, each with so many source ranges.
func withNames(names, ranges int) rig.ServiceOption {
	return func(s *corev1.Service) {
		var hostnames, sources []string
		for i := range names {
			hostnames = append(hostnames, fmt.Sprintf("h%d.%s%s", i, s.Namespace, sniDomain))
		}
		for i := range ranges {
			sources = append(sources, fmt.Sprintf("198.18.%d.%d", i/100, i%100*2))
		}
		s.Annotations = map[string]string{"portico/expose": "SNI", "portico/hostnames": strings.Join(hostnames, ",")}
		if ranges > 0 {
			s.Annotations["portico/source-ranges"] = strings.Join(sources, ",")
		}
	}
}

// costOfAName returns Envoy's CPU time for one more Service on the SNI port.
func (c *tenancy) costOfAName(name string) float64 {
	before := cpu(c.t, c.envoy.Process)
	c.applyNames(c.service(name, firstTenantPort, 1, corev1.ProtocolTCP, withNames(1, 0)))
	return cpu(c.t, c.envoy.Process) - before
}

// applyNames also waits for the SNI listener, which may come later than the clusters.
func (c *tenancy) applyNames(s *corev1.Service) {
	const rewrites = "listener_manager.listener_modified"
	before := c.envoy.Stat(rewrites)
	c.push(newPods(podsPerService), s)
	c.envoy.WaitStat(rewrites, before+1)
	c.envoy.WaitDrained()
}

func measureHostnames(t *testing.T, out *table) {
	s := size()
	costBeside := func(c *tenancy) float64 {
		c.applyNames(c.service("tenant", firstTenantPort, 1, corev1.ProtocolTCP, withNames(s.tenantNames, 256)))
		return c.costOfAName("other")
	}
	unlimited := costBeside(startTenancy(t, tenancyOptions{noBudgets: true}))
	c := startTenancy(t, tenancyOptions{})
	report := c.watchNeighbour()
	limited := costBeside(c)
	c.plane.WaitLog("OverBudget", "not served")
	served := strings.Count(string(c.envoy.Listeners()["sni_listener"]), " from 198.18.0.0/32")
	if served == 0 || served == s.tenantNames {
		t.Errorf("%d of %d names are served", served, s.tenantNames)
	}
	report(out, fmt.Sprintf("%d hostnames with 256 ranges", s.tenantNames),
		fmt.Sprintf("%d names are served. Another Service's new name costs Envoy %s of what it does without budgets", served, times(limited/unlimited)))
}

func measureFailovers(t *testing.T, out *table) {
	const failovers = 4
	s, c := size(), startTenancy(t, tenancyOptions{fullStats: true})
	report := c.watchNeighbour()
	tenants, to := c.services("tenant", firstTenantPort, s.elected, rig.Annotate("portico/active", "elect")), c.portico.At(firstTenantPort)
	elect := func() *rig.Held {
		pods := newPods(1)
		c.push(pods, tenants...)
		rig.Becomes(t, "the active pod", pods[0], func() netip.Addr { pod, _ := to.Greeting(); return pod.Addr() })
		return rig.Hold(t, to)
	}
	active := elect()
	for range failovers {
		former := active
		active = elect()
		former.WaitClosed()
	}
	during := c.checksPerSecond("tenant", s.watchChecks/10) / float64(s.elected)
	for i, tenant := range tenants {
		c.envoy.WaitStat(fmt.Sprintf("cluster.%s/app-%d.membership_total", tenant.Namespace, firstTenantPort+i), 1)
	}
	after := c.checksPerSecond("tenant", s.watchChecks/4) / float64(s.elected)
	if !isOpen(active.Conn) {
		t.Error("the connection to the active pod is cut")
	}
	report(out, fmt.Sprintf("%d past failovers, as have %d others", failovers, s.elected-1),
		fmt.Sprintf("%s checks a second for each at first, and %s from 10 s after the last failover", figure(during), figure(after)))
}

func measureDescriptors(t *testing.T, out *table) {
	s := size()
	c := startTenancy(t, tenancyOptions{descriptors: s.descriptors})
	report := c.watchNeighbour()
	c.apply(newPods(podsPerService), c.service("tenant", firstTenantPort, 1, corev1.ProtocolTCP))
	clients, served := s.descriptors/2+s.descriptors/78, 0
	for range clients {
		if conn, err := c.portico.At(firstTenantPort).Dial(); err == nil {
			served++
			t.Cleanup(func() { _ = conn.Close() })
		}
	}
	if served < clients/2 {
		t.Errorf("only %d of %d clients are served", served, clients)
	}
	report(out, fmt.Sprintf("%s connections, where the descriptor limit is %s", count(clients), count(s.descriptors)),
		fmt.Sprintf("%s are served, and the others closed at once", count(served)))
}
