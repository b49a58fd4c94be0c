//go:build cluster

package cluster

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"
)

// workloads are an echo server under three Services, and a pod for the clients. They
// run in the cluster because kind's addresses cannot be reached from every host.
const workloads = `
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: server, labels: {app: server}}
    spec: {containers: [{name: main, image: "busybox:1.37.0", command: [nc, -ll, -p, "7000", -e, cat]}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: client}
    spec: {containers: [{name: main, image: "busybox:1.37.0", command: [sleep, "86400"]}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: plain, annotations: {RELEASE/expose: "7000,Tunneling"}}
    spec: {selector: {app: server}, ports: [{port: 7000}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: elected, annotations: {RELEASE/expose: "7001", portico/active: elect}}
    spec: {selector: {app: server}, ports: [{port: 7000}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: balanced}
    spec:
      type: LoadBalancer
      loadBalancerClass: example.com/test
      allocateLoadBalancerNodePorts: false
      selector: {app: server}
      ports: [{port: 7002, targetPort: 7000}]
`

// session is a command that runs in the client's pod.
type session struct {
	in   io.WriteCloser
	out  *bufio.Scanner
	kill func()
}

func (r *release) start(command ...string) *session {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.t.Context())
	cmd := exec.CommandContext(ctx, "kubectl", append([]string{"--namespace=" + r.name, "exec", "-i", "client", "--"}, command...)...)
	in, _ := cmd.StdinPipe() // These fail only for want of descriptors, and then Start does.
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { cancel(); _ = cmd.Wait() })
	return &session{in, bufio.NewScanner(out), cancel}
}

// echoes reports whether a line comes back. It skips the answer to a CONNECT.
func (s *session) echoes() bool {
	defer time.AfterFunc(time.Minute, s.kill).Stop()
	_, _ = io.WriteString(s.in, "ping\n")
	for s.out.Scan() {
		if s.out.Text() == "ping" {
			return true
		}
	}
	return false
}

// held is an open connection in each mode.
type held struct {
	*release
	byMode map[string]*session
}

func (r *release) holdEveryMode(address string) held {
	r.t.Helper()
	h := held{r, map[string]*session{}}
	ports := map[string]string{"chosen port": "7000", "elected": "7001", "LoadBalancer": "7002", "tunnel": "8088"}
	r.await("every mode passes traffic", func() bool {
		for mode, port := range ports {
			if h.byMode[mode] != nil {
				continue
			}
			s := r.start("nc", address, port)
			if mode == "tunnel" {
				_, _ = fmt.Fprintf(s.in, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", "plain."+r.name+".svc.cluster.local:7000")
			}
			if s.echoes() {
				h.byMode[mode] = s
			}
		}
		return len(h.byMode) == len(ports)
	})
	return h
}

func (h held) check() {
	h.t.Helper()
	for mode, s := range h.byMode {
		if !s.echoes() {
			h.t.Fatalf("the held connection is cut: %s", mode)
		}
	}
}

func (h held) close() {
	for _, s := range h.byMode {
		_ = s.in.Close()
	}
}

// traffic opens one connection after another.
type traffic struct {
	*release
	session *session
	total   atomic.Int64
	// These may be read once done is closed. gap is the longest run of failures,
	// from the success before it to the one after.
	failed int
	gap    time.Duration
	done   chan struct{}
}

func (r *release) steady(address string) *traffic {
	loop := `while :; do read now idle </proc/uptime; echo "$now $(echo ping | nc -w 10 "$0" 7000)"; sleep 0.1; done`
	c := &traffic{release: r, session: r.start("sh", "-c", loop, address), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		var lastSuccess time.Duration
		for failing := false; c.session.out.Scan(); c.total.Add(1) {
			seconds, reply, _ := strings.Cut(c.session.out.Text(), " ")
			now, _ := time.ParseDuration(seconds + "s")
			if reply != "ping" {
				c.failed++
			}
			if failing || reply != "ping" {
				c.gap = max(c.gap, now-lastSuccess)
			}
			if failing = reply != "ping"; !failing {
				lastSuccess = now
			}
		}
	}()
	c.awaitMore()
	return c
}

func (c *traffic) awaitMore() {
	c.t.Helper()
	goal := c.total.Load() + 3
	c.await("new clients have tried", func() bool { return c.total.Load() >= goal })
}

func (c *traffic) stop() (failed int, gap time.Duration) {
	c.t.Helper()
	c.awaitMore()
	c.session.kill()
	<-c.done
	c.t.Logf("%d of %d new clients failed; the longest gap around a failure was %v", c.failed, c.total.Load(), c.gap)
	return c.failed, c.gap
}
