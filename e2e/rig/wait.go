package rig

import (
	"fmt"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because only a failing test uses it up.
const Patience = 90 * time.Second

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until check returns nil, or ends the test with its last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		waited := time.Since(start)
		if waited > Patience {
			t.Fatalf("after %v: %v", Patience, err)
		}
		time.Sleep(min(10*time.Millisecond+waited/10, 250*time.Millisecond))
	}
}

// Becomes waits until get returns want. what names the value.
func Becomes[T comparable](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	Eventually(t, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s is %v, want %v", what, got, want)
		}
		return nil
	})
}

// Consistently ends the test if check fails within d. It is for what a timer
// could bring about; otherwise make a later change, and wait for that.
func Consistently(t testing.TB, d time.Duration, check func() error) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		Must(t, check())
	}
	Must(t, check())
}
