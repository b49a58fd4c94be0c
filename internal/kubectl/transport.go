package kubectl

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/portico-proxy/portico/internal/admin"
)

// adminOf returns a client for a replica's admin interface.
func (c *Cluster) adminOf(r replica) admin.Client {
	return admin.Client{Name: r.Name, Get: func(ctx context.Context, target url.URL) (admin.Response, error) {
		address := r.flag("admin-address", admin.DefaultAddress)
		host, port, err := net.SplitHostPort(address)
		switch {
		case r.Status.Phase != corev1.PodRunning:
			return admin.Response{}, fmt.Errorf("the pod is %s", r.Status.Phase)
		case err != nil || host == "unix":
			return admin.Response{}, fmt.Errorf("its -admin-address is %q, which the API server cannot reach; use kubectl exec", address)
		}
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.config.Timeout, admin.Timeout))
		defer cancel()
		var failures []string
		for _, way := range c.waysTo(host) {
			response, err := way.get(ctx, r, port, target)
			if err == nil {
				return response, nil
			}
			if failures = append(failures, way.name+": "+err.Error()); ctx.Err() != nil {
				break
			}
		}
		return admin.Response{}, errors.New(strings.Join(failures, "; "))
	}}
}

// way is how a request gets through the API server to a pod's port.
type way struct {
	name string
	get  func(ctx context.Context, r replica, port string, target url.URL) (admin.Response, error)
}

// waysTo lists those that can reach a listener on host. A port-forward reaches the pod's
// loopback, which is all that listens on the host network, and no NetworkPolicy stops it.
// The API server's proxy reaches the pod's address.
func (c *Cluster) waysTo(host string) []way {
	forward, proxy := way{"by a port-forward", c.forward}, way{"by the API server's proxy", c.proxy}
	switch ip, _ := netip.ParseAddr(host); {
	case ip.IsLoopback() || host == "localhost":
		return []way{forward}
	case host != "" && !ip.IsUnspecified():
		return []way{proxy}
	}
	return []way{forward, proxy}
}

func (c *Cluster) podURL(namespace, name, subresource string) *url.URL {
	return c.core.RESTClient().Get().Namespace(namespace).Resource("pods").Name(name).SubResource(subresource).URL()
}

func (c *Cluster) proxy(ctx context.Context, r replica, port string, target url.URL) (admin.Response, error) {
	address := c.podURL(r.Namespace, r.Name+":"+port, "proxy").JoinPath(target.Path)
	address.RawQuery = target.RawQuery
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return admin.Response{}, err
	}
	answer, err := c.http.Do(request)
	if err != nil {
		return admin.Response{}, errors.Unwrap(err) // The URL adds nothing.
	}
	response, err := admin.ReadResponse(answer)
	var failure metav1.Status // Portico's own errors are plain text.
	if err == nil && response.Code != http.StatusOK && json.Unmarshal(response.Body, &failure) == nil {
		err = errors.New(failure.Message)
	}
	return response, err
}

// forward sends one request over a port-forward, with no local port.
func (c *Cluster) forward(ctx context.Context, r replica, port string, target url.URL) (admin.Response, error) {
	// The upgrade heeds no context while it waits for an answer.
	var response admin.Response
	done := make(chan error, 1)
	go func() {
		connection, err := c.openPortForward(ctx, r)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = connection.Close() })
			response, err = exchange(connection, port, target)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return response, err
	case <-ctx.Done():
		return admin.Response{}, errors.New("timed out")
	}
}

func (c *Cluster) openPortForward(ctx context.Context, r replica) (httpstream.Connection, error) {
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	upgrade, err := http.NewRequestWithContext(ctx, http.MethodPost, c.podURL(r.Namespace, r.Name, "portforward").String(), nil)
	if err != nil {
		return nil, err
	}
	connection, _, err := spdy.NegotiateStreaming(upgrader, &http.Client{Transport: transport}, upgrade, "portforward.k8s.io")
	return connection, err
}

// exchange opens the two streams that the kubelet expects for each forwarded connection.
func exchange(connection httpstream.Connection, port string, target url.URL) (admin.Response, error) {
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return connection.CreateStream(headers)
	}
	failures, err := open(corev1.StreamTypeError)
	if err != nil {
		return admin.Response{}, err
	}
	_ = failures.Close() // Only the kubelet writes to it.
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return admin.Response{}, err
	}
	request := &http.Request{Method: http.MethodGet, URL: &target, Host: "portico", Close: true}
	var response *http.Response
	if err = request.Write(data); err == nil {
		response, err = http.ReadResponse(bufio.NewReader(data), request)
	}
	if err != nil {
		_ = data.Reset()
		if cause, _ := io.ReadAll(failures); len(cause) > 0 {
			err = errors.New(string(cause))
		}
		return admin.Response{}, err
	}
	return admin.ReadResponse(response)
}
