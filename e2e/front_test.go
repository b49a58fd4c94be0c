package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// waitFrontPorts waits until a Service has just these ports, each as
// "NAME NUMBER/PROTOCOL" and leading to the same number.
func waitFrontPorts(t *testing.T, front *rig.Service, want ...string) {
	t.Helper()
	slices.Sort(want)
	rig.Becomes(t, "the front Service's ports", strings.Join(want, ", "), func() string {
		var got []string
		for _, p := range front.Refresh().Spec.Ports {
			if p.TargetPort.IntVal != p.Port {
				p.Name += " to " + p.TargetPort.String()
			}
			got = append(got, fmt.Sprintf("%s %d/%s", p.Name, p.Port, p.Protocol))
		}
		slices.Sort(got)
		return strings.Join(got, ", ")
	})
}

func TestTwoReplicasKeepTheFrontService(t *testing.T) {
	t.Parallel()
	const update, placeholder, sni = "PUT /api/v1/namespaces/", "placeholder 9/TCP", "sni-listener 443/TCP"
	env := rig.New(t)
	pod := env.Pod("a", "web")
	front := env.AtHome().Service("front", rig.LoadBalancer("example.com/cloud"), rig.Expose("1234"))
	api := env.APIProxy()
	options := rig.Options{
		API: api, Args: []string{"-front-service", front.String(), "-envoy-sni-port=443"},
		Rights: rig.ReadOnly(rig.Read("services").AtHome(), rig.May("update", "services").Named(front.Name).AtHome()),
	}
	replicas := []*rig.Portico{env.Portico(options), env.Portico(options)}
	for _, replica := range replicas {
		replica.WaitReady()
	}
	replicas[0].Envoy()
	waitFrontPorts(t, front, placeholder, sni)
	rig.Closed(t, replicas[0].At(1234))

	web := env.Service("web", rig.Expose("true"))
	dns := env.Service("dns", rig.Expose("53"), rig.ClusterIP, rig.Selects("web"), rig.Ports(rig.TCP("tcp", 53), rig.UDP("udp", 53)))
	env.Service("squatter", rig.Expose("9"), rig.ClusterIP, rig.Selects("web"))
	webPort := fmt.Sprintf("%s-web-%[2]d %[2]d/TCP", env.Namespace, web.NodePort())
	waitFrontPorts(t, front, placeholder, sni, webPort, env.Namespace+"-dns-53 53/TCP", env.Namespace+"-dns-53-udp 53/UDP")
	for _, to := range []rig.Target{replicas[0].At(web.NodePort()), replicas[0].At(53), replicas[0].At(53).UDP()} {
		rig.Reaches(t, to, pod)
	}
	rig.Denied(t, replicas[0].At(9))
	before := front.Spec.Ports

	// The front Service's default policy hides clients' addresses.
	web.Edit(rig.Annotate("portico/source-ranges", "192.0.2.0/24"))
	replicas[0].WaitLog(web.String(), "externalTrafficPolicy: Cluster")

	t.Log("somebody else writes first")
	asked, release := len(api.Requests(update)), api.Stall(update)
	dns.Delete()
	rig.Becomes(t, "whether a replica is writing", true, func() bool { return len(api.Requests(update)) > asked })
	front.Edit(rig.Annotate("example.com/note", "kept"))
	release()
	waitFrontPorts(t, front, placeholder, sni, webPort)
	if front.Annotations["example.com/note"] != "kept" {
		t.Error("the other writer's change is lost")
	}
	for _, port := range front.Spec.Ports {
		if !slices.Contains(before, port) {
			t.Errorf("%v is not as it was: %v", port, before)
		}
	}

	t.Log("the other replica goes on, and undoes an edit by hand")
	version := front.ResourceVersion
	rig.Consistently(t, 2*time.Second, func() error {
		if front.Refresh().ResourceVersion != version {
			return fmt.Errorf("the replicas still write: %v", front.Spec.Ports)
		}
		return nil
	})
	replicas[0].Kill()
	front.Edit(func(s *corev1.Service) { s.Spec.Ports = append(s.Spec.Ports[:1], rig.TCP("stray", 81)) })
	waitFrontPorts(t, front, placeholder, sni, webPort)
}
