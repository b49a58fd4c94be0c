// Package kubetest has a Client for tests that run on a fake clock.
package kubetest

import (
	"net/http"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/portico-proxy/portico/internal/kube"
)

// ReadyClient returns a Client whose API server answers every request with an
// empty 200, and so counts as ready. It opens no socket.
func ReadyClient(t *testing.T) *kube.Client {
	c, err := kube.New(ready{})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

type (
	config = clientcmd.ClientConfig
	ready  struct{ config }
)

func (ready) Namespace() (string, bool, error)      { return "default", false, nil }
func (r ready) ClientConfig() (*rest.Config, error) { return &rest.Config{Transport: r}, nil }

func (ready) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}
