package rig

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Backend is a *Mock or a *Pod.
type Backend interface{ Has(netip.Addr) bool }

// Reaches waits until a run of new connections all succeed, and go to all of
// these backends and to no other.
func Reaches(t testing.TB, to Target, backends ...Backend) {
	t.Helper()
	Eventually(t, func() error {
		missed := slices.Clone(backends)
		for range 4 + 4*len(backends) {
			pod, err := to.Greeting()
			if err != nil {
				return err
			}
			greeted := func(b Backend) bool { return b.Has(pod.Addr()) }
			if !slices.ContainsFunc(backends, greeted) {
				return fmt.Errorf("%s leads to %s, want %v", to, pod, backends)
			}
			missed = slices.DeleteFunc(missed, greeted)
		}
		if len(missed) > 0 {
			return fmt.Errorf("%s does not lead to %v", to, missed)
		}
		return nil
	})
}

// Closed waits until nothing listens on the port.
func Closed(t testing.TB, to Target) {
	t.Helper()
	Eventually(t, func() error {
		if pod, err := to.Greeting(); !errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%s is not closed: it answers with %v", to, firstOf(err, pod))
		}
		return nil
	})
}

// Denied waits until the port is open but leads to no pod.
func Denied(t testing.TB, to Target) {
	t.Helper()
	Eventually(t, func() error {
		if pod, err := to.Greeting(); err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%s does not deny: it answers with %v", to, firstOf(err, pod))
		}
		return nil
	})
}

func firstOf(err error, pod netip.AddrPort) string {
	if err != nil {
		return err.Error()
	}
	return pod.String()
}

// Spread makes n connections, which must all succeed, and counts them by pod.
func Spread(t testing.TB, to Target, n int) map[netip.Addr]int {
	t.Helper()
	counts := map[netip.Addr]int{}
	for range n {
		pod, err := to.Greeting()
		Must(t, err)
		counts[pod.Addr()]++
	}
	return counts
}

// Traffic is a client that opens one connection after another.
type Traffic struct {
	t    testing.TB
	to   Target
	stop func()

	mu       sync.Mutex
	served   int
	failures []error
}

// Steady starts traffic of about 40 connections a second.
func Steady(t testing.TB, to Target) *Traffic {
	stop, stopped := make(chan struct{}), make(chan struct{})
	traffic := &Traffic{t: t, to: to, stop: sync.OnceFunc(func() { close(stop); <-stopped })}
	t.Cleanup(traffic.stop)
	go func() {
		defer close(stopped)
		for {
			traffic.try()
			select {
			case <-stop:
				return
			case <-time.After(25 * time.Millisecond):
			}
		}
	}()
	return traffic
}

func (s *Traffic) try() {
	c, err := s.to.Dial()
	if err == nil {
		err = errors.Join(c.Ping(), c.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.failures = append(s.failures, fmt.Errorf("%s: %w", time.Now().Format("15:04:05.000"), err))
	} else {
		s.served++
	}
}

// Counts returns how the connections so far went.
func (s *Traffic) Counts() (served int, failures []error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.served, slices.Clone(s.failures)
}

// Await waits until n more connections have been tried.
func (s *Traffic) Await(n int) {
	s.t.Helper()
	tried := func() int { served, failures := s.Counts(); return served + len(failures) }
	goal := tried() + n
	Becomes(s.t, "the number of connections", goal, func() int { return min(tried(), goal) })
}

// Stop ends the traffic after a few more connections, and returns Counts.
func (s *Traffic) Stop() (served int, failures []error) {
	s.t.Helper()
	s.Await(3)
	s.stop()
	return s.Counts()
}

// Check stops the traffic, and fails the test if any connection failed.
func (s *Traffic) Check() {
	s.t.Helper()
	if served, failures := s.Stop(); len(failures) > 0 {
		s.t.Errorf("%d of %d connections to %s failed, first at %v", len(failures), served+len(failures), s.to, failures[0])
	}
}
