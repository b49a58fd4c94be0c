package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// refusedEverywhere checks that no way leads a client to the pod.
func refusedEverywhere(t *testing.T, pod *rig.Pod, w ways, client netip.Addr) {
	t.Helper()
	for _, to := range w.all() {
		rig.Denied(t, to.From(client))
	}
	accepted := pod.Accepted()
	for _, to := range w.streams() {
		if got, err := to.From(client).Greeting(); err == nil || pod.Accepted() != accepted {
			t.Errorf("%s leads %s to the pod %s", to, client, got)
		}
	}
}

// addrApart returns an address that shares its /31 with no other that it returns.
func addrApart() netip.Addr {
	for {
		if addr := rig.Addr(); addr.As4()[3]%2 == 0 {
			return addr
		}
	}
}

func testDenyRanges(t *testing.T, e sharedEdge) {
	pod := e.Pod("open", "open")
	friend, byService, byNamespace := rig.Addr(), rig.Addr(), rig.Addr()
	w := e.everyWay("open")
	// A denied client must not fall to this wildcard.
	wildcardPod := e.other.Pod("wildcard", "wildcard")
	e.other.Service("wildcard", rig.ClusterIP, rig.Ports(rig.TLS("", 443)), rig.Expose("SNI"), rig.Annotate("portico/hostnames", "*.example.com"))
	rig.Reaches(t, e.at(edgeSNIPort).SNI("any.example.com").From(byService), wildcardPod)
	var staying []*rig.Held
	for _, to := range w.all() {
		rig.Reaches(t, to.From(byService), pod)
	}
	for _, to := range w.streams() {
		staying = append(staying, rig.Hold(t, to.From(friend)), rig.Hold(t, to.From(byService)))
	}

	w.Edit(rig.Annotate("portico/deny-ranges", byService.String()))
	e.annotate("portico/deny-ranges", byNamespace.String())
	for _, client := range []netip.Addr{e.banned, byService, byNamespace} {
		refusedEverywhere(t, pod, w, client)
	}
	for _, to := range w.all() {
		rig.Reaches(t, to.From(friend), pod)
	}
	for _, stat := range []string{"listener." + w.Resource() + ".no_filter_chain_match", w.sessions("no_route")} {
		if got := e.envoy.Stat(stat); got < 3 {
			t.Errorf("%s counts %d of the denied clients", stat, got)
		}
	}

	t.Log("a range is removed")
	w.Edit(rig.Unannotate("portico/deny-ranges"))
	for _, to := range w.all() {
		rig.Reaches(t, to.From(byService), pod)
	}
	e.envoy.WaitDrained()
	for _, h := range staying {
		h.Check()
	}

	t.Log("all of IPv4 is denied")
	w.Edit(rig.Annotate("portico/deny-ranges", "0.0.0.0/0"))
	refusedEverywhere(t, pod, w, friend)
	rig.Reaches(t, rig.At(rig.Addr6(), w.tcp.Port()), pod)
	rig.Reaches(t, rig.At(rig.Addr6(), w.tcp.Port()).UDP(), pod)

	t.Log("an entry does not parse")
	w.Edit(rig.Annotate("portico/deny-ranges", byService.String()+", office"))
	w.WaitCondition("portico/Exposed", "InvalidAnnotation", "portico/deny-ranges", "the Service is closed")
	rig.Closed(t, w.tcp.From(friend))
}

func testDenyBeatsSourceRanges(t *testing.T, e sharedEdge) {
	pod, office, home := e.Pod("guarded", "guarded"), addrApart(), addrApart()
	// The banned client is inside a source range, and home will be a source range inside a denied one.
	w := e.everyWay("guarded", rig.LoadBalancer("portico/envoy"), rig.Expose("SNI, Tunneling"),
		rig.Annotate("portico/source-ranges", fmt.Sprintf("%s, %s, %s/31", office, home, e.banned)))
	var staying, leaving []*rig.Held
	for _, to := range w.all() {
		rig.Reaches(t, to.From(home), pod)
	}
	for _, to := range w.streams() {
		staying, leaving = append(staying, rig.Hold(t, to.From(office))), append(leaving, rig.Hold(t, to.From(home)))
	}

	w.Edit(rig.Annotate("portico/deny-ranges", netip.PrefixFrom(home, 31).String()))
	for _, client := range []netip.Addr{home, e.banned, addrApart()} {
		refusedEverywhere(t, pod, w, client)
	}
	rig.Reaches(t, w.udp.From(office), pod)
	leaving[0].WaitClosed()
	leaving[1].WaitClosed()
	e.envoy.WaitDrained()
	for _, h := range append(staying, leaving[2]) {
		h.Check()
	}
}

func TestDenyRangesBehindThePROXYProtocol(t *testing.T) {
	t.Parallel()
	pod := rig.NewMock(t)
	d := startDataPath(t, "-accept-proxy-protocol")
	for i, row := range []struct{ annotations, admitted, denied string }{
		{`portico/deny-ranges: "192.0.2.0/28, 2001:db8::1"`, "192.0.2.16 ::ffff:192.0.2.16 2001:db8::2", "192.0.2.1 ::ffff:192.0.2.1 2001:db8::1"},
		{`portico/deny-ranges: "0.0.0.0/0"`, "2001:db8::1", "1.2.3.4 192.0.2.1 ::ffff:1.2.3.4 ::ffff:192.0.2.1"},
		{`portico/deny-ranges: "::/0"`, "192.0.2.1 ::ffff:192.0.2.1", "2001:db8::1 fd00::1 ::1"},
		{`portico/deny-ranges: "192.0.2.0/28", portico/source-ranges: "::/0, 192.0.2.1"`, "2001:db8::1", "192.0.2.1 ::ffff:192.0.2.1 ::ffff:192.0.2.2"},
	} {
		s := d.serve(t, fmt.Sprint("row", i), row.annotations, pod.Addr)
		for way, to := range s.streams() {
			for clients, want := range map[string]bool{row.admitted: true, row.denied: false} {
				for client := range strings.FieldsSeq(clients) {
					if _, err := to.Proxied(netip.MustParseAddr(client)).Greeting(); (err == nil) != want {
						t.Errorf("%s: %s from %s: got %v, want admitted to be %v", row.annotations, way, client, err, want)
					}
				}
			}
		}
	}
}
