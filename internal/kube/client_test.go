package kube

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// These tests give the answers that a real API server gives only for moments.
// e2e/chaos has the real one.

func clientOf(t *testing.T, api http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	c, err := New(clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{ClusterInfo: clientcmdapi.Cluster{Server: server.URL}}))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestALongRetryAfterIsCutShort(t *testing.T) {
	for asked, want := range map[string]string{"": "", "1": "1", "30": "3"} {
		c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", asked)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		response, err := c.http.Get(c.readyz)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if got := response.Header.Get("Retry-After"); got != want {
			t.Errorf("Retry-After %q became %q, want %q", asked, got, want)
		}
	}
}

func TestA403FromAStartingServerIsNoRBACDenial(t *testing.T) {
	var readyz atomic.Int32
	c := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			w.WriteHeader(int(readyz.Load()))
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	for i, step := range []struct {
		readyz int32
		after  time.Duration
		denied bool
	}{
		{http.StatusForbidden, 0, false},
		{http.StatusInternalServerError, 0, false},
		{http.StatusOK, 0, true},
		// A server that stays like this has started long ago.
		{http.StatusForbidden, 0, false},
		{http.StatusForbidden, longestStart * 2 / 3, false},
		{http.StatusInternalServerError, longestStart * 2 / 3, true},
		// Nobody has asked meanwhile, so this may be another start.
		{http.StatusForbidden, 2 * longestStart, false},
	} {
		readyz.Store(step.readyz)
		c.unready.first, c.unready.last = c.unready.first.Add(-step.after), c.unready.last.Add(-step.after)
		err := c.TryList(t.Context(), &corev1.ServiceList{}, "")
		if err == nil || errors.Is(err, ErrForbidden) != step.denied || c.IsRBACDenial(t.Context(), err) != step.denied {
			t.Errorf("step %d: got %v, want a denial to be %v", i, err, step.denied)
		}
	}
}

func TestOtherErrorsAreNoRBACDenial(t *testing.T) {
	c := clientOf(t, func(http.ResponseWriter, *http.Request) {})
	terminating := apierrors.NewForbidden(corev1.Resource("services"), "db", errors.New("the namespace is being terminated"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for _, err := range []error{nil, terminating, apierrors.NewUnauthorized("expired")} {
		if c.IsRBACDenial(t.Context(), err) {
			t.Errorf("%v counts as a denial", err)
		}
	}
}
