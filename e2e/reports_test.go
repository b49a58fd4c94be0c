package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

// waitReport waits until a command prints a line that matches, whatever the
// width of its columns.
func waitReport(t *testing.T, p *rig.Portico, command, pattern string, args ...any) {
	t.Helper()
	line := regexp.MustCompile(`(?m)^ *` + strings.ReplaceAll(fmt.Sprintf(pattern, args...), " ", " +") + `$`)
	words := strings.Fields(command)
	rig.Eventually(t, func() error {
		if result := p.Ask(words[0], words[1:]...); !line.MatchString(result.Stdout) {
			return fmt.Errorf("no line %s in\n%s%s", line, result.Stdout, result.Stderr)
		}
		return nil
	})
}

func TestReportsShowWhatEnvoySees(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	port, heldPort, sniPort := rig.Port(), rig.Port(), rig.Port()
	friend, stranger, dead := rig.Addr(), rig.Addr(), rig.Addr()
	pod := env.Pod("a", "web")
	web := env.Service("web", rig.Ports(rig.TCP("tcp", 80), rig.UDP("udp", 80), rig.TLS("tls", 443)),
		rig.Expose(fmt.Sprintf("SNI, %d:80", port)), rig.Annotate("portico/hostnames", "tls=web.example.com"),
		rig.Annotate("portico/source-ranges", friend.String()))
	checked := env.Service("checked", rig.Selectorless, rig.Expose("true"), rig.Annotate("portico/health-check", "tcp"))
	checked.Slice(pod.Addr, dead)
	down := env.Service("down", rig.Selectorless, rig.Expose("true"))
	down.Slice(dead)
	blocked := env.Service("blocked", rig.Selects("web"), rig.Expose(fmt.Sprint(heldPort)))

	portico := env.Portico(rig.Options{Args: []string{fmt.Sprint("-envoy-sni-port=", sniPort)}})
	rig.Occupy(t, netip.AddrPortFrom(portico.Addr, heldPort))
	envoy := portico.Envoy()

	waitReport(t, portico, "status", `%d TCP %s - 1 1 0 0 0 Serving`, port, web)
	waitReport(t, portico, "status", `%d UDP %s - 1 1 0 0 0 Serving`, port, web)
	waitReport(t, portico, "status", `%d TCP %s web.example.com 1 1 0 - 0 Serving`, sniPort, web)
	rig.Hold(t, portico.At(port).From(friend))
	rig.Hold(t, portico.At(port).From(friend))
	rig.Hold(t, portico.At(port).From(friend).UDP())
	rig.Hold(t, portico.At(sniPort).From(friend).SNI("web.example.com"))
	rig.Denied(t, portico.At(port).From(stranger))
	rig.Denied(t, portico.At(port).From(stranger).UDP())
	rig.Steady(t, portico.At(down.NodePort()))

	const some = `[1-9]\d*`
	waitReport(t, portico, "status", `%d TCP %s - 1 1 2 %s 0 Serving`, port, web, some)
	waitReport(t, portico, "status", `%d UDP %s - 1 1 1 %s 0 Serving`, port, web, some)
	waitReport(t, portico, "status", `%d TCP %s web.example.com 1 1 1 - 0 Serving`, sniPort, web)
	waitReport(t, portico, "status", `%d TCP %s - 2 1 0 0 0 Serving`, checked.NodePort(), checked)
	// The steady client is connected for most of the time, while Envoy waits between attempts.
	waitReport(t, portico, "status", `%d TCP %s - 1 \d [01] 0 %s ConnectFailed`, down.NodePort(), down, some)
	waitReport(t, portico, "status", `%d TCP %s .* BindFailed`, heldPort, blocked)
	waitReport(t, portico, "status", `kube \S+ .* rejected 1`)

	waitReport(t, portico, "explain "+checked.String(), `%s:\d+ .*yes passes its health check`, pod.Addr)
	waitReport(t, portico, "explain "+checked.String(), `%s:\d+ .*no fails its health check`, dead)
	waitReport(t, portico, "explain "+down.String(), `%s:\d+ .*in use, but %s of %[2]s connects failed`, dead, some)
	if result := portico.Ask("explain", fmt.Sprint(heldPort)); result.Code != 1 || !strings.Contains(result.Stdout, "cannot bind") {
		t.Errorf("explaining a port that Envoy cannot bind: %+v", result)
	}

	metrics := portico.Metrics()
	for name, want := range map[string]float64{
		`portico_services{reason="Serving"}`: 3, `portico_services{reason="BindFailed"}`: 1,
		"portico_envoys_connected": 1, "portico_api_staleness_seconds": 0,
	} {
		if got, found := metrics[name]; !found || got != want {
			t.Errorf("%s is %v (found: %t), want %v", name, got, found, want)
		}
	}

	envoy.Kill()
	waitReport(t, portico, "status", `%d TCP %s - 1 - - - - Pending`, port, web)
	var status struct{ Envoys []json.RawMessage }
	rig.Must(t, json.Unmarshal([]byte(portico.Ask("status", "-o=json").Stdout), &status))
	if status.Envoys == nil || len(status.Envoys) > 0 {
		t.Errorf("envoys is %s, want an empty list", status.Envoys)
	}
}
