package e2e

import (
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// checkShares makes n connections, of which each backend must get its percentage
// to within 5 points.
func checkShares(t *testing.T, to rig.Target, n int, want map[rig.Backend]float64) {
	t.Helper()
	const clients = 20
	pods := make([]netip.AddrPort, n)
	rig.Must(t, inParallel(clients, func(client int) (err error) {
		for i := client; i < n && err == nil; i += clients {
			pods[i], err = to.Greeting()
		}
		return err
	}))
	for backend, share := range want {
		var got float64
		for _, pod := range pods {
			if backend.Has(pod.Addr()) {
				got += 100 / float64(n)
			}
		}
		if math.Abs(got-share) > 5 {
			t.Errorf("%v got %.1f%% of %d connections, want %v%%", backend, got, n, share)
		}
	}
}

// member creates a Service that is not exposed, and asks to join pools.
func member(env *rig.Env, name, join string, options ...rig.ServiceOption) *rig.Service {
	return env.Service(name, append([]rig.ServiceOption{rig.ClusterIP, rig.Annotate("portico/join", join)}, options...)...)
}

func TestPools(t *testing.T) {
	t.Parallel()
	root := rig.New(t)
	team, strangers := root.Sibling("team"), root.Sibling("strangers")
	portico := root.Portico(rig.Options{Rights: rig.WithStatus()})
	envoy := portico.Envoy()
	pool := func(env *rig.Env, name string, options ...rig.ServiceOption) (*rig.Service, rig.Target) {
		s := env.Service(name, append(options, rig.Expose("true"), rig.Annotate("portico/pool-allow", root.Namespace+","+team.Namespace))...)
		return s, portico.At(s.NodePort())
	}

	root.Parallel(t, "shares", func(t *testing.T, env *rig.Env) {
		own, big, small1, small2 := env.Pod("own", "shop"), env.Pod("big", "big"), env.Pod("small-1", "small"), env.Pod("small-2", "small")
		shop, port := pool(env, "shop")
		member(env, "big", "shop;capacity=300")
		member(env, "small", "shop;capacity=50").WaitCondition("portico/PoolMember", "Joined")
		rig.Reaches(t, port, own, big, small1, small2)
		checkShares(t, port, 500, map[rig.Backend]float64{own: 20, big: 60, small1: 10, small2: 10})

		shop.Edit(rig.Annotate("portico/pool-weights", "big=30,small=70"))
		rig.Reaches(t, port, big, small1, small2)
		checkShares(t, port, 2000, map[rig.Backend]float64{own: 0, big: 30, small1: 35, small2: 35})
		waitReport(t, portico, "explain "+shop.String(), "0 %s/small 2 70%% serving", env.Namespace)
	})

	for _, check := range []string{"", "http:8008/"} {
		name := map[bool]string{true: "flip", false: "checked-flip"}[check == ""]
		root.Parallel(t, name, func(t *testing.T, env *rig.Env) {
			blue, green := env.Pod(name+"-blue", name+"-blue"), env.Pod(name+"-green", name+"-green")
			all := func(colour string) rig.ServiceOption {
				return rig.Annotate("portico/pool-weights", name+"-"+colour+"=100")
			}
			options := []rig.ServiceOption{rig.Selectorless, all("blue")}
			if check != "" {
				options = append(options, rig.Annotate("portico/health-check", check+";timeout=3s"))
				for _, pod := range []*rig.Pod{blue, green} {
					// Slow, so that clients would notice a wait for the first check.
					pod.HTTP(8008, func(http.ResponseWriter, *http.Request) { time.Sleep(200 * time.Millisecond) })
				}
			}
			owner, port := pool(env, name, options...)
			member(env, name+"-green", name).WaitCondition("portico/PoolMember", "Joined", "no share")
			member(env, name+"-blue", name)
			rig.Reaches(t, port, blue)
			listener := func() string { return string(envoy.Listeners()[owner.Resource()]) }
			held, traffic, before := rig.Hold(t, port), rig.Steady(t, port), listener()
			traffic.Await(20)

			owner.Edit(all("green"))
			rig.Reaches(t, port, green)
			traffic.Check()
			if after := listener(); after != before || after == "" {
				t.Errorf("the listener was\n%s\nand is\n%s", before, after)
			}
			envoy.WaitDrained()
			held.Check()
		})
	}

	root.Parallel(t, "priority", func(t *testing.T, env *rig.Env) {
		first, second, reserve := env.Pod("first", "main"), env.Pod("second", "main"), team.For(t).Pod("reserve", "reserve")
		owner, port := pool(env, "tiers", rig.Selectorless, rig.Ports(rig.TCP("web", 80)))
		main := member(env, "main", "tiers")
		backup := member(team.For(t), "reserve", owner.String()+";priority=3", rig.Ports(rig.TCP("a", 1), rig.TCP("b", 2)))
		backup.WaitCondition("portico/PoolMember", "PortMismatch")
		backup.Edit(rig.Annotate("portico/join", owner.String()+";priority=3;port=b"))
		backup.WaitCondition("portico/PoolMember", "Joined")
		rig.Reaches(t, port, first, second)
		traffic := rig.Steady(t, port)

		second.SetReady(false)
		rig.Reaches(t, port, first)
		if n := reserve.Accepted(); n > 0 {
			t.Errorf("the reserve got %d connections while the first tier had a pod", n)
		}
		main.Edit(rig.Annotate("portico/join", "tiers;capacity=0"))
		rig.Reaches(t, port, reserve)
		main.Edit(rig.Annotate("portico/join", "tiers"))
		rig.Reaches(t, port, first)
		main.Edit(rig.Unannotate("portico/join"))
		rig.Reaches(t, port, reserve)
		main.WaitCondition("portico/PoolMember", "")
		traffic.Check()
		backup.Delete()
		rig.Denied(t, port)
	})

	root.Parallel(t, "uninvited", func(t *testing.T, env *rig.Env) {
		outside := strangers.For(t)
		own, stranger := env.Pod("private", "private"), outside.Pod("stranger", "stranger")
		owner, port := pool(env, "private")
		asking := member(outside, "stranger", owner.String())
		const words = "there is no pool %s that allows this Service"
		asking.WaitCondition("portico/PoolMember", "NotAllowed", fmt.Sprintf(words, owner))
		member(outside, "guess", env.Namespace+"/missing").WaitCondition("portico/PoolMember", "NotAllowed", fmt.Sprintf(words, env.Namespace+"/missing"))
		rig.Reaches(t, port, own)
		if n := stranger.Accepted(); n > 0 {
			t.Errorf("the stranger got %d connections", n)
		}

		owner.Edit(rig.Annotate("portico/pool-allow", asking.String()))
		rig.Reaches(t, port, own, stranger)
		owner.Edit(rig.Annotate("portico/pool-allow", team.Namespace))
		rig.Reaches(t, port, own)
	})
}
