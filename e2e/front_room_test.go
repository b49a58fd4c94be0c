package e2e

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/portico-proxy/portico/e2e/rig"
)

const refusedAnnotation = "portico/front-refused"

var (
	etcdDelay     = flag.Duration("etcd-delay", 8*time.Millisecond, "what a slow etcd adds to each request")
	slowEtcdPorts = flag.Int("slow-etcd-ports", 200, "how many ports to add through a slow etcd: a multiple of 200, up to 2000")
)

func TestFrontBehindASlowEtcdWithFewNodePorts(t *testing.T) {
	t.Parallel()
	total := *slowEtcdPorts
	// The front takes two for itself: the placeholder's, and that of its health check.
	cluster, etcd := rig.StartClusterWithEtcdProxy(t, fmt.Sprint("--service-node-port-range=30000-", 30000+total+151))
	env := cluster.Env(t)
	front := newFront(env, "front")
	chosenPort(env, "a", fmt.Sprintf("1000-%d:80", 999+total/2))
	chosenPort(env, "b", fmt.Sprintf("2000-%d:80", 1999+total/2))
	etcd.Delay(*etcdDelay / 2)
	portico := env.Portico(behindFronts([]*rig.Service{front}))
	portico.Envoy() // Without one, NoProxy replaces every other reason after 30 s.
	for ports := 101; ports <= total+1; ports += 100 {
		rig.Eventually(t, func() error { // The log costs less than the Service to read again and again.
			if lines := portico.Lines("updated the front Service"); len(lines) < ports/100 {
				return fmt.Errorf("the front has had only the writes %q", lines)
			}
			return nil
		})
	}
	rig.Becomes(t, "the number of ports", total+1, func() int { return len(front.Refresh().Spec.Ports) })
	etcd.Delay(0)

	t.Log("150 nodePorts are left, and a request for 300 keeps none of them")
	large := chosenPort(env, "large", "3000-3299:80")
	large.WaitCondition(exposedCondition, "FrontFull", "3000-3299/tcp", "nodePorts")
	chosenPort(env, "small", "4000-4059:80")
	rig.Becomes(t, "the number of ports", total+61, func() int { return len(front.Refresh().Spec.Ports) })

	t.Log("with none left, one Service takes the place of another")
	env.Service("other", func(s *corev1.Service) {
		for i := range uint16(89) {
			s.Spec.Ports = append(s.Spec.Ports, rig.TCP(fmt.Sprint("p", i), 100+i))
		}
		s.Spec.Ports[0].Name = "first"
	})
	portico.Term()
	portico.Wait()
	large.Delete()
	env.Delete(&corev1.Service{ObjectMeta: env.Meta("small")})
	chosenPort(env, "next", "5000-5059:80")
	portico.Start()
	rig.Becomes(t, "the last port and the refusal", "5059 ", func() string {
		ports := front.Refresh().Spec.Ports
		return fmt.Sprint(ports[len(ports)-1].Port, " ", front.Annotations[refusedAnnotation])
	})
	if lines := portico.Lines("has no room", "/next"); len(lines) > 0 {
		t.Errorf("there was room once the other had gone, but: %q", lines)
	}
}

func TestAQuotaAffectsOnlyTheServiceThatExceedsIt(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	env.Pod("a", "web")
	front := newFront(env, "front")
	nodePorts := func(n int64) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceServicesNodePorts: *resource.NewQuantity(n, resource.DecimalSI)}
	}
	quota := &corev1.ResourceQuota{ObjectMeta: env.AtHome().Meta("quota"), Spec: corev1.ResourceQuotaSpec{Hard: nodePorts(5)}}
	env.Create(quota)
	// No controller here fills in a quota's status.
	env.UpdateStatus(quota, func() { quota.Status = corev1.ResourceQuotaStatus{Hard: nodePorts(5), Used: nodePorts(1)} })
	// The API server learns of a quota from a watch.
	rig.Becomes(t, "whether the quota is enforced", true, func() bool {
		return strings.Contains(env.AtHome().Kubectl("create", "service", "nodeport", "probe", "--tcp=1,2,3,4,5", "--dry-run=server").Stderr, "exceeded quota")
	})

	large, before := chosenPort(env, "large", "2000-2009:80"), chosenPort(env, "before", 1000)
	portico := env.Portico(behindFronts([]*rig.Service{front}))
	portico.Envoy()
	large.WaitCondition(exposedCondition, "FrontFull", "2000-2009/tcp", "quota")
	before.WaitCondition(exposedCondition, "Serving")
	if got, want := front.Refresh().Annotations[refusedAnnotation], `{"ports":12,"cause":"quota"}`; got != want {
		t.Errorf("the stored refusal is %s, want %s", got, want)
	}
	chosenPort(env, "after", 1001).WaitCondition(exposedCondition, "Serving")

	t.Log("a new leader says the same")
	version := large.Refresh().ResourceVersion
	portico.Term()
	portico.Wait()
	portico.Start()
	chosenPort(env, "last", 1002).WaitCondition(exposedCondition, "Serving")
	if large.Refresh().ResourceVersion != version {
		t.Errorf("its status was written again: %v", large.Events())
	}

	env.UpdateStatus(quota, func() { quota.Status.Hard = nodePorts(20) })
	large.WaitCondition(exposedCondition, "Serving")
	if refusal, kept := front.Refresh().Annotations[refusedAnnotation]; kept {
		t.Errorf("the front still has the refusal %s", refusal)
	}
}
