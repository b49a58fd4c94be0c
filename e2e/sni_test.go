package e2e

import (
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

func testServerNames(t *testing.T, s seed) {
	_, wild := s.tenant("wild", "SNI", "*.shop.example.org")
	exactService, exact := s.tenant("exact", "SNI", "API.Shop.example.org")
	rig.Reaches(t, s.sni("www.shop.example.org"), wild)
	rig.Reaches(t, s.sni("a.b.shop.example.org"), wild)
	rig.Reaches(t, s.sni("api.shop.example.org"), exact)
	rig.Reaches(t, s.sni("Api.SHOP.example.org"), exact)
	rig.Denied(t, s.sni("shop.example.org"))
	rig.Denied(t, s.sni(s.addr.String())) // which sends no name
	rig.Closed(t, s.at(exactService.NodePort()))
	waitDropped(t, s.at(seedSNIPort), "GET / HTTP/1.1\r\nHost: api.shop.example.org\r\n\r\n")
	s.envoy.WaitLog(`"host":"api.shop.example.org"`, `"service":"`+exactService.String())

	// A closed Service's name does not fall to the wildcard, but a free one does.
	exactService.Edit(rig.Annotate("portico/source-ranges", "everyone"))
	rig.Denied(t, s.sni("api.shop.example.org"))
	exactService.Delete()
	rig.Reaches(t, s.sni("api.shop.example.org"), wild)
}

func testContestedName(t *testing.T, s seed) {
	older, olderPod := s.tenant("older", "SNI", "contested.example.com")
	waitToBeYounger(older)
	pod := s.Pod("younger", "younger")
	s.Service("younger", oldExpose("SNI"), rig.ClusterIP, rig.Ports(rig.TLS("", 443)),
		rig.Annotate("portico/hostnames", "Contested.example.com, own.example.com"))
	rig.Reaches(t, s.sni("own.example.com"), pod)
	rig.Reaches(t, s.sni("contested.example.com"), olderPod)
	held := rig.Hold(t, s.sni("own.example.com"))

	older.Delete()
	rig.Reaches(t, s.sni("contested.example.com"), pod)
	s.envoy.WaitDrained()
	held.Check()
}
