package bench

import (
	"fmt"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
	_ "github.com/portico-proxy/portico/envoy" // for the types inside a configuration
)

// measureColdStart times a new Envoy until it serves all ports: from a Portico that is
// running, and from a static file in protobuf's binary form, which Envoy reads fastest.
func measureColdStart(t *testing.T, out *figures) {
	const firstPort = 22000 // above those that the rig has handed out, and below the nodePorts
	s := size()
	c := newFolder(t)
	c.write(newPods(podsPerService), c.services("team", firstPort, s.many)...)
	plane := rig.PorticoOnFiles(t, c.dir, rig.Options{})
	plane.WaitReady()
	rendered := rig.Output(t, rig.Binary(t), "render", "-f="+c.dir, "-bind-address="+plane.Addr.String(),
		fmt.Sprint("-envoy-admin-port=", plane.EnvoyAdminPort), fmt.Sprint("-envoy-stats-port=", plane.StatsPort))
	configs := []string{rig.File(t, "static.pb", inBinary(t, rendered)), rig.File(t, "bootstrap.yaml", plane.Bootstrap())}
	waitIdle(t, s.idle, plane.Process)

	took := make([]series, len(configs))
	for range s.starts {
		for i, config := range configs {
			start := time.Now()
			envoy := rig.Start(t, rig.Command{Path: rig.Tool(t, "envoy"), Args: []string{
				"-c", config, "--disable-hot-restart", "--concurrency", "1", "--log-level", "warn", "--service-node", "kube", "--service-cluster", "kube",
			}})
			// The worker opens all ports before it serves any of them, which the other ports then show.
			c.timeUntilServed(plane.At(uint16(firstPort+s.many-1)), anyPod)
			took[i] = append(took[i], time.Since(start).Seconds())
			inParallel(t, s.many, func(port int) error { _, err := plane.At(uint16(firstPort + port)).Greeting(); return err })
			envoy.Kill()
		}
	}
	static, served := took[0].median(), took[1].median()
	out.table("coldstart", "A new Envoy", "From a static file", "From Portico", "Ratio").
		row("Until it serves "+count(s.many)+" ports", duration(static), duration(served), times(served/static))
}

func inBinary(t *testing.T, config string) string {
	text, err := yaml.YAMLToJSON([]byte(config))
	rig.Must(t, err)
	var bootstrap bootstrapv3.Bootstrap
	rig.Must(t, protojson.Unmarshal(text, &bootstrap))
	binary, err := proto.Marshal(&bootstrap)
	rig.Must(t, err)
	return string(binary)
}
