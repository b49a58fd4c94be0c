package chaos

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/e2e/rig"
)

// This is the whole process, with its watches and writers. Package publish looks
// closer at the stages between them.
func TestServicesThatComeAndGoLeaveNothing(t *testing.T) {
	t.Parallel()
	env, pod, dns, authority := rig.New(t), rig.NewMock(t), rig.SharedDNS(t), rig.NewAuthority()
	fronts := newFronts(env)
	portico := env.Portico(rig.Options{Rights: featureRights(env), Env: []string{"PORTICO_PPROF=1"}, Args: append(featureFlags(fronts),
		"-envoy-tunneling-port=8088", "-auto-ports=2000-7999", "-envoy-memory=1Gi", "-default=max-ports=10000",
	)})
	envoy := portico.Envoy()
	const listeners, fixed = "listener_manager.total_listeners_active", 3

	// Each Service has one listener, and names that no earlier one had.
	add := func(name string, i int) *rig.Service {
		options := []rig.ServiceOption{rig.Selectorless, rig.Expose("true, Tunneling")}
		switch i % 5 {
		case 1:
			options = append(options, rig.Expose("auto"), rig.Annotate("portico/deny-ranges", fmt.Sprint("2001:db8::", i)))
		case 2:
			options = append(options, rig.Expose("false"), rig.Annotate("portico/expose-pods", fmt.Sprint(10000+i, "-", 10000+i)))
		case 3:
			env.Create(authority.Secret(env.Meta(name), name))
			options = append(options, rig.Expose("true"), rig.Annotate("portico/tls-secret", name), rig.Annotate("portico/tls-client-ca", name))
		case 4:
			dns.Set(name+".test.", pod.Addr)
			options = append(options, rig.Expose(fmt.Sprint(10000+i)), externalName(name+".test"))
		}
		service := env.Service(name, options...)
		slice := newSlice(service.Service, "pods")
		slice.Endpoints = append(slice.Endpoints, endpoint(pod, 0, ownZone))
		env.Create(slice)
		return service
	}
	round := func(number int) {
		var added []*rig.Service
		for i := range *services {
			added = append(added, add(fmt.Sprintf("round-%d-%d", number, i), i))
		}
		envoy.WaitStat(listeners, fixed+*services)
		for _, service := range added[max(0, len(added)-5):] {
			service.WaitCondition(exposed, "Serving")
		}
		// One request for them all can outlast the API server's timeout.
		for _, service := range added {
			service.Delete()
			env.Delete(newSlice(service.Service, "pods"))
			if secret := service.Annotations["portico/tls-secret"]; secret != "" {
				env.Delete(&corev1.Secret{ObjectMeta: env.Meta(secret)})
			}
		}
		envoy.WaitStat(listeners, fixed)
	}
	measure := func() (heap, goroutines float64) { return portico.LiveHeap(), portico.Metrics()["go_goroutines"] }

	// The first rounds grow the maps, and fill what is kept up to a bound.
	var heap, goroutines float64
	for number := range 10 {
		if round(number); number == 2 {
			heap, goroutines = measure()
		}
	}
	rig.Becomes(t, "the number of assigned ports' Leases", 0, func() int { return len(assignedPorts(t, env)) })
	rig.Becomes(t, "the number of the fronts' entries", len(fronts)+1, func() (entries int) { // The placeholders and the tunnel port.
		for _, front := range fronts {
			entries += len(front.Refresh().Spec.Ports)
		}
		return entries
	})
	rig.Becomes(t, "the number of Envoy's secrets", 0, func() int { return len(envoy.Secrets()) })
	slack := max(512<<10, heap/10)
	rig.Eventually(t, func() error {
		heapNow, goroutinesNow := measure()
		report := fmt.Sprintf("from round 3 to 10 the heap went from %.0f to %.0f KiB, and goroutines from %v to %v", heap/1024, heapNow/1024, goroutines, goroutinesNow)
		if heapNow > heap+slack || goroutinesNow > goroutines+3 {
			return errors.New(report)
		}
		t.Log(report)
		return nil
	})
}
