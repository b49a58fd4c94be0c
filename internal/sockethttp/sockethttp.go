// Package sockethttp sends an HTTP request to a TCP address or a Unix socket.
package sockethttp

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"
)

// Do sends one request to address, whatever host the URL names. Its error leaves
// out the URL, which is made up and can be very long.
func Do(ctx context.Context, network, address, method, url string, timeout time.Duration) (*http.Response, error) {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, address)
		},
		// Requests are rare, and a kept connection would fail the first one after
		// each restart of the server.
		DisableKeepAlives: true,
	}}
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	return response, errors.Unwrap(err) // It is always a *url.Error.
}
