package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/portico-proxy/portico/internal/model"
)

func TestPools(t *testing.T) {
	pool := func(owner []string, blue, green string) []object {
		return given(svc("web", "80:30080", append(owner, "expose: true")...),
			svc("blue", "81", "join: "+blue), pods("blue", "81", "10.0.1.1", "10.0.1.2", "10.0.1.3"),
			svc("far/green", "82", "join: "+green), pods("far/green", "82", "10.0.2.1"))
	}
	serves := func(endpoints string, more ...string) []string {
		return append([]string{"30080/tcp ...", "backend shop/web-30080 [" + endpoints + "]"}, more...)
	}
	all := []string{"pool-allow: *"}
	member := func(ports, join string) api[*corev1.Service] { return svc("blue", ports, "join: "+join) }
	const rejected = "PoolMember=false NotAllowed: there is no pool shop/web that allows this Service;..."
	runCases(t, []planCase{
		{name: "by capacity", objects: pool(all, "web", "shop/web;capacity=300"), want: serves("10.0.1.1:81 10.0.1.2:81 10.0.1.3:81 10.0.2.1:82*3")},
		{name: "a member that is not allowed gets nothing", objects: pool([]string{"pool-allow: far/green"}, "web", "shop/web"), want: serves("10.0.2.1:82")},
		{name: "drained", objects: pool(all, "web;capacity=0", "shop/web"), want: serves("10.0.2.1:82")},
		{name: "by priority", objects: pool(all, "web;priority=2", "shop/web"), want: serves("10.0.2.1:82 10.0.1.1:81^2 10.0.1.2:81^2 10.0.1.3:81^2")},
		{name: "by fixed shares", objects: pool(append(all, "pool-weights: blue=90, far/green=10"), "web", "shop/web"),
			want: serves("10.0.1.1:81*3 10.0.1.2:81*3 10.0.1.3:81*3 10.0.2.1:82")},
		{name: "the unlisted get none", objects: append(pool(append(all, "pool-weights: far/green=1, red=1"), "web", "shop/web"), pods("web", "80", "10.0.0.1")),
			want: serves("10.0.2.1:82", "warning SettingIgnored: ...shop/red, which is not a member...")},
		{name: "a pod of two members", objects: append(pool(all, "other", "shop/web"), pods("web", "82", "10.0.0.1", "10.0.2.1")), want: serves("10.0.0.1:82 10.0.2.1:82*2")},

		{name: "joined", objects: given(member("81", "web"), svc("web", "80", "pool-allow: shop")), want: []string{"PoolMember=true Joined: in the pool shop/web"}},
		{name: "not allowed", objects: given(member("81", "web"), svc("web", "80", "pool-allow: other")), want: []string{rejected}},
		{name: "a missing pool gets the same message", objects: given(member("81", "web")), want: []string{rejected}},
		{name: "no matching port", objects: given(member("a=81, b=82", "web"), svc("web", "c=80", "pool-allow: *")), want: []string{"PoolMember=false PortMismatch: ..."}},
		{name: "named ports", objects: given(member("a=81, b=82", "web;port=b;pool-port=443"), svc("web", "c=80, d=443", "pool-allow: *")), want: []string{"PoolMember=true ..."}},
		{name: "a bad port", objects: given(member("81", "web;port=a b")), want: []string{"warning InvalidAnnotation: ...", "PoolMember=false InvalidAnnotation: ...not a port's name..."}},
		{name: "a bad option", objects: given(member("81", "web;priority=8")), want: []string{"warning InvalidAnnotation: ...", "PoolMember=false InvalidAnnotation: ...0 to 7..."}},
	})
}

func TestRemoteClusters(t *testing.T) {
	east := func(reach Reach, state model.Reason, clusters string, more ...object) []object {
		return append(given(svc("web", "80:30080", "expose: true", "clusters: "+clusters), pods("web", "80", "10.0.0.1"),
			&Cluster{Name: "east", Reach: reach, State: state},
			svc("web", "80:31000", "export: true").in("east"), pods("web", "80", "10.1.0.1 node=a", "10.1.0.2 node=a", "10.1.0.3 node=b").in("east"),
			node("a", "192.0.2.1").in("east"), node("b", "192.0.2.2").in("east")), more...)
	}
	serves := func(endpoints, condition string) []string {
		return []string{"30080/tcp ...", "backend shop/web-30080 [" + endpoints + "] check &{ 1s 1s 3 1 false}", "Remotes=" + condition}
	}
	const synced = "true Synced: following east"
	withRemote := func(s api[*corev1.Service]) []object {
		objects := east(ReachPod, model.Synced, "local, east")
		objects[3] = s.in("east")
		return objects
	}
	reach := func(r Reach, edit func(*corev1.Service)) []object {
		objects := east(r, model.Synced, "local, east")
		objects[3] = svc("web", "80:31000", "export: true").with(edit).in("east")
		return objects
	}
	companion := pods("web#c", "80", "10.0.0.9").in("east").with(func(s *discoveryv1.EndpointSlice) { s.Labels[model.CompanionLabel] = "portico" })
	runCases(t, []planCase{
		{name: "merge, without a companion's", objects: east(ReachPod, model.Synced, "local,EAST", companion), want: serves("10.0.0.1:80 10.1.0.1:80 10.1.0.2:80 10.1.0.3:80", synced)},
		{name: "failover to all others", objects: east(ReachPod, model.Synced, "local > *", &Cluster{Name: "west", State: model.Synced}),
			want: serves("10.0.0.1:80 10.1.0.1:80^1 10.1.0.2:80^1 10.1.0.3:80^1", synced)},
		{name: "shares", objects: east(ReachPod, model.Synced, "local=1,east=1"), want: serves("10.0.0.1:80*3 10.1.0.1:80 10.1.0.2:80 10.1.0.3:80", synced)},
		{name: "nodes share the pods", objects: east(ReachNodePort, model.Synced, "local,east"), want: serves("10.0.0.1:80*2 192.0.2.1:31000*3 192.0.2.2:31000*3", synced)},
		{name: "nodes with their own pods", objects: reach(ReachNodePort, localTraffic), want: serves("10.0.0.1:80 192.0.2.1:31000*2 192.0.2.2:31000", synced)},
		{name: "a load balancer", want: serves("10.0.0.1:80 203.0.113.1:80*3", synced), objects: reach(ReachLoadBalancer, func(s *corev1.Service) {
			s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1"}}
		})},
		{name: "stale", objects: east(ReachPod, model.Stale, "east"), want: serves("10.1.0.1:80 10.1.0.2:80 10.1.0.3:80", "false Stale: ...")},
		{name: "expired", objects: east(ReachPod, model.Expired, "local,east"), want: serves("10.0.0.1:80", "false Expired: ...")},
		{name: "unknown", objects: east(ReachPod, model.Synced, "local,west"), want: serves("10.0.0.1:80", "false UnknownCluster: west ...")},
		{name: "not exported", objects: withRemote(svc("web", "80")), want: serves("10.0.0.1:80", "false NotExported: ...")},
		{name: "another port name", objects: withRemote(svc("web", "http=80", "export: true")), want: serves("10.0.0.1:80", "false PortMismatch: ...")},
		{name: "shares for some", objects: east(ReachPod, model.Synced, "local=1,east"), want: []string{"InvalidAnnotation: ...every cluster has a share or none..."}},
		{name: "a companion has the serving tier", want: []string{"Remotes=" + synced, "companion near 80/tcp [10.0.0.1:80]"},
			objects: append(given(svc("web", "80", "clusters: local > east", "companion: near")), east(ReachPod, model.Synced, "")[1:]...)},
	})
}
