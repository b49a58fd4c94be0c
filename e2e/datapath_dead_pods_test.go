package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

func blackHole(t *testing.T) netip.Addr {
	addr := rig.Addr()
	rig.Blackhole(t, addr)
	return addr
}

func testBlackHoles(t *testing.T, d dataPath) {
	cases := map[string]func(*testing.T){}
	for _, balance := range []string{"round-robin", "least-connections", "source-ip"} {
		annotation := "portico/balance: " + balance
		twoDead := d.serve(t, "two-dead-"+balance, annotation, rig.NewMock(t).Addr, blackHole(t), blackHole(t))
		cases["two of three, "+balance] = func(t *testing.T) { twoDead.checkClientsGetThrough(t, func() {}) }

		dead, a, b := blackHole(t), rig.NewMock(t).Addr, rig.NewMock(t).Addr
		rolling := d.serve(t, "rolling-"+balance, annotation, dead, a, b, rig.NewMock(t).Addr)
		cases["one of four in a rollout, "+balance] = func(t *testing.T) {
			rolling.checkClientsGetThrough(t, func() { rolling.setPods(t, dead, a, b, rig.NewMock(t).Addr) })
		}
	}
	together(t, cases)
}

// checkClientsGetThrough sends new clients in every way for long enough that an
// ejection ends, and calls change every two seconds. Under 1% may fail.
func (s fileService) checkClientsGetThrough(t *testing.T, change func()) {
	const (
		rounds, pause = 35, 400 * time.Millisecond
		clientsWait   = 10 * time.Second
	)
	var (
		group    sync.WaitGroup
		failures = make(chan string, rounds*len(s.streams()))
	)
	for round := range rounds {
		if round%5 == 4 {
			change()
		}
		for way, to := range s.streams() {
			to = to.From(rig.Addr())
			group.Go(func() {
				start := time.Now()
				if _, err := to.Greeting(); err != nil || time.Since(start) > clientsWait {
					failures <- fmt.Sprintf("%s in round %d: %v after %v", way, round, err, time.Since(start))
				}
			})
		}
		time.Sleep(pause)
	}
	group.Wait()
	close(failures)
	var all []string
	for failure := range failures {
		all = append(all, failure)
	}
	if len(all)*100 >= cap(failures) {
		t.Errorf("%d of %d clients failed, such as:\n%s", len(all), cap(failures), strings.Join(all[:min(3, len(all))], "\n"))
	}
	timeouts := s.envoy.For(t).Stat("cluster." + s.resource() + ".upstream_cx_connect_timeout")
	if timeouts == 0 {
		t.Error("no client met a dead pod")
	}
	t.Logf("%d of %d clients failed, after %d timeouts", len(all), cap(failures), timeouts)
}

// A new pod refuses its first clients, and then the old pod leaves.
func testEjectedPodIsTheLastOneLeft(t *testing.T, d dataPath) {
	old, fresh := rig.NewMock(t), rig.NewMock(t)
	fresh.Refuse()
	s := d.serve(t, "last", "portico/balance: source-ip", old.Addr, fresh.Addr)
	cluster := "cluster." + s.resource()
	rig.Becomes(t, "the number of healthy pods", 1, func() int {
		_, err := s.own().From(rig.Addr()).Greeting()
		rig.Must(t, err)
		return d.envoy.Stat(cluster + ".membership_healthy")
	})
	fresh.Start()
	s.setPods(t, fresh.Addr)
	d.envoy.WaitStat(cluster+".membership_total", 1)
	for range 10 {
		rig.Hold(t, s.own()).Check()
	}
}
