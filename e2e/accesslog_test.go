package e2e

import (
	"encoding/json"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

type accessLine struct {
	Service, Pod, Ended, Details string
	Status                       int

	Received int  `json:"bytes_received"`
	Sent     int  `json:"bytes_sent"`
	Duration *int `json:"duration_ms"`
}

// accessLine waits for the line about a client, given as the start of its address.
func (e edge) accessLine(t *testing.T, protocol, client string) (line accessLine) {
	t.Helper()
	rig.Must(t, json.Unmarshal([]byte(e.envoy.WaitLog(`"client":"`+client, `"protocol":"`+protocol)), &line))
	return line
}

func testAccessLog(t *testing.T, e edge) {
	pod, stranger := e.Pod("logged-0", "logged"), rig.Addr()
	first, client := rig.Addr(), rig.Addr()
	w := e.everyWay("logged", rig.Annotate("portico/source-ranges", first.String()+","+client.String()))
	protocols := []string{"tcp", "sni", "tunnel", "udp"}
	for _, to := range w.all() {
		rig.Reaches(t, to.From(first), pod)
		held := rig.Hold(t, to.From(client))
		held.Check()
		rig.Must(t, held.Close())
	}
	for _, to := range w.streams() {
		rig.Denied(t, to.From(stranger))
	}
	for _, protocol := range protocols[:2] {
		if got := e.accessLine(t, protocol, stranger.String()+":"); got.Ended != "NoRouteFound" || got.Details != "filter_chain_not_found" {
			t.Errorf("a denied %s client is logged as %+v", protocol, got)
		}
	}
	if got := e.accessLine(t, "tunnel", stranger.String()+":"); got.Status != 403 {
		t.Errorf("a denied tunnel is logged as %+v", got)
	}

	pod.Delete() // which ends the UDP session
	for _, protocol := range protocols {
		got := e.accessLine(t, protocol, client.String()+":")
		if got.Service != w.String() || got.Pod != "logged-0" || got.Received < 5 || got.Sent <= got.Received || got.Duration == nil || got.Ended == "" {
			t.Errorf("%s is logged as %+v", protocol, got)
		}
	}
	rig.Denied(t, w.tcp.From(first))
	e.envoy.WaitLog(`"service":"`+w.String(), "NoHealthyUpstream")
}
