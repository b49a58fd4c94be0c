package kubectl

import (
	"bufio"
	"bytes"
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

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/portico-proxy/portico/internal/admin"
)

// adminOf returns a client for a replica's admin interface. A port-forward reaches the pod's
// loopback, which is all that listens on the host network, and no NetworkPolicy stops it.
// The API server's proxy reaches the pod's address. Where both may work, both are tried.
func (c *Cluster) adminOf(r replica) admin.Client {
	return admin.Client{Address: r.Name, Via: func(ctx context.Context, path string, query url.Values) (*http.Response, error) {
		address := r.flag("admin-address", admin.DefaultAddress)
		host, port, err := net.SplitHostPort(address)
		switch {
		case r.Status.Phase != corev1.PodRunning:
			return nil, fmt.Errorf("the pod is %s", r.Status.Phase)
		case err != nil || host == "unix":
			return nil, fmt.Errorf("its -admin-address is %q, which the API server cannot reach; use kubectl exec", address)
		}
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.config.Timeout, admin.Timeout))
		defer cancel()
		target := url.URL{Path: path, RawQuery: query.Encode()}
		ip, _ := netip.ParseAddr(host)
		switch {
		case ip.IsLoopback() || host == "localhost":
			return c.forward(ctx, r, port, target)
		case host != "" && !ip.IsUnspecified():
			return c.proxy(ctx, r, port, target)
		}
		response, forwardErr := c.forward(ctx, r, port, target)
		if forwardErr == nil || ctx.Err() != nil {
			return response, forwardErr
		}
		if response, err = c.proxy(ctx, r, port, target); err != nil {
			return nil, fmt.Errorf("%w; %w", forwardErr, err)
		}
		return response, nil
	}}
}

func (c *Cluster) podURL(namespace, name, subresource string) *url.URL {
	return c.core.RESTClient().Get().Namespace(namespace).Resource("pods").Name(name).SubResource(subresource).URL()
}

func (c *Cluster) proxy(ctx context.Context, r replica, port string, target url.URL) (_ *http.Response, err error) {
	defer wrap(&err, "by the API server's proxy")
	address := c.podURL(r.Namespace, r.Name+":"+port, "proxy").JoinPath(target.Path)
	address.RawQuery = target.RawQuery
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // The URL adds nothing.
	}
	body, err := readWhole(response)
	var refusal metav1.Status // Portico's own errors are plain text.
	if err == nil && response.StatusCode != http.StatusOK && json.Unmarshal(body, &refusal) == nil {
		err = errors.New(refusal.Message)
	}
	return response, err
}

// forward sends one request over a port-forward, with no local port.
func (c *Cluster) forward(ctx context.Context, r replica, port string, target url.URL) (_ *http.Response, err error) {
	defer wrap(&err, "by a port-forward")
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	upgrade, err := http.NewRequestWithContext(ctx, http.MethodPost, c.podURL(r.Namespace, r.Name, "portforward").String(), nil)
	if err != nil {
		return nil, err
	}
	// The upgrade heeds no context while it waits for an answer.
	type result struct {
		response *http.Response
		err      error
	}
	done := make(chan result, 1)
	go func() {
		connection, _, err := spdy.NegotiateStreaming(upgrader, &http.Client{Transport: transport}, upgrade, "portforward.k8s.io")
		if err != nil {
			done <- result{nil, err}
			return
		}
		context.AfterFunc(ctx, func() { _ = connection.Close() })
		response, err := exchange(connection, port, target)
		done <- result{response, err}
	}()
	select {
	case r := <-done:
		return r.response, r.err
	case <-ctx.Done():
		return nil, errors.New("no answer in time")
	}
}

// exchange opens the two streams that the kubelet expects for each forwarded connection.
func exchange(connection httpstream.Connection, port string, target url.URL) (*http.Response, error) {
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return connection.CreateStream(headers)
	}
	failures, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	_ = failures.Close() // Only the kubelet writes to it.
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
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
		return nil, err
	}
	_, err = readWhole(response)
	return response, err
}

// readWhole lets a response's body outlive its connection.
func readWhole(response *http.Response) ([]byte, error) {
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	return body, err
}

func wrap(err *error, way string) {
	if *err != nil {
		*err = fmt.Errorf("%s: %w", way, *err)
	}
}
